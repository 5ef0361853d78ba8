"""From the returns that were seen to a verdict on each signal's values."""

import math
from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from sketch_pe.core.report import Interval
from sketch_pe.core.rows import Rows
from sketch_pe.core.state import Saved
from sketch_pe.evaluation.diagnostics import NO_REWARD, impossible, never_ends, problem_with
from sketch_pe.evaluation.fading import FORGOTTEN, LATEST, RECENT, have_shifted, is_among
from sketch_pe.evaluation.intervals import RULE_OF_THREE, Spread, hull
from sketch_pe.evaluation.residuals import UNKNOWN, Misfit, Starts, misfits, starts
from sketch_pe.evaluation.returns import ObservedReturns, Seen, batch_of

# Returns whose noise is below this share of one reward have shown no chance at all.
CERTAIN = 1e-3
# An interval allows for a lag that the latest steps show by this many standard errors.
SHOWN = 2.0


class Assessment(NamedTuple):
    """What is known of one signal's values after `steps` steps."""

    steps: int
    start_value: float | None = None
    interval: Interval | None = None
    problem: str | None = None
    # Whether the problem is that no policy could have these values.
    impossible: bool = False

    @staticmethod
    def rebuild(saved: Saved, steps: int) -> "Assessment":
        value = saved.number("start_value") if saved.has("start_value") else None
        interval = None
        if saved.has("interval"):
            pair = saved.value("interval", (list, tuple))
            ends = Saved(dict(zip(("low", "high"), pair, strict=True)))
            interval = (low := ends.number("low")), ends.number("high", least=low)
        return Assessment(steps, value, interval, saved.value("problem", (str, type(None))))


class Findings(NamedTuple):
    """What the returns show of one signal. There is a `latest` only under a half-life."""

    seen: Seen
    recent: Misfit | None
    latest: Misfit | None
    shifted: bool
    began: Starts | None

    def assessment(
        self, steps: int, doubts: list[str | None], interval_of: Callable[[Starts], Interval | None]
    ) -> Assessment:
        """`doubts` are the problems that are known already."""
        seen, recent, began = self.seen, self.recent, self.began
        absurd = impossible(seen, recent)
        problem = " ".join(filter(None, [*doubts, absurd or problem_with(*self)])) or None
        if problem and seen.steps < steps and problem != NO_REWARD:
            problem += (
                f" At this half_life, the steps so far count as {seen.steps:,.0f}, and values take "
                "a few half-lives to follow a change of policy or plant."
            )
        if began is None:
            return Assessment(steps, problem=problem, impossible=bool(absurd))
        has_evidence = seen.least < seen.most and not never_ends(seen)
        interval = interval_of(began) if has_evidence else None
        interval = interval and self._widened(interval, began.value)
        return Assessment(steps, began.value, interval, problem, bool(absurd))

    def _widened(self, interval: Interval, value: float) -> Interval:
        seen, recent, latest, shifted, _ = self
        reward, reach = max(seen.most, -seen.least), 0.0
        size = max(abs(value), recent.size if recent else 0.0, reward)
        # Where every return was as foretold, all that is unknown is what has yet to happen.
        if min(interval[1] - interval[0], recent.noise if recent else size) <= CERTAIN * reward:
            reach = size * RULE_OF_THREE / max(seen.horizons, 1)
        # The episodes' returns lag behind a change just as the values do.
        if latest and (shifted or latest.error > SHOWN * latest.error_stderr):
            level = max(abs(latest.lowest), abs(latest.highest))
            lag = latest.error + SHOWN * latest.error_stderr
            reach = max(reach, lag * max(1, abs(value) / (min(level, latest.size) or math.inf)))
        return hull(*interval, value - reach, value + reach)


def findings(
    returns: ObservedReturns, values_at: Callable[[Any], Any], values_of: Callable[[Rows], Any]
) -> Iterator[Findings]:
    """For each signal in turn."""
    run, fading = returns.recent(), returns.fading
    seen = returns.seen(run)
    recent: list[Misfit | None] = [None] * len(seen)
    latest, shifted = recent, [False] * len(seen)
    if run is not None:
        values = values_at(run.observations)
        recent = misfits(run, values, returns.gamma)
        if fading.forgets:
            last = run.last(fading.steps_in(LATEST, run.steps))
            latest = misfits(last, values[-len(last.observations) :], returns.gamma)
            shifted = have_shifted(run.reward)
    began = starts(returns, values_of, [each.noise if each else 0.0 for each in recent])
    if began and returns.half_lives_since_a_start() > RECENT:
        began = _long_ago(returns, began, recent, run and run.observations)
    return map(Findings, seen, recent, latest, shifted, began or repeat(None))


def _long_ago(
    returns: ObservedReturns, began: list[Starts], recent: list[Misfit | None], states: Any
) -> list[Starts]:
    """The episodes' returns are out of date. A start state is known only if the run comes by it."""
    newest = max(returns.episodes(), key=lambda each: each.began, default=None)
    revisited = (
        newest is not None
        and states is not None
        and is_among(batch_of([newest.start]), states, returns.encode, returns.block_rows)
    )
    if not revisited and returns.half_lives_since_a_start() > FORGOTTEN:
        return []

    def as_any_state(start: Starts, fit: Misfit | None) -> Starts:
        error = UNKNOWN
        if revisited and fit:
            error = Spread.of_variance(fit.noise**2 + fit.error**2, 8).plus(start.sampling)
        return start._replace(gap=0.0, gap_error=error, return_error=error)

    return list(map(as_any_state, began, recent))


def by_returns(began: Starts) -> Interval | None:
    """The returns' interval, which holds whatever the learner's bias, stretched to its answer."""
    if began.return_error.variance == np.inf:
        return None
    low, high = began.return_error.around(began.value + began.gap)
    # V need not be off by as much where returns were cut as where they began.
    slack = abs(began.gap) * (1 - began.leverage) / 2
    return hull(began.value, low - slack, high + slack)
