import pytest

from sketch_pe.agents import atd_l


@pytest.fixture(autouse=True)
def lone_rows_from_the_start(monkeypatch):
    """These runs are short, and must reach ATD-L's kernels for one row all the same."""
    monkeypatch.setattr(atd_l, "SHORT_RUN", 3)
