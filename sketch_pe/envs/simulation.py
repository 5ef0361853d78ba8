"""Compiled loops over the kernels of any built-in env and its behaviour policy."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from sketch_pe.core.arrays import Mask, Matrix, Vector
from sketch_pe.core.numerics.jit import compiled, inline, kernel
from sketch_pe.envs.base import Advance, Behave, Rng, Start

# A kernel that takes other kernels is cached on disk only if their types are spelled out.
_VECTOR, _MATRIX, _MASK = types.float64[::1], types.float64[:, ::1], types.boolean[::1]
_INT, _FLOAT, RNG = types.int64, types.float64, numba.typeof(np.random.default_rng(0))
_START = types.FunctionType(types.none(_VECTOR, _VECTOR, RNG))
_ADVANCE = types.FunctionType(types.Tuple((_FLOAT, types.boolean))(_VECTOR, _VECTOR, _VECTOR, RNG))
_BEHAVE = types.FunctionType(types.none(_VECTOR, _VECTOR, _VECTOR))
_MODEL = (_ADVANCE, _VECTOR, _BEHAVE, _VECTOR, _FLOAT, _INT)
# Handing one kernel to another takes as long as this many calls of it from Python.
FEW_ROWS = 24

Choose = Callable[[Behave, Vector, Matrix, Matrix], None]


class Model(NamedTuple):
    """An env with a policy: the first arguments of both loops."""

    advance: Any
    parameters: Vector
    behave: Any
    policy_parameters: Vector
    epsilon: float
    n_actions: int


@inline
def explored(choice: float, draw: float, epsilon: float, n_actions: int) -> float:
    """ε-greedy from one uniform draw: below ε, the draw is itself uniform, and picks the action."""
    return float(min(int(draw / epsilon * n_actions), n_actions - 1)) if draw < epsilon else choice


def _walk(
    advance: Advance,
    parameters: Vector,
    behave: Behave,
    policy_parameters: Vector,
    epsilon: float,
    n_actions: int,
    start: Start,
    env_rng: Rng,
    policy_rng: Rng,
    state: Vector,
    age: int,
    time_limit: int,
    states: Matrix,
    actions: Matrix,
    reward: Vector,
    terminated: Mask,
    first: Mask,
) -> tuple[int, int]:
    """Fill the last five arrays, from `age` steps into an episode. Return (states filled, age)."""
    seen, action = np.empty(len(state)), np.empty(actions.shape[1])
    filled = 0
    for t in range(len(reward)):
        first[t] = age == 0
        for i in range(len(state)):
            seen[i] = np.float32(state[i])
        if t == 0 or age == 0:
            for i in range(len(state)):
                states[filled, i] = state[i]
            filled += 1
        behave(seen, action, policy_parameters)
        if epsilon > 0:
            action[0] = explored(action[0], policy_rng.random(), epsilon, n_actions)
        for i in range(len(action)):
            actions[t, i] = action[i]
        reward[t], terminated[t] = advance(state, action, parameters, env_rng)
        for i in range(len(state)):
            states[filled, i] = state[i]
        filled += 1
        age += 1
        if terminated[t] or age == time_limit:
            start(state, parameters, env_rng)
            age = 0
    return filled, age


def _roll_out(
    advance: Advance,
    parameters: Vector,
    behave: Behave,
    policy_parameters: Vector,
    epsilon: float,
    n_actions: int,
    rng: Rng,
    origins: Matrix,
    action: Vector,
    gamma: float,
    horizon: int,
    pause_after: int,
    returns: Matrix,
    done: int,
) -> tuple[int, int, int, float]:
    """Fill row i of `returns` with rollouts from `origins[i]`, carrying on from `done` of them.

    It pauses between rollouts once it has taken `pause_after` steps.
    Return the new `done`, the steps taken, how many hit the horizon, and the largest |reward|.
    """
    state, seen = np.empty(origins.shape[1]), np.empty(origins.shape[1])
    steps, cut, largest = 0, 0, 0.0
    while done < returns.size and steps < pause_after:
        row, column = divmod(done, returns.shape[1])
        for i in range(len(state)):
            state[i] = origins[row, i]
        total, weight, age, ended = 0.0, 1.0, 0, False
        while not ended and age < horizon:
            for i in range(len(state)):
                seen[i] = np.float32(state[i])
            behave(seen, action, policy_parameters)
            if epsilon > 0:
                action[0] = explored(action[0], rng.random(), epsilon, n_actions)
            reward, ended = advance(state, action, parameters, rng)
            total += weight * reward
            weight *= gamma
            largest = max(largest, abs(reward))
            age += 1
        returns[row, column] = total
        done, steps, cut = done + 1, steps + age, cut + (not ended)
    return done, steps, cut, largest


def _choose(behave: Behave, parameters: Vector, observations: Matrix, actions: Matrix) -> None:
    for i in range(len(actions)):
        behave(observations[i], actions[i], parameters)


@kernel
def explore(actions: Matrix, draws: Vector, epsilon: float, n_actions: int) -> None:
    """Make a batch of greedy actions ε-greedy, in place."""
    for i in range(len(draws)):
        actions[i, 0] = explored(actions[i, 0], draws[i], epsilon, n_actions)


def choice_kernel(behave: Behave, n_rows: int) -> Choose:
    """The loop that applies `behave` to so many rows fastest."""
    is_compiled = hasattr(behave, "py_func")
    return _compiled_choice() if is_compiled and n_rows > FEW_ROWS else _choose


@functools.cache
def _compiled_choice() -> Choose:
    return compiled(_choose, (_BEHAVE, _VECTOR, _MATRIX, _MATRIX))


@functools.cache
def walk_kernel() -> Callable[..., tuple[int, int]]:
    outputs = (_MATRIX, _MATRIX, _VECTOR, _MASK, _MASK)
    return compiled(_walk, (*_MODEL, _START, RNG, RNG, _VECTOR, _INT, _INT, *outputs))


@functools.cache
def rollout_kernel() -> Callable[..., tuple[int, int, int, float]]:
    return compiled(_roll_out, (*_MODEL, RNG, _MATRIX, _VECTOR, _FLOAT, _INT, _INT, _MATRIX, _INT))
