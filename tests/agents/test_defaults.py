"""What is chosen when a step size or ridge is left out, against exact values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import sketch_pe as spe
from sketch_pe.agents import make_agent, rebuild_agent
from sketch_pe.core.state import Saved
from tests.support import textbook
from tests.support.saved_files import FOLDER, SKETCH
from tests.support.streams import chunks, densified, learned, part, random_stream


class Walk:
    """A Markov chain in which each state has a few successors, all equally likely."""

    def __init__(self, successors, rewards, gamma, steps, seed=0):
        n, rng, path = len(successors), np.random.default_rng(seed), [0]
        for choice in rng.integers(successors.shape[1], size=steps):
            path.append(successors[path[-1], choice])
        self.states = sparse.eye_array(n, format="csr")
        self.path, rows = np.array(path[:-1]), self.states[path]
        self.stream = spe.Transitions(rows[:-1], rewards[self.path], gamma, rows[1:])
        chances = np.eye(n)[successors].mean(axis=1)
        self.values = np.linalg.solve(np.eye(n) - gamma * chances, rewards)

    def rmse(self, agent):
        return np.sqrt(np.mean((agent.predict(self.states) - self.values)[self.path] ** 2))


def ring(steps):
    states = np.arange(100)
    successors = (states[:, None] + [1, 1, 1, -1]) % 100
    return Walk(successors, 1 + np.cos(2 * np.pi * states / 100), 0.999, steps)


@pytest.mark.parametrize("name", ["atd-l", "atd-p", "lstd", "lstd-krylov"])
def test_values_far_from_zero_are_not_pulled_towards_it(name):
    walk = ring(10_000)
    agent = learned(make_agent(name, 100, seed=0), walk.stream)
    assert walk.rmse(agent) < 0.03 * walk.values.mean()


@pytest.mark.parametrize("name", ["atd-l", "lstd", "lstd-krylov"])
def test_a_state_never_seen_gets_the_level_of_the_others_and_a_last_state_gets_zero(name):
    states, step = sparse.eye_array(4, format="csr"), np.arange(2000) % 2
    stream = spe.Transitions(states[step], 50.0 * step, 1 - step, states[step + 1])
    agent = learned(make_agent(name, 4, seed=0), part(stream, 0, 1000))
    agent = learned(rebuild_agent(Saved(agent.export())), part(stream, 1000, 2000))
    assert agent.weights == pytest.approx([50, 50, 0, 50], abs=0.1)


def errors_on_a_random_chain(seed, stays):
    """ATD-L's RMSE after a tenth of the steps and after all of them, and exact LSTD's."""
    rng, n = np.random.default_rng(seed), 200
    successors = np.hstack([rng.integers(n, size=(n, 4)), np.tile(np.arange(n), (stays, 1)).T])
    walk = Walk(successors, rng.normal(size=n) - 3, 0.98, 60_000, seed)
    agent = learned(spe.LeftSketchedATD(n, seed=seed), part(walk.stream, 0, 6000))
    early = walk.rmse(agent)
    late = walk.rmse(learned(agent, part(walk.stream, 6000, 60_000)))
    return early, late, walk.rmse(learned(spe.LSTD(n, lambda_=0, xi=1e9), walk.stream))


@pytest.mark.parametrize("stays", [0, 40])
def test_atd_l_keeps_up_with_exact_lstd_even_where_states_repeat(stays):
    early, late, exact = np.mean([errors_on_a_random_chain(seed, stays) for seed in range(4)], 0)
    assert late < 2 * exact
    assert late < early / 2


@pytest.mark.parametrize("trace", ["accumulating", "replacing"])
def test_the_default_steps_depend_on_neither_chunks_nor_layout_nor_saving(trace):
    stream = random_stream("sparse", steps=700, off_policy=True)
    whole, agent = (spe.LeftSketchedATD(13, k=5, trace=trace, seed=0) for _ in range(2))
    learned(agent, *chunks(part(stream, 0, 140), 1), densified(part(stream, 140, 300)))
    agent = learned(rebuild_agent(Saved(agent.export())), part(stream, 300, 700))
    assert_allclose(agent.weights, learned(whole, stream).weights, atol=1e-9)
    for row in range(5):
        x = stream.x[row : row + 1]
        assert_allclose(agent.predict(x), x @ whole.weights, atol=1e-9)


@pytest.mark.parametrize(("name", "option"), [("atd-l", "eta"), ("lstd", "xi")])
def test_a_default_and_a_given_value_can_be_followed_at_once(name, option):
    stream, values = random_stream("sparse"), [0.01, None, 0.02]
    agent = make_agent(name, 13, seed=0)
    agent.branch(values)
    for weights, value in zip(learned(agent, stream).branch_weights().T, values, strict=True):
        alone = learned(make_agent(name, 13, seed=0, **{option: value}), stream)
        assert_allclose(weights, alone.weights, atol=1e-10)


def test_emphatic_td_is_stable_at_a_long_horizon():
    walk = ring(50_000)
    assert walk.rmse(learned(spe.EmphaticTD(100), walk.stream)) < walk.values.mean()


@pytest.mark.parametrize(
    ("name", "options"),
    [("atd-l", {"sketch": SKETCH, "eta": 0.25, "xi": 100}), ("lstd", {"xi": 1})],
)
def test_a_version_1_file_goes_on_with_the_defaults_that_it_had(name, options):
    x = np.eye(7)[np.arange(61) ** 2 % 7]
    stream = spe.Transitions(x[:-1], np.arange(60.0), 0.9, x[1:])
    agent = learned(spe.load(FOLDER / f"agent-{name}-defaults.npz"), part(stream, 23, 40))
    agent = learned(rebuild_agent(Saved(agent.export())), part(stream, 40, 60))
    assert_allclose(agent.weights, textbook.weights(name, stream, options | {"lambda_": 0.95}))
