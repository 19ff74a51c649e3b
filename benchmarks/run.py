"""Measure every case beside the peers that are installed, and write doc/benchmarks.rst."""

import argparse
import os
from pathlib import Path

import pandas as pd

import calibration
import design
import everyday
import geostatistics
import kriging
import local
import loops
import maps
import page
import partitions
import responses
import simulators
import sparsity
import stacked
import structure
import treed
import wavelet
from measure import in_new_process

MODULES = [
    maps,
    local,
    everyday,
    calibration,
    responses,
    structure,
    kriging,
    geostatistics,
    treed,
    partitions,
    stacked,
    wavelet,
    sparsity,
    design,
    simulators,
    loops,
]
CASES = {page.case_name(case): case for module in MODULES for case in module.CASES}
ROOT = Path(__file__).parents[1]
SAVED = ROOT / "build" / "benchmarks"


def measure(name: str, folder: Path, resume: bool) -> pd.DataFrame | str:
    """Return a case's table, or the name of the data file that it lacks."""
    saved = SAVED / f"{name}.pkl"
    if resume and saved.exists():
        return pd.read_pickle(saved)
    try:
        table = in_new_process(CASES[name], folder)
    except FileNotFoundError as error:
        return Path(error.filename).name
    SAVED.mkdir(parents=True, exist_ok=True)
    table.to_pickle(saved)
    return table


def main() -> None:
    """Run the cases one after another."""
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Cases: {', '.join(CASES)}.")
    parser.add_argument("cases", nargs="*", help="only print these, such as local or local.scale")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the data sets' folder")
    parser.add_argument("--resume", action="store_true", help="keep the cases measured before")
    arguments = parser.parse_args()
    wanted = set(arguments.cases)
    if unknown := wanted - {*CASES, *(module.__name__ for module in MODULES)}:
        parser.error(f"unknown cases: {', '.join(sorted(unknown))}")

    # Cases and peers run in new processes, which read these as they start.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    # Given kernels end on a bound wherever the data have no noise, and peers warn of their plans.
    ignored = ("The fitted kernel lies", "The optimal value found", ":FutureWarning")
    os.environ["PYTHONWARNINGS"] = ",".join(f"ignore:{start}" for start in ignored)
    results = {}
    for name, case in CASES.items():
        if not wanted or {name, case.__module__} & wanted:
            results[name] = measure(name, arguments.data, arguments.resume)
            print(f"{name}\n\n{page.show(results[name])}\n", flush=True)
    if not wanted:
        (ROOT / "doc" / "benchmarks.rst").write_text(page.write(MODULES, results), "utf-8")


if __name__ == "__main__":
    main()
