"""Walking downhill in held-out error, one setting at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sketch_pe.core.arrays import Vector
from sketch_pe.core.experience import Experience
from sketch_pe.evaluation.tuning.folds import Folds
from sketch_pe.evaluation.tuning.plan import Path, Plan
from sketch_pe.features.base import Features

LAMBDAS = (0.0, 0.5, 0.8, 0.9, 0.97, 1.0)
FIRST_LAMBDA = LAMBDAS.index(0.9)
# Folds to choose by, and folds enough for their jackknife to give an interval too.
N_FOLDS, N_REPLICATES = 4, 8
LEAST_STEPS = 64
# Each fit is this share of the progress that is left, since their number is not known beforehand.
FIT_SHARE = 0.12


@dataclass(frozen=True)
class Candidate:
    """A setting, as indices into LAMBDAS and the plan's grid, with its held-out error.

    Where there are too few steps to hold any out, it has no `folds` or `path`, and no finite error.
    `error` is the RMS of `errors`, which has an entry for each of several signals.
    """

    features: Features
    plan: Plan
    lambda_at: int
    option_at: int
    folds: Folds | None = None
    path: Path | None = None
    error: float = math.inf
    length_scale: float | None = None
    errors: Vector | None = None

    @property
    def option(self) -> float:
        return self.plan.grid[self.option_at]

    def weights(self) -> Vector:
        """The mean over the folds."""
        assert self.path is not None
        weights: Vector = self.path(self.option).mean(axis=0)
        return weights


def descend(
    candidate_at: Callable[[int], Candidate], start: int, size: int, first: Candidate
) -> Candidate:
    """A local minimum among `size` indices, where `first` is the candidate at `start`."""
    best, at = first, start
    for step in (-1, 1):
        while 0 <= at + step < size:
            candidate = candidate_at(at + step)
            # No error is known where a solve failed or a run diverged, and lower is safer.
            if not (candidate.error < best.error or (best.error == math.inf and step < 0)):
                break
            best, at = candidate, at + step
        if at != start:
            break
    return best


class Search:
    """Tries settings on one run. `advance` is told each share of the work as it is done."""

    def __init__(
        self, run: Experience, gamma: float, advance: Callable[[float], None] | None
    ) -> None:
        self.run, self.gamma, self._advance, self._left = run, gamma, advance, 1.0

    def at(
        self,
        features: Features,
        plan: Plan,
        lambda_at: int,
        option_at: int,
        n_folds: int | None = None,
    ) -> Candidate:
        candidate = Candidate(features, plan, lambda_at, option_at)
        if self.run.steps < LEAST_STEPS:
            return candidate
        folds = Folds(self.run, plan.table, self.gamma, n_folds or N_FOLDS)
        candidate = replace(candidate, folds=folds, path=plan.path(folds, LAMBDAS[lambda_at]))
        if self._advance:
            self._advance(FIT_SHARE * self._left)
        self._left *= 1 - FIT_SHARE
        return self.moved(candidate, option_at)

    def moved(self, candidate: Candidate, option_at: int) -> Candidate:
        """The same but for the plan's option, which is cheap to change."""
        if candidate.folds is None or candidate.path is None:
            return candidate
        errors = candidate.folds.held_out_error(candidate.path(candidate.plan.grid[option_at]))
        error = math.hypot(*np.ravel(errors)) / math.sqrt(errors.size)
        return replace(candidate, option_at=option_at, error=error, errors=errors)

    def best_option(
        self,
        features: Features,
        plan: Plan,
        like: Candidate | None = None,
        n_folds: int | None = None,
    ) -> Candidate:
        """At the λ of `like`, and starting from its option."""
        start = (like.lambda_at, like.option_at) if like else (FIRST_LAMBDA, len(plan.grid) // 2)
        first = self.at(features, plan, *start, n_folds)
        return descend(lambda index: self.moved(first, index), start[1], len(plan.grid), first)

    def best_lambda(self, first: Candidate) -> Candidate:
        if first.folds is None:
            return first
        latest = first

        def candidate_at(index: int) -> Candidate:
            nonlocal latest
            latest = self.best_option(first.features, first.plan, replace(latest, lambda_at=index))
            return replace(latest, length_scale=first.length_scale)

        return descend(candidate_at, first.lambda_at, len(LAMBDAS), first)

    def gain(self, worse: Candidate, better: Candidate) -> float:
        """The log-likelihood ratio, were there one return for each horizon's worth of steps."""
        if not 0 < better.error < worse.error:
            return math.inf if better.error < worse.error else 0.0
        horizons = self.run.steps - self.run.discount(self.gamma).sum()
        return float(horizons * math.log(worse.error / better.error))
