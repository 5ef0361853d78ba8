"""`true_values`, `evaluate` and `compare` on other people's envs, each against plain episodes.

Each figure is the gap between the two answers, in standard errors of that gap. It needs the
`real-envs` extra. `python -m benchmarks.real_envs minigrid ale-py` runs some of the packages.
"""

import argparse
import copy
import importlib
import math
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from scipy.signal import lfilter

import sketch_pe as spe
from benchmarks.harness import Figure

MOST_ERRORS = 3
N_STATES, BLOCKS = 60, 20


@dataclass(frozen=True)
class Case:
    """`steps` go to each call, and twice as many to the plain episodes."""

    module: str
    env_id: str
    gamma: float
    steps: int
    # The action that the second policy takes half of the time. The first is uniform.
    favourite: Any
    options: dict[str, Any] = field(default_factory=dict)

    def make(self) -> gym.Env:
        module = importlib.import_module(self.module)
        if self.module == "minatar.gym" and self.env_id not in gym.registry:
            module.register_envs()
        env = gym.make(self.env_id, disable_env_checker=True, **self.options)
        if self.module == "mo_gymnasium":
            return module.wrappers.LinearReward(env, weight=np.array([0.8, 0.2]))
        if self.module == "minigrid":
            return module.wrappers.ImgObsWrapper(env)
        return env

    def policies(self, env: gym.Env, seed: int = 0) -> dict[str, Callable[[Any], Any]]:
        # Not the env's own space, which gym-anytrading reseeds at every reset.
        space = copy.deepcopy(env.action_space)
        space.seed(seed)

        def leaning(observation: Any) -> Any:
            return self.favourite if space.np_random.random() < 0.5 else space.sample()

        return {"uniform": lambda observation: space.sample(), "leaning": leaning}


CASES = {
    "minigrid": Case("minigrid", "MiniGrid-Dynamic-Obstacles-5x5-v0", 0.9, 5_000, 2),
    "ale-py": Case("ale_py", "ALE/Breakout-v5", 0.98, 5_000, 1, {"obs_type": "ram"}),
    "minatar": Case("minatar.gym", "MinAtar/Breakout-v1", 0.95, 10_000, 1),
    "highway-env": Case(
        "highway_env", "highway-fast-v0", 0.7, 500, 3, {"config": {"vehicles_count": 3}}
    ),
    "gym-anytrading": Case(
        "gym_anytrading", "stocks-v0", 0.9, 10_000, 1, {"frame_bound": (30, 130)}
    ),
    "icu-sepsis": Case("icu_sepsis", "Sepsis/ICU-Sepsis-v2", 1.0, 10_000, 0),
    "mo-gymnasium": Case("mo_gymnasium", "deep-sea-treasure-v0", 0.9, 10_000, 3),
    "gymnasium-robotics": Case(
        "gymnasium_robotics",
        "PointMaze_UMazeDense-v3",
        0.9,
        10_000,
        np.float32([1, 0]),
        {"max_episode_steps": 100},
    ),
}


class Mean(NamedTuple):
    value: float
    stderr: float

    @classmethod
    def of(cls, draws: Any) -> "Mean":
        return cls(float(np.mean(draws)), float(np.std(draws, ddof=1) / math.sqrt(len(draws))))

    @classmethod
    def within(cls, value: float, interval: Any, towards: "Mean") -> "Mean":
        """A 95% interval may be lopsided, so the error is read from the side in question."""
        end = interval[towards.value > value] if interval else value
        return cls(value, abs(end - value) / 1.96)

    def __str__(self) -> str:
        return f"{self.value:.3g} ± {self.stderr:.2g}"


class Plain(NamedTuple):
    """Mean returns: discounted from the start and from every step, and undiscounted."""

    start: Mean
    visited: Mean
    episode: Mean


