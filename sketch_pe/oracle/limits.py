"""Values ignore a time limit, unless a wrapper above it makes the limit part of the problem."""

import gymnasium as gym
import numpy as np

from sketch_pe.core.private_names import ELAPSED_STEPS
from sketch_pe.oracle.recorders import is_passive
from sketch_pe.oracle.restoring import Restorer, Snapshot
from sketch_pe.oracle.simulation import NO_LIMIT, Unfit, matches_record, new_seed

# The search for an episode that reaches the limit gives up after so many steps, or episodes.
MOST_STEPS, MOST_EPISODES = 2_000, 10


def liftable_limits(restorer: Restorer, rng: np.random.Generator) -> set[int]:
    """The places, among the layers, of the limits that rollouts may go past."""
    found = set()
    for index in restorer.own.common.limits:
        above = [each for each in restorer.own.layers[:index] if not is_passive(each)]
        is_shown = any(isinstance(each, gym.wrappers.TimeAwareObservation) for each in above)
        if not (is_shown or (above and _is_heeded(restorer, index, rng))):
            found.add(index)
    return found


def _is_heeded(restorer: Restorer, index: int, rng: np.random.Generator) -> bool:
    """Whether episodes without the limit differ from those with it by more than `truncated`."""
    own, steps = restorer.own, 0
    limit, space = own.common.limits[index], own.env.observation_space
    for _ in range(MOST_EPISODES):
        start = restorer.begin(new_seed(rng))
        snapshot = restorer.snapshot(start)
        own.set_limit(index, NO_LIMIT)
        # The limit's count of steps at each age, and whether the observation was in its space.
        counts, fits = [], []
        try:
            for moment in own.record(start):
                counts.append(getattr(own.layers[index], ELAPSED_STEPS))
                fits.append(counts[-1] < limit - 1 or space.contains(moment.observation))
                if sum(each >= limit for each in counts[-2:]) == 2 or moment.age == MOST_STEPS:
                    break
        except Exception:
            return True  # If the limit is not the cause, the error will come again.
        last = next((age for age, count in enumerate(counts) if count >= limit), len(counts) - 1)
        # A wrapper that shows a clock of its own leaves its space once that runs past the limit.
        if last and fits[last - 1] and counts[last - 1] == limit - 1 and not fits[-1]:
            return True
        for age in {min(1, last), last} - {0}:
            # The limit is made to strike at the very end of a step, which may take in several.
            if not _repeats(restorer, snapshot, index, counts[age], age):
                if not _repeats(restorer, snapshot, index, NO_LIMIT, age):
                    raise Unfit("once restored, it did not go on as it had before")
                return True
        steps += len(counts)
        if counts[-1] >= limit or steps >= MOST_STEPS:
            break
    return False


def _repeats(restorer: Restorer, snapshot: Snapshot, index: int, limit: int, stop: int) -> bool:
    start = restorer.restore(snapshot)
    restorer.slots[0].set_limit(index, limit)
    pairs = zip(restorer.slots[0].follow(start, stop), start.episode.outcomes, strict=False)
    try:
        return all(matches_record(new._replace(truncated=old.truncated), old) for new, old in pairs)
    except Exception:
        return False
