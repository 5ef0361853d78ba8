"""One learner for all the sub-environments of a vector env, with a trace for each."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from sketch_pe.core.experience import Experience


class Traces:
    """Gives the learner each stream's trace back when that stream's turn comes again."""

    def __init__(self, learner: Any) -> None:
        self._learner = learner
        # The stream whose trace the learner holds, and the traces of the others.
        self._current: int | None = None
        self._aside: dict[int | None, object] = {}
        # The episode and age of the step that would follow on from each stream's last.
        self._next: dict[int, tuple[int, int]] = {}

    def in_turn(self, experience: Experience) -> Iterator[Experience]:
        """Pieces of one stream each. Each must be learned before the next is asked for."""
        streams = experience.stream
        # A user's own agent has no way to set a trace aside, so there it stays cut.
        if streams is None or not hasattr(self._learner, "set_trace_aside"):
            yield experience
            return
        cuts = np.flatnonzero(streams[1:] != streams[:-1]) + 1
        for start, stop in pairwise([0, *cuts.tolist(), len(streams)]):
            piece, stream = experience.between(start, stop), streams.item(start)
            episode, age, first = piece.episode, piece.age, np.empty(stop - start, bool)
            first[0] = self._next.get(stream) != (episode.item(0), age.item(0))
            first[1:] = (episode[1:] != episode[:-1]) | (age[1:] != age[:-1] + 1)
            self._turn_to(stream)
            yield replace(piece, first=first)
            self._next[stream] = episode.item(-1), age.item(-1) + 1

    def _turn_to(self, stream: int) -> None:
        if stream != self._current:
            self._aside[self._current], self._current = self._learner.set_trace_aside(), stream
            if stream in self._aside:
                self._learner.take_up_trace(self._aside.pop(stream))
