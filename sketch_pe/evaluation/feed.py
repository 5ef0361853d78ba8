"""Steps on their way into one learner: in blocks, with a trace for each sub-environment."""

from dataclasses import replace

import numpy as np

from sketch_pe.agents.base import Learner
from sketch_pe.core.arrays import Indices, Mask
from sketch_pe.core.checks import DivergenceError
from sketch_pe.core.experience import Experience, picked
from sketch_pe.core.transitions import Chunk
from sketch_pe.evaluation.diagnostics import NEVER_ENDS
from sketch_pe.evaluation.fit import LearnedFit
from sketch_pe.evaluation.streams import continues, grouped, in_time


class Feed:
    """Teaches a fit's learner, and tells the fit what was learned. The caller holds its lock.

    A vector env's steps come a sub-environment at a time, which is the fastest to learn. But that
    order depends on where the pieces end. So with `by_tick` they are learned as they were taken.

    Attributes:
        after_gap: Whether the learner's trace does not lead up to the next step.
    """

    def __init__(self, fit: LearnedFit, by_tick: bool = False) -> None:
        self.fit, self.after_gap, self._by_tick = fit, fit.steps > 0, by_tick
        # The stream whose trace a user's own agent has.
        self._current = -1
        # For each stream, the episode and age of the step that would follow on from its last.
        self._next = np.zeros((0, 2), np.int64)

    def learn(self, experience: Experience) -> None:
        if self.after_gap:
            # A copy, since other gammas, or the learner after a draft, learn these steps too.
            first = experience.first.copy()
            first[:1] = True
            experience, self._next = replace(experience, first=first), self._next[:0]
        # If anything below fails, steps are lost, and no trace may cross where they were.
        self.after_gap = True
        try:
            if experience.stream is None:
                self._learn_blocks(experience)
            else:
                self._learn_streams(experience, experience.stream)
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
            for block in experience.blocks(fit.values.features.block_rows):
                fit.learner.learn(block.chunk(fit.encode(block.observations), fit.gamma))
                done += block.steps
        finally:
            if done:
                fit.note(experience.between(0, done))

    def _learn_streams(self, run: Experience, streams: Indices) -> None:
        fit, done, size = self.fit, 0, self.fit.values.features.block_rows
        # A user's own agent has one trace, which only long turns leave whole.
        is_timed = isinstance(fit.learner, Learner) and not fit.learner.ignores_order
        order = in_time(run) if self._by_tick and is_timed else np.arange(run.steps)
        first, discount = self._starts_afresh(run, streams), run.discount(fit.gamma)
        rho = np.ones(run.steps) if run.rho is None else run.rho
        try:
            for steps in (order[start : start + size] for start in range(0, run.steps, size)):
                # An observation that one step reaches and another leaves is encoded once.
                needed = np.union1d(source := run.source[steps], source + 1)
                rows, at = fit.encode(picked(run.observations, needed)), needed.searchsorted(source)
                columns = run.reward[steps], discount[steps], rows[at + 1], first[steps], rho[steps]
                self._learn_chunk(Chunk(rows[at], *columns), streams[steps])
                done += len(steps)
        finally:
            if done:
                fit.note(run if done == run.steps else grouped(run, order[:done]))

    def _starts_afresh(self, run: Experience, streams: Indices) -> Mask:
        """Whether each step does not follow on from the last that its own stream took."""
        if (more := streams.max() + 1 - len(self._next)) > 0:
            self._next = np.vstack([self._next, np.full((more, 2), -1)])
        order = streams.argsort(kind="stable")
        own, clocks = streams[order], np.column_stack([run.episode, run.age])[order]
        heads = np.flatnonzero(np.diff(own, prepend=-1))
        tails = np.append(heads[1:], len(own)) - 1
        follows = continues(*clocks.T)
        follows[heads] = (clocks[heads] == self._next[own[heads]]).all(axis=1)
        self._next[own[tails]] = clocks[tails] + (0, 1)
        first = np.empty(run.steps, bool)
        first[order] = ~follows
        return first

    def _learn_chunk(self, chunk: Chunk, streams: Indices) -> None:
        learner = self.fit.learner
        if isinstance(learner, Learner):
            learner.learn(chunk, streams)
            return
        turns = np.diff(streams, prepend=self._current) != 0
        self._current = streams.item(-1)
        learner.learn(chunk._replace(first=chunk.first | turns))
