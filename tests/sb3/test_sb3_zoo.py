"""Runs laid out as the RL Zoo saves them, against `evaluate_policy` in the env that it builds."""

import functools
import os
from collections import OrderedDict

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from gymnasium import wrappers
from stable_baselines3 import PPO
from stable_baselines3.common import atari_wrappers as atari
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import sketch_pe as spe
from sketch_pe import sb3


class SameStart(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=5)


class Twice(gym.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


def pendulum():
    return SameStart(gym.make("Pendulum-v1", max_episode_steps=12))


def zoo_run(folder, config, wrap=None, make=pendulum, arguments=()):
    """Train and save as the Zoo does, and give the score that it would report."""
    env = make_vec_env(make, wrapper_class=wrap)
    normaliser = "normalize" in config and VecNormalize(env, norm_obs=config["normalize"] is True)
    env = normaliser or env
    env = VecFrameStack(env, config["frame_stack"]) if "frame_stack" in config else env
    model = PPO("MlpPolicy", env, n_steps=8, batch_size=8, n_epochs=1, seed=0).learn(16)
    with torch.no_grad():
        model.policy.action_net.weight *= 100
    (settings := folder / "Task-v0").mkdir(parents=True)
    config = OrderedDict(config, n_timesteps=16.0, policy_kwargs="dict(activation_fn=nn.ReLU)")
    (settings / "config.yml").write_text(yaml.dump(config))
    (settings / "args.yml").write_text(yaml.dump(OrderedDict(arguments, algo="ppo")))
    model.save(folder / "Task-v0")
    model.save(folder / "best_model")
    if normaliser:
        normaliser.save(settings / "vecnormalize.pkl")
        normaliser.training = False
    return evaluate_policy(model, env, 1)[0]


def score(env, path):
    policies = {"run": sb3.load(path, deterministic=True)}
    return spe.compare(env, policies, episodic=True, n_rollouts=2, seed=0)["run"].value


def rescaled(env):
    return wrappers.RescaleAction(env, np.float32(-1), np.float32(1))


RESCALED = {"gymnasium.wrappers.RescaleAction": {"min_action": -1.0, "max_action": 1.0}}
RUNS = {
    "plain": ({}, None),
    "normalised": ({"normalize": True}, None),
    "rewards only": ({"normalize": "{'norm_obs': False, 'norm_reward': True}"}, None),
    "stacked": ({"frame_stack": 3}, None),
    "normalised, then stacked": ({"frame_stack": 3, "normalize": True}, None),
    "rescaled": ({"env_wrapper": [RESCALED]}, rescaled),
    "clipped": ({"env_wrapper": atari.ClipRewardEnv}, atari.ClipRewardEnv),
    "several": (
        {"env_wrapper": [f"{__name__}.Twice", "gymnasium.wrappers.TimeAwareObservation"]}
        | {"frame_stack": 2, "normalize": True},
        lambda env: wrappers.TimeAwareObservation(Twice(env)),
    ),
}


@pytest.mark.filterwarnings("ignore:.*precision lowered")
@pytest.mark.parametrize("name", RUNS)
def test_a_run_scores_as_in_the_zoo(name, tmp_path):
    expected = zoo_run(tmp_path, *RUNS[name])
    for path in tmp_path, tmp_path / "best_model.zip":
        assert score(pendulum(), path) == pytest.approx(expected, rel=1e-4)


def test_an_atari_run_gets_the_games_score(tmp_path):
    gym.register_envs(pytest.importorskip("ale_py"))

    def game():
        return SameStart(gym.make("SpaceInvadersNoFrameskip-v4", obs_type="ram"))

    def wrap(env):
        return functools.reduce(lambda inner, kind: kind(inner), kinds, env)

    kinds = [atari.MaxAndSkipEnv, atari.EpisodicLifeEnv, atari.FireResetEnv, atari.ClipRewardEnv]
    expected = zoo_run(tmp_path, {"env_wrapper": kinds, "frame_stack": 4}, wrap, game)
    assert expected > 0
    assert score(game(), tmp_path) == expected


@pytest.mark.filterwarnings("ignore:.*precision lowered", "ignore::RuntimeWarning")
def test_wrappers_are_not_added_twice_and_state_values_need_them_given(tmp_path):
    expected = zoo_run(tmp_path, *RUNS["rescaled"])
    assert score(rescaled(pendulum()), tmp_path) == pytest.approx(expected, rel=1e-4)
    policy, options = sb3.load(tmp_path), {"gamma": 0.5, "steps": 50, "agent": "td"}
    assert spe.evaluate(rescaled(pendulum()), policy, **options).start_value < 0
    with pytest.raises(ValueError, match="under RescaleAction"):
        spe.evaluate(pendulum(), policy, **options)


@pytest.mark.filterwarnings("ignore:.*has memory")
def test_evaluate_takes_the_raw_env_or_the_stacked_vec_env(tmp_path):
    expected = zoo_run(tmp_path, *RUNS["normalised, then stacked"])
    policy = sb3.load(tmp_path, deterministic=True)
    for env in pendulum(), VecFrameStack(make_vec_env(pendulum, 2), 3):
        found = spe.evaluate(env, policy, episodic=True, steps=50).start_value
        assert found == pytest.approx(expected, rel=1e-4)


def test_some_other_programs_settings_are_not_the_zoos(tmp_path):
    expected = zoo_run(tmp_path, {})
    (tmp_path / "config.yml").write_text("n_timesteps: 16\nframe_stack: 4")
    assert score(pendulum(), tmp_path) == pytest.approx(expected, rel=1e-4)


def test_an_env_made_with_other_arguments_is_warned_of(tmp_path):
    zoo_run(tmp_path, {}, arguments={"env_kwargs": {"g": 3.0}})
    score(gym.make("Pendulum-v1", g=3.0), tmp_path)
    with pytest.warns(UserWarning, match="made with {'g': 3.0}"):
        score(gym.make("Pendulum-v1"), tmp_path)


def test_a_run_without_its_statistics_is_refused(tmp_path):
    zoo_run(tmp_path, {"normalize": True})
    (tmp_path / "Task-v0" / "vecnormalize.pkl").unlink()
    with pytest.raises(ValueError, match="has no statistics"):
        sb3.load(tmp_path)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("mark",)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            {"callback": MakesAFolder(), "normalize": "dict(norm_obs=False, a=open('mark', 'w'))"},
            "",
        ),
        ({"env_wrapper": [{"os.mkdir": {"path": "mark"}}]}, "must be a class"),
        ({"env_wrapper": [{"logging.FileHandler": {"filename": "mark"}}]}, "no Gymnasium wrapper"),
        ({"env_wrapper": [{f"{__name__}.Twice": {"a": MakesAFolder()}}]}, "plain data"),
        ({"env_wrapper": "absent.Wrapper"}, "cannot be imported"),
        ({"env_wrapper": "gymnasium.wrappers.NormalizeObservation"}, "did not save"),
        ({"vec_env_wrapper": VecNormalize}, "needs a VecEnv"),
    ],
)
def test_settings_run_no_code_and_none_is_passed_over(config, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    zoo_run(tmp_path, config)
    if message:
        with pytest.raises(ValueError, match=message):
            sb3.load(tmp_path)
    else:
        sb3.load(tmp_path)
    assert not (tmp_path / "mark").exists()
