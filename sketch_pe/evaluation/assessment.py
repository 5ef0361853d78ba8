"""What is known of one value of the start states, and how several such are given together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.problems import Problem, joined
from sketch_pe.core.report import Interval
from sketch_pe.core.state import Saved, State

# The code of a problem that no policy could have these values.
IMPOSSIBLE = "impossible"
# Several values' problems give this many causes in full, and this many names for each.
MOST_CAUSES, MOST_NAMES = 3, 8


class Assessment(NamedTuple):
    """One signal's mean value at the start states, its 95% interval, and why not to trust it."""

    start_value: float | None = None
    interval: Interval | None = None
    problems: Sequence[Problem] = ()

    @property
    def is_impossible(self) -> bool:
        return any(each.code == IMPOSSIBLE for each in self.problems)

    def export(self, steps: int) -> State:
        return {
            "steps": steps,
            "start_value": self.start_value,
            "interval": self.interval,
            "problem": joined(self.problems),
            "impossible": self.is_impossible,
        }

    @staticmethod
    def rebuild(saved: Saved) -> "Assessment":
        value = saved.number("start_value") if saved.has("start_value") else None
        interval = None
        if saved.has("interval"):
            pair = saved.value("interval", (list, tuple))
            ends = Saved(dict(zip(("low", "high"), pair, strict=True)))
            interval = (low := ends.number("low")), ends.number("high", least=low)
        is_impossible = saved.has("impossible") and saved.value("impossible", bool)
        code = IMPOSSIBLE if is_impossible else "saved"
        return Assessment(value, interval, saved_problems(saved, "problem", code))


def saved_problems(saved: Saved, name: str, code: str = "saved") -> list[Problem]:
    """A file holds problems as one text, or None."""
    text = saved.value(name, (str, type(None)))
    return [Problem(code, text)] if text else []


class Label(NamedTuple):
    """Which of several values is meant. Each part is None where values have no such axis."""

    gamma: float | None
    signal: int | None

    def __str__(self) -> str:
        signal = [] if self.signal is None else [f"signal {self.signal}"]
        return " at ".join(signal + ([] if self.gamma is None else [f"gamma={self.gamma}"]))


def labelled_problems(found: Sequence[tuple[Label, Assessment]]) -> list[Problem]:
    """A problem for each cause, which names the values that have it."""
    causes: dict[Problem, list[Label]] = {}
    for label, each in found:
        if text := joined(each.problems):
            code = IMPOSSIBLE if each.is_impossible else each.problems[0].code
            causes.setdefault(Problem(code, text), []).append(label)
    first, rest = [*causes][:MOST_CAUSES], [*causes][MOST_CAUSES:]
    problems = [
        Problem(cause.code, f"For {_named(causes[cause])}: {cause.message}") for cause in first
    ]
    if rest:
        names = _named([label for cause in rest for label in causes[cause]])
        code = IMPOSSIBLE if any(cause.code == IMPOSSIBLE for cause in rest) else rest[0].code
        problems.append(Problem(code, f"Also in doubt, as records() tells: {names}."))
    return problems


def stacked_intervals(
    intervals: Sequence[Interval | None], shape: tuple[int, ...]
) -> tuple[Matrix, Matrix] | None:
    """(lows, highs), with endless ends where there is no interval. None if there is none at all."""
    if not any(intervals):
        return None
    lows, highs = np.transpose([each or (-np.inf, np.inf) for each in intervals])
    return lows.reshape(shape), highs.reshape(shape)


def _named(labels: list[Label]) -> str:
    more = f" and {len(labels) - MOST_NAMES:,} more" if len(labels) > MOST_NAMES else ""
    return ", ".join(map(str, labels[:MOST_NAMES])) + more
