"""Memory is found by what a policy does. State that changes no action is not memory."""

import itertools
import random
import threading
from collections import defaultdict, deque
from dataclasses import dataclass, field, replace
from functools import partial
from types import ModuleType

import numpy as np
import pytest
import torch
from gymnasium.vector import SyncVectorEnv
from stable_baselines3 import DQN
from torch import nn

import sketch_pe as spe
from sketch_pe import sb3
from sketch_pe.sources.policies.adapting import as_actor
from tests.sources.policies.test_trials import Tossing
from tests.support.small_envs import SignRecall


def score(env, policy):
    return spe.compare(env, {"it": policy}, episodic=True, n_rollouts=40, seed=0)["it"].value


def in_three(policy, make=SignRecall):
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
    assert score(SignRecall(), make()) == 1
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
    assert as_actor(make(), SignRecall(), 0).has_memory


@pytest.mark.filterwarnings("ignore:.*has memory")
def test_memory_that_only_real_observations_bring_out_is_not_missed():
    def make():
        last = [0]

        def policy(x):
            last[0] = int(x[0] > 0) if abs(x[0]) == 0.375 else last[0]
            return last[0] if x[0] == 0 else 0

        return policy

    actor = as_actor(make(), SignRecall(), 0)
    assert actor.tried_on(np.float32([[0.375], [0], [-0.375]])).has_memory
    assert not actor.has_memory
    with pytest.raises(ValueError, match=r"give it a reset\(\)"):
        in_three(make(), partial(SignRecall, 0.375))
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

    notes = SignRecall()
    assert score(SignRecall(), Noting()) == 1
    with pytest.raises(ValueError, match="Use a single env"):
        in_three(Noting())


def test_memory_is_found_in_a_policy_that_cannot_be_copied():
    class Unloadable(Lagging):
        def __setstate__(self, state):
            raise RuntimeError

    with pytest.raises(ValueError, match="has memory"):
        in_three(Unloadable())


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
    model = DQN("MlpPolicy", SignRecall(), buffer_size=1, seed=0)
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
