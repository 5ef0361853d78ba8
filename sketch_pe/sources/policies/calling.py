"""Calling a user's policy as it wants: on one observation or a batch, on arrays or tensors."""

import copy
import math
import sys
from collections.abc import Callable, Mapping
from itertools import chain, product
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

import numpy as np
from gymnasium.spaces import Box, Discrete

from sketch_pe.core.seeds import seeded
from sketch_pe.core.spaces import ARRAY_SPACES, Space
from sketch_pe.sources.env_kinds import is_instance
from sketch_pe.sources.policies.base import Batch

if TYPE_CHECKING:
    from torch.nn import Module

# What a function raises when it is given its input in the wrong form.
MISUSE = (TypeError, ValueError, LookupError, AttributeError, RuntimeError, AssertionError)
# Actions that go to the env as they are, with no closer look.
NUMBERS = (int, np.generic, float)
# How many observations a module is tried on, before it is trusted with batches.
BATCH_TRIALS = 32

Function = Callable[..., Any]


class Form(NamedTuple):
    """How a function takes its input."""

    tensors: bool
    batch: bool

    def __str__(self) -> str:
        return f"{'a batch' if self.batch else 'one observation'}{' as tensors' * self.tensors}"


PLAIN = Form(False, False)


class Caller:
    """The first call finds the form: the first that gives one action of the space.

    Single observations come before batches. A function for batches fails on one observation or
    is right, but a function for one observation can misread a batch and not fail. The function is
    only ever given a copy of its input.

    For a function that may have memory, `find_reset` gives its `reset()` if it has one. That is
    called after each form that fails, and the function is not tried on more than it is given.
    """

    def __init__(
        self, space: Space, find_reset: Callable[[object], Callable[[], object] | None] | None
    ) -> None:
        self._space, self._discrete = space, isinstance(space, Discrete)
        self._find_reset = find_reset
        self._form: Form | None = None
        self._is_plain = False

    @property
    def batched(self) -> bool:
        return self._form is not None and self._form.batch

    def action(self, function: Function, observation: Any) -> Any:
        if self._is_plain:
            kind = type(observation)
            if kind is np.ndarray:
                observation = observation.copy()
            elif kind is not int:
                observation = private_copy(observation)
            action = function(observation)
            return action if isinstance(action, NUMBERS) else self._for_env(action)
        if self._form is None:
            action = self._first_action(function, observation)
            self._is_plain = self._form == PLAIN
            return action
        return self._for_env(_output(function, self._form, observation), self._form.batch)

    def actions(self, function: Function, observations: Batch) -> Batch:
        if self._form is None and len(observations):
            first = private_copy(self.action(function, observations[0]))
            return [first, *self.actions(function, observations[1:])]
        if self._is_plain:
            # One copy of the batch is quicker than one of each row. It may reuse its output.
            return [
                action
                if isinstance(action := function(each), NUMBERS)
                else private_copy(self._for_env(action))
                for each in private_copy(observations)
            ]
        if self._form is None or not self._form.batch or not len(observations):
            return [private_copy(self.action(function, each)) for each in observations]
        actions = np.asarray(without_tensors(_call(function, self._form, stacked(observations))))
        shape = len(observations), *(self._space.shape or ())
        return actions.reshape(shape).astype(self._space.dtype)

    def _for_env(self, output: Any, is_batch: bool = False) -> Any:
        action = output if type(output) is np.ndarray else without_tensors(output)
        if (is_batch or action is not output) and isinstance(self._space, ARRAY_SPACES):
            action = np.asarray(action, self._space.dtype).reshape(self._space.shape or ())
        # Envs that look their actions up in a dict cannot take an array.
        if self._discrete and isinstance(action, np.ndarray) and action.size == 1:
            return action.item()
        return action

    def _first_action(self, function: Function, observation: Any) -> Any:
        errors: dict[Form, Exception] = {}
        wrong: dict[Form, Any] = {}
        for form in map(
            Form._make, product(sorted({False, "torch" in sys.modules}), (False, True))
        ):
            if (errors or wrong) and self._find_reset and (reset := self._find_reset(function)):
                reset()
            try:
                output = _output(function, form, observation)
            except MISUSE as error:
                errors[form] = error
                continue
            if _is_torch(output) and not hasattr(output, "numpy"):
                output = output.sample()
            if self._fits(output, form):
                self._form = form
                if not form.batch and self._takes_batches_too(function, form, observation):
                    self._form = Form(form.tensors, True)
                return self._for_env(output, form.batch)
            wrong[form] = output
        if PLAIN in wrong and not (self._discrete or _is_torch(wrong[PLAIN])):
            # The env has the last word on what it accepts.
            self._form = PLAIN
            return wrong[PLAIN]
        if wrong:
            raise self._not_an_action(next(iter(wrong.values())))
        first = errors.pop(Form(is_module(function), False))
        for form, other in errors.items():
            first.add_note(f"Given {form}, the policy raised {other!r}.")
        raise first

    def _fits(self, output: Any, form: Form) -> bool:
        if not isinstance(self._space, ARRAY_SPACES):
            return not form.batch
        try:
            action = np.asarray(without_tensors(output))
        except ValueError:
            return False
        # A network's scores would pass for actions once they were cut to integers.
        whole = action.dtype.kind != "f" or isinstance(self._space, Box) or not (action % 1).any()
        return (
            action.size == math.prod(self._space.shape or ())
            and (whole or (form == PLAIN and not _is_torch(output)))
            and (not form.batch or action.shape[:1] == (1,))
        )

    def _takes_batches_too(self, function: Function, form: Form, observation: Any) -> bool:
        """Asked only of torch modules, where a call costs far more than a row does."""
        if self._find_reset or not is_module(function) or not isinstance(self._space, ARRAY_SPACES):
            return False
        rng, batch = np.random.default_rng(0), Form(form.tensors, True)
        trials = [_varied(observation, rng) for _ in range(BATCH_TRIALS)]
        half_changed = [
            each if i % 2 else _varied(observation, rng) for i, each in enumerate(trials)
        ]

        def outputs(given_as: Form, inputs: list[Any]) -> Any:
            with seeded(0):
                found = [without_tensors(_call(function, given_as, each)) for each in inputs]
            return np.reshape(found, (BATCH_TRIALS, *(self._space.shape or ()))).astype(float)

        # On the same draws, a batch of one acts as its row does, and no row depends on another.
        try:
            singly, alone = outputs(form, trials), outputs(batch, [stacked([x]) for x in trials])
            first, second = (
                outputs(batch, [stacked(each)])[1::2] for each in (trials, half_changed)
            )
        except MISUSE:
            return False
        return np.allclose(singly, alone, atol=1e-5) and np.allclose(first, second, atol=1e-5)

    def _not_an_action(self, output: Any) -> ValueError:
        advice, n = "", getattr(self._space, "n", None)
        if self._discrete and _is_torch(output) and output.shape[-1:] == (n,):
            advice = (
                " If these are a network's scores, say how to choose: pass `lambda x: "
                "net(x).argmax(-1)`, or `lambda x: torch.distributions.Categorical(logits=net(x))`."
            )
        return ValueError(
            f"A policy takes one observation and returns one action of {self._space}, or does so "
            f"for each of a batch. This one gave {output!r}.{advice}"
        )


