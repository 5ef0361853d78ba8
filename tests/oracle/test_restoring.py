"""A policy or closure that holds the env sees the rollout, and the env is left as it was."""

import copy
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from gymnasium.wrappers import TimeLimit, TransformReward
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe
from tests.oracle.test_oracle import assert_agree, stay
from tests.support.small_envs import Corridor

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SMALL = {"gamma": 1, "n_states": 8, "n_rollouts": 3, "seed": 0}
GLOBAL = SimpleNamespace(env=None)


class Masked(gym.Env):
    """Six steps. Each pays 1 for the one legal action, and -1 for any other."""

    observation_space, action_space = Discrete(7), Discrete(4)

    def __init__(self):
        self.board = SimpleNamespace(legal=0)
        self.mask = np.zeros(4, bool)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.deal(), {}

    def deal(self):
        self.board.legal = int(self.np_random.integers(4))
        self.mask[:] = np.arange(4) == self.board.legal
        return self.t

    def action_masks(self):
        return self.mask

    def step(self, action):
        reward, self.t = 1.0 if action == self.board.legal else -1.0, self.t + 1
        return self.deal(), reward, self.t == 6, False, {}


class Batched:
    def __init__(self, act):
        self.act = act

    def __call__(self, observation):
        return self.act(observation)

    def actions(self, observations):
        return [self.act(each) for each in observations]


def through_a_global(env):
    GLOBAL.env = env
    return lambda _: GLOBAL.env.unwrapped.board.legal


def looking_ahead(env):
    return lambda _: max(range(4), key=lambda action: copy.deepcopy(env).step(action)[1])


READERS = {
    "closure": lambda env: lambda _: int(env.unwrapped.action_masks().argmax()),
    "wrapper": lambda env: lambda _: int(env.get_wrapper_attr("mask").argmax()),
    "method": lambda env: lambda _, masks=env.unwrapped.action_masks: int(masks().argmax()),
    "global": through_a_global,
    "part": lambda env: lambda _, board=env.unwrapped.board: board.legal,
    "view": lambda env: lambda _, view=env.unwrapped.mask[:]: int(view.argmax()),
    "lookahead": looking_ahead,
}


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("how", READERS)
def test_a_policy_that_reads_the_env_sees_the_rollout(how, batched):
    env, other = (TimeLimit(Masked(), 50) for _ in "12")
    for each in env, other:
        each.reset(seed=1)
    policy, mask = READERS[how](env), env.unwrapped.mask
    truth = spe.true_values(env, Batched(policy) if batched else policy, **SMALL | {"n_states": 4})
    assert_array_equal(truth.values, 6 - truth.observations)
    assert (type(env), type(env.unwrapped), env.unwrapped.mask is mask) == (TimeLimit, Masked, True)
    assert [env.step(1)[:3] for _ in range(6)] == [other.step(1)[:3] for _ in range(6)]


def test_a_batched_policy_that_seldom_reads_the_env_is_asked_singly():
    env = Corridor(300)
    errors = []

    def late(position):
        errors.extend([env.position - position] if position > 290 else [])
        return 0

    truth = spe.true_values(env, Batched(late), **SMALL | {"n_states": 2})
    assert_array_equal(truth.values, 300 - truth.observations)
    assert set(errors[-50:]) == {0}


def test_a_policy_that_reads_a_global_env_and_draws_from_a_global_generator():
    GLOBAL.env, GLOBAL.rng = Masked(), np.random.default_rng(0)

    def half_right(_):
        return (GLOBAL.env.board.legal + (GLOBAL.rng.random() < 0.25)) % 4

    truth = spe.true_values(GLOBAL.env, half_right, **SMALL | {"n_rollouts": 100})
    assert_agree(truth, (6 - truth.observations) / 2)


class SeldomMasked(Masked):
    """Two steps. Action 0 is the legal one at all but one step in 200."""

    def deal(self):
        self.board.legal = int(self.np_random.random() < 0.005)
        return self.t

    def reset(self, **options):
        super().reset(**options)
        self.t = 4
        return 4, {}


@pytest.mark.parametrize("batched", [False, True])
def test_a_look_at_a_global_env_that_seldom_matters(batched):
    policy = through_a_global(env := SeldomMasked())
    options = SMALL | {"n_rollouts": 250}
    truth = spe.true_values(env, Batched(policy) if batched else policy, **options)
    assert_array_equal(truth.values, 6 - truth.observations)


def test_a_look_at_a_global_part_of_the_env_that_seldom_matters():
    GLOBAL.board = (env := SeldomMasked()).board
    truth = spe.true_values(env, lambda _: GLOBAL.board.legal, **SMALL | {"n_rollouts": 250})
    assert_array_equal(truth.values, 6 - truth.observations)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("calls", [100, 400, 1_000, 3_000])
def test_an_interrupt_leaves_the_env_as_it_was(calls, batched):
    env, other = (TimeLimit(Masked(), 50) for _ in "12")
    # A policy that holds a generator function is not tried beforehand.
    left = (each for each in range(calls, -1, -1))

    def policy(_):
        if not next(left):
            raise KeyboardInterrupt
        return 0

    for each in env, other:
        each.reset(seed=1)
    with pytest.raises(KeyboardInterrupt):
        spe.true_values(env, Batched(policy) if batched else policy, gamma=1, seed=0)
    assert [env.step(1)[:3] for _ in range(6)] == [other.step(1)[:3] for _ in range(6)]


def sum_to_six(positions):
    return [sum(range(each + 1, 7)) for each in positions]


@pytest.mark.parametrize("batched", [False, True])
def test_a_reward_function_that_closes_over_the_env(batched):
    base = Corridor(6)
    env = TransformReward(base, lambda reward: base.position)
    truth = spe.true_values(env, Batched(stay) if batched else stay, **SMALL)
    assert_array_equal(truth.values, sum_to_six(truth.observations))
    assert not hasattr(base, "position")


def test_a_reward_function_that_holds_part_of_a_simulator():
    options = {"gamma": 0.9, "n_states": 2, "n_rollouts": 1, "horizon": 10, "seed": 0}
    base, other = gym.make("InvertedPendulum-v5"), gym.make("InvertedPendulum-v5")
    base.reset(seed=0)
    data, before = base.unwrapped.data, base.unwrapped.state_vector()
    held, read = (
        spe.true_values(TransformReward(env, reward), lambda _: [0.1], **options)
        for env, reward in [
            (base, lambda _: data.qpos[1]),
            (other, lambda _: other.unwrapped.data.qpos[1]),
        ]
    )
    assert (held.method, read.method) == ("setter", "setter")
    assert_allclose(held.values, read.values)
    assert_array_equal(before, base.unwrapped.state_vector())


def test_a_policy_may_hold_part_of_a_simulator_that_cannot_be_copied():
    env = gym.make("LunarLander-v3")
    core, errors = env.unwrapped, []

    def policy(observation):
        errors.append(observation[4] - core.lander.angle)
        return 1

    truth = spe.true_values(env, policy, **SMALL | {"n_states": 2, "horizon": 5})
    assert truth.method == "replay"
    assert_allclose(errors, 0, atol=1e-5)


def test_a_closures_own_state_is_restored_with_the_envs():
    steps = 0

    def counted(reward):
        nonlocal steps
        steps = steps % 6 + 1
        return steps

    class Counted(TransformReward):
        def reset(self, **options):
            nonlocal steps
            steps = 0
            return self.env.reset(**options)

    truth = spe.true_values(Counted(Corridor(6), counted), Batched(stay), **SMALL)
    assert_array_equal(truth.values, sum_to_six(truth.observations))
    assert steps == 0
