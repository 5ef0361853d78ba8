"""States that are near the start states, as evidence of the starts' value."""

import math
from collections.abc import Callable

import numpy as np

from sketch_pe.agents.engine.stream import merged, scratch_zeros
from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.experience import Experience
from sketch_pe.core.rows import Rows, SparseRows, dense_rows
from sketch_pe.core.spaces import Batch
from sketch_pe.core.statistics import Statistic
from sketch_pe.evaluation.residuals import ByEpisode, by_signal

# The shares of a run's states that count as a start's neighbours, and as those of a second opinion.
NEAREST, WIDER = 0.03, 0.09
# In the features, a neighbour's squared distance is below this share of the median state's.
NEAR = 0.75
# The neighbours must be spread over as many folds of the run as so many equal ones.
FEWEST_FOLDS = 8
# Among observations of more numbers than this, nearness says too little.
MOST_ENTRIES = 256
PROBES = 32


def squared_distances(rows: Rows, points: Matrix) -> Matrix:
    """From each row to each of a few `points`."""
    if isinstance(rows, SparseRows):
        # Hashed features may repeat an index, whose entries must be added before they are squared.
        values, columns, start, stop = merged(rows.parts, scratch_zeros(width := rows.shape[1]))
        sizes = SparseRows(np.square(values), columns, start, stop, width) @ np.ones(width)
    else:
        sizes = np.vecdot(rows, rows)
    products = rows @ np.ascontiguousarray(points.T)
    return np.asarray(sizes[:, None] - 2 * products + np.vecdot(points, points))


class Neighbours:
    """Measures how far a run's states are from some `starts`, as they are encoded for their values.

    A run that is seldom reset has few returns from its starts, but may often pass close to them.
    Features alone would not do to find those states, since coarse ones confuse far ones with near.
    """

    def __init__(self, starts: Batch, encode: Callable[[Batch], Rows]) -> None:
        self._encode, self._points = encode, np.array(dense_rows(encode(starts)))
        self._batch = starts
        self._starts = np.array(starts, float).reshape(len(starts), -1)
        self._distances: list[Vector] = []

    @staticmethod
    def suit(run: Experience) -> bool:
        seen = run.observations
        return run.rho is None and isinstance(seen, np.ndarray) and seen[0].size <= MOST_ENTRIES

    def encode(self, observations: Batch) -> Rows:
        """To be called on each of the run's observations once, in their order."""
        rows = self._encode(observations)
        self._distances.append(squared_distances(rows, self._points))
        return rows

    def returns(
        self, run: Experience, values: Vector, values_of: Callable[[Rows], Vector], gamma: float
    ) -> list[Statistic] | None:
        """For each signal, the starts' mean return as the neighbours show it. None if they are few.

        A neighbour is not the start itself, so two things count as biases: the change in a wider
        circle, and how far apart the learner values the two.
        """
        steps, distances = ByEpisode.of(run, gamma), np.concatenate(self._distances)
        rounding = 1e-9 * np.vecdot(self._points, self._points)
        is_near = distances < NEAR * np.median(distances, axis=0) - rounding
        seen = np.array(run.observations, float).reshape(len(distances), -1)
        size = np.abs(seen).max(axis=0) + 1e-300
        # Taken at a size of 1, since the squares of large readings would overflow.
        scale = np.where((spread := size * (seen / size).std(axis=0)) > 0, spread, np.inf)
        apart = np.column_stack([np.square((seen - at) / scale).sum(axis=1) for at in self._starts])
        # The two distances count the same, each as a share of its mean.
        apart = np.add(*(each / (each.mean(axis=0) + 1e-300) for each in (apart, distances)))
        circles = [
            is_near & (apart <= np.quantile(apart, share, axis=0)) for share in (NEAREST, WIDER)
        ]
        # Each start must have neighbours of its own.
        visits = np.add.reduceat(circles[0][steps.source], steps.cuts, dtype=float)
        if (visits.sum(axis=0) ** 2 <= FEWEST_FOLDS * np.square(visits).sum(axis=0)).any():
            return None
        # Every start counts the same, however many neighbours it has.
        memberships = [each @ (1 / each.sum(axis=0)) for each in circles]
        visits = np.add.reduceat(memberships[0][steps.source], steps.cuts)
        dof = visits.sum() ** 2 / (visits @ visits) - 1
        near, wider = (_mean_gap(steps, each) for each in memberships)
        found = []
        at_starts = by_signal(values_of(self._encode(self._batch))).mean(axis=1)
        for reward, own, start in zip(
            by_signal(run.reward), by_signal(values), at_starts, strict=True
        ):
            errors = steps.td_errors(reward, own)
            (gap, terms), (other, _) = near(errors), wider(errors)
            influence = terms * math.sqrt(1 + 1 / dof)
            value, wider_value = (each @ own / each.sum() for each in memberships)
            # How far the starts' learned value is above the neighbours'. Half of it is believed.
            offset, wider_offset = (start - value) / 2, (start - wider_value) / 2
            mean = float(value + gap + offset)
            bias = np.array([wider_value + other + wider_offset - mean, offset])
            found.append(Statistic(mean, influence, dof, bias))
        return found


def _mean_gap(steps: ByEpisode, weights: Vector) -> Callable[[Vector], tuple[float, Vector]]:
    """From TD errors, the weighted mean of return less value, and each fold's part in its error.

    It is LSTD(1) on a constant and the `weights`, so that a cut return is completed fairly.
    """
    features = np.array([np.ones(len(weights)), weights / weights.max()])
    traces, differences = steps.traces_and_differences(features)
    gain, mean = np.linalg.pinv(traces @ differences.T) @ traces, features @ weights / weights.sum()

    def gap(errors: Vector) -> tuple[float, Vector]:
        change = gain @ errors
        terms = (mean @ gain) * (errors - change @ differences)
        return float(mean @ change), np.add.reduceat(terms, steps.cuts)

    return gap


def is_among(state: Batch, run: Batch, encode: Callable[[Batch], Rows], block: int) -> bool:
    """Whether a batch of one `state` is about as near to some state of a `run` as its own are.

    The measure is how near the run's second half comes to its first.
    """
    half = len(run) // 2
    if not half:
        return False
    probes = [state, *(run[at : at + 1] for at in range(0, half, -(-half // PROBES)))]
    points = np.vstack([dense_rows(encode(each)) for each in probes])
    nearest = np.full((2, len(points)), np.inf)
    for own, part in zip(nearest, (run[:half], run[half:]), strict=True):
        for at in range(0, len(part), block):
            squares = squared_distances(encode(part[at : at + block]), points)
            np.minimum(own, squares.min(axis=0), out=own)
    return bool(nearest[:, 0].min() <= 2 * nearest[1, 1:].max() + 1e-9 * (points[0] @ points[0]))
