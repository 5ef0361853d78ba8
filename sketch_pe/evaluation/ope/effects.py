"""Whether the values of a column have effects of their own, as codes do and amounts do not.

A small model reads every number as an amount. If its TD errors still differ between a column's
values, by an analysis of variance, then nearness says too little about them.
"""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.special import chdtrc

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.experience import Experience
from sketch_pe.evaluation.ope.basis import PairBasis
from sketch_pe.evaluation.ope.factors import Factors

PILOT_RIDGE = 0.03
# A false alarm costs some time and precision, where a miss may cost a bias.
RISK = 0.01
BACKFITS = 20
# States fall into 2 to the power of this many classes.
STATE_BITS = 3


def pilot_ridge(size: int) -> Vector:
    """The constant is all but free, so that an offset of the rewards changes nothing else."""
    return np.append(1e-6 * PILOT_RIDGE, np.full(size - 1, PILOT_RIDGE))


class Pilot:
    """The logger's own values on a small basis, as fitted to a sample of its steps."""

    def __init__(self, basis: PairBasis, sample: Experience, gamma: float) -> None:
        self.basis, self._gamma = basis, gamma
        x, f, _ = (each.astype(float) for each in basis.encode(sample))
        left, onward = x[sample.source], sample.discount(gamma)[:, None] * x[sample.source + 1]
        ridge = pilot_ridge(basis.n_features)
        system = Factors(left.T @ (left - onward), ridge[: basis.n_shared])
        self._v = system.solve(left.T @ sample.rewards)
        self._q = Factors(f.T @ f, ridge).solve(f.T @ (sample.rewards + onward @ self._v))
        self._medians = np.median(left[:, 1 : 1 + STATE_BITS], axis=0)

    def errors(self, steps: Experience) -> tuple[Matrix, Indices]:
        """For each step r + γ′V(s′) − Q(s, a) by outcome, and a class of its state."""
        x, f, _ = self.basis.encode(steps)
        onward = steps.discount(self._gamma)[:, None] * (x @ self._v)[steps.source + 1]
        bits = x[steps.source, 1 : 1 + STATE_BITS] > self._medians
        classes = bits @ 2 ** np.arange(bits.shape[1])
        return np.nan_to_num(steps.rewards + onward - f @ self._q), classes


class LevelEffects:
    """TD errors, tallied by outcome, by the level of one column, and by a class of action or state.

    An effect on any outcome counts.
    """

    def __init__(self, n_levels: int, n_classes: int, n_outcomes: int = 1) -> None:
        self._counts = np.zeros((n_levels, n_classes))
        self._sums, self._squares = np.zeros((2, n_outcomes, n_levels, n_classes))

    def add(self, levels: Indices, classes: Indices, errors: Matrix) -> None:
        np.add.at(self._counts, (levels, classes), 1.0)
        for outcome, own in enumerate(errors.reshape(len(errors), -1).T):
            np.add.at(self._sums[outcome], (levels, classes), own)
            np.add.at(self._squares[outcome], (levels, classes), own**2)

    @property
    def matter(self) -> bool:
        """Whether levels differ."""
        rows = self._counts.sum(axis=1)
        mean, recurs = self._sums.sum(axis=(1, 2), keepdims=True) / max(rows.sum(), 1), rows > 1
        sums = (self._sums - self._counts * mean).sum(axis=2)[:, recurs]
        noise = self._squares_about(mean).sum(axis=2)[:, recurs] / rows[recurs]
        return _is_significant(sums**2 @ (1 / rows[recurs]), noise, np.ones(recurs.sum()))

    @property
    def interact(self) -> bool:
        """Whether the effect of the class differs between levels."""
        counts, rows = np.maximum(self._counts, 1), self._counts.sum(axis=1)
        rest, dof = self._interactions(), np.count_nonzero(self._counts, axis=1) - 1
        noise = self._squares_about(self._sums / counts - rest) / counts
        # A level's own mean takes up a share of each cell's noise.
        noise = (noise * (rows[:, None] - counts)).sum(axis=2) / np.maximum(rows - 1, 1)
        return _is_significant((counts * rest**2).sum(axis=(1, 2)), noise[:, dof > 0], dof[dof > 0])

    def _squares_about(self, centres: Matrix) -> Matrix:
        return np.maximum(self._squares - 2 * centres * self._sums + self._counts * centres**2, 0)

    def _interactions(self) -> Matrix:
        """Each cell's mean error, less what its level and its class explain apart."""
        counts, rest = self._counts, self._sums / np.maximum(self._counts, 1)
        for axis in (-1, -2) * BACKFITS:
            totals = np.maximum(counts.sum(axis=axis, keepdims=True), 1)
            rest = rest - (counts * rest).sum(axis=axis, keepdims=True) / totals
        return np.where(counts > 0, rest, 0)

    def groups(self, most: int, rng: np.random.Generator, *, by_action: bool) -> Indices:
        """A group for each level. Where there is no room for one each, like levels share one.

        They are alike in their errors, and in how the logger acted, so a group hides no confounder.
        """
        if len(self._counts) <= most:
            return np.arange(len(self._counts))
        rows = np.maximum(self._counts.sum(axis=1, keepdims=True), 1)
        traits = [*self._sums.sum(axis=2, keepdims=True) / rows, self._counts / rows]
        traits += [*self._interactions()] * by_action
        at = np.hstack([each / (np.linalg.norm(each.std(axis=0)) or 1) for each in traits])
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of empty groups
            found = kmeans2(at, most, minit="points", rng=rng)[1]
        return np.unique(found, return_inverse=True)[1].astype(np.int64)


def _is_significant(squares: Vector, noise: Matrix, dof: Vector) -> bool:
    """Whether any outcome's sum of squares is beyond chance, by Satterthwaite's χ².

    Each level gives its own part of the expected sum, since rare values are often the noisiest.
    """
    varies = noise.sum(axis=1) > 0
    expected = noise[varies].sum(axis=1)
    pooled = 1 / ((noise[varies] / expected[:, None]) ** 2 / dof).sum(axis=1)
    return bool((chdtrc(pooled, pooled * squares[varies] / expected) < RISK).any())