def private_copy(value: Any) -> Any:
    """A deep copy of an observation, an action or a batch, which is quick for the usual kinds."""
    kind = type(value)
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.copy()
    if isinstance(value, (*NUMBERS, str)):
        return value
    if kind is dict:
        return {key: private_copy(part) for key, part in value.items()}
    return kind(map(private_copy, value)) if kind in (tuple, list) else copy.deepcopy(value)


def without_tensors(output: Any) -> Any:
    """A torch distribution is sampled."""
    if "torch" not in sys.modules:
        return output
    if is_instance(output, "torch.distributions", "Distribution"):
        output = output.sample()
    if isinstance(output, Mapping) and any(map(_is_torch, output.values())):
        return {key: without_tensors(part) for key, part in output.items()}
    if type(output) in (tuple, list) and any(map(_is_torch, output)):
        return type(output)(map(without_tensors, output))
    return output.numpy(force=True) if _is_torch(output) else output


def stacked(observations: Batch) -> Any:
    """A copy of a sequence of observations, in Gymnasium's batch layout."""
    first = observations[0]
    if isinstance(first, Mapping):
        return {key: stacked([each[key] for each in observations]) for key in first}
    if isinstance(first, tuple):
        return tuple(map(stacked, zip(*observations, strict=True)))
    return np.array(observations)


def _varied(observation: Any, rng: np.random.Generator) -> Any:
    if isinstance(observation, Mapping):
        return {key: _varied(part, rng) for key, part in observation.items()}
    if not (isinstance(observation, np.ndarray) and observation.dtype.kind == "f"):
        return observation
    return (observation + rng.normal(size=observation.shape)).astype(observation.dtype)


def _output(function: Function, form: Form, observation: Any) -> Any:
    return _call(function, form, stacked([observation]) if form.batch else observation)


def _call(function: Function, form: Form, given: Any) -> Any:
    if not form.tensors:
        return function(private_copy(given))
    torch = sys.modules["torch"]
    held = chain(function.parameters(), function.buffers()) if is_module(function) else ()
    like = next((each for each in held if each.is_floating_point()), torch.empty(0))

    def tensors(part: Any) -> Any:
        if isinstance(part, Mapping):
            return {key: tensors(each) for key, each in part.items()}
        if isinstance(part, tuple):
            return tuple(map(tensors, part))
        array = np.array(part)
        # Wide integers are categories, as an embedding wants. Narrow ones are pixels or bits.
        is_index = array.dtype.kind == "i" and array.itemsize >= 4
        return torch.from_numpy(array).to(like.device, torch.long if is_index else like.dtype)

    with torch.no_grad():
        return function(tensors(given))


def is_module(function: object) -> "TypeGuard[Module]":
    return is_instance(function, "torch.nn", "Module")


def _is_torch(output: object) -> bool:
    return is_instance(output, "torch", "Tensor") or is_instance(
        output, "torch.distributions", "Distribution"
    )
