import copy
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chi2_contingency, ks_2samp
from stable_baselines3 import PPO

import sketch_pe as spe
from sketch_pe import sb3
from sketch_pe.sources.policies.sb3 import mlp
from sketch_pe.sources.policies.sb3.acting import ModelPolicy
from sketch_pe.sources.policies.sb3.families import family_of
from sketch_pe.sources.policies.sb3.inputs import Inputs
from sketch_pe.sources.policies.sb3.networks import Compiled, network
from tests.support.models import (
    RECIPES,
    as_seen,
    env_for,
    global_streams,
    lake_values,
    model,
    observations_for,
    untrained,
)

IN_TORCH = {"mish", "cnn"}


@pytest.mark.parametrize("name", RECIPES)
def test_deterministic_actions_are_those_of_predict(name):
    policy, observations = sb3.policy(model(name), deterministic=True), observations_for(name, 20)
    expected = [
        model(name).predict(as_seen(name, each), None, None, True)[0] for each in observations
    ]

    assert isinstance(policy, ModelPolicy)
    actor = network(family_of(model(name)), Inputs(model(name), None))
    assert isinstance(actor, Compiled) == (name not in IN_TORCH)
    assert_allclose(policy.actions(observations), expected, atol=2e-5)
    assert_allclose([policy(each) for each in observations], expected, atol=2e-5)
    assert all(env_for(name).action_space.contains(policy(each)) for each in observations)


def drawn_by_sb3(name, observation, n):
    trained, seen = model(name), as_seen(name, observation)
    trained.set_random_seed(1)
    if name == "dqn":
        # On a batch, DQN explores in all rows or in none.
        return np.array([trained.predict(seen)[0] for _ in range(n)])
    if trained.use_sde:
        trained.policy.reset_noise(n)
    if isinstance(seen, dict):
        return trained.predict({key: np.array([part] * n) for key, part in seen.items()})[0]
    return trained.predict(np.array([seen] * n))[0]


@pytest.mark.parametrize("name", sorted(RECIPES.keys() - {"cnn", "td3", "ddpg"}))
def test_actions_are_drawn_as_predict_draws_them(name):
    policy, observation = sb3.policy(model(name), seed=0), observations_for(name)[0]
    theirs = drawn_by_sb3(name, observation, 2000).reshape(2000, -1)
    singly = [policy(observation) for _ in range(300 if name in IN_TORCH else 2000)]

    for drawn in singly, policy.actions([observation] * 2000):
        for mine, other in zip(np.reshape(drawn, (len(drawn), -1)).T, theirs.T, strict=True):
            if mine.dtype.kind == "f":
                assert ks_2samp(mine, other).pvalue > 1e-3
            else:
                counts = [np.bincount(each.astype(int)) for each in (mine, other)]
                assert chi2_contingency(counts).pvalue > 1e-3


@pytest.mark.parametrize("name", ["ppo", "a2c", "ppo-lake", "mish", "cnn"])
def test_probabilities_are_torchs(name):
    trained, observations = model(name).policy, observations_for(name)
    tensors = [trained.obs_to_tensor(as_seen(name, each))[0] for each in observations]
    expected = [trained.get_distribution(each).distribution.probs[0].tolist() for each in tensors]
    assert_allclose(sb3.policy(model(name)).probabilities(observations), expected, atol=1e-5)


@pytest.mark.parametrize(("deterministic", "epsilon"), [(False, 0.3), (True, 0)])
def test_dqn_is_epsilon_greedy(deterministic, epsilon):
    observations = np.array(observations_for("dqn"))
    greedy = np.eye(2)[model("dqn").predict(observations, deterministic=True)[0]]
    chances = sb3.policy(model("dqn"), deterministic=deterministic).probabilities(observations)
    assert_allclose(chances, (1 - epsilon) * greedy + epsilon / 2)


def test_the_kernels_tanh_is_tanh():
    x = np.concatenate([np.linspace(-12, 12, 4001), [-1e30, 1e-20, 1e30]])[:, None]
    packed, out = mlp.pack([mlp.Layer(np.ones((1, 1)), np.zeros(1), mlp.TANH)], 0, 1, np.inf), 0 * x
    mlp.forward_rows(x, *packed, out)
    assert_allclose(out, np.tanh(x), rtol=1e-6)


