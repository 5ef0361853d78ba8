"""Trajectories of the paper's domains as features, for timing and for scoring."""

import gymnasium as gym
import numpy as np

import sketch_pe as spe
from sketch_pe.core.rows import public_rows
from sketch_pe.features import make_features
from sketch_pe.sources.collect import collect

DOMAINS = ("MountainCar", "PuddleWorld", "Acrobot", "EnergyAllocation")


def domain(name):
    return gym.make(f"sketch_pe/{name}-v0")


def preset(env, name, seed=0):
    options = dict(env.unwrapped.feature_presets[name])
    return make_features(options.pop("kind"), env.observation_space, seed=seed, **options)


def fine_tiles(env, size):
    """48 tilings of a plane, as fine as fits in `size` features."""
    tiles = int(np.sqrt(size / 48))
    return spe.TileCoder(env.observation_space, tilings=48, tiles=tiles, size=size, seed=0)


def encoded(env, features, steps, seed=0):
    (experience,) = collect(env, steps=steps, seed=seed, chunk_steps=steps)
    return experience.chunk(features.encode(experience.observations), env.unwrapped.gamma)


def user_arrays(chunk):
    """What a user would hold: NumPy and SciPy arrays, which `Transitions` has yet to check."""
    return (
        public_rows(chunk.x),
        chunk.reward,
        chunk.discount,
        public_rows(chunk.x_next),
        chunk.first,
    )


def feed(agent, arrays):
    *columns, first = arrays
    agent.update(spe.Transitions(*columns, first=first))
    return agent
