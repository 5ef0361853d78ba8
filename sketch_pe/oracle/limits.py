"""Values ignore a time limit, unless a wrapper above it makes the limit part of the problem."""

import itertools
import math
import re

import gymnasium as gym
import numpy as np

from sketch_pe.core.private_names import ELAPSED_STEPS, MAX_EPISODE_STEPS
from sketch_pe.envs.base import Env
from sketch_pe.oracle.episodes import Driver, Twin, new_seed, walk
from sketch_pe.oracle.objects import attributes
from sketch_pe.oracle.recorders import is_bystander, speaks_of
from sketch_pe.oracle.restoring import Restorer

# A limit is made to strike at these steps of an episode, and where it really does.
EARLY_STRIKES = (0, 2, 9, 30, 70)
MOST_STRIKES, LONGEST_RUN = 20, 2_000
# The steps of these pass `truncated` on unread.
BLIND = (gym.Wrapper, gym.ObservationWrapper, gym.RewardWrapper, gym.ActionWrapper)


def unseen_limits(twin: Twin) -> set[int]:
    """The places, among the twin's layers, of the limits that no wrapper is able to notice."""
    blind = [cls.step for cls in BLIND]
    return {
        index
        for index, above in _timeless(twin).items()
        if all(type(wrapper).step in blind for wrapper in above)
    }


def ignorable_limits(
    twin: Twin, actor: Driver, restorer: Restorer, rng: np.random.Generator
) -> set[int]:
    """Those, and the limits that wrappers are seen to do no more with than pass on."""
    unseen = unseen_limits(twin)
    return {
        index
        for index in _timeless(twin)
        if index in unseen or not _striking_shows(twin, index, actor, restorer, rng)
    }


def _timeless(twin: Twin) -> dict[int, list[Env]]:
    """The wrappers above each limit, for the limits whose time none of them keeps."""
    found = {}
    for index, steps in twin.around.limits.items():
        above = [each for each in twin.layers[:index] if not is_bystander(each)]
        if not any(_keeps_time(each, steps) for each in above):
            found[index] = above
    return found


def _keeps_time(wrapper: Env, limit: int) -> bool:
    """Whether it reads the limit's clock or, as `TimeAwareObservation` does, runs its own."""
    return speaks_of(wrapper, ELAPSED_STEPS, MAX_EPISODE_STEPS) or any(
        type(value) is int
        and value == limit
        and re.search("max.*(step|time|len)|limit|horizon", name)
        for name, value in attributes(wrapper).items()
    )


def _striking_shows(
    twin: Twin, index: int, actor: Driver, restorer: Restorer, rng: np.random.Generator
) -> bool:
    """Whether anything but `truncated` changes when the limit strikes at the very end of a step."""
    limit, clock = twin.around.limits[index], twin.layers[index]
    stride, early, late = 1, 0, 0
    run = itertools.islice(walk(twin, actor, rng), min(3 * limit + 100, LONGEST_RUN))
    for moment, act in run:
        elapsed = getattr(clock, ELAPSED_STEPS)
        if elapsed + stride >= limit and late < MOST_STRIKES:
            late += 1
        elif moment.age in EARLY_STRIKES and early < MOST_STRIKES:
            early += 1
        else:
            continue
        snapshot = restorer.snapshot(twin, moment)
        twin.set_limit(index, math.inf)
        free = twin.seeded_step(act(snapshot.moment.observation), new_seed(rng))
        stride = getattr(twin.layers[index], ELAPSED_STEPS) - elapsed
        restorer.restore(twin, snapshot)
        twin.set_limit(index, elapsed + stride)
        struck = twin.seeded_step(free.action, free.seed).outcome
        restorer.restore(twin, snapshot)
        twin.set_limit(index, limit)
        if not struck._replace(truncated=free.outcome.truncated).matches(free.outcome):
            return True
    return False
