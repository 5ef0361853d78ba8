"""The native vector envs, against Gymnasium's SyncVectorEnv of the single ones."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe

DOMAINS = ["MountainCar", "PuddleWorld", "Acrobot", "EnergyAllocation"]
PUDDLE = "PuddleWorld-v0"


def pair(env_id, n, mode=AutoresetMode.NEXT_STEP, **options):
    native = gym.make_vec(env_id, n, autoreset_mode=mode, **options)
    assert not isinstance(native, gym.vector.SyncVectorEnv)
    return native, gym.make_vec(env_id, n, "sync", {"autoreset_mode": mode}, **options)


def assert_same(ours, theirs):
    *arrays, infos = ours
    for mine, expected in zip(arrays, theirs[:-1], strict=True):
        assert mine.dtype == expected.dtype
        assert_allclose(mine, expected, rtol=1e-6, atol=1e-6)
    assert infos.keys() == theirs[-1].keys()
    if infos:
        assert_array_equal(ended := infos["_final_obs"], theirs[-1]["_final_obs"])
        assert_array_equal([each is not None for each in infos["final_obs"]], ended)
        finals = (np.stack(each["final_obs"][ended]) for each in (infos, theirs[-1]))
        assert_allclose(*finals, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("name", DOMAINS)
def test_it_keeps_in_step_with_a_sync_vector_env(name, mode):
    env_id, limit = f"sketch_pe/{name}-v0", {"MountainCar": 150, "Acrobot": 85}.get(name, 20)
    ours, theirs = pair(env_id, 4, mode, max_episode_steps=limit)
    for attribute in "observation_space", "action_space", "single_action_space", "metadata":
        assert getattr(ours, attribute) == getattr(theirs, attribute)
    policy, ends = spe.behaviour_policy(gym.make(env_id), seed=0), np.zeros(2)
    assert_same(step := ours.reset(seed=5), theirs.reset(seed=5))
    for _ in range(3 * limit):
        actions = policy.actions(step[0])
        assert_same(step := ours.step(actions), theirs.step(actions))
        ends += step[2].sum(), step[3].sum()
        if mode is AutoresetMode.DISABLED and (ended := step[2] | step[3]).any():
            step, expected = (each.reset(options={"reset_mask": ended}) for each in (ours, theirs))
            assert_same(step, expected)
    assert ends[1] > 0
    assert ends[0] > 0 or name == "EnergyAllocation"


def test_seeds_masks_and_states_mean_what_they_do_in_a_sync_vector_env():
    ours, theirs = pair(PUDDLE, 3, max_episode_steps=3)
    mask = np.array([True, False, True])
    for seed, options in [
        ([7, 7, 2], {}),
        (None, {}),
        ([None, 1, None], {}),
        (11, {"reset_mask": mask}),
        (None, {"reset_mask": ~mask, "state": (0.3, 0.6)}),
    ]:
        assert_same(*(each.reset(seed=seed, options={**options}) for each in (ours, theirs)))
        for _ in range(2):
            assert_same(ours.step([0, 1, 3]), theirs.step([0, 1, 3]))
    states = np.float32([[0.1, 0.2], [0.3, 0.4], [0.5, 0.6]])
    assert_array_equal(ours.reset(options={"state": states})[0], states)


def test_unseeded_sub_environments_differ():
    one, other = (gym.make_vec(PUDDLE, 2).reset()[0] for _ in range(2))
    assert len(np.unique([one, other])) == 8


def test_options_and_pictures_are_the_single_envs():
    ours, theirs = pair("sketch_pe/Acrobot-v0", 2, substeps=1, render_mode="rgb_array")
    ours.reset(seed=0), theirs.reset(seed=0)
    for _ in range(5):
        assert_same(ours.step([0, 2]), theirs.step([0, 2]))
    assert_array_equal(ours.render(), theirs.render())
    assert ours.max_episode_steps == 2_000
    assert gym.make_vec(PUDDLE, max_episode_steps=-1).max_episode_steps is None


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_on_as_the_env_would_and_apart_from_it(duplicate):
    env = gym.make_vec(PUDDLE, 3, max_episode_steps=4)
    env.reset(seed=0)
    env.step([1, 1, 1])
    other = duplicate(env)
    expected = [env.step([1, 2, 3]) for _ in range(9)]
    del env
    for step in expected:
        assert_same(other.step([1, 2, 3]), step)


def test_its_spec_makes_it_again():
    env = gym.make_vec(PUDDLE, 3, max_episode_steps=7)
    again = gym.make_vec(gym.envs.registration.EnvSpec.from_json(env.spec.to_json()))
    assert (type(again), again.num_envs, again.max_episode_steps) == (type(env), 3, 7)


def test_bad_input_is_named_and_changes_nothing():
    ours, theirs = pair(PUDDLE, 2, AutoresetMode.DISABLED, max_episode_steps=1)
    with pytest.raises(gym.error.ResetNeeded):
        ours.step([0, 0])
    with pytest.raises(gym.error.ResetNeeded):
        ours.reset(options={"reset_mask": np.array([True, False])})
    ours.reset(seed=0), theirs.reset(seed=0)
    for actions in [0, 4], [0, -1], [0, 0.5], [0, np.nan]:
        with pytest.raises(ValueError, match="sub-environment 1 got"):
            ours.step(actions)
    for actions in 0, [0], [0, 0, 0], None, ["a", "b"]:
        with pytest.raises(ValueError, match="actions must lie in"):
            ours.step(actions)
    for arguments, message in [
        ({"seed": [1]}, "1 seeds for 2"),
        ({"seed": [1, -1]}, "greater or equal to zero"),
        ({"seed": 1, "options": {"reset_mask": [0, 1]}}, "2 booleans"),
        ({"seed": 1, "options": {"state": (2, 0)}}, "A state of"),
        ({"options": {"state": np.zeros((3, 2))}}, "3 states for 2"),
    ]:
        with pytest.raises((ValueError, gym.error.Error), match=message):
            ours.reset(**arguments)
    assert_same(ours.step([0, 1]), theirs.step([0, 1]))
    with pytest.raises(gym.error.ResetNeeded, match="reset_mask"):
        ours.step([0, 1])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_evaluate_and_the_wrapper_find_its_discount_presets_and_policy():
    envs = pair("EnergyAllocation-v0", 4)
    ours, theirs = (spe.evaluate(each, steps=600, agent="td", seed=0) for each in envs)
    assert (ours.gamma, ours.features.n_features) == (0.99, 8192)
    assert_allclose(ours.agent.weights, theirs.agent.weights)

    wrapped = [spe.SketchedEvaluator(each, features="tiles", seed=0) for each in pair(PUDDLE, 4)]
    for env in wrapped:
        env.reset(seed=0)
        for step in range(300):
            env.step(np.full(4, 1 + 2 * (step % 2)))
    assert_allclose(wrapped[0].agent.weights, wrapped[1].agent.weights, rtol=1e-5)
