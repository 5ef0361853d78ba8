"""FrozenLake, policies given as tables, and their exact values."""

import gymnasium as gym
import numpy as np

GAMMA = 0.9
# The policy that reaches the goal most often.
BEST = np.array([0, 3, 3, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0])
STATES = np.arange(16)


def lake(**options):
    return gym.make("FrozenLake-v1", **options)


class Table:
    """A policy with one row of probabilities for each state."""

    def __init__(self, table, seed=0):
        self.table, self.rng = np.array(table, float), np.random.default_rng(seed)
        self._bounds = self.table.cumsum(axis=1)

    def __call__(self, state):
        return int(self._bounds[state].searchsorted(self.rng.random()))

    def probabilities(self, states):
        return self.table[states]


def nearly_best(epsilon, seed=0):
    """BEST, or with chance `epsilon` any action."""
    return Table((1 - epsilon) * np.eye(4)[BEST] + epsilon / 4, seed)


def exact_values(policy):
    """Solve (I − γP)v = r with Gymnasium's own model of the env."""
    model, moves, rewards = lake().unwrapped.P, np.zeros((16, 16)), np.zeros(16)
    for state, action in np.ndindex(16, 4):
        for chance, reached, reward, terminated in model[state][action]:
            weight = policy.table[state, action] * chance
            rewards[state] += weight * reward
            moves[state, reached] += weight * (not terminated)
    return np.linalg.solve(np.eye(16) - GAMMA * moves, rewards)
