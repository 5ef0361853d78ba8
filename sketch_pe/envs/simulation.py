"""Compiled loops over the kernels of any built-in env and its behaviour policy."""

# ruff: noqa: F821

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sketch_pe.core.arrays import Mask, Matrix, Vector
from sketch_pe.core.numerics.jit import inline, kernel, specialised
from sketch_pe.envs.base import Advance, Behave, Rng, Start

Result = TypeVar("Result")

# Each env gets its own copy of a loop, which finds the env's kernels under these names.
start: Start
advance: Advance
behave: Behave


class Model(NamedTuple):
    """An env with a policy."""

    advance: Any
    parameters: Vector
    behave: Any
    policy_parameters: Vector
    epsilon: float
    n_actions: int

    def running(self, loop: Callable[..., Result], **kernels: Any) -> Callable[..., Result]:
        """`loop`, compiled around this model and given its first four arguments."""
        own = _around(loop, advance=self.advance, behave=self.behave, **kernels)
        numbers = self.parameters, self.policy_parameters, float(self.epsilon), self.n_actions
        return functools.partial(own, *numbers)


@functools.cache
def _around(loop: Callable[..., Result], **kernels: Any) -> Callable[..., Result]:
    return specialised(loop, kernels)


@inline
def explored(choice: float, draw: float, epsilon: float, n_actions: int) -> float:
    """ε-greedy from one uniform draw: below ε, the draw is itself uniform, and picks the action."""
    return float(min(int(draw / epsilon * n_actions), n_actions - 1)) if draw < epsilon else choice


def walk(
    parameters: Vector,
    policy_parameters: Vector,
    epsilon: float,
    n_actions: int,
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


def roll(
    parameters: Vector,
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


def _choose(parameters: Vector, observations: Matrix, actions: Matrix) -> None:
    for i in range(len(actions)):
        behave(observations[i], actions[i], parameters)


@kernel
def explore(actions: Matrix, draws: Vector, epsilon: float, n_actions: int) -> None:
    """Make a batch of greedy actions ε-greedy, in place."""
    for i in range(len(draws)):
        actions[i, 0] = explored(actions[i, 0], draws[i], epsilon, n_actions)


def choice_loop(rule: Behave) -> Callable[[Vector, Matrix, Matrix], None]:
    """What applies a `behave` rule to each row of a batch: in compiled code, if the rule is."""
    if hasattr(rule, "py_func"):
        return _around(_choose, behave=rule)
    return FunctionType(_choose.__code__, {"behave": rule})
