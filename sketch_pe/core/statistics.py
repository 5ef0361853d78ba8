"""An estimate with its error, and the one rule that gives intervals."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.special import ndtri, stdtrit

from sketch_pe.core.arrays import Vector
from sketch_pe.core.report import Interval

# The probability that an interval misses.
RISK = 0.05
# An event that n trials did not show may still have a probability of up to 3/n.
RULE_OF_THREE = 3.0
# So many samples that differ from the commonest are taken to show how far they can lie from it.
ENOUGH_EXCEPTIONS = 3


@dataclass(frozen=True, eq=False)
class Statistic:
    """An estimate from independent units, such as episodes. Two on the same units subtract.

    Attributes:
        influence: Each unit's part in the error, scaled so that the standard error is its norm.
        dof: The degrees of freedom of that standard error. None leaves them to its tails.
        bias: How far other sound methods would move the value. Their squares add.
        unseen: How far one unit of a kind that has not yet come up might move the value.
        samples: The units' own values, where the estimate is their mean.
        hidden: The standard deviation of an error that the units cannot show, nor pairing cancel.
        has_units: False where `influence` gives only the error's size, so that nothing pairs.
    """

    value: float = 0.0
    influence: Vector = field(default_factory=lambda: np.zeros(0))
    dof: float | None = None
    bias: Vector = field(default_factory=lambda: np.zeros(0))
    unseen: float = 0.0
    samples: Vector | None = None
    hidden: float = 0.0
    has_units: bool = True

    @classmethod
    def of_terms(cls, terms: Vector, value: float = 0.0) -> Self:
        """From the n terms that the error is the sum of, each less their mean."""
        n = len(terms)
        return cls(value, terms * math.sqrt(n / (n - 1))) if n > 1 else cls(value)

    @classmethod
    def of_stderr(cls, stderr: float, dof: float = math.inf, value: float = 0.0) -> Self:
        """Where only the error's size is known, two opposite halves of it stand for the units."""
        return cls(value, np.array([stderr, -stderr]) / math.sqrt(2), dof, has_units=False)

    @classmethod
    def of_samples(cls, samples: Vector) -> Self:
        """The mean of two or more samples."""
        n, value = len(samples), float(samples.sum()) / len(samples)
        influence = (samples - value) / math.sqrt(n * (n - 1))
        return cls(value, influence, n - 1, unseen=unseen_among(samples, 1.0), samples=samples)

    @property
    def stderr(self) -> float:
        return math.sqrt(self.variance)

    @property
    def variance(self) -> float:
        return float(self.influence @ self.influence)

    @property
    def effective_dof(self) -> float:
        """Heavy tails make a variance less sure. Light ones are not relied on."""
        if self.dof is not None:
            return self.dof
        if not 0 < self.variance < math.inf:
            return math.inf
        n, shares = len(self.influence), self.influence**2 / self.variance
        return 2 / max(float(n * shares.var()), 2 / max(n - 1, 1))

    def interval(self, risk: float = RISK) -> Interval:
        """Student's, with Satterthwaite's degrees of freedom, and longer on the skewed side.

        A sample that holds too few of some rare outcome is both off and too sure of itself, in the
        direction that Johnson's (1978) term allows for. What is unseen in n units has a
        probability below -ln(risk)/n, which at 5% is the rule of three.
        """
        deviation, below, above = math.hypot(self.stderr, self.hidden, *self.bias), 0.0, 0.0
        if deviation == math.inf:
            return -math.inf, math.inf
        if deviation:
            normal, sampled = float(ndtri(1 - risk / 2)), (self.stderr / deviation) ** 4
            t = float(stdtrit(self.effective_dof / sampled, 1 - risk / 2)) if sampled else normal
            skew = float(np.sum((self.influence / deviation) ** 3)) * (2 * normal**2 + 1) / 6
            below, above = deviation * (t - min(skew, 0)), deviation * (t + max(skew, 0))
        rare = math.log(risk) * self.unseen
        return self.value - math.hypot(below, rare), self.value + math.hypot(above, rare)

    @property
    def half_width(self) -> float:
        low, high = self.interval()
        return (high - low) / 2

    def at(self, value: float) -> Self:
        """The same error about another value."""
        return replace(self, value=value)

    def plus(self, other: "Statistic") -> "Statistic":
        """The sum of two that have no unit in common."""
        total, dof = self.variance + other.variance, math.inf
        if 0 < total < math.inf:
            inverse = sum((one.variance / total) ** 2 / one.effective_dof for one in (self, other))
            dof = 1 / inverse if inverse else math.inf
        return Statistic(
            self.value + other.value,
            np.append(self.influence, other.influence),
            dof,
            np.append(self.bias, other.bias),
            math.hypot(self.unseen, other.unseen),
            hidden=math.hypot(self.hidden, other.hidden),
            has_units=self.has_units and other.has_units,
        )

    def __sub__(self, other: "Statistic") -> "Statistic":
        """The paired difference, in which what the two have in common cancels unit by unit."""
        if not (self.has_units and other.has_units):
            return self.plus(replace(other, value=-other.value, influence=-other.influence))
        value, unseen = self.value - other.value, max(self.unseen, other.unseen)
        if self.samples is not None and other.samples is not None:
            n = min(len(self.samples), len(other.samples))
            # Policies that have always done the same may yet part, by as much as returns vary.
            spread = max(self.stderr, other.stderr) * math.sqrt(n)
            unseen = max(unseen, unseen_among(self.samples[:n] - other.samples[:n], spread))
        dof = min((each.dof for each in (self, other) if each.dof is not None), default=None)
        influence = padded_sum(self.influence, -other.influence)
        bias = padded_sum(self.bias, -other.bias)
        # One estimate made twice has the same hidden error both times.
        hidden = math.hypot(self.hidden, other.hidden) if value or influence.any() else 0.0
        return Statistic(value, influence, dof, bias, unseen, hidden=hidden)


def unseen_among(samples: Vector, if_zero: float) -> float:
    """Where most samples are the same, their deviation says too little about the rest."""
    ordered = np.sort(samples)
    usual = float(ordered[len(samples) // 2])
    exceptions = np.count_nonzero(abs(samples - usual) > 1e-9 * abs(usual))
    if 2 * exceptions >= len(samples):
        return 0.0
    extent = float(ordered[-1] - ordered[0])
    if exceptions < ENOUGH_EXCEPTIONS:
        extent = max(extent, abs(usual)) or if_zero
    return extent / len(samples)


def padded_sum(first: Vector, second: Vector) -> Vector:
    """The shorter had no part in the further units."""
    total = np.zeros(max(len(first), len(second)))
    total[: len(first)] += first
    total[: len(second)] += second
    return total


def hull(*ends: float) -> Interval:
    return float(min(ends)), float(max(ends))
