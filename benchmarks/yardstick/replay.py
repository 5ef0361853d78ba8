"""Each run is recorded once, and played back at almost no cost to whatever is being scored."""

import functools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete, Tuple

import sketch_pe as spe
from benchmarks.yardstick.task import Task, cached


class Recording(NamedTuple):
    """`seen` has every observation in turn, those of resets too. The rest have one entry a step."""

    seen: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated

    @property
    def first(self) -> np.ndarray:
        """Whether each step follows a reset."""
        return np.r_[True, self.ended[:-1]]

    @property
    def source(self) -> np.ndarray:
        """Where in `seen` each step begins. It leads to the entry after that."""
        return np.arange(len(self.rewards)) + np.cumsum(self.first) - 1

    @property
    def observations(self) -> np.ndarray:
        return self.seen[self.source]

    @property
    def next_observations(self) -> np.ndarray:
        return self.seen[self.source + 1]


class Replay(gym.Env):
    """Plays a recording back, whatever the actions. A reset with a seed rewinds it."""

    def __init__(self, recorded: Recording, observation_space: gym.Space) -> None:
        self.observation_space, self.action_space = observation_space, Discrete(1)
        self._seen = members(observation_space, recorded.seen)
        outcomes = recorded.rewards, recorded.terminated, recorded.truncated
        self._outcomes = list(zip(*(each.tolist() for each in outcomes), strict=True))
        self._rewind()

    def _rewind(self) -> None:
        self._next_seen = iter(self._seen).__next__
        self._next_outcome = iter(self._outcomes).__next__
        self._ended = True

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self._rewind()
        if not self._ended:
            raise RuntimeError("A recording can be reset only where its episode ended.")
        self._ended = False
        return self._next_seen(), {}

    def step(self, action):
        reward, terminated, truncated = self._next_outcome()
        self._ended = terminated or truncated
        return self._next_seen(), reward, terminated, truncated, {}


def only_action(observation: object) -> int:
    return 0


def members(space: gym.Space, rows: np.ndarray) -> list:
    """Stacked observations, as the env gave them."""
    if isinstance(space, Tuple):
        return list(map(tuple, rows.tolist()))
    return rows.tolist() if isinstance(space, Discrete) else list(rows)


def drive(env: gym.Env, policy: Callable, steps: int, seed: int) -> None:
    observation, _ = env.reset(seed=seed)
    for _ in range(steps):
        observation, _, terminated, truncated, _ = env.step(policy(observation))
        if terminated or truncated:
            observation, _ = env.reset()


def recording(task: Task, seed: int) -> Recording:
    name = f"run-{task.steps}-{seed}"
    return Recording(**cached(task, name, lambda: _record(task, seed)._asdict()))


def stage(task: Task, seed: int) -> tuple[gym.Env, Callable | None]:
    """The env and policy on which `evaluate`, given this seed, takes the recording's steps."""
    if getattr(task.world, "built_in", False):
        # These run compiled, and their presets are part of what is scored.
        return task.world.env(), None
    return Replay(recording(task, seed), _observation_space(task)), only_action


@functools.cache
def _observation_space(task: Task) -> gym.Space:
    return task.world.env().observation_space


class _Recorder(gym.Wrapper):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.seen, self.outcomes = [], []

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        self.seen.append(np.array(observation))
        return observation, info

    def step(self, action):
        result = self.env.step(action)
        self.seen.append(np.array(result[0]))
        self.outcomes.append(result[1:4])
        return result


def _record(task: Task, seed: int) -> Recording:
    env, policy = _Recorder(task.world.env()), task.world.policy(seed)
    if policy is None:
        # Only `evaluate` knows how its seed reaches a built-in env and that env's policy.
        idle = {"agent": "td", "features": lambda batch: np.ones((len(batch), 1))}
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            spe.evaluate(env, gamma=0.0, steps=task.steps, seed=seed, **idle)
    else:
        drive(env, policy, task.steps, seed)
    rewards, terminated, truncated = np.array(env.outcomes, float).T
    return Recording(np.array(env.seen), rewards, terminated > 0, truncated > 0)
