"""Packagers run the tests from the sdist, so it must hold all that they read."""

import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BUILD = "from setuptools.build_meta import build_sdist; build_sdist('dist')"


@pytest.mark.skipif(not (ROOT / "MANIFEST.in").exists(), reason="a wheel's tests have no sources")
def test_the_sdist_holds_the_whole_suite_and_no_leftovers(tmp_path):
    # Without setup.py nothing is cythonized, and without an egg-info no old list is reused.
    for name in ["LICENSE", "MANIFEST.in", "README.rst", "pyproject.toml"]:
        shutil.copy(ROOT / name, tmp_path)
    built = shutil.ignore_patterns(".*", "__pycache__", "*.so", "*.pyd", "gallery", "sg_*")
    for name in ["doc", "sklgp", "tests"]:
        shutil.copytree(ROOT / name, tmp_path / name, ignore=built)
    needed = {
        path.relative_to(tmp_path).as_posix()
        for pattern in ["README.rst", "pyproject.toml", "doc/*.rst", "sklgp/**/*", "tests/**/*"]
        for path in tmp_path.glob(pattern)
        if path.is_file()
    }
    assert {"tests/conftest.py", "doc/index.rst"} <= needed
    leftovers = {"tests/__pycache__/conftest.pyc", "doc/sg_execution_times.rst"}
    for name in leftovers:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    subprocess.run([sys.executable, "-c", BUILD], cwd=tmp_path, check=True)

    (sdist,) = tmp_path.glob("dist/*.tar.gz")
    with tarfile.open(sdist) as archive:
        shipped = {name.partition("/")[2] for name in archive.getnames()}
    assert not needed - shipped
    assert not leftovers & shipped
