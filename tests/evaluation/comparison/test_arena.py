"""`compare` in envs that carry something over from one episode to the next."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete

import sketch_pe as spe
from tests.support.episodic_envs import Luck, always

POLICIES = {"better": always(1), "worse": always(0)}


class Levels(gym.Env):
    """Each reset takes the next level, whatever the seed. A step pays that, plus the action."""

    observation_space, action_space = Discrete(1000), Discrete(2)

    def __init__(self, levels, shown=True):
        self.levels, self.shown, self.resets = levels, shown, 0

    def next_level(self):
        return self.levels[self.resets % len(self.levels)]

    def reset(self, *, seed=None, options=None):
        self.level, self.resets = self.next_level(), self.resets + 1
        return self.level * self.shown, {}

    def step(self, action):
        return 0, float(self.level + action), True, False, {}


class OnAServer(Levels):
    """No copy has a count of its own."""

    count = itertools.count()

    def next_level(self):
        return self.levels[next(self.count) % len(self.levels)]


def difference(env, policies=POLICIES, seed=0, **options):
    results = spe.compare(env, policies, episodic=True, n_rollouts=40, seed=seed, **options)
    assert not any(each.problem for each in results.values())
    return results.difference("better", "worse")


@pytest.mark.parametrize("levels", [range(1000), [0, 900], [7, 500, 31, 999, 250]])
@pytest.mark.parametrize("early_stop", [False, True])
def test_each_policy_meets_the_same_starts_in_a_copy(levels, early_stop):
    assert difference(Levels(levels), early_stop=early_stop)[0] == pytest.approx(1)


def test_a_policy_with_shorter_episodes_is_not_scored_on_further_levels():
    class Slow(Levels):
        """Action 0 takes three steps."""

        def step(self, action):
            self.waited = getattr(self, "waited", 0) + (not action)
            return super().step(action) if self.waited % 3 == 0 else (0, 0.0, False, False, {})

    results = spe.compare(Slow(range(1000)), POLICIES, episodic=True, steps=60, seed=0)
    assert results.difference("better", "worse")[0] == pytest.approx(1)


def test_a_policy_that_holds_the_env_reads_its_own_copy():
    env = Levels([1, 2, 3, 4])
    policies = {"better": lambda seen: int(env.level == seen), "worse": always(0)}
    assert difference(env, policies)[0] == pytest.approx(1)


def holding_a_generator(levels):
    env = Levels(levels)
    env.reader = (line for line in ())
    return env


@pytest.mark.parametrize("make", [OnAServer, holding_a_generator, lambda each: Levels(each, False)])
def test_with_no_true_copy_or_no_sign_a_drift_favours_neither(make):
    """One after the other, the second policy would be 40 levels ahead."""
    found = np.array([difference(make(range(1000)), seed=seed) for seed in range(10)])
    assert abs(found[:, 0] - 1).max() < 0.6
    assert np.mean((found[:, 1] <= 1) & (found[:, 2] >= 1)) >= 0.8


def test_an_env_that_follows_its_seed_takes_every_step_itself():
    difference(env := Luck())
    assert env.steps == 2 * 40 * 3


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_discounted_values_are_from_the_same_starts_or_prove_nothing():
    options = {"gamma": 0.5, "steps": 300, "n_states": 10, "n_rollouts": 2, "agent": "lstd"}
    results = spe.compare(Levels(range(1000)), POLICIES, seed=0, **options)
    assert results.difference("better", "worse")[0] == pytest.approx(1)
    results = spe.compare(OnAServer(range(1000)), POLICIES, seed=0, **options)
    assert "began from different states" in results["better"].problem
    assert "beats every other" not in str(results)
