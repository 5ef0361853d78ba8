"""Whether rollouts are independent: does the env draw where reseeding does not reach?"""

import enum
import itertools
from dataclasses import dataclass, replace

import numpy as np

from sketch_pe.core.seeds import EnvSeed
from sketch_pe.oracle.restoring import Restorer
from sketch_pe.oracle.simulation import EpisodeRecord, Moment, new_seed, recorded, same

# A reset counts as this many steps of the budget.
RESET_COST = 4
# Missing the randomness that rollouts do have would raise a false alarm, so that search is longer.
PATIENCE = 5
# With this many starts and no two alike, none will be found.
MOST_STARTS = 20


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
    """Gives two episodes the same actions, and the same draws from every generator that was found.

    They differ only in their past, which is the seed of the reset before, or in what their starts
    do not show. If they still diverge, then something that no rollout redraws decides outcomes.
    The search takes about `budget` steps, in episodes of up to `length`.
    """

    restorer: Restorer
    budget: int
    length: int
    rng: np.random.Generator

    def hidden(self) -> Hidden | None:
        own, left, is_suspect = self.restorer.own, self.budget, False
        alike = self._alike_starts()
        while left > 0:
            past, other, seed = (new_seed(self.rng) for _ in range(3))
            # The first has the same draws at its reset, and the second only a start that is alike.
            seeds = alike or (seed,)
            episode = EpisodeRecord(seed, None, isolated=True)
            moment = self._start(past, seeds[0], episode)
            start = recorded(moment.observation)
            left -= self._record(moment, left) + 4 * RESET_COST
            for draws in seeds:
                moment = self._start(other, draws, episode)
                starts_alike = same(recorded(moment.observation), start, exact=True)
                if starts_alike and own.repeats(moment):
                    continue
                # If the same past always gives the same episode, then its seed is what shows.
                again = (self._repeats(past, draws, episode, start) for _ in range(3))
                by_seed = draws == seeds[0] and all(again)
                if by_seed and starts_alike:
                    return Hidden.GENERATOR
                is_suspect |= by_seed or starts_alike
            alike = alike and self._alike_starts()
        return Hidden.GENERATOR_OR_STATE if is_suspect and not self._rollouts_diverge() else None

    def _alike_starts(self) -> tuple[int, ...]:
        """Two seeds for the generators that lead to the same first observation, if there are."""
        own, starts = self.restorer.own, dict[int, object]()
        own.find_sources()
        for seed in (new_seed(self.rng) for _ in range(MOST_STARTS)):
            start = recorded(own.restart(seed, None))
            if found := [each for each, seen in starts.items() if same(seen, start, exact=True)]:
                return found[0], seed
            starts[seed] = start
        return ()

    def _start(self, past: int, draws: int, episode: EpisodeRecord) -> Moment:
        """Reset with the seed `past`, and then with none, once all that was found is reseeded."""
        own = self.restorer.own
        own.sources = own.reset_sources
        own.restart(past, EnvSeed(past))
        own.find_sources()
        return Moment(episode, 0, own.restart(draws, None))

    def _repeats(self, past: int, draws: int, episode: EpisodeRecord, start: object) -> bool:
        moment = self._start(past, draws, episode)
        return same(recorded(moment.observation), start) and self.restorer.own.repeats(moment)

    def _record(self, start: Moment, left: int) -> int:
        moments = self.restorer.own.record(start)
        return sum(1 for _ in itertools.islice(moments, min(left, self.length) + 1))

    def _rollouts_diverge(self) -> bool:
        restorer, left = self.restorer, PATIENCE * self.budget
        while left > 0:
            snapshot = restorer.snapshot(start := restorer.begin(new_seed(self.rng)))
            left -= self._record(start, left) + RESET_COST
            moment = restorer.restore(snapshot)
            redrawn = replace(moment.episode, seed=new_seed(self.rng))
            if not restorer.slots[0].repeats(moment._replace(episode=redrawn)):
                return True
        return False
