"""Memory is found by what a policy does. State that changes no action is not memory."""

import csv
import itertools
import logging
import random
import threading
from collections import defaultdict, deque
from dataclasses import dataclass, field, replace
from functools import partial
from types import ModuleType

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import SyncVectorEnv
from numpy.testing import assert_array_equal
from stable_baselines3 import DQN
from torch import nn

import sketch_pe as spe
from sketch_pe import sb3
from sketch_pe.sources.policies.adapting import as_actor


class Recall(gym.Env):
    """Shows −1 or 1, and then 0. The second action pays 1 if it says whether the sign was +."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(2)

    def __init__(self, size=1.0):
        self.size, self.actions = size, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.asked = self.np_random.choice([-1, 1]), False
        return np.float32([self.sign * self.size]), {}

    def step(self, action):
        self.actions.append(int(action))
        ends, self.asked = self.asked, True
        return np.float32([0]), float(ends and action == (self.sign > 0)), ends, False, {}


def score(env, policy):
    return spe.compare(env, {"it": policy}, episodic=True, n_rollouts=40, seed=0)["it"].value


def in_three(policy, make=Recall):
    """The actions that each of three sub-environments got, and the mean return."""
    envs = SyncVectorEnv([make] * 3)
    result = spe.evaluate(envs, policy, episodic=True, steps=180, agent="td", seed=0)
    return np.array([env.actions[:40] for env in envs.envs]), result.start_value


def a_log(size=1.0):
    rng = np.random.default_rng(0)
    seen, actions = size * rng.choice([-1.0, 1.0], (400, 1)), rng.integers(2, size=400)
    columns = {"observations": seen, "actions": actions, "rewards": 1.0 * actions}
    return spe.Log(**columns, terminations=np.ones(400, bool))


class Lagging:
    def __init__(self):
        self.last = 0.0

    def act(self, x, threshold=0.0):
        before, self.last = self.last, x[0]
        return int(before > threshold)

    __call__ = act


class Latching(Lagging):
    def act(self, x):
        self.last = self.last or x[0]
        return int(self.last > 0)

    def reset(self):
        self.last = 0.0


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("last", torch.zeros(1))

    def forward(self, x):
        before = self.last.clone()
        self.last.copy_(x)
        return (before > 0).long()


def in_a_cell():
    last = 0.0

    def policy(x):
        nonlocal last
        before, last = last, x[0]
        return int(before > 0)

    return policy


class Finalised(Lagging):
    def __del__(self):
        """It might close a file, so no second object may be made."""


def with_a_lock():
    policy = Lagging()
    policy.lock = threading.Lock()
    return policy


def in_a_long_list():
    seen = [0.0] * 5_000
    return lambda x: seen.append(x[0]) or int(seen[-2] > 0)


FRAMES = deque([0.0], 2)


def in_a_global(x):
    FRAMES.append(x[0])
    return int(FRAMES[0] > 0)


def in_a_default(x, frames=deque([0.0], 2)):  # noqa: B006
    frames.append(x[0])
    return int(frames[0] > 0)


def on_a_new_class():
    class OnItsClass:
        last = 0.0

        def __call__(self, x):
            before, OnItsClass.last = OnItsClass.last, x[0]
            return int(before > 0)

    return OnItsClass()


class ByAGlobal:
    def __call__(self, x):
        return in_a_global(x)


@dataclass(frozen=True)
class Sign:
    is_positive: bool


@dataclass
class LookingUp(ByAGlobal):
    """Its table is too long to be copied, and its keys must still be found there."""

    table: dict = field(
        default_factory=lambda: dict.fromkeys(range(2_000)) | {Sign(False): 0, Sign(True): 1}
    )

    @property
    def get(self):
        return replace(self).table.get

    @torch.no_grad()
    def __call__(self, x):
        return self.get(Sign(bool(super().__call__(x))))


class Forwarding:
    def __init__(self):
        self.inner = Lagging()

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def __call__(self, x):
        return self.act(x)


def in_a_module():
    helpers = ModuleType("helpers")
    helpers.__file__, helpers.lagging = "helpers.py", Lagging()
    return lambda x: helpers.lagging(x)


REMEMBERING = {
    "class attribute": on_a_new_class,
    "global of a method": ByAGlobal,
    "dataclass": LookingUp,
    "forwarded attributes": Forwarding,
    "another module": in_a_module,
    "closure": in_a_cell,
    "object": Lagging,
    "bound method": lambda: Lagging().act,
    "method whose owner resets": lambda: Latching().act,
    "partial": lambda: partial(Lagging().act, threshold=0.5),
    "finaliser": Finalised,
    "lock": with_a_lock,
    "long list": in_a_long_list,
    "global": lambda: in_a_global,
    "default argument": lambda: in_a_default,
    "module": Recurrent,
    "scripted module": lambda: torch.jit.script(Recurrent()),
}


@pytest.mark.filterwarnings("ignore:.*has memory")
@pytest.mark.parametrize("make", REMEMBERING.values(), ids=REMEMBERING)
def test_each_env_has_its_own_memory_and_a_log_is_refused(make):
    assert score(Recall(), make()) == 1
    assert in_three(make())[1] == pytest.approx(1)
    with pytest.raises(ValueError, match="has memory"):
        spe.evaluate(a_log(), make(), gamma=0.9)


def sticky():
    rng, last = np.random.default_rng(0), [0]

    def policy(x):
        last[0] = last[0] if rng.random() < 0.25 else int(x[0] > 0)
        return last[0]

    return policy


def repeating():
    """Holds each random action for four steps, whatever it sees."""
    queue = []
    return lambda x: (queue or queue.extend([random.randrange(2)] * 4) or queue).pop()


def on_a_clock(rule):
    steps = itertools.count()
    return lambda x: int(rule(next(steps)))


@pytest.mark.parametrize(
    "make",
    [
        sticky,
        repeating,
        partial(on_a_clock, lambda t: t % 2),
        partial(on_a_clock, lambda t: t == 0),
        partial(on_a_clock, lambda t: t > 200),
        partial(on_a_clock, lambda t: t % 50 == 0),
    ],
    ids=["sticky", "repeats", "alternates", "first step", "late switch", "now and then"],
)
def test_memory_of_its_own_actions_or_of_the_time_is_memory(make):
    assert as_actor(make(), Recall(), 0).has_memory


@pytest.mark.filterwarnings("ignore:.*has memory")
def test_memory_that_only_real_observations_bring_out_is_not_missed():
    def make():
        last = [0]

        def policy(x):
            last[0] = int(x[0] > 0) if abs(x[0]) == 0.375 else last[0]
            return last[0] if x[0] == 0 else 0

        return policy

    actor = as_actor(make(), Recall(), 0)
    assert actor.tried_on(np.float32([[0.375], [0], [-0.375]])).has_memory
    assert not actor.has_memory
    with pytest.raises(ValueError, match=r"give it a reset\(\)"):
        in_three(make(), partial(Recall, 0.375))
    log = spe.Log(
        observations=np.resize([0.375, 0, -0.375, 0, 1, -1], (600, 1)),
        actions=np.arange(600) % 2,
        rewards=np.ones(600),
        terminations=np.ones(600, bool),
    )
    with pytest.raises(ValueError, match="has memory"):
        spe.evaluate(log, make(), gamma=0.9)


def test_memory_that_copies_would_share_is_refused_only_in_a_vector_env():
    class Noting:
        """Keeps its memory where no copy has its own: on an env."""

        def __call__(self, x):
            before, notes.last = notes.last, x[0]
            return int(before > 0)

        def reset(self):
            notes.last = 0.0

    notes = Recall()
    assert score(Recall(), Noting()) == 1
    with pytest.raises(ValueError, match="Use a single env"):
        in_three(Noting())


def test_memory_is_found_in_a_policy_that_cannot_be_copied():
    class Unloadable(Lagging):
        def __setstate__(self, state):
            raise RuntimeError

    with pytest.raises(ValueError, match="has memory"):
        in_three(Unloadable())


def test_trials_print_and_log_nothing(tmp_path, capsys, caplog):
    logger = logging.getLogger("policy")
    with (tmp_path / "rows").open("w") as file:
        rows = csv.writer(file)

        def policy(x):
            print(x)
            logger.warning("acted")
            rows.writerow(x)
            with open(tmp_path / "lines", "a") as lines:  # noqa: PTH123
                lines.write("acted\n")
            return 0

        spe.evaluate(Recall(), policy, gamma=0.9, steps=50, agent="td", seed=0)
    written = [(tmp_path / name).read_text() for name in ("rows", "lines")]
    texts = [capsys.readouterr().out, *written]
    assert [caplog.messages.count("acted"), *(len(each.splitlines()) for each in texts)] == [50] * 4


CALLS, RNG = 0, np.random.default_rng(0)


class Tossing:
    def __call__(self, x):
        global CALLS
        CALLS += 1
        return int(RNG.integers(2))


def test_trials_leave_no_trace_in_counters_files_or_generators(tmp_path):
    seen, tossing, env = [], Tossing(), Recall()
    calls, state = CALLS, RNG.bit_generator.state
    with (tmp_path / "log").open("w") as file:

        def policy(x):
            seen.append(x)
            print(x, file=file)
            return tossing(x)

        spe.evaluate(env, policy, gamma=0.9, steps=50, agent="td", seed=0)
    assert len(seen) == CALLS - calls == len((tmp_path / "log").read_text().splitlines()) == 50
    RNG.bit_generator.state = state
    assert env.actions == [RNG.integers(2) for _ in range(50)]


def test_trials_leave_the_rows_of_a_large_table_as_they_were():
    visits = {state: np.zeros(2) for state in range(-1, 2_000)}

    def policy(x):
        visits[round(float(x[0]))][0] += 1
        return 0

    spe.evaluate(Recall(), policy, gamma=0.9, steps=50, agent="td", seed=0)
    assert sum(visits.values()).sum() == 50


def test_trials_leave_a_generator_of_the_envs_as_it_was():
    class Advising(Recall):
        def advice(self, x):
            return int(self.coin.integers(2))

    env, coin = Advising(), np.random.default_rng(0)
    env.coin = np.random.default_rng(0)
    spe.evaluate(env, env.advice, gamma=0.9, steps=30, agent="td", seed=0)
    assert env.actions == [coin.integers(2) for _ in range(30)]


def caching():
    rng = np.random.default_rng(0)
    table = defaultdict(lambda: int(rng.integers(2)))
    return lambda x: table[x.tobytes()]


def in_blocks():
    rng, block = np.random.default_rng(0), []
    return lambda x: (block or block.extend(rng.integers(2, size=64).tolist()) or block).pop()


def drawn_before():
    draws = iter(np.random.default_rng(0).integers(2, size=50_000).tolist())
    return lambda x: next(draws)


def from_a_generator_function():
    rng = np.random.default_rng(0)
    draws = (int(rng.integers(2)) for _ in itertools.count())
    return lambda x: next(draws)


def through_a_model():
    model = DQN("MlpPolicy", Recall(), buffer_size=1, seed=0)
    model.exploration_rate = 1.0
    inner = sb3.policy(model, seed=0)
    return lambda x: inner(x)


def unseeded():
    seen = []
    return lambda x: seen.append(x) or int(np.random.default_rng().integers(2))


NOISY = [Tossing, in_blocks, drawn_before, from_a_generator_function, through_a_model, unseeded]


@pytest.mark.parametrize("make", NOISY)
def test_noise_is_not_memory_and_differs_between_sub_environments(make):
    actions, _ = in_three(make())
    assert len(np.unique(actions, axis=0)) == 3
    assert spe.evaluate(a_log(), make(), gamma=0.9, seed=0).start_value == pytest.approx(0.5, 0.2)


def test_a_cache_is_not_memory():
    policy = caching()
    value = spe.evaluate(a_log(), policy, gamma=0.9, seed=0).start_value
    assert value == pytest.approx(np.mean([policy(np.array([x])) for x in (-1.0, 1.0)]), abs=0.1)


def test_a_generator_function_is_not_used_up_by_trials():
    plan, env = (step % 2 for step in range(20)), Recall()
    spe.evaluate(env, lambda x: next(plan), gamma=0.9, steps=20, agent="td")
    assert_array_equal(env.actions, np.arange(20) % 2)
