"""Rollouts are independent draws wherever the env keeps its generator, or the oracle says not."""

import itertools
import math
import random
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_array_equal
from scipy import stats

import sketch_pe as spe
from tests.oracle.test_oracle import assert_agree, stay
from tests.support.small_envs import Corridor

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
MODULE_RNG, COUNTER = np.random.default_rng(0), itertools.count()
ONE_STEP = {"gamma": 1, "n_states": 1, "n_rollouts": 150, "seed": 0}


class Noise(gym.Env):
    """Pays `draw(held)` once, where `held` is made anew from the seed, or was given."""

    observation_space = action_space = Discrete(1)
    __slots__ = ("held",)

    def __init__(self, make, draw, *, at_reset=False):
        self.make, self.draw, self.at_reset, self.held = make, draw, at_reset, make(0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.at_reset and seed is not None:
            self.held = self.make(seed)
        return 0, {}

    def step(self, action):
        return 0, float(self.draw(self.held)), True, False, {}


@dataclass(frozen=True, slots=True)
class Slotted:
    rng: object


class OnTheClass:
    rng = random.Random(0)

    def draw(self):
        return self.rng.random()


def closed_over(seed):
    rng = np.random.default_rng(seed)
    return lambda: rng.random()


def buried(seed):
    held = np.random.RandomState(seed)
    for _ in range(8):
        held = SimpleNamespace(inner=held)
    return held


def dig(held):
    return dig(held.inner) if hasattr(held, "inner") else held.random()


def frozen_distribution(seed):
    uniform = stats.uniform()
    uniform.random_state = np.random.default_rng(seed)
    return uniform


def call(function):
    return function()


UNIFORM = {
    "list": (lambda seed: np.random.default_rng(seed).spawn(2), lambda held: held[1].random()),
    "dict": (lambda seed: {"a": (random.Random(seed),)}, lambda held: held["a"][0].random()),
    "slot": (lambda seed: Slotted(np.random.default_rng(seed)), lambda held: held.rng.random()),
    "closure": (closed_over, call),
    "method": (lambda seed: np.random.default_rng(seed).random, call),
    "builtin method": (lambda seed: random.Random(seed).random, call),
    "partial": (lambda seed: partial(np.random.default_rng(seed).uniform, 0, 1), call),
    "numpy's own": (lambda seed: np.random.rand, call),
    "python's own": (lambda seed: None, lambda held: random.random()),
    "deep": (buried, dig),
    "bits": (np.random.PCG64, lambda bits: bits.random_raw() / 2**64),
    "space": (lambda seed: Box(0, 1, ()), lambda space: space.sample()),
    "scipy": (frozen_distribution, lambda uniform: uniform.rvs()),
}


def assert_uniform(env):
    truth = spe.true_values(env, stay, **ONE_STEP)
    assert_agree(truth, 0.5)
    assert truth.stderr[0] == pytest.approx(math.sqrt(1 / 12 / 150), rel=0.2)
    return truth


@pytest.mark.parametrize("at_reset", [False, True])
@pytest.mark.parametrize("where", UNIFORM)
def test_generators_are_found_wherever_they_are_kept(where, at_reset):
    assert_uniform(Noise(*UNIFORM[where], at_reset=at_reset))


@pytest.mark.parametrize("where", ["closure", "builtin method", "list"])
def test_the_users_generator_is_left_as_it_was_and_the_seed_repeats(where):
    env, other = Noise(*UNIFORM[where]), Noise(*UNIFORM[where])
    assert_array_equal(*(spe.true_values(env, stay, **ONE_STEP).values for _ in "12"))
    assert env.step(0) == other.step(0)


def test_torchs_generators_are_reseeded_and_put_back():
    torch = pytest.importorskip("torch")
    before = torch.get_rng_state()
    own = Noise(torch.Generator().manual_seed, lambda held: torch.rand((), generator=held))
    assert_uniform(own)
    assert_uniform(Noise(lambda seed: None, lambda held: torch.rand(())))
    assert torch.equal(before, torch.get_rng_state())
    assert torch.equal(own.held.get_state(), torch.Generator().manual_seed(0).get_state())


@pytest.mark.parametrize("kind", ["key", "PRNGKey"])
def test_jax_keys_are_replaced(kind):
    keys = pytest.importorskip("jax").random

    def draw(held):
        held["key"], used = keys.split(held["key"])
        return keys.uniform(used)

    assert_uniform(Noise(lambda seed: {"key": getattr(keys, kind)(seed)}, draw, at_reset=True))


def congruential(held):
    held[0] = (held[0] * 6364136223846793005 + 1442695040888963407) % 2**64
    return held[0] / 2**64


def stream(seed):
    """A running generator function can be neither copied nor looked into, as if it were C++."""
    rng = np.random.default_rng(seed)
    while True:
        yield rng.random()


class Rebuilt(Noise, gym.utils.EzPickle):
    def __init__(self):
        gym.utils.EzPickle.__init__(self)
        super().__init__(stream, next, at_reset=True)

    def __deepcopy__(self, memo):
        return type(self)()


class AlsoNoisy(Rebuilt):
    def step(self, action):
        return 0, super().step(action)[1] + 0.01 * self.np_random.random(), True, False, {}


class RandomStart(Rebuilt):
    observation_space = Box(0, 1, ())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32(next(self.held)), {}


class DrawnAhead(Noise):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.held = self.np_random.random(5).tolist()
        return 0, {}


@pytest.mark.parametrize(
    "make",
    [
        Rebuilt,
        AlsoNoisy,
        RandomStart,
        lambda: Noise(lambda seed: [seed], congruential, at_reset=True),
        lambda: Noise(lambda seed: [seed], congruential),
        lambda: DrawnAhead(lambda seed: None, list.pop),
    ],
)
def test_randomness_that_cannot_be_reseeded_is_not_given_a_small_error(make):
    with pytest.warns(RuntimeWarning, match="may not be independent"):
        truth = spe.true_values(make(), stay, **ONE_STEP | {"n_rollouts": 5})
    assert np.isinf(truth.stderr).all()


@pytest.mark.parametrize("env_id", ["CliffWalking-v1", "MountainCar-v0", "Blackjack-v1"])
def test_certainty_and_hidden_cards_raise_no_alarm(env_id):
    truth = spe.true_values(gym.make(env_id), stay, gamma=0.5, n_states=3, n_rollouts=20, seed=0)
    assert np.isfinite(truth.stderr).all()


class Centring(gym.ObservationWrapper):
    """Takes off a running mean, so each reset shows in later episodes."""

    mean = 0.0

    def observation(self, observation):
        self.mean = 0.9 * self.mean + 0.1 * observation
        return observation - self.mean


def test_an_env_that_recalls_its_resets_raises_no_alarm():
    env = Centring(gym.make("MountainCar-v0"))
    assert not spe.true_values(env, stay, **ONE_STEP | {"gamma": 0.1}).stderr.round(9).any()


@pytest.mark.parametrize("period", [2, 3, 4, 6])
def test_starts_that_cycle_raise_no_alarm(period):
    class Cycling(Corridor):
        def reset(self, **options):
            self.position = next(self.starts)
            return self.position, {}

    env = Cycling(7)
    env.starts = itertools.cycle(range(period))
    truth = spe.true_values(env, stay, **ONE_STEP | {"n_states": 9, "n_rollouts": 2})
    assert_array_equal([truth.values, truth.stderr], [7 - truth.observations, np.zeros(9)])
    assert env.reset()[0] == 0


def test_a_policys_own_generator_moves_on():
    rng = np.random.default_rng(0)
    before = rng.bit_generator.state
    spe.true_values(Noise(closed_over, call), lambda _: rng.integers(1, 9) * 0, **ONE_STEP)
    assert rng.bit_generator.state != before


@pytest.mark.parametrize("draw", [lambda _: MODULE_RNG.random(), lambda _: OnTheClass().draw()])
def test_a_generator_in_a_global_or_a_class_is_reseeded_and_put_back(draw):
    before = MODULE_RNG.bit_generator.state, OnTheClass.rng.getstate()
    first, second = (assert_uniform(Noise(lambda seed: None, draw)) for _ in "12")
    assert first.values == second.values
    assert (MODULE_RNG.bit_generator.state, OnTheClass.rng.getstate()) == before


def test_randomness_that_no_seed_controls_is_refused():
    with pytest.raises(ValueError, match=r"did not go on as it had before.*np_random.*snapshot="):
        spe.true_values(Noise(lambda seed: None, lambda _: next(COUNTER)), stay, **ONE_STEP)


def test_seeds_fit_in_32_bits():
    assert_uniform(Noise(np.random.RandomState, lambda rng: rng.random(), at_reset=True))


class PaddlePosition(gym.Wrapper):
    def step(self, action):
        ram, _, *rest = self.env.step(action)
        return ram, float(ram[72]), *rest


def test_atari_rollouts_have_the_spread_of_plain_episodes():
    gym.register_envs(pytest.importorskip("ale_py"))
    env = PaddlePosition(
        gym.make("ALE/Breakout-v5", obs_type="ram", frameskip=2, max_episode_steps=8)
    )

    def weave(ram):
        return 2 + int(ram[90]) // 2 % 2  # Byte 90 counts frames.

    weave.reset = lambda: None  # As a policy with memory, it is valued at a start.
    truth = spe.true_values(env, weave, episodic=True, **ONE_STEP)
    returns = np.zeros(100)
    env.reset(seed=0)
    for episode in range(len(returns)):
        ram, _ = env.reset()
        for _ in range(8):
            ram, reward, *_ = env.step(weave(ram))
            returns[episode] += reward
    assert truth.method == "setter"
    assert_agree(truth, returns.mean(), returns.std() / 10)
    assert truth.stderr[0] * math.sqrt(150) == pytest.approx(returns.std(), rel=0.3)


@pytest.mark.parametrize("reads_emulator", [False, True])
def test_atari_is_left_as_it_was_and_a_policy_may_read_its_emulator(reads_emulator):
    gym.register_envs(pytest.importorskip("ale_py"))
    env, other = (gym.make("ALE/Breakout-v5", obs_type="ram", max_episode_steps=9) for _ in "12")
    for each in env, other:
        each.reset(seed=0)
        each.step(0 if reads_emulator else 2)
    held, errors = SimpleNamespace(ale=env.unwrapped.ale if reads_emulator else None), []

    class Reader:
        def __call__(self, ram):
            errors.append(reads_emulator and (type(self).held.ale.getRAM() != ram).any())
            return 2

    Reader.held = held
    spe.true_values(env, Reader(), episodic=True, n_states=2, n_rollouts=2, seed=0)
    assert not any(errors[-4:])
    for action in [3, 2] * 10:
        assert_array_equal(env.step(action)[0], other.step(action)[0])
