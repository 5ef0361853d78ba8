"""The oracle's steps a second, and the cost of collecting steps, against Gymnasium's own loop."""

import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np

import sketch_pe as spe
from benchmarks.harness import Figure, best_times
from sketch_pe.oracle import builtin_states
from sketch_pe.oracle.stepped import SteppedOracle
from sketch_pe.sources.collect import collect
from sketch_pe.sources.recorder import Recorder

LOOP_STEPS = 20_000
RNG = np.random.default_rng(0)


def push(observation: np.ndarray) -> int:
    """Mountain Car's behaviour policy, as a user would write it."""
    return RNG.integers(3) if RNG.random() < 0.2 else 2 * int(observation[1] >= 0)


def gymnasium_loop() -> None:
    env = gym.make("MountainCar-v0")
    observation, _ = env.reset(seed=0)
    for _ in range(LOOP_STEPS):
        observation, _, terminated, truncated, _ = env.step(push(observation))
        if terminated or truncated:
            observation, _ = env.reset()


def oracle_figure(name: str, at_least: float | None = None, **options: int) -> Figure:
    """In CPU time summed over threads, so it is the speed of one core. No seed, so no cache."""
    env = gym.make(f"sketch_pe/{name}-v0")
    states, steps = spe.true_values(env, n_states=64, n_rollouts=1, seed=0).observations, []
    loop, oracle = best_times(
        gymnasium_loop,
        lambda: steps.append(spe.true_values(env, states=states, **options).steps),
        repeats=3,
    )
    loop, oracle = loop / LOOP_STEPS, oracle / np.mean(steps)
    work = f"Oracle on {name}, steps a second over a Python loop on MountainCar-v0"
    detail = f"{oracle * 1e9:.0f} ns against {loop * 1e6:.1f} µs a step"
    return Figure(work, loop / oracle, "×", at_least=at_least, detail=detail)


def overhead_figure(
    work: str, call: Callable[[], object], owner: object, name: str, at_most: float
) -> Figure:
    """The time of `call` outside the function `owner.name`, as a share of the time inside it."""
    function, inside = getattr(owner, name), []

    def timed(*arguments: Any) -> Any:
        start = time.process_time()
        result = function(*arguments)
        inside.append(time.process_time() - start)
        return result

    with patch.object(owner, name, timed):
        start = time.process_time()
        call()
        whole = time.process_time() - start
    detail = f"{whole - sum(inside):.2f} s beside {sum(inside):.2f} s"
    return Figure(work, 100 * (whole / sum(inside) - 1), "%", at_most=at_most, detail=detail)


def trial_figures() -> Iterator[Figure]:
    cart, puddles = gym.make("CartPole-v1"), gym.make("PuddleWorld-v0")
    policies = {
        "balancing": lambda observation: int(observation[2] + 0.1 * observation[3] > 0),
        "falling": lambda observation: int(observation[2] > 0),
    }
    for name, policy in policies.items():
        yield overhead_figure(
            f"What the trial adds to a default call on CartPole, {name}",
            lambda policy=policy: spe.true_values(cart, policy, gamma=0.99, seed=0),
            *(SteppedOracle, "measure", 20),
        )
    spe.true_values(puddles, n_states=1)
    work = "What all else adds to the compiled rollouts of a default call on PuddleWorld"
    yield overhead_figure(work, lambda: spe.true_values(puddles), builtin_states, "roll_out", 5)


def recording_figures() -> Iterator[Figure]:
    env = gym.make("MountainCar-v0")
    observation, _ = env.reset(seed=0)

    def record(drain_every: int) -> None:
        recorder = Recorder(env.observation_space)
        recorder.begin(observation)
        for _ in range(LOOP_STEPS):
            recorder.add(observation, -1.0, False, False)
            if recorder.steps == drain_every:
                recorder.drain()

    loop, *times = best_times(
        gymnasium_loop,
        lambda: record(512),
        lambda: record(1),
        lambda: list(collect(env, push, steps=LOOP_STEPS)),
        repeats=3,
    )
    works = ("Recording a step", "Recording and draining a step", "Collecting a step")
    for work, seconds in zip(works, times, strict=True):
        detail = f"{seconds / LOOP_STEPS * 1e6:.1f} µs"
        yield Figure(f"{work}, over that loop's step", seconds / loop, "×", detail=detail)


def figures() -> Iterator[Figure]:
    yield oracle_figure("MountainCar", at_least=200, n_rollouts=2_000)
    yield oracle_figure("PuddleWorld", n_rollouts=5_000)
    yield oracle_figure("Acrobot", n_rollouts=200)
    yield oracle_figure("EnergyAllocation", n_rollouts=100, horizon=917)
    yield from trial_figures()
    yield from recording_figures()
