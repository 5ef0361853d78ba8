"""Worlds with few enough states to solve exactly: toy text, ICU-Sepsis and rings."""

import functools
from bisect import bisect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import distribution

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit

from benchmarks.yardstick.replay import only_action
from benchmarks.yardstick.sensors import SENSORS
from benchmarks.yardstick.task import TRUTH_SEED, Truth

# Visited states are sampled from runs of the default length, since some sensors change with time.
SAMPLED_RUNS, SAMPLED_STEPS, SAMPLED_SHARE = 4, 10_000, 0.05


def draws(rng: np.random.Generator) -> Iterator[float]:
    while True:
        yield from rng.random(4096).tolist()


def model(env: gym.Env) -> tuple[np.ndarray, np.ndarray]:
    """From a toy-text table: the chance of going on from (s, a) to s′, and the mean reward."""
    table = env.unwrapped.P
    onward = np.zeros((len(table), env.action_space.n, len(table)))
    reward = np.zeros(onward.shape[:2])
    for state, action in np.ndindex(reward.shape):
        for chance, reached, paid, ended in table[state][action]:
            onward[state, action, reached] += chance * (not ended)
            reward[state, action] += chance * paid
    return onward, reward


def solved(world, gamma: float, chances: np.ndarray | float = 1.0) -> Truth:
    """The truth of a world whose env has a toy-text table, under these chances of each action."""
    env = world.env()
    onward, reward = model(env)
    chain = np.sum(np.atleast_3d(chances) * onward, axis=1)
    values = np.linalg.solve(np.eye(len(chain)) - gamma * chain, np.sum(chances * reward, axis=1))
    start_value = env.unwrapped.initial_state_distrib @ values
    return at_visited_states(world, start_value, lambda core, _: values[core.s])


def at_visited_states(world, start_value: float, value_of: Callable) -> Truth:
    observations, values, draw = [], [], draws(np.random.default_rng(TRUTH_SEED))
    for seed in range(TRUTH_SEED + 1, TRUTH_SEED + 1 + SAMPLED_RUNS):
        env, policy = world.env(), world.policy(seed)
        observation, _ = env.reset(seed=seed)
        for _ in range(SAMPLED_STEPS):
            if next(draw) < SAMPLED_SHARE:
                observations.append(observation)
                values.append(value_of(env.unwrapped, observation))
            observation, _, terminated, truncated, _ = env.step(policy(observation))
            if terminated or truncated:
                observation, _ = env.reset()
    return Truth(start_value, 0.0, np.array(observations), np.array(values), np.zeros(len(values)))


@dataclass(frozen=True)
class ToyText:
    """The best policy at γ = 0.99, but for a uniform action with chance `epsilon`."""

    env_id: str
    epsilon: float = 1.0

    def env(self) -> gym.Env:
        # Taxi's version differs between the supported releases of Gymnasium.
        return gym.make(max(each for each in gym.registry if each.startswith(f"{self.env_id}-v")))

    def policy(self, seed: int) -> Callable:
        bounds = _nearly_best(self).cumsum(axis=1)[:, :-1].tolist()
        # The env's own stream starts from the bare seed.
        draw = draws(np.random.default_rng([seed, 1]))
        return lambda state: bisect(bounds[state], next(draw))

    def truth(self, gamma: float) -> Truth:
        return solved(self, gamma, _nearly_best(self))


@functools.cache
def _nearly_best(world: ToyText) -> np.ndarray:
    onward, reward = model(world.env())
    q, n_actions = reward, reward.shape[1]
    for _ in range(500 if world.epsilon < 1 else 0):
        q = reward + 0.99 * (onward @ q.max(axis=1))
    # Rounded, so that ties fall the same way on every machine.
    best = np.eye(n_actions)[q.round(9).argmax(axis=1)]
    return (1 - world.epsilon) * best + world.epsilon / n_actions


class Chain(gym.Env):
    """A Markov chain: for each state, a list of (chance, next state, reward, terminated)."""

    def __init__(self, outcomes: list, starts: np.ndarray, sensor: str | None = None) -> None:
        self.P, self.initial_state_distrib = [[each] for each in outcomes], starts
        self._bounds = [np.cumsum([o[0] for o in each[:-1]]).tolist() for each in outcomes]
        self._start_bounds, self._sensor = starts.cumsum()[:-1].tolist(), SENSORS.get(sensor)
        self.action_space, self.observation_space = Discrete(1), Discrete(len(outcomes))
        self.s = self._time = 0
        self._draw = draws(self.np_random)
        if sensor:
            self.observation_space = Box(-np.inf, np.inf, self._observe().shape, np.float64)

    def _observe(self):
        if self._sensor is None:
            return self.s
        return self._sensor(2 * np.pi * self.s / len(self.P), self._time, self.np_random)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self._draw, self._time = draws(self.np_random), 0
        self.s = bisect(self._start_bounds, next(self._draw))
        return self._observe(), {}

    def step(self, action):
        outcome = bisect(self._bounds[self.s], next(self._draw))
        _, self.s, reward, terminated = self.P[self.s][0][outcome]
        self._time += 1
        return self._observe(), reward, terminated, False, {}


class _OneAction:
    def policy(self, seed: int) -> Callable:
        return only_action

    def truth(self, gamma: float) -> Truth:
        return solved(self, gamma)


@dataclass(frozen=True)
class Ring(_OneAction):
    """Steps forward with chance 0.7, and otherwise back. State s pays offset + wave·cos(2πs/n)."""

    n: int = 10
    offset: float = 0.0
    wave: float = 1.0
    # The chance that leaving state 0 pays a prize as well, and its amount.
    prize: tuple[float, float] = (0.0, 0.0)
    # The chance that any step terminates.
    end: float = 0.0
    time_limit: int | None = None
    # None starts anywhere.
    start: int | None = 0
    sensor: str | None = None

    def env(self) -> gym.Env:
        starts = np.full(self.n, 1 / self.n) if self.start is None else np.eye(self.n)[self.start]
        env = Chain([self._outcomes(state) for state in range(self.n)], starts, self.sensor)
        return TimeLimit(env, self.time_limit) if self.time_limit else env

    def _outcomes(self, state: int) -> list:
        reward = float(self.offset + self.wave * np.cos(2 * np.pi * state / self.n))
        luck, prize = self.prize if state == 0 else (0.0, 0.0)
        return [
            (moves * wins * ends, (state + move) % self.n, reward + extra, ended)
            for moves, move in ((0.7, 1), (0.3, -1))
            for wins, extra in ((luck, prize), (1 - luck, 0.0))
            for ends, ended in ((self.end, True), (1 - self.end, False))
            if wins * ends
        ]


@dataclass(frozen=True)
class Sepsis(_OneAction):
    """ICU-Sepsis (Choudhary, Gupta and Thomas, 2024), under the clinicians or a uniform policy."""

    clinicians: bool = True

    def env(self) -> gym.Env:
        return TimeLimit(Chain(*_sepsis_chain(self.clinicians)), 500)


@functools.cache
def _sepsis_chain(clinicians: bool) -> tuple[list, np.ndarray]:
    # Importing the package needs the old Gym, so only its tables are read.
    path = distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets/dynamics.npz")
    death, survival = 713, 714
    with np.load(path) as tables:
        moves, chances, starts = tables["tx_mat"], tables["expert_policy"], tables["d_0"]
    chain = np.einsum("sa,sat->st", chances, moves) if clinicians else moves.mean(axis=1)
    outcomes = [
        [(row[to], to, float(to == survival), to >= death) for to in np.flatnonzero(row).tolist()]
        for row in chain
    ]
    return outcomes, starts
