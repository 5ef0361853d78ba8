"""Under SB3's Monitor, an episode is what `evaluate_policy` takes it to be."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.atari_wrappers import ClipRewardEnv, EpisodicLifeEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

import sketch_pe as spe
from tests.support.episodic_envs import always


class Game(gym.Env):
    """Has three lives of four frames, each of which pays 5, or 10 for action 1."""

    observation_space, action_space = Discrete(13), Discrete(2)
    ale = property(lambda self: self)

    def lives(self):
        return 3 - self.frame // 4

    def reset(self, *, seed=None, options=None):
        self.frame = 0
        return 0, {}

    def step(self, action):
        self.frame += 1
        return self.frame, 5.0 + 5 * action, self.frame == 12, False, {}


class EndsSoon(gym.Wrapper):
    def step(self, action):
        frame, reward, _, _, info = self.env.step(action)
        return frame, reward, frame == 3, False, info


class Firing:
    def predict(self, observations, state=None, episode_start=None, deterministic=True):
        return np.ones(len(observations), int), None


def training():
    return ClipRewardEnv(EpisodicLifeEnv(Monitor(Game())))


def returns_in(make, **options):
    """In one env, and in a VecEnv."""
    options |= {"episodic": True, "steps": 100, "seed": 0}
    alone = spe.compare(make(), {"fire": always(1)}, **options)["fire"]
    return alone, spe.evaluate(DummyVecEnv([make] * 2), always(1), **options).start_value


@pytest.mark.parametrize("make", [training, lambda: ClipRewardEnv(Monitor(Game()))])
def test_returns_and_lengths_are_those_of_evaluate_policy(make):
    returns, lengths = evaluate_policy(
        Firing(), DummyVecEnv([make]), 1, return_episode_rewards=True
    )
    alone, together = returns_in(make)
    assert ({*alone.returns}, {*alone.lengths}, together) == ({*returns}, {*lengths}, returns[0])


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
@pytest.mark.parametrize(
    "make", [training, lambda: ClipRewardEnv(Monitor(Game())), lambda: EndsSoon(Monitor(Game()))]
)
def test_a_gymnasium_vector_env_scores_as_a_single_one(make, mode):
    kind = gym.vector.AsyncVectorEnv if make is training else gym.vector.SyncVectorEnv
    with closing(kind([make] * 2, autoreset_mode=mode)) as envs:
        together = spe.evaluate(envs, always(1), episodic=True, steps=100, seed=0).start_value
    assert together == returns_in(make)[0].value


def test_a_game_that_a_vector_env_cannot_follow_is_refused():
    envs = gym.vector.SyncVectorEnv([lambda: TimeLimit(training(), 4)])
    with pytest.raises(ValueError, match="Monitor beneath it was not reset"):
        spe.evaluate(envs, always(1), episodic=True, steps=100, seed=0)


def test_the_monitors_rewards_are_discounted():
    alone, together = returns_in(lambda: ClipRewardEnv(Monitor(Game())), gamma=0.5)
    assert [alone.value, together] == pytest.approx([20 * (1 - 0.5**12)] * 2)


@pytest.mark.parametrize("ending", [EndsSoon, lambda env: TimeLimit(env, 3)])
def test_a_wrapper_that_ends_the_game_for_good_ends_the_episode(ending):
    alone, together = returns_in(lambda: ending(Monitor(Game())))
    assert ({*alone.returns}, {*alone.lengths}, together) == ({30}, {3}, 30)


def test_no_policy_inherits_a_game_that_was_cut_short():
    policies = {"wait": always(0), "fire": always(1)}
    results = spe.compare(training(), policies, episodic=True, horizon=2, n_rollouts=5, seed=0)
    assert [{*each.returns} for each in results.values()] == [{10}, {20}]
