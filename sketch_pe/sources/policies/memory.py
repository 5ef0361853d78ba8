"""Finding out from what a callable does whether it has memory.

It has memory if, on the same random draws, its action at an observation depends on the calls
before it. Counters, caches and logs change its state too, but not its actions. Only copies are
called, and every generator is put back.
"""

import pickle
import random
import sys
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from inspect import signature
from types import MethodType
from typing import Any

import gymnasium as gym
import numpy as np

from sketch_pe.core.arrays import Indices, Mask, Vector
from sketch_pe.core.pickling import checksum
from sketch_pe.core.seeds import seeded
from sketch_pe.core.spaces import Space
from sketch_pe.sources.env_kinds import is_vector
from sketch_pe.sources.policies.base import Actor, Batch
from sketch_pe.sources.policies.callables import PolicyCopier
from sketch_pe.sources.policies.calling import Caller, is_module
from sketch_pe.sources.policies.holdings import Holdings, is_large

# The lengths of the pairs of runs that are compared. The last finds memory that is slow to show.
RUN_LENGTHS = (24, 24, 24, 300)
# The calls after which a copy's state is looked at. It may come back to where it began.
LOOKS = (1, 2, 3, 5, 8, 13, 24, 37, 67, 131)
# A difference counts if it comes back this many times. Noise that no seed reaches does not.
REPEATS = 12
# The calls at one observation, and the shuffles of their actions, that tell noise from a pattern.
SERIES_LENGTH, SHUFFLES = 512, 1_000


