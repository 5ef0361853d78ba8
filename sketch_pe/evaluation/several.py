"""The assessments of several signals, or of several gammas, taken together."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sketch_pe.evaluation.assessment import Assessment

# A problem gives this many causes in full, and this many names for each.
MOST_CAUSES, MOST_NAMES = 3, 8


class Label(NamedTuple):
    """Which value is meant. Each part is None where values have no such axis."""

    gamma: float | None
    signal: int | None

    def __str__(self) -> str:
        signal = [] if self.signal is None else [f"signal {self.signal}"]
        return " at ".join(signal + ([] if self.gamma is None else [f"gamma={self.gamma}"]))


class Assessments(NamedTuple):
    """`each` is in the order of the entries of a value of this `shape`."""

    steps: int
    shape: tuple[int, ...]
    labels: list[Label]
    each: list[Assessment]

    @property
    def start_value(self) -> Any:
        values = [each.start_value for each in self.each]
        return None if None in values else np.reshape(np.array(values), self.shape)

    @property
    def interval(self) -> Any:
        return stacked_intervals([each.interval for each in self.each], self.shape)

    @property
    def impossible(self) -> bool:
        return any(each.impossible for each in self.each)

    @property
    def problem(self) -> str | None:
        causes: dict[str, list[Label]] = {}
        for label, each in zip(self.labels, self.each, strict=True):
            if each.problem:
                causes.setdefault(each.problem, []).append(label)
        parts = [f"For {_named(labels)}: {cause}" for cause, labels in causes.items()]
        if others := [label for labels in [*causes.values()][MOST_CAUSES:] for label in labels]:
            parts[MOST_CAUSES:] = [f"Also in doubt, as records() tells: {_named(others)}."]
        return " ".join(parts) or None


def stacked_intervals(intervals: Sequence[Any], shape: tuple[int, ...]) -> Any:
    """(lows, highs), with endless ends where there is no interval. None if there is none at all."""
    if not any(intervals):
        return None
    lows, highs = np.transpose([each or (-np.inf, np.inf) for each in intervals])
    return lows.reshape(shape), highs.reshape(shape)


def _named(labels: list[Label]) -> str:
    more = f" and {len(labels) - MOST_NAMES:,} more" if len(labels) > MOST_NAMES else ""
    return ", ".join(map(str, labels[:MOST_NAMES])) + more
