"""The oracle on envs that it must step, and restore."""

import math
import random

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe
from tests.oracle.test_oracle import PAIR, assert_agree, stay
from tests.support.small_envs import (
    Corridor,
    LockedCorridor,
    NoisyCorridor,
    NumpyCorridor,
    Overwriter,
    RemoteCorridor,
)


def test_values_ignore_a_time_limit():
    truth = spe.true_values(TimeLimit(Corridor(), 5), stay, gamma=0.9, n_states=2, n_rollouts=2)
    assert_allclose(truth.values + truth.horizon_error, 10)
    assert truth.horizon_error < 1e-3


@pytest.mark.parametrize("env", [TimeLimit(Corridor(3), 3), NumpyCorridor(3), Overwriter()])
def test_a_corridor_has_its_closed_form(env):
    truth = spe.true_values(env, stay, gamma=0.9, n_states=20, n_rollouts=2, seed=0)
    positions = truth.observations.ravel().astype(int)
    assert set(positions) == {0, 1, 2}
    assert_allclose(truth.values, np.array([2.71, 1.9, 1])[positions])
    assert truth.steps == 2 * (3 - positions).sum()


def test_slippery_frozen_lake_agrees_with_its_bellman_equation():
    env, gamma = gym.make("FrozenLake-v1"), 0.9
    moves = [0, 3, 0, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0]
    system, reward = np.eye(16), np.zeros(16)
    for state, action in enumerate(moves):
        for chance, reached, paid, ended in env.unwrapped.P[state][action]:
            reward[state] += chance * paid
            system[state, reached] -= 0 if ended else gamma * chance
    truth = spe.true_values(env, moves.__getitem__, gamma=gamma, n_states=8, n_rollouts=120, seed=0)
    assert_agree(truth, np.linalg.solve(system, reward)[truth.observations])
    assert truth.stderr.min() > 0


@pytest.mark.parametrize(
    ("env_id", "method"),
    [
        *[(name, "setter") for name in ("CartPole-v1", "Acrobot-v1", "Pendulum-v1")],
        *[(name, "setter") for name in ("MountainCar-v0", "MountainCarContinuous-v0")],
        *[(name, "setter") for name in ("Blackjack-v1", "CliffWalking-v1", "FrozenLake-v1")],
        (max(name for name in gym.registry if name.startswith("Taxi-")), "setter"),
        ("LunarLander-v3", "replay"),
        ("BipedalWalker-v3", "replay"),
        ("Ant-v5", "setter"),
    ],
)
def test_real_envs_repeat_with_a_seed_and_are_left_as_they_were_or_reset(env_id, method):
    env, other = gym.make(env_id), gym.make(env_id)
    for each in env, other:
        each.reset(seed=1)
        each.action_space.seed(1)
    streams = np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002
    options = {"gamma": 0.9, "n_states": 2, "n_rollouts": 2, "horizon": 6, "seed": 0}
    first, second = (
        spe.true_values(env, lambda _: env.action_space.sample(), **options) for _ in "12"
    )
    assert first.method == method
    assert_array_equal(first.values, second.values)
    assert streams == (np.random.get_state()[1].tolist(), random.getstate())  # noqa: NPY002
    for _ in range(2 if method == "replay" else 0):
        other.reset()
    actions = [each.action_space.sample() for each in (env, other)]
    assert_array_equal(*actions)
    assert env.np_random.bit_generator.state == other.np_random.bit_generator.state
    # What a walker's first steps come to depends on all that its world has been through.
    if env_id != "BipedalWalker-v3":
        np.testing.assert_equal(*(each.step(actions[0])[:3] for each in (env, other)))


def returns_along_episodes(env, policy, gamma, horizon):
    """The returns of a deterministic run, by the observation that each starts from."""
    observation, _ = env.reset()
    seen, rewards, ended = [], [], False
    while not ended and len(seen) < 150 + horizon:
        seen.append(observation)
        observation, reward, ended, _, _ = env.step(policy(observation))
        rewards.append(reward)
    weights = gamma ** np.arange(horizon)
    padded = np.append(rewards, np.zeros(horizon))
    return np.array(seen), np.array([weights @ padded[t : t + horizon] for t in range(len(seen))])


class SameStart(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=0)


@pytest.mark.parametrize("env_id", ["Hopper-v5", "LunarLander-v3", "CartPole-v1"])
def test_mid_episode_values_are_those_of_the_real_episode_with_its_edits(env_id):
    env = SameStart(gym.make(env_id))
    env.action_space.seed(0)
    action = env.action_space.sample() if env_id == "Hopper-v5" else 0
    if env_id == "Hopper-v5":
        env.unwrapped.model.opt.gravity[2] = -4.0
    else:
        env.unwrapped.gravity = -4.0
    seen, returns = returns_along_episodes(env, lambda _: action, 0.9, 20)
    options = {"gamma": 0.9, "n_states": 3, "n_rollouts": 2, "horizon": 20, "seed": 0}
    truth = spe.true_values(env, lambda _: action, **options)
    times = [np.flatnonzero((seen == each).all(axis=1))[0] for each in truth.observations]
    assert max(times) > 0
    assert_allclose(truth.values, returns[times], rtol=1e-9)