@pytest.mark.parametrize("name", ["ppo-normalised", "mish"])
def test_a_policy_is_a_snapshot(name):
    learner, observations = untrained(name).learn(32), observations_for(name, 50)
    policy = sb3.policy(learner)
    before = policy.seeded(0).actions(observations)
    learner.learn(64)
    assert_array_equal(policy.seeded(0).actions(observations), before)
    assert (sb3.policy(learner).seeded(0).actions(observations) != before).any()


@pytest.mark.parametrize("name", ["ppo", "dqn", "sac", "ppo-sde"])
def test_one_seed_gives_one_result_and_leaves_global_streams_alone(name):
    trained = model(name)
    before = global_streams()
    weights, values = [], []
    for seed in 0, 0, 1:
        options = {"gamma": 0.5, "seed": seed}
        weights.append(spe.evaluate(env_for(name), trained, steps=100, **options).agent.weights)
        truth = spe.true_values(env_for(name), trained, n_states=1, n_rollouts=3, **options)
        values.append(truth.values)

    assert global_streams() == before
    assert_array_equal(weights[0], weights[1])
    assert_array_equal(values[0], values[1])
    assert (weights[0] != weights[2]).any()


def test_discrete_actions_can_index_frozen_lakes_table():
    policy = sb3.policy(model("ppo-lake"))
    assert type(policy(0)) is int

    env = gym.make("FrozenLake-v1")
    exact = lake_values(model("ppo-lake"), 0.9)
    result = spe.evaluate(env, model("ppo-lake"), gamma=0.9, steps=20_000, agent="lstd", seed=0)
    assert_allclose(result.predict(range(16)), exact, atol=0.15 * exact.max())


def test_a_model_trained_under_vec_normalize_is_valued_in_raw_units(tmp_path):
    trained = model("ppo-normalised")
    normaliser = trained.get_vec_normalize_env()
    statistics = copy.deepcopy([vars(normaliser.obs_rms), vars(normaliser.ret_rms)])
    trained.save(tmp_path / "model.zip")
    loaded = PPO.load(tmp_path / "model.zip")

    def by_hand(observation):
        return loaded.predict(normaliser.normalize_obs(observation), deterministic=True)[0]

    def value(env, policy):
        result = spe.evaluate(env, policy, gamma=0.5, steps=150, agent="td", seed=0)
        return result.predict(observations_for("ppo-normalised"))

    ours = sb3.policy(loaded, deterministic=True, vec_normalize=normaliser)
    expected = value(gym.make("Pendulum-v1"), by_hand)
    assert_allclose(value(gym.make("Pendulum-v1"), ours), expected, rtol=1e-3)
    assert_allclose(value(normaliser, loaded), value(normaliser.venv, trained))
    np.testing.assert_equal([vars(normaliser.obs_rms), vars(normaliser.ret_rms)], statistics)


@pytest.mark.parametrize("name", ["ppo", "ppo-box", "ppo-sde"])
def test_a_bad_observation_is_refused(name):
    policy, good = sb3.policy(model(name)), observations_for(name)[0]
    for bad in good[:-1], good[None], good * np.nan, good + np.inf, "text":
        with pytest.raises(ValueError, match="The model observes Box"):
            policy(bad)


def test_mistakes_are_named():
    other = model("ppo-normalised").get_vec_normalize_env()
    diverged = untrained("ppo")
    diverged.policy.action_net.bias.data[0] = np.nan
    for message, mistake in {
        "must be a Stable-Baselines3 model": lambda: sb3.policy("model.zip"),
        "must be a VecNormalize": lambda: sb3.policy(model("ppo"), vec_normalize="stats.pkl"),
        "has statistics for": lambda: sb3.policy(model("ppo"), vec_normalize=other),
        "True or False": lambda: sb3.policy(model("ppo"), deterministic="no"),
        "need Discrete actions": lambda: sb3.policy(model("td3")).probabilities([[0, 0]]),
        "model itself": lambda: spe.evaluate(env_for("ppo"), model("ppo").predict, gamma=0.5),
        "not all finite": lambda: sb3.policy(diverged),
    }.items():
        with pytest.raises(ValueError, match=message):
            mistake()


def test_without_the_extra_the_import_says_what_to_install():
    code = "import sys; sys.modules['stable_baselines3'] = None; import sketch_pe.sb3"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install '.[sb3]'" in done.stderr