class Trials:
    """Runs copies of a callable on some observations.

    Raises:
        CannotCopy: If it cannot be pickled.
    """

    def __init__(
        self, function: Callable[..., Any], holdings: Holdings, space: Space, observations: Batch
    ) -> None:
        self._copier = PolicyCopier(function, holdings, trial=True)
        self._caller, self._observations = Caller(space, own_reset), observations
        self._streams = seeded(0, generators=holdings.generators)
        self._generators, self._has_layers = holdings.generators, bool(holdings.modules)
        self._rng, self._draws = np.random.default_rng(0), True

    def show_memory(self) -> bool:
        with self._quietly():
            if not len(self._observations) or self._is_stateless():
                return False
            return any(map(self._depends_on_history, RUN_LENGTHS)) or self._depends_on_time()

    def show_shared_memory(self) -> bool:
        """Whether calls of one copy change the actions of another."""
        if not len(self._observations):
            return False
        with self._quietly():
            own, others = self._rng.integers(len(self._observations), size=(2, 16))

            def run(disturbed: bool) -> Vector:
                copy, neighbour = self._new_copy(), self._new_copy()
                copy.forget()
                neighbour.forget()
                actions = []
                for index, other in zip(own, others, strict=True):
                    if disturbed:
                        neighbour.act(other, 0)
                    actions.append(copy.act(index, 0))
                return np.array(actions, float)

            return _keep_differing(partial(run, False), partial(run, True), np.ones(len(own), bool))

    def _is_stateless(self) -> bool:
        """The quick test that most policies pass: calls change nothing that a copy holds."""
        copy, n = self._new_copy(), len(self._observations)
        before, streams, is_changed = copy.checksum(), self._states(), False
        outside = copy.checksum(layers=False) if self._has_layers else before
        for index in range(n):
            copy.act(index, None)
            if index + 1 in LOOKS and not is_changed:
                is_changed = copy.checksum(layers=False) != outside
        is_changed = is_changed or copy.checksum() != before
        # Seeding takes longer than most calls do.
        self._draws = bool(copy.actors) or self._states() != streams
        order = np.arange(min(n, 5))
        order = np.r_[order, order[::-1]]
        return not (is_changed or _varying(order, self._run(order, order, copy)))

    def _states(self) -> bytes:
        """Of every generator."""
        torch, numpy = sys.modules.get("torch"), np.random.get_state()  # noqa: NPY002
        tensor = torch and torch.get_rng_state().numpy()
        return pickle.dumps((numpy, random.getstate(), tensor, self._generators))

    def _depends_on_history(self, length: int) -> bool:
        """Whether two runs act differently at a step where they meet after other observations."""
        one, other = self._rng.integers(len(self._observations), size=(2, length))
        meet = (self._rng.random(length) < 0.5) & (np.arange(length) > 0)
        other[meet] = one[meet]

        def differ(seeds: Indices) -> bool:
            runs = partial(self._run, one, seeds), partial(self._run, other, seeds)
            return _keep_differing(*runs, meet)

        if not differ(self._rng.integers(2**31, size=length)):
            return False
        # A table that is filled at random on demand has passed so far. But it keeps to one action
        # at each observation, and fills alike if every call draws alike.
        return bool(_varying(one, self._run(one, one))) or differ(np.full(length, length))

    def _depends_on_time(self) -> bool:
        """Whether its actions at one observation follow a pattern, as stored noise does not."""
        order = self._rng.integers(len(self._observations), size=RUN_LENGTHS[-1])
        actions = self._run(order, order)
        for index in _varying(order, actions)[:2]:
            if self._settles(index) or self._repeats_itself(index):
                return True
        if not self._draws:
            return False
        # One that holds a random action for some steps looks constant while it draws alike.
        is_random = _differ(actions, self._run(order, order + len(self._observations)))
        return bool(is_random.any()) and self._repeats_itself(order[is_random][0])

    def _settles(self, index: int) -> bool:
        """Whether its first actions are always unlike those that it ends up with."""
        same = np.full(SERIES_LENGTH, index)
        series = self._run(same, same)
        varies = _differ(series, series[-1])
        if not varies.any() or varies[SERIES_LENGTH // 2 :].any():
            return False
        return not any(_differ(series, self._run(same, same)).any() for _ in range(3))

    def _repeats_itself(self, index: int) -> bool:
        same = np.full(SERIES_LENGTH, index)
        return all(_is_correlated(self._run(same, None), self._rng) for _ in range(2))

    def _run(
        self, order: Indices, seeds: Indices | None, copy: "_TrialCopy | None" = None
    ) -> Vector:
        """The actions of a new copy. Each call draws from its own seed, if there are `seeds`."""
        copy = copy or self._new_copy()
        each = [None] * len(order) if seeds is None or not self._draws else seeds.tolist()
        return np.array(list(map(copy.act, order.tolist(), each)), float)

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        with self._streams, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield

    def _new_copy(self) -> "_TrialCopy":
        return _TrialCopy(self._copier, self._caller, self._observations, self._streams)


class _TrialCopy:
    def __init__(self, copier: PolicyCopier, caller: Caller, observations: Batch, streams: seeded):
        (self._own, stand_ins), self._shares = copier(), copier.shares
        self.actors = [part for part in stand_ins if isinstance(part, Actor)]
        self._large = [part for part in stand_ins if is_large(part)]
        self._caller, self._observations, self._streams = caller, observations, streams

    def act(self, index: int, seed: int | None) -> float:
        """One number that stands for its action, or NaN if it has none at that observation."""
        if seed is not None:
            self._streams.reseed(seed)
            for actor in self.actors:
                actor.reseed(seed)
        try:
            action = self._own.action(self._caller, self._observations[index])
        except Exception:
            return np.nan
        if type(action) is int:
            return action
        try:
            numbers = np.asarray(action, float).ravel()
        except (TypeError, ValueError):
            return float(zlib.crc32(repr(action).encode()))
        return float(numbers @ np.sqrt(np.arange(1, len(numbers) + 1)))

    def forget(self) -> None:
        with self._own as function, suppress(Exception):
            if reset := resetter(function):
                reset()

    def checksum(self, *, layers: bool = True) -> bytes:
        """Torch's own `layers` take long to read, and seldom hold any memory."""

        def is_left_out(part: object) -> bool:
            return self._shares(part) or (not layers and _is_of_torch(part))

        state = self._own.function, list(map(len, self._large))
        return checksum(state, is_left_out, own_code=True)


def _is_of_torch(part: object) -> bool:
    return is_module(part) and all(
        type(each).__module__.startswith("torch.") for each in part.modules()
    )


def own_reset(thing: object) -> Callable[[], object] | None:
    """The `reset()` by which a policy says that it has memory."""
    reset: Any = getattr(thing, "reset", None)
    try:
        signature(reset).bind()
    except (TypeError, ValueError):
        return None
    return reset  # type: ignore[no-any-return]


def resetter(function: object) -> Callable[[], object] | None:
    """Its own `reset()`, or that of the object behind a partial function or a bound method."""
    if isinstance(function, gym.Env) or is_vector(function):
        return None
    if reset := own_reset(function):
        return reset
    if isinstance(function, partial):
        return resetter(function.func)
    return resetter(function.__self__) if isinstance(function, MethodType) else None


def _differ(one: Vector, other: Vector | float) -> Mask:
    """By more than rounding. A call that failed is no evidence."""
    return np.asarray(abs(one - other) > 1e-6 + 1e-5 * abs(one))


def _keep_differing(one: Callable[[], Vector], other: Callable[[], Vector], at: Mask) -> bool:
    """Whether two runs differ at one of these steps, in the same way every time."""
    first, second = one(), other()
    at, slack = at & _differ(first, second), abs(first - second) / 1_000
    for _ in range(REPEATS):
        if not at.any():
            return False
        at &= (abs(one() - first) < slack) & (abs(other() - second) < slack)
    return bool(at.any())


def _varying(order: Indices, actions: Vector) -> list[int]:
    """The observations that got more than one action."""
    _, firsts, inverse = np.unique(order, return_index=True, return_inverse=True)
    return list(dict.fromkeys(order[_differ(actions, actions[firsts][inverse])].tolist()))


def _is_correlated(series: Vector, rng: np.random.Generator) -> bool:
    """Whether its greatest autocorrelation is above that of every shuffle of it."""
    series = series[np.isfinite(series)]
    if len(series) < 8:
        return False
    ranks = np.unique(series, return_inverse=True)[1].astype(float)
    rows = np.tile(ranks - ranks.mean(), (1 + SHUFFLES, 1))
    rows[1:] = rng.permuted(rows[1:], axis=1)
    sums = np.fft.irfft(abs(np.fft.rfft(rows, 2 * len(series))) ** 2)[:, 1 : len(series) // 2]
    greatest = abs(sums).max(axis=1)
    return bool(greatest[0] > greatest[1:].max())
