"""Estimators that need the logger's probabilities. W_t = ρ₀…ρ_t, and sums over j are over episodes.

    per-decision weighted importance sampling = Σ_t γᵗ (Σⱼ W_t r_t)/(Σⱼ W_t)
    weighted doubly robust = mean V(s₀) + Σ_t γᵗ (Σⱼ W_t δ_t)/(Σⱼ W_t)

These are from Precup et al. (2000), and Thomas and Brunskill (2016). An episode that has finished
stays in every later denominator, with the W that it ended on.
"""

from typing import Any

import numpy as np

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.evaluation.ope.uncertainty import Uncertainty


def weighted_estimates(
    timeline: list[Any], log_ratio: Vector, crossed: list[Matrix], gamma: float
) -> tuple[dict[str, Uncertainty], float]:
    """The estimates by name, and the effective number of episodes.

    `timeline` has pieces of (episode, age, reward), and `crossed` pieces of rows (δ, V(s)).
    """
    episode, age, reward = map(np.concatenate, zip(*timeline, strict=True))
    weights = EpisodeWeights(episode, age, log_ratio, gamma)
    if weights.n_episodes < 2 or not weights.has_weight:
        return {}, 0.0
    found = {"importance-sampling": weights.estimate(reward)}
    if crossed and np.isfinite(rows := np.vstack(crossed)).all():
        found["doubly-robust"] = weights.estimate(*rows.T)
    return found, weights.effective_episodes


class EpisodeWeights:
    """The normalised weights of the steps of whole episodes, whose rows may be in any order.

    Attributes:
        effective_episodes: A harmonic mean over time of (ΣW)²/ΣW², by each time's share of steps.
    """

    def __init__(self, episode: Indices, age: Indices, log_ratio: Vector, gamma: float) -> None:
        order = np.lexsort((age, episode))
        opens = np.append(True, np.diff(episode[order]) != 0)
        head = np.maximum.accumulate(np.where(opens, np.arange(len(order)), 0))
        # Only steps with an unbroken line from a reset have a known product of ratios.
        self._order = order = order[age[order] == np.arange(len(order)) - head]
        self._age = age = age[order]
        self._episode = np.cumsum(age == 0) - 1
        self.n_episodes = int((age == 0).sum())
        if not self.n_episodes:
            return
        self._last = np.append(age[1:] == 0, True)
        logs, horizon = self._running(log_ratio[order]), int(age.max()) + 1
        self._logs, self._log_totals = logs, self._log_sums(logs, horizon)
        self._discount = gamma ** np.arange(horizon, dtype=float)
        alive = np.isfinite(self._log_totals)
        self._log_totals[~alive] = np.inf
        self._share = np.exp(logs - self._log_totals[age])
        crowding = np.ones(horizon)
        crowding[alive] = np.exp(self._log_sums(2 * logs, horizon) - 2 * self._log_totals)[alive]
        matters = self._discount * np.bincount(age)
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

    def estimate(self, terms: Vector, values: Vector | None = None) -> Uncertainty:
        """The weighted, discounted sum of `terms`, plus the mean of `values` at the starts."""
        age, last, terms = self._age, self._last, terms[self._order]
        means = np.bincount(age, self._share * terms)
        influence = np.bincount(
            self._episode, self._discount[age] * self._share * (terms - means[age])
        )
        # A finished episode's later terms are 0, where the others' mean is not.
        for sign in 1, -1:
            with np.errstate(divide="ignore"):
                logs = np.log(np.maximum(sign * self._discount * means, 0)) - self._log_totals
            later = np.append(np.logaddexp.accumulate(logs[::-1])[::-1], -np.inf)
            influence -= sign * np.exp(self._logs[last] + later[age[last] + 1])
        value = float(self._discount @ means)
        if values is not None:
            begun = values[self._order][age == 0]
            value, influence = value + begun.mean(), influence + (begun - begun.mean()) / len(begun)
        # Where one episode has all the weight its influence is 0, though its noise is the whole.
        alone = np.bincount(self._episode, self._discount[age] * self._share**1.5)
        unseen = float(np.std(terms) * np.linalg.norm(alone))
        return Uncertainty(float(value), np.asarray(influence, float), unseen=unseen)
