"""Calling a user's policy as it wants: on one observation or a batch, on arrays or tensors."""

import inspect
import math
import sys
from collections.abc import Callable, Mapping
from itertools import chain, product
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from sketch_pe.core.global_streams import GlobalStreams
from sketch_pe.core.spaces import ARRAY_SPACES
from sketch_pe.sources.env_kinds import is_instance

# What a function raises when it is given its input in the wrong form.
MISUSE = (TypeError, ValueError, LookupError, AttributeError, RuntimeError, AssertionError)
# Actions that go to the env as they are, with no closer look.
NUMBERS = (int, np.generic, float)
# How many observations a module is tried on, before it is trusted with batches.
BATCH_TRIALS = 32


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
    is right, but a function for one observation can misread a batch and not fail.
    """

    def __init__(self, space: gym.Space[Any]) -> None:
        self._space, self._discrete = space, isinstance(space, Discrete)
        self._form: Form | None = None

    @property
    def batched(self) -> bool:
        return self._form is not None and self._form.batch

    def action(self, function: Any, observation: Any) -> Any:
        if self._form is PLAIN:
            action = function(observation)
            return action if isinstance(action, NUMBERS) else self._for_env(action)
        if self._form is None:
            return self._first_action(function, observation)
        return self._for_env(_output(function, self._form, observation), self._form.batch)

    def actions(self, function: Any, observations: Any) -> Any:
        if self._form is None and len(observations):
            first = self.action(function, observations[0])
            return [first, *self.actions(function, observations[1:])]
        if self._form is None or not self._form.batch or not len(observations):
            return [self.action(function, observation) for observation in observations]
        actions = np.asarray(
            self.without_tensors(_call(function, self._form, stacked(observations)))
        )
        return actions.reshape(len(observations), *self._space.shape or ()).astype(
            self._space.dtype
        )

    @staticmethod
    def without_tensors(output: Any) -> Any:
        """A torch distribution is sampled."""
        if "torch" not in sys.modules:
            return output
        if is_instance(output, "torch.distributions", "Distribution"):
            output = output.sample()
        if isinstance(output, Mapping) and any(map(_is_torch, output.values())):
            return {key: Caller.without_tensors(part) for key, part in output.items()}
        if type(output) in (tuple, list) and any(map(_is_torch, output)):
            return type(output)(map(Caller.without_tensors, output))
        return output.numpy(force=True) if _is_torch(output) else output

    def _for_env(self, output: Any, is_batch: bool = False) -> Any:
        action = output if type(output) is np.ndarray else self.without_tensors(output)
        if (is_batch or action is not output) and isinstance(self._space, ARRAY_SPACES):
            action = np.asarray(action, self._space.dtype).reshape(self._space.shape or ())
        # Envs that look their actions up in a dict cannot take an array.
        if self._discrete and isinstance(action, np.ndarray) and action.size == 1:
            return action.item()
        return action

    def _first_action(self, function: Any, observation: Any) -> Any:
        errors: dict[Form, Exception] = {}
        misfits: dict[Form, Any] = {}
        for form in map(
            Form._make, product(sorted({False, "torch" in sys.modules}), (False, True))
        ):
            if (errors or misfits) and (forget := forgetter(function)):
                forget()
            try:
                output = _output(function, form, observation)
            except MISUSE as error:
                errors[form] = error
                continue
            if _is_torch(output) and not hasattr(output, "numpy"):
                output = output.sample()
            if self._fits(output, form):
                self._form = PLAIN if form == PLAIN else form
                if not form.batch and self._takes_batches_too(function, form, observation):
                    self._form = Form(form.tensors, True)
                return self._for_env(output, form.batch)
            misfits[form] = output
        if PLAIN in misfits and not (self._discrete or _is_torch(misfits[PLAIN])):
            # The env has the last word on what it accepts.
            self._form = PLAIN
            return misfits[PLAIN]
        if misfits:
            raise self._not_an_action(next(iter(misfits.values())))
        first = errors.pop(Form(is_module(function), False))
        for form, other in errors.items():
            first.add_note(f"Given {form}, the policy raised {other!r}.")
        raise first

    def _fits(self, output: Any, form: Form) -> bool:
        if not isinstance(self._space, ARRAY_SPACES):
            return not form.batch
        try:
            action = np.asarray(self.without_tensors(output))
        except ValueError:
            return False
        # A network's scores and chances would pass for actions once they were cut to integers.
        whole = action.dtype.kind != "f" or isinstance(self._space, Box) or not (action % 1).any()
        return (
            action.size == math.prod(self._space.shape or ())
            and (whole or (form == PLAIN and not _is_torch(output)))
            and (not form.batch or action.shape[:1] == (1,))
        )

    def _takes_batches_too(self, function: Any, form: Form, observation: Any) -> bool:
        """Asked only of torch modules, where a call costs far more than a row does."""
        if (
            not is_module(function)
            or forgetter(function)
            or not isinstance(self._space, ARRAY_SPACES)
        ):
            return False
        rng, batch = np.random.default_rng(0), Form(form.tensors, True)
        trials = [_varied(observation, rng) for _ in range(BATCH_TRIALS)]
        half_changed = [
            each if i % 2 else _varied(observation, rng) for i, each in enumerate(trials)
        ]

        def outputs(given_as: Form, inputs: list[Any]) -> Any:
            with GlobalStreams(0):
                found = [self.without_tensors(_call(function, given_as, each)) for each in inputs]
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


def stacked(observations: Any) -> Any:
    """A sequence of observations in Gymnasium's batch layout."""
    first = observations[0]
    if isinstance(first, Mapping):
        return {key: stacked([each[key] for each in observations]) for key in first}
    if isinstance(first, tuple):
        return tuple(map(stacked, zip(*observations, strict=True)))
    return np.asarray(observations)


def _varied(observation: Any, rng: np.random.Generator) -> Any:
    if isinstance(observation, Mapping):
        return {key: _varied(part, rng) for key, part in observation.items()}
    if not (isinstance(observation, np.ndarray) and observation.dtype.kind == "f"):
        return observation
    return (observation + rng.normal(size=observation.shape)).astype(observation.dtype)


def _output(function: Any, form: Form, observation: Any) -> Any:
    return _call(function, form, stacked([observation]) if form.batch else observation)


def _call(function: Any, form: Form, given: Any) -> Any:
    if not form.tensors:
        return function(given)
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


def is_module(function: object) -> bool:
    return is_instance(function, "torch.nn", "Module")


def _is_torch(output: object) -> bool:
    return is_instance(output, "torch", "Tensor") or is_instance(
        output, "torch.distributions", "Distribution"
    )


def forgetter(function: object) -> Callable[[], object] | None:
    """The `reset()` of a policy with memory."""
    reset: Any = getattr(function, "reset", None)
    try:
        inspect.signature(reset).bind()
    except (TypeError, ValueError):
        return None
    return reset  # type: ignore[no-any-return]