def plain_episodes(case: Case, name: str) -> Plain:
    env = case.make()
    policy, episodes, steps = case.policies(env, seed=1)[name], [], 0
    env.reset(seed=1)
    while steps < 2 * case.steps:
        observation, rewards, ended = env.reset()[0], [], False
        while not ended:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            rewards.append(float(reward))
            ended = terminated or truncated
        episodes.append(rewards)
        steps += len(rewards)
    to_go = [lfilter([1], [1, -case.gamma], rewards[::-1])[::-1] for rewards in episodes]
    blocks = [block.mean() for block in np.array_split(np.concatenate(to_go), BLOCKS)]
    return Plain(
        Mean.of([each[0] for each in to_go]), Mean.of(blocks), Mean.of(list(map(sum, episodes)))
    )


def by_true_values(case: Case, plain: dict[str, Plain]) -> tuple[Mean, Mean, str]:
    """The mean over visited states, whose returns end with their episodes as the plain ones do."""
    env = case.make()
    n_states = min(N_STATES, case.steps // 25)
    options = {"gamma": case.gamma, "n_states": n_states, "n_rollouts": 2, "seed": 0}
    truth = spe.true_values(env, case.policies(env)["uniform"], episodic=True, **options)
    note = f"by {truth.method}, own stderr {np.sqrt(np.mean(truth.stderr**2)):.2g}"
    return Mean.of(truth.values), plain["uniform"].visited, note


def by_evaluate(case: Case, plain: dict[str, Plain]) -> tuple[Mean, Mean, str]:
    env = case.make()
    policy = case.policies(env)["uniform"]
    result = spe.evaluate(env, policy, gamma=case.gamma, steps=case.steps, seed=0)
    wanted = plain["uniform"].start
    return Mean.within(result.start_value, result.interval, wanted), wanted, ""


def by_compare(case: Case, plain: dict[str, Plain]) -> tuple[Mean, Mean, str]:
    """The difference between two policies' episode returns."""
    env = case.make()
    results = spe.compare(env, case.policies(env), episodic=True, steps=case.steps, seed=0)
    value, *interval = results.difference("leaning", "uniform")
    first, second = plain["uniform"].episode, plain["leaning"].episode
    wanted = Mean(second.value - first.value, math.hypot(first.stderr, second.stderr))
    return Mean.within(value, interval, wanted), wanted, ""


def by_discounted_compare(case: Case, plain: dict[str, Plain]) -> tuple[Mean, Mean, str]:
    env = case.make()
    options = {"gamma": case.gamma, "steps": case.steps, "n_states": 20, "n_rollouts": 2, "seed": 0}
    result = spe.compare(env, {"leaning": case.policies(env)["leaning"]}, **options)["leaning"]
    wanted = plain["leaning"].start
    return Mean.within(result.value, result.interval, wanted), wanted, ""


CALLS = {
    "true_values": by_true_values,
    "evaluate": by_evaluate,
    "compare, episodic": by_compare,
    "compare, discounted": by_discounted_compare,
}


def checked(package: str, call: str, plain: dict[str, Plain]) -> Figure:
    work, start = f"{package}: {call}", time.process_time()
    try:
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always", RuntimeWarning)
            got, wanted, note = CALLS[call](CASES[package], plain)
    except Exception as error:
        return Figure(work, math.nan, "", at_most=MOST_ERRORS, detail=repr(error)[:300])
    gap = abs(got.value - wanted.value) / math.hypot(got.stderr, wanted.stderr)
    warned = [f"warned: {w.message}"[:120] for w in said if w.category is RuntimeWarning][:1]
    notes = [f"{got} against {wanted}", note, f"{time.process_time() - start:.0f} s", *warned]
    return Figure(work, gap, " s.e.", at_most=MOST_ERRORS, detail="; ".join(filter(None, notes)))


def figures(packages: Any = CASES, calls: Any = CALLS) -> Iterator[Figure]:
    for package in packages:
        plain = {name: plain_episodes(CASES[package], name) for name in ("uniform", "leaning")}
        for call in calls:
            yield checked(package, call, plain)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="*", default=list(CASES))
    parser.add_argument("--call", action="append", choices=CALLS)
    arguments = parser.parse_args()
    for figure in figures(arguments.packages, arguments.call or CALLS):
        print(figure, flush=True)