class RandomGravity(gym.Wrapper):
    """Draws the model's gravity at each reset, shows it, and pays it at each step."""

    observation_space = gym.spaces.Box(-10, 0, (), np.float64)

    def reset(self, **options):
        self.env.reset(**options)
        self.unwrapped.model.opt.gravity[2] = self.drawn = -10 * self.np_random.random()
        return self.drawn, {}

    def step(self, action):
        _, _, *rest = self.env.step(action)
        return self.drawn, self.unwrapped.model.opt.gravity[2], *rest


@pytest.mark.parametrize("batched", [False, True])
def test_a_mujoco_model_that_changes_is_part_of_the_state(batched):
    def policy(observation):
        return np.ones(1)

    if batched:
        policy.actions = lambda observations: np.ones((len(observations), 1))
    env = RandomGravity(gym.make("InvertedPendulum-v5").unwrapped)
    truth = spe.true_values(env, policy, gamma=0, n_states=5, n_rollouts=2, seed=0)
    assert (truth.method, len(set(truth.values))) == ("setter", 5)
    assert_array_equal(truth.values, truth.observations)
    assert env.unwrapped.model.opt.gravity[2] == -9.81


def test_a_wrappers_own_state_is_restored():
    env = gym.wrappers.FrameStackObservation(Overwriter(), 2)
    env = gym.wrappers.TimeAwareObservation(TimeLimit(gym.wrappers.FlattenObservation(env), 9))
    shown = set()
    truth = spe.true_values(env, lambda x: shown.add(x[-1]) or 0, gamma=1, n_states=9, n_rollouts=2)
    assert shown == {0, 1, 2}
    assert_array_equal(truth.values, 3 - truth.observations[:, -1])


@pytest.mark.parametrize(
    "rng", [np.random.default_rng(0), np.random.RandomState(0), random.Random(0), None]
)
def test_every_rollout_is_reseeded_whatever_the_generator(rng):
    env = NoisyCorridor(1, rng)
    truth = spe.true_values(env, stay, gamma=1, n_states=1, n_rollouts=300, seed=0)
    assert_agree(truth, 0.5)
    assert truth.stderr[0] == pytest.approx(math.sqrt(1 / 12 / 300), rel=0.15)


@pytest.mark.parametrize("make", [LockedCorridor, RemoteCorridor])
def test_a_users_pair_is_used_and_puts_the_env_back(make):
    env, options = make(4), {"gamma": 1, "n_states": 5, "n_rollouts": 40, "seed": 0}
    env.reset(seed=0)
    mean_reward = 0.5 if make is LockedCorridor else 1
    truth = spe.true_values(env, stay, **options)
    assert_agree(truth, mean_reward * (4 - truth.observations))
    env.reset(seed=0)
    env.position = 1
    truth = spe.true_values(env, stay, **options, **PAIR)
    assert_agree(truth, mean_reward * (4 - truth.observations))
    assert (truth.method, env.position) == ("snapshot", 1)
    assert env.np_random.random() == np.random.default_rng(0).random()
    assert env.reward() == make(4).reward()


def test_a_users_pair_is_proved_before_it_is_trusted():
    env, options = (
        gym.make("CartPole-v1"),
        {"gamma": 0.9, "n_states": 4, "n_rollouts": 2, "seed": 0},
    )
    options["snapshot"] = lambda env: env.state
    truth = spe.true_values(env, stay, restore=lambda env, s: setattr(env, "state", s), **options)
    with pytest.raises(ValueError, match="did not go on as it had before"):
        spe.true_values(env, stay, restore=lambda env, state: None, **options)
    del options["snapshot"]
    assert_array_equal(truth.values, spe.true_values(env, stay, **options).values)


class Counting:
    def __init__(self):
        self.batches = []

    def __call__(self, observation):
        return self.actions([observation])[0]

    def actions(self, observations):
        self.batches.append(len(observations))
        return [int(angle + 0.1 * spin > 0) for _, _, angle, spin in observations]


def test_a_policy_that_takes_batches_is_given_them():
    env, policy = gym.make("CartPole-v1"), Counting()
    options = {"gamma": 0.9, "n_states": 4, "n_rollouts": 20, "seed": 0}
    batched = spe.true_values(env, policy, **options)
    assert max(policy.batches) == 64
    assert len(policy.batches) < batched.steps / 5
    assert_allclose(batched.values, spe.true_values(env, policy.__call__, **options).values)
