"""What `SketchedEvaluator` adds to a step of Gymnasium's MountainCar-v0."""

import warnings
from collections.abc import Iterator
from functools import partial

import gymnasium as gym
import numpy as np

import sketch_pe as spe
from benchmarks.harness import Figure, best_times

STEPS = 10_000
SMALL = {"tilings": 10, "tiles": 10, "size": 1024}
LARGE = {"tilings": 48, "tiles": 146, "size": 2**20}


def evaluator(tiles: dict[str, int] | None) -> spe.SketchedEvaluator:
    """With the default features if no tiles are given."""
    env = gym.make("MountainCar-v0")
    features = tiles and spe.TileCoder(env.observation_space, **tiles)
    return spe.SketchedEvaluator(env, gamma=0.99, features=features, seed=0)


def drive(env: gym.Env, actions: list[int], read: bool = False) -> None:
    """The actions are drawn beforehand, so that no policy's cost flatters the ratio."""
    env.reset(seed=0)
    for action in actions:
        observation, _, terminated, truncated, _ = env.step(action)
        if read:
            env.value(observation)
        if terminated or truncated:
            env.reset()


def good_actions(steps: int) -> list[int]:
    """A noisy policy that climbs the hill, so that the steps cover the state space."""
    env, rng, actions = gym.make("MountainCar-v0"), np.random.default_rng(0), []
    observation, _ = env.reset(seed=0)
    for _ in range(steps):
        actions.append(int(rng.integers(3) if rng.random() < 0.2 else 2 * (observation[1] >= 0)))
        observation, _, terminated, truncated, _ = env.step(actions[-1])
        if terminated or truncated:
            observation, _ = env.reset()
    return actions


def figures() -> Iterator[Figure]:
    actions = good_actions(STEPS)
    cases = [
        ("`SketchedEvaluator`, tiles, d = 1,024", SMALL, False, 1.2),
        ("The same, reading `value` after every step", SMALL, True, 2),
        ("The same, d = 2²⁰, 48 active", LARGE, True, 6),
        ("`SketchedEvaluator`, default features", None, False, 1.6),
        ("The same, reading `value` after every step", None, True, 4),
    ]
    for work, tiles, read, target in cases:
        # A million tiles are far from learned by these steps, and the checks say so.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            bare, wrapped = best_times(
                partial(drive, gym.make("MountainCar-v0"), actions),
                partial(drive, evaluator(tiles), actions, read),
            )
        detail = f"{1e6 * wrapped / STEPS:.1f} µs a step against {1e6 * bare / STEPS:.1f}"
        yield Figure(work, wrapped / bare, "× the bare env", at_most=target, detail=detail)
