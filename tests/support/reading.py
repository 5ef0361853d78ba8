"""A wrapped env to read after each step, and a way to give a learner the same steps by hand."""

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TimeLimit
from scipy import sparse

import sketch_pe as spe
from tests.support.toy_envs import Drift

GAMMA, PLANE = 0.9, gym.spaces.Box(-2, 2, (2,), np.float64)
# Hashing makes indices repeat within a row, and 37 is no multiple of a register's lanes.
TILES = spe.TileCoder(PLANE, tilings=7, tiles=4, size=37)
COSINES = spe.RandomFourier(PLANE, n_features=37)


class Logged(gym.Wrapper):
    """Lists its steps as (from, reward, discount, to, first)."""

    def __init__(self, env):
        super().__init__(env)
        self.steps = []

    def reset(self, **options):
        self.seen, info = self.env.reset(**options)
        self.first = True
        return self.seen, info

    def step(self, action):
        reached, reward, terminated, *_ = result = self.env.step(action)
        self.steps.append((self.seen, reward, 0.0 if terminated else GAMMA, reached, self.first))
        self.seen, self.first = reached, False
        return result


def drift():
    return Logged(TimeLimit(Drift(), 25))


def teach(agent, features, steps):
    left, reward, discount, reached, first = map(list, zip(*steps, strict=True))
    x, x_next = features(left), features(reached)
    if agent.name == "atd-l" and sparse.issparse(x):
        # It would take a lone sparse row by the very kernel that is under test.
        x, x_next = x.toarray(), x_next.toarray()
    agent.update(spe.Transitions(x, reward, discount, x_next, first=first))
    return agent


def reader(env=None, **options):
    options = {"gamma": GAMMA, "features": TILES, "seed": 0} | options
    env = spe.SketchedEvaluator(env or drift(), **options)
    return env, lambda t, seen: env.value(seen)
