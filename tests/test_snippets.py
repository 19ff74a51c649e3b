"""Run the Python blocks of the README and the manual, each page in order."""

import matplotlib
import matplotlib.pyplot as plt
import pytest

from manual import ROOT, code_blocks

matplotlib.use("agg")


PAGES = [
    page for page in [ROOT / "README.rst", *sorted(ROOT.glob("doc/*.rst"))] if code_blocks(page)
]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    # The index sets the names that the other pages take for granted.
    for block in code_blocks(ROOT / "doc" / "index.rst") + code_blocks(page):
        exec(compile(block, page.name, "exec"), names)
    plt.close("all")
