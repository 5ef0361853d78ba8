"""The private names of other libraries that we use still mean what we take them to mean."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils import RecordConstructorArgs
from numba import njit
from numba.core import event
from numba.core.codegen import JITCodeLibrary
from numpy.testing import assert_array_equal
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sketch_pe.core import private_names as names
from sketch_pe.core.numerics import compiling
from sketch_pe.core.numerics.jit import in_place


def test_a_space_keeps_its_generator_where_we_look():
    space = gym.spaces.Discrete(3)
    assert getattr(space, names.SPACE_GENERATOR) is None
    assert space.np_random is getattr(space, names.SPACE_GENERATOR)
    env = gym.make("Pendulum-v1").unwrapped
    assert env.np_random is getattr(env, names.SPACE_GENERATOR)


def test_a_time_limit_shows_its_steps():
    assert names.max_episode_steps(gym.wrappers.TimeLimit(gym.make("CartPole-v1"), 7)) == 7


def test_a_time_limit_goes_by_the_count_that_we_set():
    env = gym.wrappers.TimeLimit(gym.make("CartPole-v1").unwrapped, 7)
    env.reset(seed=0)
    setattr(env, names.ELAPSED_STEPS, 5)
    assert [env.step(0)[3] for _ in range(2)] == [False, True]


def test_recorded_arguments_reach_the_spec_uncopied():
    class Keeps(gym.Wrapper, RecordConstructorArgs):
        pass

    env, large = Keeps(gym.make("CartPole-v1")), []
    names.record_arguments(env, large=large)
    (spec,) = env.spec.additional_wrappers
    assert list(spec.kwargs) == ["large"]
    assert spec.kwargs["large"] is large


def test_a_walker_with_a_new_world_repeats_a_fresh_one():
    pytest.importorskip("Box2D")
    walker = gym.make("BipedalWalker-v3").unwrapped
    first, world = walker.reset(seed=0)[0], walker.world
    names.renew_box2d_world(walker)
    assert (world.bodyCount, walker.world.bodyCount) == (0, 0)
    assert_array_equal(walker.reset(seed=0)[0], first)


@pytest.mark.parametrize("normalised", [False, True])
def test_a_model_keeps_its_last_observations(normalised):
    env = make_vec_env("CartPole-v1")
    model = PPO("MlpPolicy", VecNormalize(env) if normalised else env, n_steps=2, batch_size=2)
    model.learn(2)
    raw = np.float32([env.envs[0].unwrapped.state])
    shown = model.env.normalize_obs(raw) if normalised else raw
    assert_array_equal(names.last_observations(model), shown)
    assert (names.raw_observations(model) is not None) == normalised


def test_a_policy_predicts_through_the_method_that_we_check():
    model = PPO("MlpPolicy", "Pendulum-v1")
    setattr(model.policy, names.POLICY_PREDICT, lambda *_, **__: torch.tensor([[0.25]]))
    assert model.predict(np.zeros(3))[0] == 0.25


@pytest.mark.parametrize("register", ["register_forward_hook", "register_forward_pre_hook"])
def test_forward_hooks_are_seen(register):
    module = torch.nn.Linear(1, 1)
    assert not names.has_forward_hooks(module)
    getattr(module, register)(print)
    assert names.has_forward_hooks(module)


def test_a_helper_is_compiled_once_for_any_constants():
    """Numba's private methods that `compiling.py` overrides are still the ones that it calls."""
    overridden = vars(compiling._HelperCode)
    assert all(hasattr(JITCodeLibrary, name) for name in overridden if not name.endswith("__"))

    @in_place
    def scaled(x: float, factor: int) -> float:
        return factor * x

    with event.install_recorder("numba:run_pass") as passes:
        assert njit(lambda x: scaled(x, 2) + scaled(x, 3))(1.5) == 7.5
    starts = [each.data for _, each in passes.buffer if each.is_start]
    lowered = [each["qualname"] for each in starts if each["name"].startswith("native_lowering")]
    assert sum(name.endswith("scaled") for name in lowered) == 1
