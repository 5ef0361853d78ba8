"""The oracle with SB3 policies, the critic audit, and hidden-layer features."""

import copy
import functools

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.wrappers import TransformReward
from numpy.testing import assert_allclose, assert_array_equal
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import sketch_pe as spe
from sketch_pe import sb3
from sketch_pe.sb3.critics import Critic
from tests.support.models import (
    ON_POLICY,
    RECIPES,
    as_seen,
    env_for,
    global_streams,
    lake_values,
    model,
    observations_for,
    untrained,
)
from tests.support.small_envs import Corridor

SMALL = {"steps": 200, "agent": "lstd-l", "n_states": 4, "n_rollouts": 2, "horizon": 20, "seed": 0}


def by_predict(env, observation, trained, gamma, steps):
    """One discounted return, by SB3's own means."""
    normaliser, total = trained.get_vec_normalize_env(), 0.0
    for step in range(steps):
        seen = normaliser.normalize_obs(observation) if normaliser else observation
        observation, reward, ended, _, _ = env.step(trained.predict(seen, deterministic=True)[0])
        total += gamma**step * reward
        if ended:
            break
    return total


def test_the_oracle_agrees_with_frozen_lakes_equations():
    env = TransformReward(gym.make("FrozenLake-v1"), lambda reward: reward - 1)
    exact = lake_values(model("ppo-lake"), 0.9, cost=1)
    truth = spe.true_values(env, model("ppo-lake"), gamma=0.9, n_states=8, n_rollouts=200, seed=0)
    assert len(set(truth.observations)) > 1
    assert (abs(truth.values - exact[truth.observations]) < 4 * truth.stderr).all()


def test_the_oracle_normalises_observations_but_not_rewards():
    trained, env = model("ppo-normalised"), gym.make("Pendulum-v1")
    statistics = copy.deepcopy(vars(trained.get_vec_normalize_env().obs_rms))
    env.reset(seed=1)
    state, stream = env.unwrapped.state.copy(), env.np_random.bit_generator.state
    policy = sb3.policy(trained, deterministic=True)
    truth = spe.true_values(env, policy, gamma=0.8, n_states=4, n_rollouts=2, horizon=15, seed=0)

    assert_array_equal(env.unwrapped.state, state)
    assert env.np_random.bit_generator.state == stream
    np.testing.assert_equal(vars(trained.get_vec_normalize_env().obs_rms), statistics)
    for observation, value in zip(truth.observations, truth.values, strict=True):
        env.unwrapped.state = np.array([np.arctan2(observation[1], observation[0]), observation[2]])
        assert value == pytest.approx(by_predict(env, observation, trained, 0.8, 15), rel=1e-4)


def test_the_oracle_values_a_mujoco_state_in_mid_episode():
    # With no noise at all, every episode is the one that is replayed here.
    env = gym.make("Hopper-v5", reset_noise_scale=0)
    trained = PPO("MlpPolicy", env, seed=0, device="cpu", **ON_POLICY).learn(32)
    policy = sb3.policy(trained, deterministic=True)
    truth = spe.true_values(env, policy, gamma=0.8, n_states=3, n_rollouts=2, horizon=10, seed=0)

    for wanted, value in zip(truth.observations, truth.values, strict=True):
        observation, _ = env.reset()
        while not np.allclose(observation, wanted, atol=1e-9):
            observation, _, ended, _, _ = env.step(policy(observation))
            assert not ended
        assert value == pytest.approx(by_predict(env, observation, trained, 0.8, 10), rel=1e-4)
    assert np.ptp(truth.values) > 0


def test_the_oracle_asks_a_torch_network_in_batches():
    trained, sizes = untrained("ppo"), []
    trained.policy.action_net.register_forward_hook(lambda _, __, out: sizes.append(len(out)))
    truth = spe.true_values(env_for("ppo"), trained, gamma=0.9, n_states=2, n_rollouts=64, seed=0)
    assert max(sizes) >= 64
    assert len(sizes) < truth.steps / 2


