"""Small logs, and results that may have a problem."""

import warnings

import numpy as np

import sketch_pe as spe


def scored(log, policy, gamma=1.0, **options):
    """The result, with no warning of its problem."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return spe.evaluate(log, policy, gamma=gamma, **{"seed": 0} | options)


def is_sound(result, truth):
    return result.problem is None and result.interval[0] <= truth <= result.interval[1]


def bandit(actions, rewards, **more):
    zeros = np.zeros(len(rewards), int)
    return spe.Log(
        observations=zeros, actions=actions, rewards=rewards, terminations=zeros + 1, **more
    )
