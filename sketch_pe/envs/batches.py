"""Compiled loops over many copies of a built-in env, each with a random generator of its own."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import typeof, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from sketch_pe.core.arrays import Mask
from sketch_pe.core.numerics.binding import Bound, bind, unbound
from sketch_pe.core.numerics.jit import kernel, specialised
from sketch_pe.envs.base import Advance, BuiltinEnv, Function, Rng, Start

RNG = typeof(np.random.default_rng(0))
# Room for a Generator as compiled code holds it, in words. That is a few addresses.
GENERATOR_WORDS = 16


class Population:
    """The states of `n` copies of an env with Discrete actions, and what their last step gave.

    The compiled loops are bound to these arrays, so write into them and never replace them.

    Attributes:
        reached: The observations before any copy was restarted in the same step.
    """

    def __init__(self, env: BuiltinEnv, n: int, time_limit: int | None, same_step: bool) -> None:
        self._env, self._time_limit, self._same_step = env, time_limit or 0, same_step
        self.states, self.actions = np.zeros((n, len(env.state))), np.zeros((n, 1))
        self.reached = np.zeros(self.states.shape, np.float32)
        self.rewards, self.ages = np.zeros(n), np.zeros(n, np.int64)
        self.terminated, self.truncated, self.ended = (np.zeros(n, bool) for _ in range(3))
        self.generators: dict[int, Rng] = {}
        self._bind()

    def _bind(self) -> None:
        env, self._table = self._env, np.zeros((len(self.ages), GENERATOR_WORDS), np.uint64)
        for index, rng in self.generators.items():
            self.give_generator(index, rng)
        shared = (env.parameters, self._table, self.states)
        self.start: Callable[[Mask], None] = bind(
            _compiled_for(env.start, env.advance, _start), shared, self.ended
        )
        outcome = (self.reached, self.rewards, self.terminated, self.truncated, self.ended)
        arguments = (shared, (self._time_limit, self._same_step), self.ages, self.actions, outcome)
        self.step: Callable[[int], int] = bind(
            _compiled_for(env.start, env.advance, _step), arguments, 0
        )

    def give_generator(self, index: int, rng: Rng) -> None:
        # The table only borrows it.
        self.generators[index] = rng
        _hold_generator(rng, self._table[index])

    def __getstate__(self) -> dict[str, object]:
        return {name: each for name, each in vars(self).items() if name not in ADDRESSED}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._bind()


# These hold addresses, which a copy must take afresh.
ADDRESSED = ("start", "step", "_table")


@functools.cache
def _compiled_for(start: Start, advance: Advance, loop: Function) -> Function:
    return specialised(loop, {"start": start, "advance": advance}, nogil=False)


start: Start
advance: Advance


def _start(bound: Bound, chosen: Mask) -> None:
    parameters, table, states = unbound(bound)
    for i in range(len(states)):
        if chosen[i]:
            start(states[i], parameters, _generator_in(table[i]))  # noqa: F821


def _step(bound: Bound, n_actions: int) -> int:
    """Return −1, or with nothing changed the first copy whose action is not valid."""
    shared, (time_limit, same_step), ages, actions, outcome = unbound(bound)
    parameters, table, states = shared
    reached, rewards, terminated, truncated, ended = outcome
    for i in range(len(states)):
        action = actions[i, 0]
        if not (0 <= action < n_actions and action == np.floor(action)) and not ended[i]:
            return i
    for i in range(len(states)):
        state, rng = states[i], _generator_in(table[i])
        if ended[i]:
            rewards[i], terminated[i], truncated[i] = 0.0, False, False
            restarts = True
        else:
            rewards[i], terminated[i] = advance(state, actions[i], parameters, rng)  # noqa: F821
            ages[i] += 1
            truncated[i] = ages[i] == time_limit
            ended[i] = terminated[i] or truncated[i]
            restarts = same_step and ended[i]
        if restarts:
            for j in range(len(state)):
                reached[i, j] = state[j]
            start(state, parameters, rng)  # noqa: F821
            ages[i], ended[i] = 0, False
    return -1


@kernel
def _hold_generator(rng: Rng, row: NDArray[np.uint64]) -> None:
    _store_generator(rng, row)


@intrinsic  # type: ignore[untyped-decorator]
def _store_generator(_: Any, rng: Any, row: Any) -> Any:
    """With no owner, so that using it counts no references, as a list of Generators would."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        value, kind = values[0], values[0].type
        assert context.get_abi_sizeof(kind) <= 8 * GENERATOR_WORDS
        owner = context.data_model_manager[rng].get_field_position("meminfo")
        borrowed = builder.insert_value(value, kind.elements[owner](None), owner)
        data = context.make_array(row)(context, builder, values[1]).data
        builder.store(borrowed, builder.bitcast(data, kind.as_pointer()))
        return context.get_dummy_value()

    return types.none(rng, row), emit


@intrinsic  # type: ignore[untyped-decorator]
def _generator_in(_: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data = context.make_array(row)(context, builder, values[0]).data
        return builder.load(builder.bitcast(data, context.get_value_type(RNG).as_pointer()))

    return RNG(row), emit