@torch.no_grad()
def critic_by_sb3(name, observation):
    trained, seen = model(name), as_seen(name, observation)
    network, normaliser = trained.policy, trained.get_vec_normalize_env()
    tensor = network.obs_to_tensor(seen)[0]
    if hasattr(network, "predict_values"):
        value = network.predict_values(tensor).item()
    elif isinstance(trained, DQN):
        value = network.q_net(tensor).max().item()
    else:
        action = network.scale_action(trained.predict(seen, deterministic=True)[0])
        value = min(q.item() for q in network.critic(tensor, torch.tensor(action[None])))
    return normaliser.unnormalize_reward(value) if normaliser else value


@pytest.mark.parametrize("name", RECIPES)
def test_a_critic_gives_what_its_network_gives(name):
    observations = observations_for(name)
    values = Critic(model(name), deterministic=True).predict(observations)
    expected = [critic_by_sb3(name, each) for each in observations]
    assert_allclose(values, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(
    ("name", "estimates"),
    [
        ("ppo-normalised", "stochastic policy"),
        ("a2c", "undo VecNormalize"),
        ("dqn", "Q*"),
        ("sac", "entropy"),
        ("td3", "target noise"),
    ],
)
def test_an_audit_sets_three_opinions_of_the_same_states_side_by_side(
    name, estimates, deterministic
):
    trained = model(name)
    before = global_streams()
    audit = sb3.audit_critic(env_for(name), trained, deterministic=deterministic, **SMALL)
    assert global_streams() == before

    policy, common = sb3.policy(trained, deterministic=deterministic), {"gamma": 0.9, "seed": 0}
    truth = spe.true_values(env_for(name), policy, n_states=4, n_rollouts=2, horizon=20, **common)
    estimate = spe.evaluate(env_for(name), policy, steps=200, agent="lstd-l", **common)
    assert_array_equal(audit.truth.values, truth.values)
    assert audit.rmse == pytest.approx(truth.rmse(estimate))
    # SAC's Q is averaged over its actions, which the reference does not do.
    if deterministic or name != "sac":
        critic = np.array([critic_by_sb3(name, each) for each in truth.observations])
        error = np.sqrt(np.mean((critic - truth.values) ** 2))
        assert audit.critic_rmse == pytest.approx(error, rel=1e-4)
    assert estimates in str(audit)
    assert ("deterministic" in str(audit)) == deterministic


@torch.no_grad()
def test_sacs_q_is_averaged_over_its_actions():
    trained, observation = model("sac"), observations_for("sac")[0]
    batch = trained.policy.obs_to_tensor(np.array([as_seen("sac", observation)] * 2000))[0]
    q = torch.minimum(*trained.critic(batch, trained.actor(batch))).numpy()
    q = trained.get_vec_normalize_env().unnormalize_reward(q)
    values = Critic(trained).predict([observation] * 200)
    assert values.mean() == pytest.approx(q.mean(), abs=0.15 * q.std())
    assert values.std() < q.std() / 2


def rich_corridor():
    return TransformReward(Corridor(3), lambda reward: 100 * reward)


@functools.cache
def corridor_model():
    env = VecNormalize(make_vec_env(rich_corridor, 8), norm_obs=False, gamma=0.9)
    options = ON_POLICY | {"n_steps": 6, "batch_size": 48, "n_epochs": 4, "learning_rate": 0.003}
    return PPO("MlpPolicy", env, gamma=0.9, seed=0, device="cpu", **options).learn(1200)


def test_a_critic_that_has_learned_under_vec_normalize_is_right_in_raw_units():
    audit = sb3.audit_critic(rich_corridor(), corridor_model(), steps=600, n_rollouts=2, seed=0)
    exact = np.array([271, 190, 100])[audit.truth.observations]
    assert_allclose(audit.truth.values, exact)
    assert_allclose(audit.values, exact, rtol=0.02)
    assert_allclose(audit.critic_values, exact, rtol=0.1)


def test_a_loaded_model_needs_its_statistics(tmp_path):
    corridor_model().save(tmp_path / "model.zip")
    loaded, statistics = PPO.load(tmp_path / "model.zip"), corridor_model().get_vec_normalize_env()
    with pytest.raises(ValueError, match="statistics are not in its file"):
        sb3.audit_critic(rich_corridor(), loaded)
    audit = sb3.audit_critic(rich_corridor(), loaded, vec_normalize=statistics, **SMALL)
    original = sb3.audit_critic(rich_corridor(), corridor_model(), **SMALL)
    assert_array_equal(audit.critic_values, original.critic_values)


def test_an_audit_says_when_the_critic_has_another_discount():
    audit = sb3.audit_critic(env_for("ppo"), model("ppo"), gamma=0.5, **SMALL)
    assert "not meant to agree" in str(audit)
    assert (audit.truth.values <= 2).all()


def test_a_model_that_observes_features_can_be_audited():
    features = spe.OneHot(Corridor(3).observation_space)
    env = spe.FeatureObservation(Corridor(3), features, dense=True)
    trained = PPO("MlpPolicy", env, gamma=0.9, seed=0, device="cpu", **ON_POLICY).learn(32)
    audit = sb3.audit_critic(env, trained, **SMALL)
    states = audit.truth.observations
    critic = trained.policy.predict_values(torch.eye(4)).detach().numpy()[states, 0]
    assert_allclose(audit.critic_values, critic, rtol=1e-5)
    assert_allclose(audit.values, np.array([2.71, 1.9, 1])[states], rtol=0.02)


def test_an_audit_refuses_what_does_not_fit():
    with pytest.raises(ValueError, match="single Gymnasium env"):
        sb3.audit_critic(model("a2c").get_env(), model("a2c"))
    with pytest.raises(ValueError, match="that it was trained with"):
        sb3.audit_critic(gym.make("Pendulum-v1"), model("ppo"))


@pytest.mark.parametrize("name", RECIPES)
def test_hidden_features_are_what_the_policys_last_layer_is_given(name):
    network, observations, given = model(name).policy, observations_for(name), []
    features = sb3.HiddenFeatures(model(name))
    if hasattr(network, "action_net"):
        last = network.action_net
    else:
        last = network.q_net.q_net if name == "dqn" else network.actor.mu
    last = next(each for each in last.modules() if getattr(each, "out_features", 7) < 7)
    with last.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0][0].tolist())):
        for observation in observations:
            model(name).predict(as_seen(name, observation), deterministic=True)

    assert features.n_features == 1 + last.in_features
    assert_allclose(features(observations), [[1, *row] for row in given], atol=2e-5)


def test_hidden_features_give_values_that_can_be_saved(tmp_path):
    features = sb3.HiddenFeatures(corridor_model())
    options = {"gamma": 0.9, "steps": 300, "agent": "lstd", "agent_kwargs": {"xi": 1e6}, "seed": 0}
    result = spe.evaluate(rich_corridor(), corridor_model(), features=features, **options)
    spe.save(tmp_path / "values.npz", result)
    loaded = spe.load(tmp_path / "values.npz", features=features)
    assert_allclose(loaded.predict([0, 1, 2]), [271, 190, 100], rtol=1e-4)


def test_hidden_features_make_images_usable():
    features = sb3.HiddenFeatures(model("cnn"))
    options = {"gamma": 0.0, "steps": 200, "agent": "lstd-l", "seed": 0}
    result = spe.evaluate(env_for("cnn"), model("cnn"), features=features, **options)
    # The reward is the action, and the images are noise.
    observations = observations_for("cnn", 20)
    mean_reward = (sb3.policy(model("cnn")).probabilities(observations) @ np.arange(3)).mean()
    assert result.predict(observations).mean() == pytest.approx(mean_reward, abs=0.25)
