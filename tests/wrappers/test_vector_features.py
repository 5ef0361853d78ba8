"""FeatureObservation on a vector env, against a vector env of wrapped single ones."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe

PUDDLE = {"id": "PuddleWorld-v0", "num_envs": 3, "max_episode_steps": 15}


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize(
    ("features", "dense"), [("tiles", False), ("tiles", True), ("rbf", False), ("spline", False)]
)
def test_a_batch_is_encoded_as_its_rows_would_be_and_the_policy_reads_beneath(
    features, dense, mode
):
    wrap = partial(spe.FeatureObservation, features=features, dense=dense)
    ours = wrap(gym.make_vec(**PUDDLE, autoreset_mode=mode))
    sync = {"vectorization_mode": "sync", "vector_kwargs": {"autoreset_mode": mode}}
    theirs, raw = gym.make_vec(**PUDDLE, **sync, wrappers=[wrap]), gym.make_vec(**PUDDLE, **sync)
    assert ours.single_observation_space == theirs.single_observation_space
    assert ours.observation_space == theirs.observation_space
    envs, finals = (ours, theirs, raw), 0
    policies = [spe.behaviour_policy(env, seed=0) for env in envs]
    steps = [env.reset(seed=0) for env in envs]
    for _ in range(40):
        actions = [policy(step[0]) for policy, step in zip(policies, steps, strict=True)]
        assert_array_equal(actions[:2], [actions[2]] * 2)
        mine, expected, _ = steps = [env.step(actions[0]) for env in envs]
        assert mine[0].dtype == expected[0].dtype
        assert_allclose(mine[0], expected[0], atol=1e-5)
        for index in np.flatnonzero(expected[4].get("_final_obs", [])):
            assert_allclose(mine[4]["final_obs"][index], expected[4]["final_obs"][index], atol=1e-5)
            finals += 1
    assert finals >= 6 or mode is AutoresetMode.NEXT_STEP


def test_final_observations_are_encoded_in_a_list_of_infos_too():
    sync = {"vectorization_mode": "sync", "vector_kwargs": {"autoreset_mode": "SameStep"}}
    lake = gym.make_vec("FrozenLake-v1", 2, **sync, desc=["SG"], is_slippery=False)
    env = spe.FeatureObservation(gym.wrappers.vector.DictInfoToList(lake), "one-hot")
    env.reset(seed=0)
    observations, *_, infos = env.step(np.array([2, 0]))
    assert (observations.tolist(), infos[0]["final_obs"].tolist()) == ([[0], [0]], [1])


def test_indices_that_are_no_fewer_than_the_features_come_as_features():
    env = gym.make("PuddleWorld-v0")
    tiles = spe.TileCoder(env.observation_space, tilings=8, size=8)
    observation, _ = spe.FeatureObservation(env, tiles).reset(options={"state": (0.5, 0.5)})
    assert_array_equal(observation, tiles([[0.5, 0.5]]).toarray()[0])
