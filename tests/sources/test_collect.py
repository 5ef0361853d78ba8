"""Following a policy for a number of steps."""

import random

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe
from sketch_pe.sources.collect import collect
from sketch_pe.sources.policies.adapting import as_actor
from tests.support.small_envs import Corridor, NumpyCorridor, Overwriter


def pairs(run):
    return [(run.observations[i].item(), run.observations[i + 1].item()) for i in run.source]


def stay(observation):
    return 0


def test_no_transition_crosses_a_time_limit():
    (run,) = collect(gym.wrappers.TimeLimit(Corridor(9), 3), stay, steps=5)
    assert pairs(run) == [(0, 1), (1, 2), (2, 3), (0, 1), (1, 2)]
    assert run.first.tolist() == [True, False, False, True, False]
    assert not run.terminated.any()


@pytest.mark.parametrize("env", [Overwriter(), NumpyCorridor(3)])
def test_awkward_envs_give_what_their_plain_equal_does(env):
    (run,), (plain,) = collect(env, stay, steps=7), collect(Corridor(3), stay, steps=7)
    assert pairs(run) == pairs(plain)
    assert_array_equal(run.reward, plain.reward)
    assert_array_equal(run.terminated, plain.terminated)


def test_a_seed_covers_the_env_and_its_action_space():
    env = gym.make("FrozenLake-v1")

    def run(seed):
        (chunk,) = collect(env, lambda _: np.array(env.action_space.sample()), steps=60, seed=seed)
        return pairs(chunk), chunk.actions.tolist()

    assert run(0) == run(0) != run(1)


def test_a_seed_covers_an_envs_global_draws_and_the_callers_streams_are_put_back():
    env = gym.wrappers.TransformReward(gym.make("PuddleWorld-v0"), lambda _: random.random())
    rewards = []
    for callers in 1, 2:
        random.seed(callers)
        env.action_space.seed(callers)
        rewards.append(next(collect(env, steps=9, seed=0)).reward)
        assert random.random() == random.Random(callers).random()
        assert env.action_space.np_random.random() == np.random.default_rng(callers).random()
    assert_array_equal(*rewards)


def test_the_behaviour_policy_acts_with_its_stated_probabilities():
    policy = spe.behaviour_policy(gym.make("PuddleWorld-v0"), seed=0)
    probabilities = policy.probabilities([(0.2, 0.7), (0.7, 0.2)])
    assert_allclose(probabilities, [[0.025, 0.925, 0.025, 0.025], [0.025, 0.025, 0.025, 0.925]])
    one_by_one = [policy((0.2, 0.7)) for _ in range(4000)]
    for actions in one_by_one, policy.actions([(0.2, 0.7)] * 4000):
        assert_allclose(np.bincount(actions) / 4000, probabilities[0], atol=0.012)


def test_a_seeded_run_leaves_the_users_policy_alone():
    env = gym.make("sketch_pe/MountainCar-v0")
    used, fresh = spe.behaviour_policy(env, seed=0), spe.behaviour_policy(env, seed=0)
    runs = [next(collect(env, policy, steps=99, seed=1)) for policy in (used, used, None)]
    assert runs[0].actions.tolist() == runs[1].actions.tolist() == runs[2].actions.tolist()
    assert used.rng.random() == fresh.rng.random()


def test_the_behaviour_policy_sees_through_observation_wrappers():
    env = gym.make("sketch_pe/MountainCar-v0")
    (plain,) = collect(env, steps=150, seed=0)
    (wrapped,) = collect(
        gym.wrappers.TransformObservation(env, np.negative, None), steps=150, seed=0
    )
    assert_array_equal(wrapped.actions, plain.actions)
    assert_allclose(wrapped.observations, -plain.observations)


def test_policies_that_cannot_serve_say_why():
    env = gym.make("CartPole-v1")
    with pytest.raises(ValueError, match="no behaviour policy"):
        as_actor(None, env, 0)
    with pytest.raises(ValueError, match="not 42"):
        as_actor(42, env, 0)
    with pytest.raises(ValueError, match="how likely"):
        as_actor(stay, env, 0).probabilities([0])
    with pytest.raises(ValueError, match="PuddleWorld takes"):
        next(collect(env, spe.behaviour_policy(gym.make("PuddleWorld-v0")), steps=1))
