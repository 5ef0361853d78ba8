"""A bare agent takes a vector env's batches as they come."""

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sketch_pe as spe
from sketch_pe.agents import AGENTS, make_agent

N = 3


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("name", ["td", "lstd", "lstd-l", "lstd-krylov", "atd-l"])
def test_it_learns_what_the_wrapper_does_through_ends_and_time_outs(name, dense):
    envs = gym.make_vec("PuddleWorld-v0", N, max_episode_steps=30)
    tiles = spe.TileCoder(envs.single_observation_space, tilings=3, tiles=3)
    # These defaults go by all the steps, in which those left out count too.
    options = {"seed": 0} | {"atd-l": {"eta": 0.01}, "lstd-krylov": {"xi": 1}}.get(name, {})
    bare, held = (make_agent(name, tiles.n_features, **options) for _ in range(2))
    envs = spe.FeatureObservation(envs, tiles, dense=dense)
    envs = spe.SketchedEvaluator(envs, gamma=0.9, agent=held)
    policy, ends = spe.behaviour_policy(envs, seed=0), np.zeros(2)
    (x, _), ended = envs.reset(seed=0), np.zeros(N, bool)
    for _ in range(150):
        x_next, rewards, terminated, truncated, _ = envs.step(policy(x))
        discount = 0.9 * ~terminated
        bare.update(spe.Transitions(x, rewards, discount, x_next, rho=~ended, stream=range(N)))
        x, ended = x_next, terminated | truncated
        ends += terminated.sum(), truncated.sum()
    envs.close()
    assert ends.all()
    assert_allclose(bare.weights, held.weights, rtol=1e-4, atol=1e-4)


def test_lstd_solves_the_sums_of_each_streams_own_trace():
    rng = np.random.default_rng(0)
    x, x_next = rng.random((2, 60, 4), np.float32)
    reward, stream = rng.normal(size=60), rng.integers(N, size=60)
    traces, matrix, target = np.zeros((N, 4)), np.eye(4), np.zeros(4)
    for t, own in enumerate(stream):
        traces[own] = 0.5 * 0.8 * traces[own] + x[t]
        matrix += np.outer(traces[own], x[t] - 0.5 * x_next[t])
        target += traces[own] * reward[t]
    agent = spe.LSTD(4, lambda_=0.8, xi=1)
    for part in slice(7), slice(0), slice(7, None):
        agent.update(spe.Transitions(x[part], reward[part], 0.5, x_next[part], stream=stream[part]))
    assert_allclose(agent.weights, np.linalg.solve(matrix, target), rtol=1e-5)


@pytest.mark.parametrize("name", AGENTS)
def test_one_stream_is_no_stream(name):
    x, agents = np.random.default_rng(0).random((21, 4)), []
    for stream in None, 5:
        agents.append(make_agent(name, 4, seed=0))
        agents[-1].update(spe.Transitions(x[:-1], 1.0, 0.5, x[1:], stream=stream))
    assert_allclose(agents[0].weights, agents[1].weights, atol=1e-8)


@pytest.mark.parametrize("stream", [-1, 0.5, 1e9, [0, 1, 2]])
def test_a_bad_stream_is_named(stream):
    with pytest.raises(ValueError, match="stream"):
        spe.Transitions(np.eye(2), 1.0, 0.9, np.eye(2), stream=stream)
