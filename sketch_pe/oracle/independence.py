"""Whether rollouts are independent: is there chance in the env that reseeding does not reach?"""

import copy
import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sketch_pe.oracle.episodes import Driver, Step, Twin, new_seed, play, same
from sketch_pe.oracle.restoring import Restorer
from sketch_pe.oracle.trial import RESET_COST

# With this many starts and no two alike, none will be found.
MOST_STARTS = 30
# Missing the chance that rollouts do have would raise a false alarm, so that search is the longest.
PATIENCE = 5


class Hidden(enum.Enum):
    """What keeps rollouts from one state from being independent draws."""

    GENERATOR = "it draws from a generator that the oracle cannot reach, such as one in C++"
    GENERATOR_OR_STATE = (
        "episodes with the same start and actions diverge, but rollouts from one state never do, "
        "so either its observations hide part of its state or it draws from a generator that the "
        "oracle cannot reach"
    )


@dataclass
class Independence:
    """Each search takes about `budget` steps, in episodes of up to `length`."""

    twin: Twin
    actor: Driver
    restorer: Restorer
    budget: int
    length: int
    rng: np.random.Generator

    def hidden_chance(self) -> Hidden | None:
        in_starts, in_steps = self._seed_outlives_reseeding()
        if in_steps:
            return Hidden.GENERATOR
        if (in_starts or self._like_episodes_diverge()) and not self._rollouts_diverge():
            return Hidden.GENERATOR if in_starts else Hidden.GENERATOR_OR_STATE
        return None

    def _seed_outlives_reseeding(self) -> tuple[bool, bool]:
        """Whether a seed given to `reset` still shows once every generator found is reseeded.

        It may show in the next episode's start, or else in its steps.
        """
        twin, left = self.twin, self.budget
        before = self.restorer.snapshot(twin, twin.begin(new_seed(self.rng)))

        def start(earlier: int, found: int, *, told: bool = True) -> Any:
            self.restorer.restore(twin, before)
            twin.begin(earlier, told=told)
            return copy.deepcopy(twin.begin(found, told=False).observation)

        while left > 0:
            one, other, found = (new_seed(self.rng) for _ in range(3))
            first = start(one, found)
            record = self._play(first, left)
            left -= len(record) + 3 * RESET_COST
            same_start = same(start(other, found), first)
            if same_start and self._repeats(record):
                continue
            # It shows nothing about seeds if the env does not repeat itself, or recalls any reset.
            repeatable = same(start(one, found), first) and self._repeats(record)
            unseeded = start(one, found, told=False)
            record = self._play(unseeded, self.budget)
            forgets = same(start(other, found, told=False), unseeded) and self._repeats(record)
            return repeatable and forgets and not same_start, repeatable and forgets and same_start
        return False, False

    def _like_episodes_diverge(self) -> bool:
        """Whether two episodes from one observation differ, though every generator found agrees."""
        twin, left = self.twin, self.budget
        starts: dict[int, Any] = {}
        while left > 0 and len(starts) < MOST_STARTS:
            moment = twin.begin(new_seed(self.rng))
            start, left = copy.deepcopy(moment.observation), left - RESET_COST
            alike = [seed for seed, seen in starts.items() if same(seen, start, exact=True)]
            if not alike:
                starts[moment.seed] = start
                continue
            record = self._play(start, left)
            left -= len(record)
            again = twin.begin(alike[0]).observation
            if same(again, start, exact=True) and not self._repeats(record):
                return True
        return False

    def _rollouts_diverge(self) -> bool:
        twin, left = self.twin, PATIENCE * self.budget
        while left > 0:
            snapshot = self.restorer.snapshot(twin, twin.begin(new_seed(self.rng)))
            record = self._play(snapshot.moment.observation, left)
            left -= len(record) + RESET_COST
            self.restorer.restore(twin, snapshot)
            if not self._repeats([step._replace(seed=new_seed(self.rng)) for step in record]):
                return True
        return False

    def _play(self, observation: Any, left: int) -> list[Step]:
        act: Callable[[Any], Any] = self.actor.playing(self.twin.env)
        steps = max(1, min(left, self.length))
        return play(self.twin, act, copy.deepcopy(observation), steps, self.rng)

    def _repeats(self, record: list[Step]) -> bool:
        try:
            return self.twin.repeats(record)
        except Exception:
            return False  # An action that was legal in the other episode is not in this one.
