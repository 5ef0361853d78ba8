"""What the oracle steps has all the state of the user's env, however that is held."""

import tracemalloc
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import AddRenderObservation
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe
from tests.oracle.test_oracle import stay
from tests.oracle.test_restoring import SMALL, Batched, sum_to_six
from tests.support.small_envs import Corridor

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


class Viewing(Corridor):
    """Most copies part the view from the array that it shows."""

    def __init__(self):
        super().__init__(6)
        self.whole = np.zeros(2)
        self.view = self.whole[:1]

    def reward(self):
        self.whole[0] = self.position
        return self.view[0]


class Forgetful:
    """Its copies lose an edit."""

    scale = 0

    def __reduce__(self):
        return Forgetful, ()


class Edited(Corridor):
    def __init__(self):
        super().__init__(6)
        self.settings = Forgetful()
        self.settings.scale = 1

    def reward(self):
        return self.settings.scale * self.position


class ByIdentity(Corridor):
    def __init__(self):
        super().__init__(6)
        self.cells = [SimpleNamespace() for _ in range(7)]
        self.pay = {id(cell): index for index, cell in enumerate(self.cells)}

    def reward(self):
        return self.pay[id(self.cells[self.position])]


@pytest.mark.parametrize(
    ("make", "method"), [(Viewing, "copy"), (Edited, "replay"), (ByIdentity, "replay")]
)
def test_an_env_whose_copies_differ_from_it_is_replayed_and_left_reset(make, method):
    env = make()
    env.reset()
    env.step(0)
    truth = spe.true_values(env, stay, **SMALL)
    assert_array_equal(truth.values, sum_to_six(truth.observations))
    assert (truth.method, env.step(0)[1]) == (method, 2 if method == "copy" else 1)


class Drawn(Corridor):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012
    render_mode = "rgb_array"

    def render(self):
        return np.full((1, 1, 3), self.position, np.uint8)


def test_rendered_observations_are_of_the_rollout():
    truth = spe.true_values(AddRenderObservation(Drawn(6)), stay, **SMALL)
    assert_array_equal(truth.values, 6 - truth.observations[:, 0, 0, 0])


def test_pygames_pictures_are_of_the_rollout():
    lake = gym.make("FrozenLake-v1", desc=["SFG"], is_slippery=False, render_mode="rgb_array")
    env = AddRenderObservation(lake)
    start = env.reset()[0]
    truth = spe.true_values(env, lambda _: 2, **SMALL | {"gamma": 0.5, "n_states": 3, "seed": 1})
    at_start = (truth.observations[:, :, 64:] == start[:, 64:]).all(axis=(1, 2, 3))
    assert_array_equal(truth.values, np.where(at_start, 0.5, 1))
    assert len(set(at_start)) == 2


class Delegating(gym.Env):
    def __init__(self, inner):
        self.inner = inner
        self.observation_space, self.action_space = inner.observation_space, inner.action_space

    def reset(self, *, seed=None, options=None):
        return self.inner.reset(seed=seed)

    def step(self, action):
        return self.inner.step(action)


@pytest.mark.parametrize(("env_id", "action"), [("Hopper-v5", np.zeros(3)), ("LunarLander-v3", 0)])
def test_an_env_inside_an_env_keeps_its_state(env_id, action):
    options = {"gamma": 0.9, "n_states": 2, "n_rollouts": 1, "horizon": 8, "seed": 0}
    envs = gym.make(env_id).unwrapped, Delegating(gym.make(env_id).unwrapped)
    assert_allclose(*(spe.true_values(env, lambda _: action, **options).values for env in envs))


class Tabled(Corridor):
    """Pays from a 16 MiB table, in which it writes on the step that is `rewrites_at`."""

    def __init__(self, length, rewrites_at=None):
        super().__init__(length)
        self.table, self.rewrites_at = np.ones(2**21), rewrites_at

    def reset(self, **options):
        self.table[0] = 1
        return super().reset(**options)

    def reward(self):
        self.table[0] += self.position == self.rewrites_at
        return self.table[0]


def test_a_constant_table_is_copied_once():
    env = Tabled(3)
    tracemalloc.start()
    truth = spe.true_values(env, Batched(stay), **SMALL)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(truth.values, 3 - truth.observations)
    assert peak < 1.5 * env.table.nbytes


def test_a_table_that_changes_only_late_in_rollouts_is_state_after_all():
    env = Tabled(400, rewrites_at=391)
    env.table = np.ones(10_000)
    truth = spe.true_values(env, stay, **SMALL | {"n_states": 2})
    assert_array_equal(truth.values, 400 - truth.observations + 10)
    assert env.table[0] == 1


def test_states_too_large_to_keep_are_replayed_or_refused(monkeypatch):
    monkeypatch.setenv("SKETCH_PE_MAX_GIB", "0.125")
    truth = spe.true_values(Tabled(3, rewrites_at=3), stay, **SMALL)
    assert_array_equal(truth.values, 4 - truth.observations)
    assert truth.method == "replay"
    monkeypatch.setenv("SKETCH_PE_MAX_GIB", "0.01")
    with pytest.raises(ValueError, match="SKETCH_PE_MAX_GIB"):
        spe.true_values(Tabled(3, rewrites_at=3), stay, **SMALL)


def test_normalisers_give_raw_rewards_and_stand_still():
    inner = gym.wrappers.NormalizeObservation(gym.make("MountainCar-v0"))
    env = gym.wrappers.ClipReward(gym.wrappers.NormalizeReward(inner), -10, 10)
    env.reset(seed=0)
    for _ in range(50):
        env.step(0)
    mean, deviation = inner.obs_rms.mean.copy(), np.sqrt(inner.obs_rms.var + inner.epsilon)
    options = {"gamma": 0.5, "n_states": 4, "n_rollouts": 1, "seed": 0}
    truth, raw = (spe.true_values(each, stay, **options) for each in (env, inner.env))
    assert_allclose(truth.values, raw.values)
    assert_allclose(truth.observations, (raw.observations - mean) / deviation, atol=1e-4)
    assert_array_equal(inner.obs_rms.mean, mean)
