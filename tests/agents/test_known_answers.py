"""Small chains whose values are known, and the paper's domains with no parameter given."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sketch_pe as spe
from sketch_pe.agents import make_agent
from tests.support.streams import learned

PAPER_LEARNERS = ["td", "lstd", "lstd-p", "lstd-l", "atd-p", "atd-l", "tlstd", "atd-svd"]


def episodes(features, start, move, steps):
    """`move(state, rng)` gives the next state, the reward, and whether the episode ends."""
    rng, state, rows = np.random.default_rng(0), start, []
    for _ in range(steps):
        reached, reward, ended = move(state, rng)
        rows.append((state, reward, not ended, reached))
        state = start if ended else reached
    here, reward, discount, there = np.array(rows).T
    return spe.Transitions(features[here], reward, discount, features[there])


@functools.cache
def boyan_chain():
    def move(state, rng):
        reached = 0 if state == 1 else state - rng.integers(1, 3)
        return reached, -2 if state == 1 else -3, reached == 0

    features = np.maximum(0, 1 - np.abs(np.arange(13)[:, None] - [12, 8, 4, 0]) / 4)
    return episodes(features, 12, move, 20_000)


@functools.cache
def random_walk():
    def move(state, rng):
        reached = state + 2 * rng.integers(2) - 1
        return reached, {0: -1, 20: 1}.get(reached, 0), reached in (0, 20)

    return episodes(np.eye(21)[:, 1:20], 10, move, 250_000)


@pytest.mark.parametrize("name", [*PAPER_LEARNERS, "lstd-krylov"])
def test_boyan_chain(name):
    options = {"td": {"alpha": 0.01}, "atd-svd": {"k": 4}}.get(name, {})
    agent = learned(make_agent(name, 4, seed=0, **options), boyan_chain())
    assert_allclose(agent.weights, [-24, -16, -8, 0], atol=0.6)


@pytest.mark.parametrize("name", ["td", "lstd", "lstd-p", "lstd-l", "atd-l"])
def test_random_walk(name):
    options = {"td": {"alpha": 0.003}, "atd-l": {"eta": 1e-4}}.get(name, {})
    agent = learned(make_agent(name, 19, seed=0, lambda_=0.8, **options), random_walk())
    assert_allclose(agent.weights, (np.arange(1, 20) - 10) / 10, atol=0.07)


def test_td_spreads_a_final_reward_back_along_its_trace():
    stream = spe.Transitions(np.eye(3), [0, 0, 1], [0.9, 0.9, 0], np.eye(3, k=1))
    assert_allclose(learned(spe.TD(3, alpha=0.1, lambda_=1), stream).weights, [0.081, 0.09, 0.1])


@functools.cache
def domain(name):
    env = gym.make(f"sketch_pe/{name}-v0")
    return env, spe.true_values(env, n_states=300, n_rollouts=100, seed=0)


def median_rmse(name, seeds, **options):
    env, truth = domain(name)
    return np.median([truth.rmse(spe.evaluate(env, seed=seed, **options)) for seed in range(seeds)])


@pytest.mark.parametrize("features", ["rbf", "tiles"])
@pytest.mark.parametrize("name", ["MountainCar", "PuddleWorld"])
def test_defaults_reach_an_rmse_of_15(name, features):
    assert median_rmse(name, 10, features=features, steps=10_000, agent="atd-l") <= 15


def test_the_order_of_the_learners_on_mountain_cars_tiles():
    errors = [
        median_rmse("MountainCar", 9, agent=agent, features="tiles", steps=5000)
        for agent in ("lstd", "atd-l", "td", "lstd-l", "lstd-p")
    ]
    assert errors == sorted(errors)
    assert errors[0] < 10


@pytest.mark.parametrize("agent", PAPER_LEARNERS)
@pytest.mark.parametrize("name", ["MountainCar", "PuddleWorld", "Acrobot", "EnergyAllocation"])
def test_every_learner_lowers_the_error_of_zero_weights(name, agent):
    large = name in ("Acrobot", "EnergyAllocation")
    if large and agent == "lstd":
        pytest.skip("its matrix takes gigabytes; benchmarks/accuracy.py runs it where it fits")
    at_zero = np.sqrt(np.mean(domain(name)[1].values ** 2))
    assert median_rmse(name, 1, agent=agent, steps=1000) < at_zero
