"""The training callback, and training on the built-in envs."""

import csv

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation, TransformReward
from numpy.testing import assert_allclose
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import sketch_pe as spe
from sketch_pe import sb3
from sketch_pe.envs import ENVS
from tests.support.models import ON_POLICY, SMALL, untrained
from tests.support.toy_envs import Spy, Walk, counter

EXACT = {"agent": "lstd", "agent_kwargs": {"xi": 1e9}}


def ppo(env, **options):
    return PPO("MlpPolicy", env, seed=0, device="cpu", **{"gamma": 0.9, **ON_POLICY, **options})


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_a_time_limit_is_not_an_end(algorithm):
    options = ON_POLICY if algorithm is PPO else SMALL
    env = make_vec_env(lambda: counter(5, size=1), 2)
    callback = sb3.SketchedValueCallback(steps=64, **EXACT)
    algorithm("MlpPolicy", env, gamma=0.9, device="cpu", **options).learn(128, callback)
    assert [entry["steps"] for entry in callback.history] == [64, 128]
    assert_allclose([entry["value"] for entry in callback.history], 10)


@pytest.mark.parametrize("normalised", [False, True])
def test_it_learns_from_raw_steps_and_no_step_crosses_a_reset(normalised):
    def make():
        space = Box(0, 7, (1,))
        env = TransformObservation(counter(3), lambda count: np.float32([count]), space)
        return TransformReward(env, lambda reward: 100 * reward)

    def one_hot(counts):
        return spe.OneHot(gym.spaces.Discrete(8))(np.rint(counts[:, 0]).astype(int))

    env, spy = make_vec_env(make, 2), Spy()
    one_hot.n_features = 8
    callback = sb3.SketchedValueCallback(steps=64, agent=spy, features=one_hot)
    ppo(VecNormalize(env) if normalised else env).learn(64, callback)
    episode = [(0, 1, 0.9, True), (1, 2, 0.9, False), (2, 3, 0.9, False)]
    assert callback.estimate.agent.steps == 2 * (11 * episode)[:32]
    assert spy.steps == []


def test_entries_reach_the_log_in_raw_units(tmp_path):
    env = make_vec_env(lambda: TransformReward(counter(3, end=3), lambda reward: 100 * reward))
    env = VecNormalize(env, norm_obs=False)
    learner = ppo(env, n_steps=30, batch_size=30, learning_rate=0)
    learner.set_logger(configure(str(tmp_path), ["csv"]))
    callback = sb3.SketchedValueCallback(steps=30, **EXACT)
    learner.learn(60, callback)
    *_, row = csv.DictReader((tmp_path / "progress.csv").read_text().splitlines())

    exact = np.array([271, 190, 100])
    critic = learner.policy.predict_values(torch.arange(3)).detach().numpy()[:, 0]
    critic = env.unnormalize_reward(critic)
    expected = {
        "value": exact.mean(),
        "start_value": 271,
        "critic_value": critic.mean(),
        "critic_error": np.sqrt(np.mean((critic - exact) ** 2)),
    }
    logged = {name: float(row[f"sketch_pe/{name}"]) for name in expected}
    assert logged == pytest.approx(expected, rel=1e-5)
    assert callback.history[-1] == pytest.approx(expected | {"steps": 60}, rel=1e-5)


@pytest.mark.parametrize("options", [EXACT, {"agent": "auto"}])
def test_each_window_forgets_the_last(options):
    rewards = iter([1.0] * 128 + [5.0] * 128)
    env = TransformReward(counter(5, size=1), lambda _: next(rewards))
    callback = sb3.SketchedValueCallback(steps=100, **options)
    ppo(env, gamma=0.5).learn(256, callback)
    assert [entry["steps"] for entry in callback.history] == [128, 256]
    assert_allclose([entry["value"] for entry in callback.history], [2, 10], rtol=0.02)


@pytest.mark.parametrize("name", ["ppo-normalised", "a2c", "dqn", "sac", "td3", "multi-discrete"])
def test_it_does_not_alter_training(name):
    callback = sb3.SketchedValueCallback(steps=32, seed=0)
    watched = untrained(name, n_envs=2).learn(96, callback).policy.parameters_to_vector()
    alone = untrained(name, n_envs=2).learn(96).policy.parameters_to_vector()
    assert (watched == alone).all()
    assert len(callback.history) >= 2
    assert np.isfinite(list(callback.history[-1].values())).all()


def test_training_can_go_on_where_it_stopped():
    learner, callback = ppo(counter(9)), sb3.SketchedValueCallback(steps=32, agent=Spy())
    learner.learn(32, callback).learn(32, callback, reset_num_timesteps=False)
    assert [entry["steps"] for entry in callback.history] == [32, 64]
    assert callback.estimate.agent.steps[0] == (5, 6, 0.9, True)


@pytest.mark.parametrize("dense", [False, True])
def test_it_reuses_features_that_the_model_observes(dense):
    env = counter(3, end=3)
    env = spe.FeatureObservation(env, spe.OneHot(env.observation_space), dense=dense)
    callback = sb3.SketchedValueCallback(steps=32, **EXACT)
    ppo(env).learn(32, callback)
    assert callback.history[0]["start_value"] == pytest.approx(2.71)
    assert callback.estimate.value(1) == pytest.approx(1.9)


def test_a_window_that_fails_costs_one_entry_and_not_the_run():
    callback = sb3.SketchedValueCallback(steps=64, agent="td", agent_kwargs={"alpha": 1e6})
    with pytest.warns(RuntimeWarning, match="No sketched value is logged"):
        learner = ppo(counter(5, size=1)).learn(96, callback)
    assert (learner.num_timesteps, callback.history, callback.estimate) == (96, [], None)


def test_a_model_that_sees_images_is_watched_with_no_features_given():
    callback = sb3.SketchedValueCallback(steps=32, seed=0)
    untrained("cnn").learn(32, callback)
    assert [entry["steps"] for entry in callback.history] == [32]
    assert np.isfinite(callback.history[0]["critic_error"])


def test_bad_options_fail_before_any_training():
    learner = untrained("ppo")
    with pytest.raises(ValueError, match="kk"):
        learner.learn(32, sb3.SketchedValueCallback(agent_kwargs={"kk": 5}))
    assert learner.num_timesteps == 0


@pytest.mark.parametrize("env_id", ENVS)
def test_ppo_trains_on_every_built_in_env(env_id):
    learner, callback = ppo(env_id), sb3.SketchedValueCallback(steps=64, seed=0)
    before = learner.policy.parameters_to_vector()
    after = learner.learn(64, callback).policy.parameters_to_vector()
    assert np.isfinite(after).all()
    assert (after != before).any()
    assert callback.estimate.steps == 64


def test_it_sees_raw_steps_under_a_frame_stack_above_vec_normalize():
    env = VecNormalize(DummyVecEnv([Walk]), training=False)
    env.obs_rms.mean[:], env.obs_rms.var[:] = 7, 4
    model = PPO("MlpPolicy", VecFrameStack(env, 2), gamma=0.5, n_steps=63, batch_size=63, seed=0)
    model.policy.action_net.bias.data[0] = 50
    newest = lambda batch: np.eye(4)[np.rint(batch[:, 1]).astype(int).clip(0, 3)]  # noqa: E731
    options = {"agent": "lstd", "agent_kwargs": {"xi": 1e10}, "features": newest}
    model.learn(63, callback := sb3.SketchedValueCallback(steps=63, **options))
    assert callback.estimate.predict([[0, 0], [0, 1], [1, 2]]) == pytest.approx([1.75, 1.5, 1])
