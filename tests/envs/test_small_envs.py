import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe
from sketch_pe.features import make_features
from sketch_pe.sources.collect import collect

NAMES = ["BoyanChain", "Baird", "Collision", "RandomMDP"]


def make(name, **options):
    return gym.make(f"sketch_pe/{name}-v0", **options)


def off_policy(env, agent, steps, **options):
    target, behaviour = env.unwrapped.target_policy, spe.behaviour_policy(env)
    return spe.evaluate(
        env, target, behaviour=behaviour, agent=agent, agent_kwargs=options, steps=steps, seed=0
    )


@pytest.mark.parametrize("name", NAMES)
def test_exact_values_and_occupancy_agree_with_stepping(name):
    env = make(name, **({"n_states": 6} if name == "RandomMDP" else {}))
    core = env.unwrapped
    states = np.arange(env.observation_space.n)
    exact = spe.true_values(env, states=states)
    rolled = spe.true_values(env, states=states, horizon=300, n_rollouts=2000, seed=0)
    assert (exact.method, rolled.method) == ("exact", "compiled")
    assert (abs(exact.values - rolled.values) <= 4 * rolled.stderr + 1e-5).all()

    (run,) = collect(env, steps=100_000, chunk_steps=100_000, seed=0)
    shares = np.bincount(np.ravel(run.origins()).astype(int), minlength=len(states)) / run.steps
    assert_allclose(core.occupancy(core.flows(None)), shares, atol=0.006)


def test_boyans_features_hold_the_true_values(tmp_path):
    env = make("BoyanChain")
    assert_allclose(spe.true_values(env, states=range(13)).values, -2.0 * np.arange(13))
    result = spe.evaluate(env, agent="lstd", agent_kwargs={"xi": 1e6}, steps=50_000, seed=0)
    assert_allclose(result.agent.weights, [-24, -16, -8, 0], atol=0.2)
    spe.save(tmp_path / "boyan.npz", result)
    assert_array_equal(spe.load(tmp_path / "boyan.npz").predict([5]), result.predict([5]))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_on_bairds_counterexample_td_grows_and_tdc_does_not():
    start = {"initial_weights": [1, 1, 1, 1, 1, 1, 10, 1], "lambda_": 0}
    td = off_policy(make("Baird"), "td", 2000, alpha=0.01, **start)
    tdc = off_policy(make("Baird"), "tdc", 2000, alpha=0.005, beta=0.05, **start)
    assert abs(td.predict(range(7))).max() > 1000
    assert abs(tdc.predict(range(7))).max() < 12  # where state 6 began


def test_collision_is_the_published_task():
    env = make("Collision")
    core = env.unwrapped
    values = spe.true_values(env, core.target_policy, states=range(8)).values
    assert_allclose(values, 0.9 ** np.arange(7, -1, -1))
    # Four starts feed the fourth and fifth states, and half is lost at each one after.
    visits = np.array([1, 2, 3, 4, 4, 2, 1, 0.5])
    assert_allclose(core.occupancy(core.flows(None)), visits / visits.sum())
    options = core.feature_presets["binary"] | {"space": env.observation_space}
    one, other = (make_features(seed=seed, **options)(range(8)) for seed in (0, 1))
    assert one.shape == (8, 6)
    assert_array_equal(one.sum(axis=1), 3)
    assert (one != other).any()


def test_a_random_mdp_is_its_seed_and_obeys_bellmans_equation():
    env = make("RandomMDP", n_states=9, seed=4)
    core = env.unwrapped
    assert core.P == make("RandomMDP", n_states=9, seed=4).unwrapped.P
    assert core.P != make("RandomMDP", n_states=9, seed=5).unwrapped.P
    values = spe.true_values(env, core.target_policy, states=range(9)).values
    for state, value in enumerate(values):
        outcomes = core.P[state][core.target_policy(state)]
        assert_allclose(value, sum(p * (r + 0.95 * values[s]) for p, s, r, _ in outcomes))
