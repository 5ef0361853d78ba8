"""The box that a grid covers, and options that take one value or one for each dimension."""

from collections.abc import Callable, Collection
from typing import TypeVar

import numpy as np

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.checks import finite_array
from sketch_pe.core.spaces import Space, limits, n_dimensions
from sketch_pe.core.state import Saved

Value = TypeVar("Value")

# How far fitted bounds extend past the sample, as a share of its range.
MARGIN = 0.1


def one_or_each(
    name: str, values: object, n: int, check: Callable[[str, object], Value], of: str = "dimensions"
) -> list[Value]:
    given = np.asarray(values, dtype=object)
    if given.ndim and given.shape != (n,):
        raise ValueError(
            f"{name} has {given.size} values, but there are {n} {of}. "
            "Give one value for all, or one for each."
        )
    return [check(name, value) for value in np.broadcast_to(given, n)]


def unbounded_dimensions(space: Space) -> list[int]:
    low, high = limits(space)
    return [int(each) for each in np.flatnonzero(np.isinf(low) | np.isinf(high))]


def grid_bounds(space: Space, bounds: object) -> Matrix:
    """The rows (low, high) that scale to 0 and 1: the given ones, or else the space's."""
    if bounds is None:
        if unbounded := unbounded_dimensions(space):
            raise ValueError(
                f"Observation dimensions {unbounded} have no finite bounds, so a grid cannot cover "
                "them. Pass bounds=(low, high), or name the kind in evaluate(features=...), which "
                "fits them from a sample."
            )
        low, high = limits(space)
        return np.array([low, np.where(high > low, high, low + 1)])
    if not isinstance(bounds, Collection) or len(bounds) != 2:
        raise ValueError(f"bounds must be a pair (low, high), but is {bounds!r}.")
    n = n_dimensions(space)
    box = np.array([one_or_each("bounds", side, n, finite_array) for side in bounds])
    if not _is_box(box):
        raise ValueError(f"bounds must be (low, high), with low below high, but is {bounds!r}.")
    return box


def fitted_bounds(space: Space, sample: Matrix) -> Matrix:
    """The space's bounds, with those that it lacks taken from the points in `sample`."""
    box = np.array(limits(space))
    least, most = sample.min(axis=0), sample.max(axis=0)
    margin = np.where(most > least, MARGIN * (most - least), 1 + np.abs(most))
    low, high = np.where(np.isinf(box), [least - margin, most + margin], box)
    return np.array([low, np.where(high > low, high, low + 1)])


def saved_bounds(saved: Saved, space: Space) -> Matrix:
    box = saved.array("bounds", (2, n_dimensions(space)))
    if not _is_box(box):
        raise saved.error("bounds", "has a low bound that is not below its high one")
    return box


def _is_box(bounds: Matrix) -> bool:
    with np.errstate(over="ignore"):
        span = bounds[1] - bounds[0]
    return bool(((span > 1e-300) & np.isfinite(span)).all())
