"""The reasons why a log may not answer for a policy."""

import math
from collections.abc import Iterator, Mapping

from sketch_pe.core.problems import Problem
from sketch_pe.core.statistics import Statistic
from sketch_pe.evaluation.diagnostics import NEVER_ENDS
from sketch_pe.evaluation.ope.diagnostics import Diagnostics
from sketch_pe.evaluation.ope.parts import Parts
from sketch_pe.evaluation.ope.question import Question

# Shares of the policy's steps: with an action that the logger avoids; thinly covered; in a table,
# with one that it may have missed by chance; and at the log's edge.
MOST_UNTRIED, MOST_THIN, MOST_MISSING, MOST_ON_EDGE = 0.001, 0.02, 0.1, 0.1
FEWEST_EFFECTIVE_STEPS, FEWEST_EFFECTIVE_EPISODES = 30, 20
# With fitted features: the most weight that is negative, as a share of the whole.
MOST_NEGATIVE = 1.0
# Approximation errors add up over the steps of a return, and more than this many are too many.
LONGEST_HORIZON = 150
# Two estimates disagree if they are this many times further apart than their intervals allow.
APART = 1.5
MORE_DATA = "Log steps of a policy closer to this one. Its estimate's `plot()` shows where."


def of_log(log: Parts, question: Question) -> Iterator[Problem]:
    gamma = question.gamma
    if math.isinf(question.length(gamma)) and not log.n_ended:
        yield Problem("never-ends", NEVER_ENDS)
    if gamma == 0 and log.n_starts == 1 < log.steps:
        yield Problem(
            "one-start",
            "The log is a single episode, so at gamma=0 its first state alone is valued. If each "
            "row is a decision of its own, mark every row as a termination.",
        )
    if not log.knows_starts:
        yield Problem(
            "no-starts",
            "The log holds no episode's start, so the start value is a mean over all its states.",
        )


def of_solution(found: Diagnostics, log: Parts, question: Question) -> Iterator[Problem]:
    gamma = question.gamma
    if reason := _of_actions(found):
        yield Problem("actions", f"{reason} {MORE_DATA}")
    elif reason := _of_states(found, log):
        yield Problem("coverage", f"{reason} {MORE_DATA}")
    elif abs(found.smoothing_bias) > _allowed(found.value, found.without_smoothing.half_width):
        yield Problem(
            "smoothing",
            "The features blur the policy's actions with others: the logged steps that are most "
            f"like its own point to about {found.value + found.smoothing_bias:.3g}. If the "
            "actions can be put into a few classes, log those instead.",
        )
    # No step's discount is greater than this.
    length = question.length(gamma**log.least_duration)
    horizon, (least, most) = min(max(found.horizon, 1), length), log.rewards[question.outcome]
    longest = length if length < math.inf else max(log.longest, 2 * horizon)
    low, high = min(least, least * longest), max(most, most * longest)
    slack = (high - low) / 20 + abs(high) / 1000
    if not low - slack <= found.value <= high + slack:
        yield Problem(
            "unstable",
            f"The solution is unstable: it gives {found.value:.4g}, but the log's rewards allow "
            f"only {low:.4g} to {high:.4g}. The policy may leave the states that the log holds.",
        )
    elif found.is_unstable:
        yield Problem(
            "unstable",
            "The solution is unstable: in the model that the features fit, the policy's visits "
            "grow with time, where they should fade. It may leave the states that the log holds.",
        )
    if found.is_approximate and horizon > LONGEST_HORIZON:
        yield Problem(
            "long-return",
            f"The return spans about {horizon:,.0f} steps, over which the features' errors add up "
            "beyond what the interval shows. Use a gamma of 0.99 or less, or a shorter horizon.",
        )


def _of_actions(found: Diagnostics) -> str | None:
    if found.untried_share > MOST_UNTRIED:
        return f"{_share(found.untried_share)} take an action that the log never does."
    if found.thin_share > (MOST_MISSING if found.has_gaps else MOST_THIN):
        return f"{_share(found.thin_share)} take an action that the log hardly holds at that state."
    if found.avoided_share > MOST_UNTRIED:
        return f"{_share(found.avoided_share)} take an action that the log avoids at that state."
    return None


def _of_states(found: Diagnostics, log: Parts) -> str | None:
    if (size := found.effective_steps) < FEWEST_EFFECTIVE_STEPS:
        return f"The effective sample size is only {size:,.0f}, from {log.steps:,} steps."
    if found.is_approximate and found.negative_share > MOST_NEGATIVE:
        return "The policy goes where the log hardly does, so its value is an extrapolation."
    if found.is_approximate and found.edge_share > MOST_ON_EDGE:
        return f"{_share(found.edge_share)} are at the edge of the log's states, or beyond it."
    return None


def _share(share: float) -> str:
    return f"About {min(share, 1):.{0 if share >= 0.01 else 1}%} of the policy's steps"


def of_learner(name: str, value: float, exact: Statistic) -> Iterator[Problem]:
    if not abs(value - exact.value) <= _allowed(exact.value, exact.half_width):
        yield Problem(
            "learner",
            f"{name} gives {value:.4g}, but the exact solution is {exact.value:.4g}. Leave the "
            "agent out, or give it other options or more steps.",
        )


def of_features(own: Statistic, default: Statistic) -> Iterator[Problem]:
    if are_apart(own, default):
        yield Problem(
            "features",
            f"These features give {own.value:.4g}, but the default ones give {default.value:.4g}, "
            "so they may not hold this policy's action values. Leave features out.",
        )


def of_estimators(methods: Mapping[str, Statistic], effective_episodes: float) -> Iterator[Problem]:
    """The doubly robust estimate needs no good features, but does need many similar episodes."""
    direct, robust = methods["lstd-q"], methods.get("doubly-robust")
    if robust and effective_episodes >= FEWEST_EFFECTIVE_EPISODES and are_apart(direct, robust):
        yield Problem(
            "disagreement",
            f"The estimators disagree: LSTD-Q gives {direct.value:.4g}, and the doubly robust one "
            f"{robust.value:.4g}. The observations may hide part of the state, or the "
            "probabilities may be wrong. If those are right, the doubly robust estimate is the "
            "safer.",
        )


def is_far_corrected(found: Diagnostics) -> bool:
    return abs(found.correction) > _allowed(found.value, found.without_smoothing.half_width)


def are_apart(one: Statistic, other: Statistic) -> bool:
    noise = math.hypot(one.half_width, other.half_width)
    return abs(one.value - other.value) > _allowed(one.value, noise)


def _allowed(value: float, half_width: float) -> float:
    """How far from `value` a second estimate may be. A hundredth is never worth a warning."""
    return max(APART * half_width, abs(value) / 100)
