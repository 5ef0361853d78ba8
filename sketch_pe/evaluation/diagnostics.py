"""Setting one signal's values against the returns that were seen: its interval and its problems."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

from sketch_pe.core.problems import Problem
from sketch_pe.core.report import Interval
from sketch_pe.core.spaces import Batch
from sketch_pe.core.statistics import RULE_OF_THREE, Statistic, hull
from sketch_pe.evaluation.assessment import IMPOSSIBLE, Assessment
from sketch_pe.evaluation.fading import FORGOTTEN, LATEST, RECENT, have_shifted
from sketch_pe.evaluation.neighbours import Neighbours, is_among
from sketch_pe.evaluation.residuals import (
    ENOUGH_EPISODES,
    ROUGH_DOF,
    UNKNOWN,
    Calibration,
    Starts,
    calibrations,
    starts,
)
from sketch_pe.evaluation.returns import ObservedReturns, Seen, batch_of
from sketch_pe.evaluation.values import ValueFunction

# An error matters from this share of the values' size. It is sure from this many standard errors.
MATTERS, SURE = 0.1, 3.0
# Once the rewards are seen to have shifted, fewer will do.
LIKELY = 1.5
# An interval allows for a lag that the latest steps show by this many standard errors.
SHOWN = 2.0
# The values are not yet known where their half-width is this many times an error that matters.
UNSURE = 1.25
# Returns whose noise is below this share of one reward have shown no randomness at all.
CERTAIN = 1e-3
FEWEST_HORIZONS = 2

NEVER_ENDS = (
    "No episode has terminated, and at gamma=1 a policy that never ends has no finite value "
    "(a time limit does not count as an end). Use a gamma below 1, or more steps."
)
NO_REWARD = Problem(
    "no_reward",
    "Every reward seen was 0, so the steps say nothing of the rewards that the policy has yet to "
    "reach. Use more steps.",
)
TOO_SHORT = Problem(
    "too_short",
    "The steps hold fewer than two whole returns, so they cannot show how sure the values are. "
    "Use more steps, or a smaller gamma.",
)
REMEDY = "Do not trust these values: use more steps, other features, or evaluate's default agent."


class Checks(NamedTuple):
    """What the returns show of one signal.

    Under a half-life, `latest` is of the last few of the `recent` steps, in which the rewards may
    have `shifted`.
    """

    seen: Seen
    recent: Calibration | None
    latest: Calibration | None
    shifted: bool
    began: Starts | None

    def assessment(
        self, steps: int, known: Sequence[Problem], interval_of: Callable[[Starts], Interval | None]
    ) -> Assessment:
        """`known` are the problems that do not come from the returns."""
        seen, began, gravest = self.seen, self.began, self._gravest_problem()
        problems = [*known, gravest] if gravest else [*known]
        if seen.steps < steps and problems not in ([], [NO_REWARD]):
            message = (
                f"At this half_life, the steps so far count as {seen.steps:,.0f}, and values take "
                "a few half-lives to follow a change of policy or plant."
            )
            problems.append(Problem("half_life", message))
        if began is None:
            return Assessment(problems=problems)
        value, has_evidence = began.learned.value, seen.least < seen.most and not seen.never_ends
        interval = interval_of(began) if has_evidence else None
        return Assessment(value, interval and self._widened(interval, value), problems)

    def _gravest_problem(self) -> Problem | None:
        seen, recent, latest, shifted, began = self
        if seen.never_ends:
            return Problem(IMPOSSIBLE, NEVER_ENDS)
        if seen.least == seen.most:
            return NO_REWARD
        if recent and (problem := _out_of_range(seen, recent)):
            return problem
        if seen.horizons < FEWEST_HORIZONS:
            return TOO_SHORT
        if recent is None:
            return _wrong_at_starts(began, 0.0)
        return (
            _wrong_at_starts(began, recent.size)
            or _wrong_elsewhere(recent)
            or (_lagging(latest, recent.size, LIKELY if shifted else SURE) if latest else None)
            or _too_few_steps(recent, seen.steps)
        )

    def _widened(self, interval: Interval, value: float) -> Interval:
        seen, recent, latest, shifted, _ = self
        reward, half_width = max(seen.most, -seen.least), 0.0
        size = max(abs(value), recent.size if recent else 0.0, reward)
        # Where every return was as foretold, all that is unknown is what has yet to happen.
        if min(interval[1] - interval[0], recent.noise if recent else size) <= CERTAIN * reward:
            half_width = size * RULE_OF_THREE / max(seen.horizons, 1)
        # The episodes' returns lag behind a change just as the values do.
        if latest and (shifted or latest.error > SHOWN * latest.error_stderr):
            level = min(max(abs(latest.lowest), abs(latest.highest)), latest.size)
            lag = latest.error + SHOWN * latest.error_stderr
            half_width = max(half_width, lag * max(1, abs(value) / (level or math.inf)))
        return hull(*interval, value - half_width, value + half_width)


def checks(returns: ObservedReturns, values: ValueFunction) -> Iterator[Checks]:
    """For each signal in turn."""
    run, fading = returns.recent(), returns.fading
    seen = returns.seen(run)
    recent: list[Calibration | None] = [None] * len(seen)
    latest, shifted = recent, [False] * len(seen)
    nearby, episodes = None, returns.episodes()
    if run is not None:
        # Episodes that are no longer kept whole have lost their starts.
        is_few = 0 < len(episodes) < ENOUGH_EPISODES and not returns.older.n_episodes
        near = None
        is_raw = returns.encode == values.features.encode
        if is_few and is_raw and not fading.forgets and Neighbours.suit(run):
            near = Neighbours(batch_of([each.start for each in episodes]), returns.encode)
        predicted = values.predict(run.observations, near.encode if near else returns.encode)
        if near:
            nearby = near.returns(run, predicted, values.predictor.predict_rows, returns.gamma)
        recent = calibrations(run, predicted, returns.gamma)
        if fading.forgets:
            last = run.last(fading.steps_in(LATEST, run.steps))
            latest = calibrations(last, predicted[-len(last.observations) :], returns.gamma)
            shifted = have_shifted(run.reward)
    noises = [each.noise if each else 0.0 for each in recent]
    began = starts(returns, values.predictor.predict_rows, noises)
    if nearby:
        began = [
            each._replace(nearby=each.learned.at(0.0).plus(own))
            for each, own in zip(began, nearby, strict=True)
        ]
    if began and returns.half_lives_since_a_start() > RECENT:
        began = _long_ago(returns, began, recent, run.observations if run else None)
    return map(Checks, seen, recent, latest, shifted, began or repeat(None))


def _long_ago(
    returns: ObservedReturns,
    began: list[Starts],
    recent: list[Calibration | None],
    states: Batch | None,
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

    def as_any_state(start: Starts, fit: Calibration | None) -> Starts:
        error = UNKNOWN
        if revisited and fit:
            stderr = math.hypot(fit.noise, fit.error)
            error = Statistic.of_stderr(stderr, ROUGH_DOF).plus(start.learned)
        return start._replace(gap=error.at(0.0), returned=error.at(start.learned.value))

    return list(map(as_any_state, began, recent))


def by_returns(began: Starts) -> Interval | None:
    """The returns' interval, which holds whatever the learner's bias, stretched to its answer."""
    if began.returned.variance == math.inf:
        return None
    low, high = began.returned.interval()
    # V need not be off by as much where returns were cut as where they began.
    slack = abs(began.gap.value) * (1 - began.leverage) / 2
    low, high = low - slack, high + slack
    if began.nearby:
        # The neighbours' returns are many, but stand alone only if the starts' own bear them out.
        near = began.nearby.interval()
        if not low < began.nearby.value < high:
            low, high = hull(low, high, *near)
        elif near[1] - near[0] < high - low:
            low, high = near
    return hull(began.learned.value, low, high)


def other_discounts(gammas: Sequence[float], gamma: float) -> Problem | None:
    others = " and ".join(f"{each:g}" for each in gammas if each != gamma)
    if not others:
        return None
    return Problem(
        "other_gamma",
        f"The learner has also learned under gamma={others}, so its values mix that with "
        f"gamma={gamma:g}. Keep the same gamma, or start a new learner.",
    )


def _out_of_range(seen: Seen, recent: Calibration) -> Problem | None:
    horizon = seen.steps if seen.gamma == 1 else 1 / (1 - seen.gamma)
    low, high = seen.least * horizon, seen.most * horizon
    worst = max(recent.lowest, recent.highest, key=lambda value: abs(value - (low + high) / 2))
    # "Far" is a whole range's width outside the range.
    if 2 * low - high <= worst <= 2 * high - low:
        return None
    return Problem(
        IMPOSSIBLE,
        f"An observed state is valued at {worst:.4g}, but the rewards seen allow only returns "
        f"from {low:.4g} to {high:.4g}. Do not trust these values: use more steps, a smaller "
        "step size (alpha, eta) or xi, or another agent.",
    )


def _wrong_at_starts(began: Starts | None, size: float) -> Problem | None:
    if began is None or not began.gap.variance + size:
        return None
    gap, returned = began.gap.value, began.returned.value
    low, high = began.gap.at(0.0).interval()
    noise = (high if gap < 0 else -low) * SURE / 2
    if not abs(gap) > max(1.5 * noise, MATTERS * max(abs(returned), size / 2)):
        return None
    return Problem(
        "wrong_at_starts",
        f"The start states are valued at {began.learned.value:.4g}, but the returns that followed "
        f"them point to {returned:.4g}. {REMEDY}",
    )


def _wrong_elsewhere(recent: Calibration) -> Problem | None:
    if not recent.error - SURE * recent.error_stderr > MATTERS * recent.size:
        return None
    return Problem(
        "wrong_elsewhere",
        f"The returns that were seen show the values to be off by {recent.error:.3g} or more, "
        f"where their size is {recent.size:.3g}. {REMEDY}",
    )


def _lagging(latest: Calibration, size: float, sure: float) -> Problem | None:
    if not latest.error > max(sure * latest.error_stderr, MATTERS * max(latest.size, size)):
        return None
    return Problem(
        "lagging",
        f"The latest {latest.steps:,} steps show the values to be off by about {latest.error:.3g}, "
        f"where their size is {latest.size:.3g}. Do not trust them yet.",
    )


def _too_few_steps(recent: Calibration, steps: float) -> Problem | None:
    half_width = recent.shift_half_width * (recent.steps / steps) ** 0.5
    if not half_width > UNSURE * max(MATTERS * recent.size, 2 * recent.spread):
        return None
    return Problem(
        "too_few_steps",
        f"These steps fix the values only to within about {half_width:.2g}, where their size is "
        f"{recent.size:.3g}. Use more steps.",
    )
