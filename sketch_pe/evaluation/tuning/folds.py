"""Scoring weights by returns that they were not fitted to."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from sketch_pe.core.arrays import Indices, Mask, Matrix, Vector
from sketch_pe.core.experience import Experience, IndexedChunk
from sketch_pe.core.transitions import Chunk
from sketch_pe.evaluation.residuals import by_signal, sum_ahead
from sketch_pe.evaluation.tuning.table import RunRows, pieces

# Settings are chosen on at most this many signals.
MOST_PROBES = 8
# Returns that hardly vary are taken to vary by this share of their level.
LEAST_SPREAD = 0.03


class Folds:
    """The steps in consecutive folds. Each is held out in turn, and no trace crosses into it.

    Attributes:
        data: The steps, with the start of each fold marked `first`.
        fold: The fold of each step.
        carry: The discount on entering each step, and 0 where nothing leads into it.
    """

    def __init__(self, experience: Experience, table: RunRows, gamma: float, n_folds: int) -> None:
        bounds = _bounds(experience.first, n_folds)
        first = experience.first.copy()
        first[bounds[:-1]] = True
        rows: Any = table
        self.table, self.data = table, replace(experience, first=first).indexed(rows, gamma)
        self.spans = list(pairwise(bounds))
        self.fold: Indices = np.repeat(np.arange(n_folds), np.diff(bounds))
        self.carry: Vector = np.where(first, 0.0, np.roll(self.data.discount, 1))

    def __len__(self) -> int:
        return len(self.spans)

    def chunks(self, fold: int) -> Iterator[Chunk]:
        for steps in pieces(*self.spans[fold], self.table.block):
            columns: list[Any] = [column[steps] for column in self.data[1:]]
            source, *rest = columns
            rows = self.table[source[0] : source[-1] + 2]
            yield IndexedChunk(rows, source - source[0], *rest).between(0, len(source))

    def held_out_error(self, weights: Matrix) -> Vector:
        """Each signal's RMS of return minus value, given weights for each fold.

        A return that meets a time limit or its fold's end is completed by the value there.
        """
        errors, discount, rough = self.data.reward.copy(), self.data.discount, self.table.is_rough
        with np.errstate(over="ignore", invalid="ignore"):
            for span, own in zip(self.spans, np.ascontiguousarray(weights), strict=True):
                for steps in pieces(*span, self.table.block):
                    source = self.data.source[steps]
                    rows, at = self.table[source[0] : source[-1] + 2], source - source[0]
                    values = _rough_values(rows, own) if rough else rows @ own
                    errors[steps] += (discount[steps] * values[at + 1].T).T - values[at]
            sizes = return_sizes(errors, self.carry)
        return np.where(np.isfinite(sizes), sizes, np.inf)[()]


def probes(run: Experience, gamma: float) -> Vector:
    """A few signals that stand for all while settings are chosen, since all must share those.

    Each is divided by the spread of its returns, so that none counts more for its units.
    Many are mixed with random signs. Learning is linear in the rewards, so a mixture's squared
    error is on average the sum of its signals'.
    """
    if run.n_signals == 1:
        return run.reward
    discount = run.discount(gamma)
    level = run.reward.sum(axis=0) / max((1 - discount).sum(), 1)
    carry = np.where(run.first, 0.0, np.roll(discount, 1))
    spread = [
        return_sizes(reward - (1 - discount) * own, carry)
        for reward, own in zip(run.reward.T, level, strict=True)
    ]
    scale = np.hypot(spread, LEAST_SPREAD * level)
    mixing = np.eye(min(run.n_signals, MOST_PROBES))
    if run.n_signals > MOST_PROBES:
        mixing = np.random.default_rng(0).choice([-1.0, 1.0], (run.n_signals, MOST_PROBES))
    return run.reward @ (mixing / np.where(scale > 0, scale, np.inf)[:, None])


def return_sizes(errors: Vector, carry: Vector) -> Vector:
    """Each signal's RMS of the discounted sums of the TD errors that lie ahead."""
    squares = [np.mean(sum_ahead(each.copy(), carry) ** 2) for each in by_signal(errors)]
    return np.sqrt(squares).reshape(errors.shape[1:])


def _rough_values(rows: Any, weights: Vector) -> Vector:
    """The first feature is constant, and its weight may be too large for single precision."""
    rest = weights.astype(np.float32)
    rest[0] = 0
    varying = rows @ rest
    return np.asarray(varying.astype(float) + float(rows[0, 0]) * weights[0])


def _bounds(first: Mask, n_folds: int) -> list[int]:
    """Equal shares, each cut moved to the start of an episode if one is near."""
    steps, starts = len(first), np.append(0, np.flatnonzero(first))
    cuts = [steps * fold // n_folds for fold in range(1, n_folds)]
    nearest = [int(starts[np.abs(starts - cut).argmin()]) for cut in cuts]
    slack = steps // (4 * n_folds)
    moved = [at if abs(at - cut) <= slack else cut for at, cut in zip(nearest, cuts, strict=True)]
    return [0, *moved, steps]
