"""State that copies share must show in the proof, so that replay gives the right values."""

import sqlite3
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe
from tests.oracle.test_oracle import assert_agree, stay
from tests.oracle.test_restoring import Batched
from tests.support.small_envs import Corridor

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
OUTSIDE = SimpleNamespace(wear=0, prize=0, database=None, path=None, buffer=np.zeros(1))


class Wearing(Corridor):
    """Each step of an episode after the first `lasts` costs 1."""

    def __init__(self, length, lasts):
        super().__init__(length)
        self.lasts = lasts

    def reset(self, **options):
        self.write(0)
        return super().reset(**options)

    def reward(self):
        self.write(wear := self.read() + 1)
        return -float(wear > self.lasts)

    def read(self):
        return OUTSIDE.wear

    def write(self, wear):
        OUTSIDE.wear = wear


class OnTheClass(Wearing):
    def read(self):
        return OnTheClass.wear

    def write(self, wear):
        OnTheClass.wear = wear


class InAFile(Wearing):
    def read(self):
        return int(OUTSIDE.path.read_text())

    def write(self, wear):
        with OUTSIDE.path.open("r+") as file:
            file.write(f"{wear:9}")


class InADatabase(Wearing):
    def read(self):
        return OUTSIDE.database.execute("pragma user_version").fetchone()[0]

    def write(self, wear):
        OUTSIDE.database.execute(f"pragma user_version = {wear}")


def costs(positions, length, lasts, gamma):
    return [-sum(gamma**k for k in range(length - at) if at + k >= lasts) for at in positions]


@pytest.mark.parametrize(
    ("kind", "policy"),
    [(Wearing, stay), (OnTheClass, Batched(stay)), (InAFile, stay), (InADatabase, Batched(stay))],
)
def test_state_outside_the_env(kind, policy, tmp_path):
    OUTSIDE.path, OUTSIDE.database = tmp_path / "wear", sqlite3.connect(":memory:")
    OUTSIDE.path.touch()
    truth = spe.true_values(kind(40, 30), policy, gamma=0.9, n_states=5, n_rollouts=2, seed=0)
    OUTSIDE.database.close()
    assert truth.method == "replay"
    assert_allclose(truth.values, costs(truth.observations, 40, 30, 0.9))


@pytest.mark.parametrize("limit", [50, None])
def test_state_that_shows_only_at_the_end_of_a_long_episode(limit):
    env = TimeLimit(Wearing(1_500, 1_495), limit) if limit else Wearing(1_500, 1_495)
    truth = spe.true_values(env, stay, gamma=1, n_states=2, n_rollouts=2, seed=0)
    assert_array_equal(truth.values, [-5, -5])


def test_state_that_shows_only_once_many_rollouts_have_added_to_it():
    truth = spe.true_values(Wearing(200, 5_000), stay, gamma=1, n_states=4, n_rollouts=25, seed=0)
    assert_array_equal(truth.values, np.zeros(4))


class Prize(Corridor):
    """The last step pays what the reset drew, and showed."""

    def __init__(self):
        super().__init__(300)
        self.observation_space = Discrete(2)

    def reset(self, **options):
        super().reset(**options)
        self.shown = OUTSIDE.prize = int(self.np_random.integers(2))
        return self.shown, {}

    def step(self, action):
        _, _, ended, *rest = super().step(action)
        return self.shown, float(ended * OUTSIDE.prize), ended, *rest


@pytest.mark.parametrize("seed", range(4, 10))
def test_state_that_a_reset_draws_and_only_the_last_step_reads(seed):
    truth = spe.true_values(Prize(), stay, gamma=1, n_states=20, n_rollouts=1, seed=seed)
    assert_array_equal(truth.values, truth.observations)


class OneBuffer(Corridor):
    """Pays 1 for naming the position. Every copy shows it in the same array."""

    def __init__(self):
        super().__init__(9)
        self.observation_space, self.action_space = Box(0, 9, (1,), np.float64), Discrete(10)

    def reset(self, **options):
        OUTSIDE.buffer[0] = super().reset(**options)[0]
        return OUTSIDE.buffer, {}

    def step(self, action):
        reward = float(action == self.position)
        OUTSIDE.buffer[0], _, *rest = super().step(action)
        return OUTSIDE.buffer, reward, *rest


def test_state_that_shows_only_when_rollouts_interleave():
    policy = Batched(lambda seen: int(seen[0]))
    truth = spe.true_values(OneBuffer(), policy, gamma=1, n_states=6, n_rollouts=3, seed=0)
    assert_array_equal(truth.values, 9 - truth.observations[:, 0])


class Drifting(Wearing):
    def reset(self, **options):
        return Corridor.reset(self, **options)

    def reward(self):
        return float(super().reward() or self.read())


def test_outside_state_that_no_reset_clears_needs_the_users_pair():
    options = {"gamma": 1, "n_states": 3, "n_rollouts": 2, "seed": 0}
    with pytest.raises(ValueError, match="snapshot= and restore="):
        spe.true_values(Drifting(3, 10**9), stay, **options)

    def restore(env, state):
        env.position, OUTSIDE.wear = state

    env, OUTSIDE.wear = Drifting(1, 10**9), 0
    env.reset()
    options |= {"snapshot": lambda env: (env.position, OUTSIDE.wear), "restore": restore}
    with pytest.warns(RuntimeWarning, match="observations hide part of its state"):
        truth = spe.true_values(env, stay, **options)
    assert (truth.method, OUTSIDE.wear) == ("snapshot", 0)
    assert (np.diff(truth.values) > 0).all()


class GlobalWalk(gym.Env):
    """Takes three steps up or down, by NumPy's global generator, and is paid where it ends."""

    observation_space, action_space = Box(-3, 3, (2,), np.float64), Discrete(2)

    def __init__(self, cannot_be_copied):
        self.held = (each for each in ()) if cannot_be_copied else None

    def reset(self, *, seed=None, options=None):
        self.state = np.zeros(2)
        return self.state.copy(), {}

    def step(self, action):
        self.state += 1, np.random.choice([-1, 1])  # noqa: NPY002
        ended = self.state[0] == 3
        return self.state.copy(), self.state[1] * ended, ended, False, {}


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("method", ["copy", "replay"])
def test_an_env_and_a_policy_that_draw_from_one_global_stream(method, batched):
    def policy(observation):
        return np.random.randint(2)  # noqa: NPY002

    env, options = GlobalWalk(method == "replay"), {"n_states": 5, "n_rollouts": 100, "seed": 0}
    truth = spe.true_values(env, Batched(policy) if batched else policy, gamma=1, **options)
    assert truth.method == method
    assert_agree(truth, truth.observations[:, 1])
    assert_allclose(truth.stderr, np.sqrt((3 - truth.observations[:, 0]) / 100), rtol=0.25)


class Raising(gym.RewardWrapper):
    """Pays the number of its episode, which it also shows."""

    episodes = 0

    def reset(self, **options):
        self.episodes += 1
        self.env.reset(**options)
        return self.episodes, {}

    def reward(self, reward):
        return self.episodes


def test_a_wrapper_that_counts_episodes_around_an_env_that_is_replayed():
    core = Corridor(1)
    core.held, core.observation_space = (each for each in ()), Discrete(10**6)
    env = Raising(core)
    truth = spe.true_values(env, stay, gamma=1, n_states=5, n_rollouts=2, seed=0)
    assert (truth.method, len(set(truth.values))) == ("replay", 5)
    assert_array_equal(truth.values, truth.observations)
