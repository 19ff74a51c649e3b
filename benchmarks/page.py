"""The benchmark page: page.rst, filled with each case's docstring and table."""

import inspect
import os
import platform
import textwrap
from collections.abc import Callable, Iterator
from importlib.metadata import version
from numbers import Integral
from pathlib import Path
from string import Template
from types import ModuleType
from typing import Any

import cpuinfo
import pandas as pd
from tabulate import tabulate

import peers
import sklgp
from measure import Row

PEERS = (*peers.PYTHON_PEERS, *peers.R_PEERS)
ERRORS = ("RMSE", "CRPS", "NLPD", "Log loss")
COSTS = ("Seconds", "Added MB")
# Smaller differences count as ties: a share of the peer's figure, or nats for the NLPD.
TIE = 0.02


def case_name(case: Callable[..., pd.DataFrame]) -> str:
    """Return what the command line calls a case."""
    return f"{case.__module__}.{case.__name__}"


def _cell(column: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    if pd.isna(value):
        return ""
    if column == "Log loss":
        return f"{value:.4f}"
    if "NLPD" in column or column == "Coverage":
        return f"{value:.3f}"
    if isinstance(value, Integral) or abs(value) >= 1000:
        return f"{value:,.0f}"
    digits = 4 if column in ERRORS and value >= 1 else 3
    exponent = int(f"{value:.{digits - 1}e}".split("e")[1])
    return f"{value:.{max(digits - 1 - exponent, 0)}f}"


def show(result: pd.DataFrame | str) -> str:
    """Return a table as reStructuredText, or say which file it lacked."""
    if isinstance(result, str):
        return f"Not measured: it needs ``{result}``."
    cells = {column: [_cell(column, value) for value in result[column]] for column in result}
    return tabulate(cells, "keys", "rst", disable_numparse=True)


def _losses(name: str, result: pd.DataFrame | str) -> Iterator[Row]:
    """Yield a row for each of our models that a peer beats in some figure."""
    if isinstance(result, str) or "Model" not in result:
        return
    is_peer = result.Model.isin(PEERS)
    for _, peer in result[is_peer].iterrows():
        for _, ours in result[~is_peer & (result.Data == peer.Data)].iterrows():
            figures = [
                f"{column} {_cell(column, ours[column])} ({_cell(column, peer[column])})"
                for column in result.columns.intersection([*ERRORS, *COSTS])
                if ours[column] - peer[column] > TIE * (1 if column == "NLPD" else peer[column])
            ]
            if figures:
                row = {"Case": f"``{name}``", "Data": peer.Data, "Model": ours.Model}
                yield row | {"Peer": peer.Model, "Ours (theirs)": ", ".join(figures)}


def _heading(sentence: str, underline: str) -> str:
    title = sentence.rstrip(".")
    return f"{title}\n{underline * len(title)}"


def _sections(module: ModuleType, results: dict[str, pd.DataFrame | str]) -> Iterator[str]:
    yield _heading(str(module.__doc__), "-")
    for case in module.CASES:
        title, method = str(inspect.getdoc(case)).split("\n\n", 1)
        yield _heading(title, "~")
        yield textwrap.fill(f"``{case_name(case)}``. {method}", 100, break_on_hyphens=False)
        yield show(results[case_name(case)])


def _machine() -> pd.DataFrame:
    processor = cpuinfo.get_cpu_info()["brand_raw"]
    system = f"{platform.system()} {platform.machine()}"
    libraries = [f"{name} {version(name)}" for name in ("NumPy", "SciPy")]
    rivals = [f"{name} {peers.version(name) or 'not installed'}" for name in PEERS]
    facts = {
        "Hardware": f"{processor}, {os.cpu_count()} cores, {system}",
        "sklgp": f"{sklgp.__version__}, with its {sklgp.instruction_set()} loops",
        "Libraries": ", ".join([f"Python {platform.python_version()}", *libraries]),
        "Peers": ", ".join(rivals),
    }
    return pd.DataFrame(facts.items(), columns=["Part", "In this run"])


def write(modules: list[ModuleType], results: dict[str, pd.DataFrame | str]) -> str:
    """Return the whole page."""
    losses = [row for name, result in results.items() for row in _losses(name, result)]
    return Template(Path(__file__).with_suffix(".rst").read_text("utf-8")).substitute(
        machine=show(_machine()),
        tie=f"{TIE:.0%}",
        losses=show(pd.DataFrame(losses)),
        cases="\n\n".join(part for module in modules for part in _sections(module, results)),
    )
