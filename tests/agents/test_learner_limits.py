"""Long runs, bad transitions, sizes that cannot fit, and divergence."""

import os
import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import sketch_pe as spe
from benchmarks.workloads import encoded, preset
from sketch_pe.agents import make_agent
from sketch_pe.agents.sketches import gaussian
from tests.support import textbook
from tests.support.streams import explicit_options, learned, part, random_stream

ITERATIVE = ["td", "atd-l", "atd-p", "atd-svd"]


def test_after_a_million_steps_atd_l_takes_the_step_that_a_fresh_solve_gives():
    env, sketch = gym.make("sketch_pe/MountainCar-v0"), gaussian(50, 1024, seed=0)
    stream = encoded(env, preset(env, "tiles"), 100_000).public()
    agent = spe.LeftSketchedATD(1024, sketch=sketch, lambda_=0, eta=0.0, xi=1)
    learned(agent, *[stream] * 10)

    differences = stream.x - stream.x_next * stream.discount[:, None]
    trace, difference = stream.x[[0]].toarray()[0], differences[[0]].toarray()[0]
    m = sketch @ (10 * (stream.x.T @ differences) + np.outer(trace, difference))
    before = agent.weights
    error = stream.reward[0] - difference @ before
    expected = error * m.T @ np.linalg.solve(np.eye(50) + m @ m.T, sketch @ trace)
    change = learned(agent, part(stream, 0, 1)).weights - before
    assert np.linalg.norm(change - expected) < 1e-5 * np.linalg.norm(expected)


@pytest.mark.parametrize("name", ["lstd-l", "lstd-p", "atd-l", "atd-p", "tlstd", "atd-svd"])
def test_k_above_the_rank_gives_the_right_values(name):
    states = np.random.default_rng(0).normal(size=(2, 40))
    x = states[np.arange(2001) % 2]
    agent = learned(make_agent(name, 40, k=20, seed=0), spe.Transitions(x[:-1], 1, 0.9, x[1:]))
    assert_allclose(agent.predict(states), 10, rtol=0.02)


@pytest.mark.parametrize("layout", ["dense", "sparse"])
@pytest.mark.parametrize("name", ITERATIVE)
def test_runaway_growth_is_reported_before_it_overflows(name, layout):
    agent = make_agent(name, 13, seed=0, **{"alpha" if name == "td" else "eta": 3.0})
    with pytest.raises(spe.DivergenceError, match=r"diverged.*smaller"):
        agent.update(random_stream(layout, steps=60))
    with pytest.raises(spe.DivergenceError):
        _ = agent.weights


@pytest.mark.parametrize("name", ITERATIVE)
def test_weights_that_start_at_the_answer_stay_there(name):
    stream, answer = random_stream("dense"), np.arange(13.0)
    rewards = (stream.x - stream.discount[:, None] * stream.x_next) @ answer
    agent = make_agent(name, 13, seed=0, initial_weights=answer)
    agent.update(spe.Transitions(stream.x, rewards, stream.discount, stream.x_next))
    assert_allclose(agent.weights, answer, atol=1e-8)


def test_lstd_at_a_million_features_says_what_it_would_need_and_what_to_use():
    with pytest.raises(ValueError, match=r"1,000,000.*GiB.*lstd-krylov"):
        spe.LSTD(10**6)


def csr(indices, bounds):
    rows = sparse.csr_array(np.eye(2, 3))
    rows.indices[:], rows.indptr[:] = indices, bounds
    return rows


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.ones((2, 4))}, r"\(2, 4\).*\(2, 3\)"),
        ({"x": np.ones((2, 3, 1))}, r"\(2, 3, 1\)"),
        ({"x": [[1, 2, 3], [4, np.inf, 6]]}, "x.*inf"),
        ({"x": csr([0, 3], [0, 1, 2])}, "index 3 in row 1"),
        ({"x_next": csr([-1, 0], [0, 1, 2])}, "index -1 in row 0"),
        ({"x": csr([0, 1], [0, 5, 2])}, "indptr"),
        ({"reward": [1, np.nan]}, "reward.*nan"),
        ({"reward": [1, 2, 3]}, r"reward has shape \(3,\)"),
        ({"reward": ["a", "b"]}, "reward"),
        ({"discount": [1, 1.01]}, "discount is 1.01 in row 1"),
        ({"first": [0, 2]}, "first is 2"),
        ({"rho": [1, -0.5]}, "rho is -0.5 in row 1"),
        ({"rho": [np.inf, 1]}, "rho.*inf"),
    ],
)
def test_bad_transitions_are_refused_with_the_value(change, message):
    good = {"x": np.ones((2, 3)), "reward": 1, "discount": 0.9, "x_next": np.ones((2, 3))}
    with pytest.raises(ValueError, match=message):
        spe.Transitions(**good | change)


OTHER_PROCESSOR = """
import pickle, sys
from sketch_pe.agents import make_agent
from tests.support.streams import explicit_options, learned, part, random_stream
agent = make_agent("atd-l", 61, **explicit_options("atd-l", 61, k=50))
learned(agent, part(random_stream("dense", d=61), 0, 40))
sys.stdout.buffer.write(pickle.dumps(agent))
"""


def test_a_learner_sent_from_a_worker_with_narrower_vectors_carries_on():
    sent = subprocess.check_output(
        [sys.executable, "-c", OTHER_PROCESSOR], env=os.environ | {"NUMBA_CPU_NAME": "generic"}
    )
    stream = random_stream("dense", d=61)
    expected = textbook.weights("atd-l", stream, explicit_options("atd-l", 61, k=50))
    assert_allclose(learned(pickle.loads(sent), part(stream, 40, 90)).weights, expected, 1e-6)
