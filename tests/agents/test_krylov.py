"""What MatrixFreeLSTD promises beyond the contract of every learner."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import sketch_pe as spe
from sketch_pe.agents import lstd_krylov, rebuild_agent
from sketch_pe.core.state import Saved
from tests.support import saved_files, textbook
from tests.support.streams import chunks, densified, learned, part, random_stream, replaced

FOLDER = Path(__file__).parents[1] / "fixtures" / "saved-1"
EXACT = {"tolerance": 1e-12, "max_passes": 10_000}


def walk(steps=2000, d=60, n_features=None):
    """A random walk on a ring, with one-hot features."""
    rng = np.random.default_rng(0)
    states = rng.choice([-1, 1], steps + 1).cumsum() % d
    entries = np.ones(steps + 1), states, np.arange(steps + 2)
    rows = sparse.csr_array(entries, shape=(steps + 1, n_features or d))
    return spe.Transitions(rows[:-1], np.sin(states[1:]), 0.95, rows[1:])


@pytest.mark.parametrize("stream", [walk(6000), densified(walk(6000))], ids=["sparse", "dense"])
def test_equals_lstd_at_a_tight_tolerance(stream):
    ours = learned(spe.MatrixFreeLSTD(60, lambda_=0.7, xi=2.0, **EXACT), stream)
    assert_allclose(ours.weights, learned(spe.LSTD(60, lambda_=0.7, xi=2.0), stream).weights, 1e-7)


def test_restarts_reach_the_same_weights(monkeypatch):
    monkeypatch.setattr(lstd_krylov, "RESTART", 5)
    agent = learned(spe.MatrixFreeLSTD(60, lambda_=0.7, xi=2.0, **EXACT), walk())
    assert_allclose(agent.weights, textbook.lstd(walk(), lambda_=0.7, xi=2.0), atol=1e-8)


@pytest.mark.parametrize("limits", [{"tolerance": 1e-2}, {"tolerance": 1e-12, "max_passes": 15}])
def test_reports_its_true_residual_and_keeps_to_its_limits(limits):
    agent = learned(spe.MatrixFreeLSTD(60, lambda_=0.7, xi=2.0, **limits), walk())
    a, b = textbook.system(walk(), 0.7)
    left = b - a @ agent.weights - agent.weights / 2
    assert agent.residual == pytest.approx(np.linalg.norm(left) / np.linalg.norm(b))
    assert agent.passes == 15 if "max_passes" in limits else 1e-4 < agent.residual <= 1e-2


def test_the_default_ridge_follows_how_much_the_features_change():
    stream = walk()
    agent = learned(spe.MatrixFreeLSTD(60, lambda_=0.7, **EXACT), *chunks(stream, 300))
    (a, b), xi = textbook.system(stream, 0.7), 5 / (1 + 0.95**2)
    level = b.sum() / a.sum()
    assert_allclose(
        agent.weights, np.linalg.solve(textbook.ridged(a, xi), b + level / xi), atol=1e-5
    )


def test_a_read_starts_from_the_last_weights():
    stream = walk()
    agent = learned(spe.MatrixFreeLSTD(60), part(stream, 0, 1999))
    cold = agent.passes
    assert learned(agent, part(stream, 1999, 2000)).passes < 0.75 * cold


def test_warns_when_the_passes_run_out_far_from_the_solution():
    agent = learned(spe.MatrixFreeLSTD(60, lambda_=0, xi=1e6, max_passes=4), walk())
    with pytest.warns(RuntimeWarning, match="4 passes.*Raise max_passes"):
        _ = agent.weights


def test_a_million_features_need_no_matrix(monkeypatch):
    monkeypatch.setenv("SKETCH_PE_MAX_GIB", "0.05")
    agent = learned(spe.MatrixFreeLSTD(2**20, xi=2.0, **EXACT), walk(n_features=2**20))
    assert_allclose(agent.weights[:60], textbook.lstd(walk(), lambda_=0.7, xi=2.0), 1e-7)
    assert not agent.weights[60:].any()


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_data_past_the_cap_is_refused_and_nothing_is_lost(monkeypatch, layout):
    monkeypatch.setenv("SKETCH_PE_MAX_GIB", "0.0002")
    stream = random_stream(layout, steps=5000)
    agent = learned(spe.MatrixFreeLSTD(13, lambda_=0.5, xi=1.0, **EXACT), part(stream, 0, 100))
    with pytest.raises(ValueError, match=r"keeps every transition.*5,000 steps.*MAX_GIB.*atd-l"):
        agent.update(part(stream, 100, 5000))
    agent.update(part(stream, 100, 200))
    assert_allclose(agent.weights, textbook.lstd(part(stream, 0, 200), lambda_=0.5, xi=1.0), 1e-7)


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_shuffled_transitions_keep_both_their_rows(layout):
    stream = random_stream(layout)
    stream = replaced(stream, x_next=random_stream(layout, seed=1).x, first=True)
    agent = learned(spe.MatrixFreeLSTD(13, xi=0.3, **EXACT), *chunks(stream, 7))
    assert_allclose(agent.weights, textbook.lstd(stream, lambda_=0, xi=0.3), 1e-7)


@pytest.mark.parametrize(
    ("entry", "damage"),
    [
        ("source", lambda source: source + 1),
        ("source", lambda source: source[::-1]),
        ("indices", lambda indices: indices + np.uint32(13)),
        ("indptr", lambda bounds: bounds * 2),
        ("indptr", lambda bounds: bounds[:0]),
    ],
)
def test_a_damaged_history_never_reaches_a_kernel(entry, damage):
    state = learned(spe.MatrixFreeLSTD(13), random_stream("sparse")).export()
    history = state["state"]["transitions"]
    history[entry] = damage(history[entry])
    with pytest.raises(ValueError):  # noqa: PT011  (SciPy words some of these)
        rebuild_agent(Saved(state))


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_a_version_1_file_goes_on_to_the_textbook_weights(layout):
    agent, stream = spe.load(FOLDER / f"agent-lstd-krylov-{layout}.npz"), saved_files.stream()
    for steps in (saved_files.SAVED_STEPS, saved_files.STEPS):
        agent.update(part(stream, saved_files.SAVED_STEPS, steps))
        expected = textbook.lstd(part(stream, 0, steps), lambda_=0.8, xi=0.3)
        assert_allclose(agent.weights, expected, atol=1e-9)
