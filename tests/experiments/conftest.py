import sys

import pytest

from sketch_pe.experiments.reports import charts
from tests.support.studies import forget_own_modules


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing is most of a small sweep's time."""
    monkeypatch.setattr(charts, "draw_charts", lambda *_: None)


@pytest.fixture
def own_folder(monkeypatch, tmp_path):
    """A current folder for the user's modules, which are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    # Python would trust a compiled file after an edit of the same length in the same second.
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    forget_own_modules()
