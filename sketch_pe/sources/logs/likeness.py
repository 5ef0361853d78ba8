"""Small tests on samples of observations, by which a log's rows tell where its episodes begin."""

import numpy as np

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.sources.logs import matching
from sketch_pe.sources.logs.columns import Numbers

# A test reads at most this many rows of each kind, and says nothing on fewer than the least.
MOST_ROWS, FEWEST_ROWS = 512, 30
STANDARD_ERRORS = 4
# Shares of rows. A pattern need not hold in all, as where one run gives way to the next.
NEARLY_ALL, MOST = 0.9, 0.75


def some(places: Indices) -> Indices:
    return places[:MOST_ROWS]


def standardised(*samples: Numbers) -> list[Matrix]:
    """On one scale, with a blank apart from every number."""
    joined = np.concatenate(samples, dtype=float)
    blank = ~np.isfinite(joined)
    joined = matching.standardised(
        np.hstack([np.where(blank, 0, joined), blank[:, blank.any(axis=0)]])
    )
    return np.split(joined, np.cumsum([len(each) for each in samples])[:-1])


def depends(first: Matrix, second: Matrix) -> bool:
    """Whether paired rows are nearer to each other, or further apart, than shuffled ones."""
    return _differ(_distances(first, second), _distances(first, _shuffled(second)))


def are_alike(first: Matrix, second: Matrix) -> bool:
    """Whether two samples of one size lie no further from each other than from themselves."""
    other, own = _shuffled(second), _shuffled(first)
    across = _distances(first, other) + _distances(second, own)
    return not _differ(across, _distances(first, own) + _distances(second, other))


def is_nearer(point: Matrix, sample: Matrix, other: Matrix) -> bool:
    """Whether half of `sample` is nearer to one point than any of `other` is."""
    return bool(np.median(_distances(sample, point)) < _distances(other, point).min())


def _distances(first: Matrix, second: Matrix) -> Vector:
    return np.asarray(abs(first - second).sum(axis=1))


def _shuffled(rows: Matrix) -> Matrix:
    return rows[np.random.default_rng(0).permutation(len(rows))]


def _differ(first: Vector, second: Vector) -> bool:
    gaps = first - second
    return bool(abs(gaps.mean()) > STANDARD_ERRORS * gaps.std() / np.sqrt(len(gaps)) + 1e-9)
