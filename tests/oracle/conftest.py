import pytest


@pytest.fixture(autouse=True)
def short_proofs(monkeypatch):
    """The faults in these envs show within a few steps."""
    monkeypatch.setattr("sketch_pe.oracle.foreign.SHORTEST_PROOF", 30)
