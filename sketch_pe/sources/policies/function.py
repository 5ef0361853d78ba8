"""A user's callable as an `Actor`."""

import copy
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.checks import finite_array
from sketch_pe.core.pickling import CannotCopy
from sketch_pe.core.seeds import seeded
from sketch_pe.core.spaces import Space
from sketch_pe.core.types import Observation
from sketch_pe.sources.policies.base import NEEDS_EPISODES, Actor, Batch, Envs, count_envs
from sketch_pe.sources.policies.callables import PolicyCopier, UserCallable
from sketch_pe.sources.policies.calling import Caller, private_copy, without_tensors
from sketch_pe.sources.policies.holdings import Holdings
from sketch_pe.sources.policies.memory import Trials, own_reset, resetter
from sketch_pe.sources.policies.probes import probes

# How many made-up observations it is tried on at first, and how many real ones later.
PROBES, FEWEST_REAL, MOST_REAL = 40, 64, 256
SEEN_LATE = (
    f"{NEEDS_EPISODES} Its memory showed only on real observations. To run it in a vector env, "
    "give it a reset() method, so that each sub-environment gets a copy from the start."
)


def _call_weakly(own: Callable[[], Any], observation: Observation) -> Any:
    return own().function(observation)


class FunctionActor(Actor):
    """A callable, with its own `actions` and `probabilities` methods if it has them.

    It has memory if it has a `reset()` method, or is seen to have. Slot 0 then has the user's own,
    and each other slot a copy. Where there is no `reset()`, it goes on from episode to episode.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        observation_space: Space,
        action_space: Space,
        declares_memory: bool | None = None,
    ) -> None:
        holdings = Holdings(function)
        self._own = UserCallable(function, holdings.modules)
        self._slots = [self._own]
        self._observation_space, self._action_space = observation_space, action_space
        self.first_action = int(np.min(getattr(action_space, "start", 0)))
        if declares_memory is None:
            declares_memory = own_reset(function) is not None
        self.set_memory(declares_memory or self._shows_memory_unnoticed(holdings))
        # Real observations for a second trial. Seeded copies share the list, and so the trial.
        self._seen: list[Observation] = []
        self._seen_enough = [False]

    def set_memory(self, has_memory: bool) -> None:
        self.has_memory = has_memory
        self._resets = [resetter(self.unwrapped) if has_memory else None]
        self._caller = Caller(self._action_space, resetter if has_memory else None)

    def __repr__(self) -> str:
        return repr(self.unwrapped)

    @property
    def unwrapped(self) -> Callable[..., Any]:
        return self._own.function

    def __call__(self, observation: Observation) -> Any:
        return self._own.action(self._caller, observation)

    def actions(self, observations: Batch) -> Batch:
        self._require_no_memory(observations)
        with self._streams, self._own as function:
            if method := self._offered("actions"):
                return without_tensors(method(private_copy(observations)))
            return self._caller.actions(function, observations)

    def probabilities(self, observations: Batch) -> Matrix:
        table = self._unchecked_probabilities(observations)
        return finite_array("The policy's probabilities", table)

    def _unchecked_probabilities(self, observations: Batch) -> ArrayLike:
        self._require_no_memory(observations)
        method = self._offered("probabilities") or super().probabilities
        with self._own:
            table: ArrayLike = without_tensors(method(private_copy(observations)))
        return table

    @property
    def declares_memory(self) -> bool:
        return self._resets[0] is not None

    @property
    def batched(self) -> bool:
        return not self.has_memory and (self._caller.batched or bool(self._offered("actions")))

    @property
    def gives_probabilities(self) -> bool:
        return not self.has_memory and self._offered("probabilities") is not None

    def _offered(self, name: str) -> Callable[[Batch], Any] | None:
        method = getattr(self.unwrapped, name, None)
        return method if callable(method) else None

    def open_slots(self, envs: Envs) -> None:
        self._slots, self._resets = [self._own], self._resets[:1]
        if count_envs(envs) == 1:
            return
        function, holdings = self.unwrapped, Holdings(self.unwrapped)
        try:
            if Trials(function, holdings, self._action_space, self._probes()).show_shared_memory():
                raise CannotCopy("its copies share their memory")
            copier = PolicyCopier(function, holdings, trial=False)
            self._slots += [copier()[0] for _ in range(1, count_envs(envs))]
            self._resets += [resetter(each.function) for each in self._slots[1:]]
        except CannotCopy as error:
            raise ValueError(
                f"Each env needs its own copy of the policy, and {function!r} cannot be copied: "
                f"{error}. Use a single env, or make the policy an object that holds its memory "
                "in attributes of its own."
            ) from error

    def begin(self, slot: int = 0) -> None:
        if self.has_memory and (reset := self._resets[slot]):
            with self._slots[slot]:
                reset()

    def _act(self, observations: Batch, slots: Sequence[int]) -> Batch:
        pairs = zip(slots, observations, strict=True)
        return [private_copy(self._slots[slot].action(self._caller, seen)) for slot, seen in pairs]

    @property
    def act_one(self) -> Callable[[Any], Any]:
        if self._own.needs_context:
            return partial(self._own.action, self._caller)
        return partial(self._caller.action, self.unwrapped)

    def reseed(self, seed: int | None) -> None:
        self._streams = seeded(seed)

    def as_trained(self) -> Actor:
        return self

    def tried_on(self, observations: Batch) -> Self:
        if self.has_memory or not self._shows_memory(observations):
            return self
        other = copy.copy(self)
        other.set_memory(True)
        return other

    def _require_no_memory(self, observations: Batch) -> None:
        """Made-up observations may have missed what it remembers, so it is tried on real ones."""
        if self.has_memory:
            raise ValueError(NEEDS_EPISODES)
        if self._seen_enough[0] or isinstance(observations, dict):
            return
        self._seen += list(private_copy(observations[:MOST_REAL]))
        if len(self._seen) >= FEWEST_REAL:
            if self._shows_memory(self._seen):
                raise ValueError(SEEN_LATE)
            self._seen_enough[0], self._seen[:] = True, []

    def _shows_memory_unnoticed(self, holdings: Holdings) -> bool:
        """On made-up observations, and only if a copy can be called with no effect on it."""
        with suppress(CannotCopy):
            if holdings.is_isolated:
                trials = Trials(self.unwrapped, holdings, self._action_space, self._probes())
                return trials.show_memory()
        return False

    def _shows_memory(self, seen: Batch) -> bool:
        """A value depends on the answer, so whatever cannot be copied is itself tried."""
        function, space = self.unwrapped, self._action_space
        with suppress(CannotCopy):
            return Trials(function, Holdings(function), space, seen).show_memory()
        # No copy is made of what a weak reference leads to.
        itself = partial(_call_weakly, weakref.ref(self._own))
        with self._own:
            return Trials(itself, Holdings(itself), space, seen).show_memory()

    def _probes(self) -> list[Observation]:
        try:
            return probes(self._observation_space, PROBES)
        except Exception:
            # A space of the user's own need not be able to sample.
            return []
