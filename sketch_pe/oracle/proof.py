"""The proof that a restored env goes on as the user's env did.

State that snapshots leave out, in a global, a file or a database, stays wherever the last steps
put it. So each snapshot is tried after other resets, between another copy's steps, and again after
all the rollouts, and the steps that are compared reach as late in an episode as rollouts can.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from sketch_pe.oracle.restoring import Restorer, Snapshot
from sketch_pe.oracle.simulation import Outcome, Unfit, is_restart, matches_record, new_seed

# A snapshot, and restoring it, count as this many steps of the budget.
SNAPSHOT_COST = 8
# What a reset draws may tell only when the episode ends, or at a rare reward. Such segments are
# tried after at least this many resets, so that no run of lucky draws can hide it.
FEWEST_RESETS = 12


class Segment(NamedTuple):
    """The recorded steps from a snapshot to the age `stop`."""

    snapshot: Snapshot
    stop: int

    @property
    def outcomes(self) -> list[Outcome]:
        episode, age, _ = self.snapshot.moment
        return episode.outcomes[age : self.stop]


class Proof:
    """Records episodes of the user's env, and keeps snapshots along them.

    Args:
        restorer: What is on trial.
        budget: Episodes are added until they hold this many steps.
        longest: The most steps in one.
        from_starts: Whether only start states will be restored.
        room: The most bytes that a snapshot may take.

    Attributes:
        was_cut: Whether an episode had not ended after `longest` steps.
    """

    def __init__(
        self,
        restorer: Restorer,
        rng: np.random.Generator,
        *,
        budget: int,
        longest: int,
        from_starts: bool,
        room: float,
    ) -> None:
        self._restorer, self._rng, self.was_cut = restorer, rng, False
        # Short segments cover every step. A long one shows a fault that takes time to tell.
        self._short: list[Segment] = []
        self._long: list[Segment] = []
        only_start = from_starts or (restorer.replays and not restorer.keeps_memory)
        while budget > 0:
            snapshots = self._record(longest, only_start, room)
            length = len(snapshots[0].moment.episode.outcomes)
            stops = [*(each.moment.age for each in snapshots[1:]), length]
            self._short += map(Segment, snapshots, stops)
            self._long += [Segment(each, length) for each in snapshots[1:-1][:1]]
            budget -= length + SNAPSHOT_COST * len(snapshots)

    def _record(self, longest: int, only_start: bool, room: float) -> list[Snapshot]:
        own, snapshots = self._restorer.own, []
        start = self._restorer.begin(new_seed(self._rng))
        own.lift_limits()
        for moment in own.record(start):
            if moment.age == longest:
                self.was_cut = True
                break
            if moment.age == 0 or (is_restart(moment.age) and not only_start):
                snapshots.append(self._restorer.snapshot(moment))
                if (n_bytes := snapshots[-1].n_bytes) > room:
                    raise Unfit(
                        f"snapshots of {n_bytes / 2**30:.2g} GiB each would pass the memory limit "
                        "(lower n_states, or raise SKETCH_PE_MAX_GIB)"
                    )
        return snapshots

    def check(self, *, abreast: bool) -> None:
        """Raise `Unfit` unless every segment repeats, with two at a time if rollouts go abreast."""
        chooses = self._restorer.checks_policy
        short = itertools.chain(
            self._follow(reversed(self._short), 0, chooses=chooses, after_reset=True),
            self._follow(self._eventful(), 0, after_reset=True),
        )
        if abreast:
            steps: Iterable[object] = itertools.zip_longest(
                short, self._follow(self._long or self._short, 1)
            )
        else:
            steps = itertools.chain(self._follow(self._long, 0), short)
        for _ in steps:
            pass

    def _eventful(self) -> list[Segment]:
        """The segments to try again. A replay starts with its own reset, and needs none."""
        if self._restorer.replays:
            return []
        paid = [np.array([step.reward for step in each.outcomes]) for each in self._short]
        usual = np.median(np.concatenate(paid), axis=0)
        surprise = np.array([np.abs(each - usual).max() for each in paid])
        ending = [each for each in self._short if each.outcomes[-1].ended]
        rare = [self._short[at] for at in np.flatnonzero(surprise > surprise.max() / 2)]
        groups = [ending] if rare == ending else [ending, rare]
        # Each has been tried once already.
        return [s for each in groups for s in (each * FEWEST_RESETS)[len(each) : FEWEST_RESETS]]

    def check_again(self) -> None:
        """With no reset first, so that whatever the rollouts have worn or used up shows."""
        for _ in self._follow(self._short, 0):
            pass

    def _follow(
        self,
        segments: Iterable[Segment],
        slot: int,
        *,
        chooses: bool = False,
        after_reset: bool = False,
    ) -> Iterator[None]:
        """Yields between each step and its check, for another copy to take its turn."""
        restorer = self._restorer
        for segment in segments:
            if after_reset:
                restorer.begin(new_seed(self._rng))
            moment = restorer.restore(segment.snapshot, slot)
            simulation = restorer.slots[slot]
            simulation.lift_limits()
            outcomes = simulation.follow(moment, segment.stop, chooses=chooses)
            for record in segment.outcomes:
                try:
                    outcome = next(outcomes)
                except Unfit:
                    raise
                except Exception as error:
                    raise Unfit(f"once restored, it raised {error!r}") from error
                yield
                if not matches_record(outcome, record):
                    raise Unfit("once restored, it did not go on as it had before")
