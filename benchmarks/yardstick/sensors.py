"""Awkward ways to observe a place on a ring. Each takes its angle, the time, and a generator."""

from math import cos, sin

import numpy as np


def outliers(angle, time, rng):
    """One reading in a thousand is wild in one dimension."""
    reading = np.array([cos(angle), sin(angle)]) + 0.02 * rng.standard_normal(2)
    if rng.random() < 1e-3:
        reading[rng.integers(2)] = 1e6
    return reading


def drift(angle, time, rng):
    """A clock that never repeats, and a bias that creeps into one dimension."""
    return np.array([cos(angle) + 3e-5 * time, sin(angle), time])


def useless(angle, time, rng):
    """Twenty dimensions of noise, and one that is constant."""
    return np.concatenate([(cos(angle), sin(angle), 7.0), rng.standard_normal(20)])


def waking(angle, time, rng):
    """A dimension of noise that is quiet at first, and then loud."""
    return np.array([cos(angle), sin(angle), rng.normal() * (1e-3 if time < 2100 else 1)])


def units(angle, time, rng):
    """Scales far apart, an origin far away, and noise with heavy tails."""
    return np.concatenate([(1e-4 * cos(angle), 1e6 + 1e3 * sin(angle)), rng.standard_cauchy(4)])


SENSORS = {each.__name__: each for each in (outliers, drift, useless, waking, units)}
