"""The value of what was done, where the logger's choices changed as its episodes went on.

The logger is scored as a policy of the state alone, which pairs closely with the others. If it went
by the step too, as a welcome offer does, that is another policy, and the logged returns show it.

A return is V(s₀) + Σ γᵗδₜ, whatever V is. Where some episodes are cut, the TD errors of the others
count for more (inverse probability of censoring), and where all are, the fitted V gives the rest.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from sketch_pe.core.arrays import Mask, Matrix, Vector
from sketch_pe.core.experience import picked
from sketch_pe.core.statistics import Statistic
from sketch_pe.evaluation.ope.breakdown import Breakdown, Members
from sketch_pe.evaluation.ope.parts import FEWEST_EPISODES, Part, by_group

# The returns take the fit's place if they differ from it at this risk.
SWITCH_RISK = 0.01
# A step stands for at most so many that were cut.
MOST_WEIGHT = 10.0
# Values are found for at most so many horizons, and interpolated between them.
HORIZONS = 32
EVERY_START: Members = [lambda states: np.ones(len(states), bool)]


class LoggedReturns:
    """What the logger, which is the last of a fit's policies, earned from its starts.

    Attributes:
        differ: Whether the whole log's returns are surely not what the fit says.
    """

    def __init__(self, fit: Breakdown) -> None:
        log, self._fit, self._question = fit.parts.log, fit, fit.solver.question
        self._own, self.differ = fit.solutions[-1], False
        if self._question.average or log.n_starts < FEWEST_EPISODES or not log.knows_starts:
            return
        self._weights = self._censoring_weights()
        if horizon := self._question.horizon:
            fewest = max(horizon - len(self._weights), 1)
            self._horizons = np.unique(np.linspace(fewest, horizon, HORIZONS).round())
            self._thetas = fit.solver.totals(self._own.candidates.policy, self._horizons)
        else:
            self._thetas = self._own.candidates.stacked.theta[:, [self._own.diagnostics.index]]
        whole = self._own.diagnostics.statistic
        low, high = (self.means([whole])[0] - whole).interval(SWITCH_RISK)
        self.differ = low > 0 or high < 0

    def means(self, fitted: Sequence[Statistic], members: Members = EVERY_START) -> list[Statistic]:
        """For each group, whose `fitted` value is given."""
        log, found = self._fit.parts.log, self._own.diagnostics
        totals, starts = np.zeros((2, log.n_groups, len(members)))
        counts, covered = np.zeros(len(members)), 0.0
        for block, belongs, discount in self._blocks(members):
            steps, begins = block.steps, block.steps.age == 0
            weight = self._is_known(block) * self._weights.take(steps.age, mode="clip") * discount
            value, error = self._td_errors(block)
            earned, shares = begins * value + weight * error, belongs * block.weight[:, None]
            totals += by_group(block.group, log.n_groups, shares * earned[:, None])
            starts += by_group(block.group, log.n_groups, shares * begins[:, None])
            counts += begins @ belongs
            covered += float(block.weight @ weight) / log.start_weight
        units, sizes = self._own.residuals.group_steps > 0, starts.sum(axis=0)
        means = totals.sum(axis=0) / sizes
        terms = ((totals - starts * means) / sizes)[units]
        # The share of a return that only the fit tells of has that share of the fit's error.
        rest = float(np.clip(1 - covered / max(found.horizon, 1), 0, 1))
        return [
            replace(
                Statistic.of_terms(terms[:, at] + rest * found.of_steps),
                value=float(means[at]) + self._question.centre_value,
                bias=rest * own.bias,
                # A few returns cannot show their own spread.
                hidden=own.half_width if counts[at] < FEWEST_EPISODES else rest * own.hidden,
                unseen=own.unseen,
            )
            for at, own in enumerate(fitted)
        ]

    def _is_known(self, block: Part) -> Mask:
        """The steps that count in a return, and have a TD error."""
        age, horizon = block.steps.age, self._question.horizon or math.inf
        needs_next = block.unlinked(self._question.gamma) & (age + 1 < horizon)
        return np.asarray((age >= 0) & (age < horizon) & ~needs_next)

    def _censoring_weights(self) -> Vector:
        """By age, the episodes that last so long (Kaplan and Meier) over those that are seen to."""
        log = self._fit.parts.log
        seen, ended = np.zeros((2, log.longest + 1))
        for part in log:
            known = self._is_known(part)
            age, weight = part.steps.age[known], part.weight[known]
            seen += np.bincount(age, weight, len(seen))
            ended += np.bincount(age, weight * part.steps.terminated[known], len(seen))
        seen = np.where(seen > 0, seen, np.inf)
        lasting = log.start_weight * np.append(1, np.cumprod(1 - ended / seen)[:-1])
        return np.asarray(np.minimum(lasting / seen, MOST_WEIGHT))

    def _blocks(self, members: Members) -> Iterator[tuple[Part, Matrix, Vector]]:
        """Each with its steps' groups, and their discounts from the starts of their episodes."""
        belongs, elapsed = np.zeros((1, len(members))), 0.0
        for block in self._fit.parts.blocks():
            steps, begins = block.steps, block.steps.age == 0
            # The first steps may be those of the episode that the last block ended in.
            belongs, episode = belongs[-1:], np.cumsum(begins)
            if begins.any():
                seen = picked(steps.observations, steps.source[begins])
                belongs = np.vstack([belongs, np.transpose([holds(seen) for holds in members])])
            duration = np.ones(steps.steps) if steps.duration is None else steps.duration
            time = elapsed + np.append(0, np.cumsum(duration)[:-1])
            time -= np.append(0, time[begins])[episode]
            belongs, elapsed = belongs[episode], time[-1] + duration[-1]
            yield block, belongs, self._question.gamma**time

    def _td_errors(self, block: Part) -> tuple[Vector, Vector]:
        """V(s) and δ for each step."""
        steps, question, basis = block.steps, self._question, self._fit.solver.basis
        values = basis.pairs(basis.states(steps.observations), block.means[-1]) @ self._thetas

        def value(later: int) -> Vector:
            rows = steps.source + later
            if not question.horizon:
                return np.asarray(values[rows, 0])
            left = question.horizon - steps.age - later
            place = np.interp(left, self._horizons, np.arange(len(self._horizons)))
            low, high = (values[rows, each(place).astype(np.int64)] for each in (np.floor, np.ceil))
            return np.asarray((left > 0) * (low + place % 1 * (high - low)))

        now, reward = value(0), question.reward(steps) - question.centre
        return now, reward + steps.discount(question.gamma) * value(1) - now
