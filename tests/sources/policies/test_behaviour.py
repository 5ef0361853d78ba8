"""The built-in envs' policies on batches and in vector envs."""

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sketch_pe as spe
from sketch_pe.envs import ENVS
from sketch_pe.sources.collect import collect


@pytest.mark.parametrize("n", [1, 5, 100])
@pytest.mark.parametrize("env_id", ENVS)
def test_a_batch_gets_the_actions_that_its_rows_would_in_turn(env_id, n):
    env = gym.make(env_id)
    env.observation_space.seed(0)
    batch = np.array([env.observation_space.sample() for _ in range(n)])
    one_by_one = spe.behaviour_policy(env, seed=0)
    actions = spe.behaviour_policy(gym.make_vec(env_id, 1), seed=0)(batch)
    assert actions.shape == (n, *env.action_space.shape)
    assert_array_equal(actions, [one_by_one(row) for row in batch])
    if n > 1:
        assert_array_equal(spe.behaviour_policy(env, seed=0)(batch), actions)


@pytest.mark.parametrize("mode", ["vector_entry_point", "sync", "async"])
def test_under_a_vector_wrapper_it_reads_the_states_beneath(mode):
    def actions(env):
        pieces = collect(env, steps=200, seed=0)
        taken = np.concatenate([each.actions for each in pieces])
        env.close()
        return taken

    raw, beneath = (gym.make_vec("sketch_pe/MountainCar-v0", 2, each) for each in ("sync", mode))
    mirrored = gym.wrappers.vector.TransformObservation(beneath, np.negative)
    assert_array_equal(actions(mirrored), actions(raw))
