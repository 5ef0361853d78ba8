"""The value of what was done, where the logger's choices changed as its episodes went on.

The logger is scored as a policy of the state alone, which pairs closely with the others. If it went
by the step too, as a welcome offer does, that is another policy, and the logged returns show it.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.experience import picked
from sketch_pe.core.statistics import Statistic
from sketch_pe.evaluation.ope.breakdown import Breakdown, Members
from sketch_pe.evaluation.ope.parts import FEWEST_EPISODES, by_group

# The returns take the fit's place if they differ from it at this risk.
SWITCH_RISK = 0.01
# An episode is as good as whole once its steps' weight has shrunk to this.
TAIL = 1e-3
EVERY_START: Members = [lambda states: np.ones(len(states), bool)]


def as_done(
    fit: Breakdown, fitted: Sequence[Statistic], members: Members = EVERY_START
) -> Sequence[Statistic]:
    """The logger's `fitted` value in each group, or its mean return if the whole log's differs."""
    whole = fit.solutions[-1].diagnostics.statistic
    if not (returns := _mean_returns(fit, [whole], EVERY_START)):
        return fitted
    low, high = (returns[0] - whole).interval(SWITCH_RISK)
    return fitted if low <= 0 <= high else _mean_returns(fit, fitted, members)


def _mean_returns(fit: Breakdown, fitted: Sequence[Statistic], members: Members) -> list[Statistic]:
    """Empty unless every episode shows the whole of its return."""
    log, question = fit.parts.log, fit.solver.question
    is_even = log.sample.weight is None and log.sample.duration is None
    if question.average or log.n_starts < FEWEST_EPISODES or not (log.knows_starts and is_even):
        return []
    gamma, horizon = question.gamma, question.horizon or math.inf
    enough = min(horizon, math.ceil(math.log(TAIL, gamma or TAIL)) if gamma < 1 else math.inf)
    totals, starts = np.zeros((2, log.n_groups, len(members)))
    belongs: Matrix = np.zeros((1, len(members)))
    n_whole = 0
    for part in fit.parts:
        steps, age, begins = part.steps, part.steps.age, part.steps.age == 0
        # The first steps may be those of the episode that the last part ended in.
        belongs = belongs[-1:]
        if begins.any():
            seen = picked(steps.observations, steps.source[begins])
            belongs = np.vstack([belongs, np.transpose([holds(seen) for holds in members])])
        belongs = belongs[np.cumsum(begins)] * (age >= 0)[:, None]
        earned = (age < horizon) * gamma ** abs(age) * steps.reward
        totals += by_group(part.group, log.n_groups, belongs * earned[:, None])
        starts += by_group(part.group, log.n_groups, belongs * begins[:, None])
        n_whole += int(
            ((age == enough - 1) | (steps.terminated & (age >= 0) & (age < enough))).sum()
        )
    if n_whole < log.n_starts:
        return []
    units, sizes = fit.solutions[-1].residuals.group_steps > 0, starts.sum(axis=0)
    means = totals.sum(axis=0) / sizes
    terms = ((totals - starts * means) / sizes)[units]
    return [
        replace(
            Statistic.of_terms(terms[:, at], float(means[at])),
            # A few returns cannot show their own spread.
            hidden=own.half_width * (sizes[at] < FEWEST_EPISODES),
            unseen=own.unseen,
        )
        for at, own in enumerate(fitted)
    ]
