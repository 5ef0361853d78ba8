"""Estimators that need the logger's probabilities. W_t = ρ₀…ρ_t, and sums over j are over episodes.

    per-decision weighted importance sampling = Σ_t γᵗ (Σⱼ W_t r_t)/(Σⱼ W_t)
    weighted doubly robust = mean V(s₀) + Σ_t γᵗ (Σⱼ W_t δ_t)/(Σⱼ W_t)

These are from Precup et al. (2000), and Thomas and Brunskill (2016). An episode that has finished
stays in every later denominator, with the W that it ended on. A step's own weight multiplies
its W, and γᵗ is γ to the time that its episode has taken.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.statistics import Statistic
from sketch_pe.evaluation.ope.actions import AskedParts
from sketch_pe.evaluation.ope.parts import from_groups
from sketch_pe.evaluation.ope.question import Question
from sketch_pe.evaluation.ratios import Ratios
from sketch_pe.sources.source import Source

# These estimators hold a few numbers for each step, so they read only about this many.
WEIGHTED_STEPS = 2**20


class WeightedEstimates(NamedTuple):
    """One policy's estimates by name, and Kish's effective sizes."""

    estimators: dict[str, Statistic]
    effective_steps: float
    effective_episodes: float = 0.0


def weighted_estimates(
    parts: AskedParts, source: Source, held_out: Sequence[Matrix | None], question: Question
) -> dict[int, WeightedEstimates]:
    """For each policy whose probabilities are known. `held_out` has its rows (δ, V(s))."""
    ratios = [Ratios() for _ in parts.policies]
    timeline, log_ratios = [], [list[Vector]() for _ in parts.policies]
    for part in parts:
        steps, is_kept = part.steps, part.first < WEIGHTED_STEPS
        logged = source.behaviour_log_prob(steps)
        duration = np.ones(steps.steps) if steps.duration is None else steps.duration
        columns = steps.episode, steps.age, question.reward(steps), part.weight, duration
        timeline += [columns] * is_kept
        for at, policy in enumerate(parts.policies):
            if (own := policy.log_prob(steps, part.means[at])) is not None and logged is not None:
                ratios[at].note(np.exp(np.minimum(own - logged, 300)))
                log_ratios[at] += [own - logged] * is_kept
    episode, age, reward, weight, duration = map(np.concatenate, zip(*timeline, strict=True))

    def estimates(at: int) -> WeightedEstimates:
        logs = np.concatenate(log_ratios[at])
        weights = EpisodeWeights(
            episode, age, logs, question.gamma, weight, duration, question.horizon
        )
        effective_steps = ratios[at].effective_size(parts.log.steps)
        if question.average or weights.n_episodes < 2 or not weights.has_weight:
            return WeightedEstimates({}, effective_steps)
        found = {"importance-sampling": weights.estimate(reward)}
        if (rows := held_out[at]) is not None and np.isfinite(rows).all():
            found["doubly-robust"] = weights.estimate(*rows.T)
        return WeightedEstimates(found, effective_steps, weights.effective_episodes)

    return {at: estimates(at) for at, pieces in enumerate(log_ratios) if pieces}


class EpisodeWeights:
    """The normalised weights of the steps of whole episodes, whose rows may be in any order.

    Attributes:
        effective_episodes: A harmonic mean over time of (ΣW)²/ΣW², by each time's share of steps.
    """

    def __init__(
        self,
        episode: Indices,
        age: Indices,
        log_ratio: Vector,
        gamma: float,
        weight: Vector,
        duration: Vector,
        horizon: int | None = None,
    ) -> None:
        order = np.lexsort((age, episode))
        opens = np.append(True, np.diff(episode[order]) != 0)
        head = np.maximum.accumulate(np.where(opens, np.arange(len(order)), 0))
        # Only steps with an unbroken line from a reset have a known product of ratios.
        order = order[age[order] == np.arange(len(order)) - head]
        self._order = order = order[age[order] < (horizon or np.inf)]
        self._age = age = age[order]
        self._episode = np.cumsum(age == 0) - 1
        self.n_episodes = int((age == 0).sum())
        if not self.n_episodes:
            return
        self._last = np.append(age[1:] == 0, True)
        self._start_share = weight[order][age == 0] / (weight[order][age == 0].sum() or 1)
        with np.errstate(divide="ignore"):
            logs = self._running(log_ratio[order]) + np.log(weight[order])
        horizon = int(age.max()) + 1
        self._logs, self._log_totals = logs, self._log_sums(logs, horizon)
        self._discount = gamma ** np.maximum(self._running(duration[order]) - duration[order], 0)
        alive = np.isfinite(self._log_totals)
        self._log_totals[~alive] = np.inf
        self._share = np.exp(logs - self._log_totals[age])
        crowding = np.ones(horizon)
        crowding[alive] = np.exp(self._log_sums(2 * logs, horizon) - 2 * self._log_totals)[alive]
        matters = np.bincount(age, self._discount)
        self.effective_episodes = float(matters.sum() / (matters @ crowding))
        self.has_weight = bool(alive[0])

    def _running(self, logs: Vector) -> Vector:
        """Sums within episodes, where −∞ stays in its own episode."""
        never = np.isneginf(logs)
        both = np.cumsum([np.where(never, 0, logs), never], axis=1)
        before = np.pad(both, ((0, 0), (1, 0)))[:, np.flatnonzero(self._age == 0)]
        total, zeros = both - before[:, self._episode]
        return np.where(zeros > 0, -np.inf, total)

    def _log_sums(self, logs: Vector, horizon: int) -> Vector:
        running, finished = np.full(horizon, -np.inf), np.full(horizon + 1, -np.inf)
        np.logaddexp.at(running, self._age, logs)
        np.logaddexp.at(finished, self._age[self._last] + 1, logs[self._last])
        return np.asarray(np.logaddexp(running, np.logaddexp.accumulate(finished)[:-1]))

    def estimate(self, terms: Vector, values: Vector | None = None) -> Statistic:
        """The weighted, discounted sum of `terms`, plus the mean of `values` at the starts."""
        age, last, discounted = self._age, self._last, self._discount * terms[self._order]
        means = np.bincount(age, self._share * discounted)
        influence = np.bincount(self._episode, self._share * (discounted - means[age]))
        # A finished episode's later terms are 0, where the others' mean is not.
        for sign in 1, -1:
            with np.errstate(divide="ignore"):
                logs = np.log(np.maximum(sign * means, 0)) - self._log_totals
            later = np.append(np.logaddexp.accumulate(logs[::-1])[::-1], -np.inf)
            influence -= sign * np.exp(self._logs[last] + later[age[last] + 1])
        value = means.sum()
        if values is not None:
            begun = values[self._order][age == 0]
            mean = self._start_share @ begun
            value, influence = value + mean, influence + self._start_share * (begun - mean)
        # Where one episode has all the weight its influence is 0, though its noise is the whole.
        alone = np.bincount(self._episode, self._discount * self._share**1.5)
        hidden = float(np.std(terms[self._order]) * np.linalg.norm(alone))
        return from_groups(float(value), np.asarray(influence, float), np.zeros(0), hidden)
