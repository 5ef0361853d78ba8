"""Steps on their way into one learner: in blocks, with a trace for each sub-environment."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from sketch_pe.agents.base import Learner
from sketch_pe.core.checks import DivergenceError
from sketch_pe.core.experience import Experience
from sketch_pe.evaluation.diagnostics import NEVER_ENDS
from sketch_pe.evaluation.fit import LearnedFit


class Feed:
    """Teaches a fit's learner, and tells the fit what was learned. The caller holds its lock.

    Attributes:
        after_gap: Whether the learner's trace does not lead up to the next step.
    """

    def __init__(self, fit: LearnedFit) -> None:
        self.fit, self.after_gap = fit, fit.steps > 0
        # The stream whose trace the learner holds, and the traces of the others.
        self._current: int | None = None
        self._aside: dict[int | None, list[object]] = {}
        # The episode and age of the step that would follow on from each stream's last.
        self._next: dict[int, tuple[int, int]] = {}

    def learn(self, experience: Experience) -> None:
        if self.after_gap:
            # A copy, since other gammas, or the learner after a draft, learn these steps too.
            first = experience.first.copy()
            first[:1] = True
            experience = replace(experience, first=first)
        # If anything below fails, steps are lost, and no trace may cross where they were.
        self.after_gap = True
        try:
            self._learn_blocks(experience)
        except DivergenceError as error:
            self.fit.returns.note(experience)
            self.explain(error)
            raise
        self.after_gap = False

    def explain(self, error: DivergenceError) -> None:
        """Raise it again with its cause, if the steps show that."""
        if any(seen.never_ends for seen in self.fit.returns.seen()):
            raise DivergenceError(f"{error} {NEVER_ENDS}") from error

    def _learn_blocks(self, experience: Experience) -> None:
        """Blocks, so that the steps' features are never all held."""
        fit, done = self.fit, 0
        try:
            for piece in self._in_turn(experience):
                for block in piece.blocks(fit.values.features.block_rows):
                    fit.learner.learn(block.chunk(fit.encode(block.observations), fit.gamma))
                    done += block.steps
        finally:
            if done:
                fit.note(experience.between(0, done))

    def _in_turn(self, experience: Experience) -> Iterator[Experience]:
        """Pieces of one stream each. Each must be learned before the next is asked for."""
        streams, learner = experience.stream, self.fit.learner
        # A user's own agent has no way to set a trace aside, so there it stays cut.
        if streams is None or not isinstance(learner, Learner):
            yield experience
            return
        cuts = np.flatnonzero(streams[1:] != streams[:-1]) + 1
        for start, stop in pairwise([0, *cuts.tolist(), len(streams)]):
            piece, stream = experience.between(start, stop), streams.item(start)
            episode, age, first = piece.episode, piece.age, np.empty(stop - start, bool)
            first[0] = self._next.get(stream) != (episode.item(0), age.item(0))
            first[1:] = (episode[1:] != episode[:-1]) | (age[1:] != age[:-1] + 1)
            self._turn_to(stream, learner)
            yield replace(piece, first=first)
            self._next[stream] = episode.item(-1), age.item(-1) + 1

    def _turn_to(self, stream: int, learner: Learner) -> None:
        if stream != self._current:
            self._aside[self._current], self._current = learner.set_trace_aside(), stream
            if stream in self._aside:
                learner.take_up_trace(self._aside.pop(stream))
