"""Observations of any Gymnasium space: checked batches, flat points, and the space in a file.

A batch is an array with one observation a row, or a list where the space is not an array space.
Frames of bytes stay uint8, and any other Box becomes float64. A batch from a Tuple of numbers and
vectors may also be a matrix, with the parts of each observation side by side in a row.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from numpy.typing import ArrayLike, NDArray

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.checks import finite_array
from sketch_pe.core.state import Saved, State

Space: TypeAlias = gym.Space[Any]
Batch: TypeAlias = NDArray[Any] | list[Any]

ARRAY_SPACES = (Box, Discrete, MultiDiscrete, MultiBinary)
# Envs write "no bound" as infinity, or as the largest value of a 32-bit or 64-bit type.
NO_BOUND = 2.0**31 - 1
ONE_OR_MANY = "Give one observation to value(), and a sequence of them to predict() or to features."


def subspaces(space: Space) -> dict[Any, Space]:
    """The subspaces of a Tuple or Dict, by the key that picks each from an observation."""
    if isinstance(space, Dict):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if isinstance(space, Tuple) else {}


def is_text(space: Space) -> bool:
    """Whether it holds strings: a `Text`, or an env's own space, such as MiniGrid's missions."""
    return isinstance(space, Text) or (space.dtype is not None and space.dtype.kind == "U")


def leaves(space: Space) -> list[Space]:
    """The array spaces that `space` is made of, in order."""
    if isinstance(space, ARRAY_SPACES):
        return [space]
    if not subspaces(space):
        raise ValueError(
            f"These features need an observation space of numbers, not {space!r}. Pass "
            "env.observation_space, or as features= a function from a batch to an (n, d) array."
        )
    return [leaf for part in subspaces(space).values() for leaf in leaves(part)]


def limits(space: Space) -> tuple[Vector, Vector]:
    """The least and greatest value of each dimension, infinite where there is no real bound."""
    pairs = [_leaf_limits(leaf) for leaf in leaves(space)]
    low, high = (np.concatenate(side, axis=None, dtype=float) for side in zip(*pairs, strict=True))
    return np.where(low <= -NO_BOUND, -np.inf, low), np.where(high >= NO_BOUND, np.inf, high)


def _leaf_limits(space: Space) -> tuple[ArrayLike, ArrayLike]:
    if isinstance(space, Box):
        return space.low, space.high
    if isinstance(space, MultiBinary):
        return np.zeros(space.shape), np.ones(space.shape)
    assert isinstance(space, Discrete | MultiDiscrete)
    sizes = space.n if isinstance(space, Discrete) else space.nvec
    return space.start, space.start + (sizes - 1)


def n_dimensions(space: Space) -> int:
    return sum(math.prod(leaf.shape or ()) for leaf in leaves(space))


def n_states(space: Space) -> float:
    """How many observations there are: infinite if any part is continuous."""
    if any(np.dtype(leaf.dtype).kind == "f" for leaf in leaves(space)):
        return math.inf
    low, high = limits(space)
    return float(math.prod((high - low + 1).tolist()))


def points(space: Space, batch: Batch) -> Matrix:
    """A checked batch as one row of numbers for each observation."""
    if isinstance(space, ARRAY_SPACES) or _is_flat(space, batch):
        flat = np.array(batch, np.float64, order="C")
        return flat if flat.ndim == 2 else flat.reshape(len(flat), n_dimensions(space))
    parts = subspaces(space).items()
    return np.hstack([points(part, [each[key] for each in batch]) for key, part in parts])


def as_batch(space: Space, observations: Any) -> Any:
    """Check a sequence of observations, or a batch in Gymnasium's layout."""
    if isinstance(space, ARRAY_SPACES):
        return _array_batch(space, observations)
    if is_text(space):
        return _text_batch(observations)
    if _is_flat(space, observations):
        return _flat_batch(space, observations)
    parts = subspaces(space)
    try:
        if parts and (isinstance(observations, Mapping) or _is_stacked(space, observations)):
            columns = {key: observations[key] for key in parts}
        else:
            rows = list(observations)
            if not parts:
                return rows
            if isinstance(space, Tuple) and any(len(row) != len(parts) for row in rows):
                raise TypeError(f"each must have {len(parts)} parts")
            columns = {key: [row[key] for row in rows] for key in parts}
        checked = [as_batch(part, columns[key]) for key, part in parts.items()]
    except (TypeError, LookupError) as error:
        raise ValueError(f"Expected a batch of observations from {space}: {error!r}.") from error
    if len(lengths := {len(column) for column in checked}) > 1:
        raise ValueError(f"The parts of a batch must be equally long, but have lengths {lengths}.")
    joined = list(zip(*checked, strict=True))
    if isinstance(space, Tuple):
        return joined
    return [dict(zip(parts, row, strict=True)) for row in joined]


def batch_of_one(space: Space, observation: object) -> Any:
    """`as_batch` for one observation, which online use asks for on every step."""
    if type(space) is Box and type(observation) is np.ndarray and observation.ndim == 1:
        fits = observation.shape == space.shape and observation.dtype.kind == "f"
        if fits and math.isfinite(sum(observation.tolist())):
            return observation[None]
    return as_batch(space, [observation])


def _is_stacked(space: Space, value: Any) -> bool:
    """Whether `value` is in Gymnasium's batch layout, which stacks each leaf by itself."""
    if is_text(space):
        return isinstance(value, tuple)
    parts = subspaces(space)
    if not parts:
        return isinstance(value, np.ndarray) and value.ndim == len(space.shape or ()) + 1
    if not isinstance(value, Mapping if isinstance(space, Dict) else tuple):
        return False
    return len(value) == len(parts) and all(_is_stacked(parts[key], value[key]) for key in parts)


def _is_flat(space: Space, batch: object) -> bool:
    if not (isinstance(space, Tuple) and isinstance(batch, np.ndarray) and batch.ndim == 2):
        return False
    are_flat = all(isinstance(part, ARRAY_SPACES) and len(part.shape or ()) < 2 for part in space)
    return are_flat and batch.dtype.kind in "biuf" and batch.shape[1] == n_dimensions(space)


def _flat_batch(space: Space, observations: object) -> Matrix:
    batch, (low, high) = finite_array("observations", observations), limits(space)
    parts = leaves(space)
    is_whole = np.repeat([not isinstance(each, Box) for each in parts], [*map(n_dimensions, parts)])
    require_whole(batch[:, is_whole], low[is_whole], high[is_whole])
    return batch


def unflattened(space: Space, flat: Matrix) -> list[tuple[Any, ...]]:
    """The observations that a matrix holds side by side."""
    parts = subspaces(space).values()
    blocks = np.split(flat, np.cumsum([n_dimensions(part) for part in parts])[:-1], axis=1)
    pairs = zip(parts, blocks, strict=True)
    columns = [as_batch(part, block if part.shape else block[:, 0]) for part, block in pairs]
    return list(zip(*columns, strict=True))


def _text_batch(observations: object) -> list[str]:
    if isinstance(observations, str) or not isinstance(observations, Iterable):
        raise ValueError(f"Expected a sequence of strings, not {observations!r:.60}. {ONE_OR_MANY}")
    texts = list(observations)
    for row, text in enumerate(texts):
        if not isinstance(text, str):
            raise ValueError(f"The observation in row {row} must be a string, not {text!r:.60}.")
    return texts


def _are_frames(space: Space, observations: object) -> bool:
    """Whether they are all arrays of bytes that fit a space of them, which need no more checks."""
    if not isinstance(space, Box) or len(space.shape) < 2 or space.dtype != np.uint8:
        return False
    if isinstance(observations, np.ndarray):
        return observations.shape[1:] == space.shape and observations.dtype.type is np.uint8
    return isinstance(observations, list | tuple) and all(
        isinstance(each, np.ndarray) and each.dtype == np.uint8 and each.shape == space.shape
        for each in observations
    )


def _array_batch(space: Space, observations: object) -> NDArray[Any]:
    if isinstance(observations, Iterable) and not hasattr(observations, "__getitem__"):
        observations = list(observations)
    shape = space.shape or ()
    if _are_frames(space, observations):
        return np.asarray(observations, np.uint8).reshape(-1, *shape)
    batch = finite_array("observations", observations)
    if batch.shape == (0,):
        batch = batch.reshape(0, *shape)
    if batch.ndim == 0 or batch.shape[1:] != shape:
        found = f"one has shape {batch.shape[1:]}" if batch.ndim else "a number is not a batch"
        raise ValueError(f"Each observation must have shape {shape}, but {found}. {ONE_OR_MANY}")
    if isinstance(space, Box):
        return batch
    require_whole(batch, *_leaf_limits(space))
    return batch.astype(space.dtype)


def require_whole(batch: Matrix, low: ArrayLike, high: ArrayLike) -> None:
    """Refuse values of a finite space that are not among its own."""
    valid = np.greater_equal(batch, low) & np.less_equal(batch, high) & (batch == np.floor(batch))
    if not valid.all():
        where = tuple(np.argwhere(~valid)[0])
        least, most = (np.broadcast_to(side, batch.shape)[where] for side in (low, high))
        raise ValueError(
            f"The observation in row {where[0]} holds {batch[where]:g}, but its space has only "
            f"the whole numbers from {least:.0f} to {most:.0f}."
        )


def export_space(space: Space) -> State:
    if isinstance(space, ARRAY_SPACES):
        low, high = (np.array(side, dtype=space.dtype) for side in _leaf_limits(space))
        kind = next(each.__name__ for each in ARRAY_SPACES if isinstance(space, each))
        return {"kind": kind, "low": low, "high": high}
    parts = subspaces(space)
    if not parts:
        return {"kind": "text" if is_text(space) else "other"}
    state: State = {str(index): export_space(part) for index, part in enumerate(parts.values())}
    return state | {"kind": "Dict" if isinstance(space, Dict) else "Tuple", "keys": list(parts)}


def rebuild_space(saved: Saved) -> Space:
    kind = saved.value("kind", str)
    try:
        if kind in ("Tuple", "Dict"):
            keys: Sequence[Any] = saved.value("keys", list)
            parts = [rebuild_space(saved.part(str(index))) for index in range(len(keys))]
            return Tuple(parts) if kind == "Tuple" else Dict(list(zip(keys, parts, strict=True)))
        if kind in ("text", "other"):
            return gym.Space(dtype=str if kind == "text" else None)
        return _array_space(kind, saved.value("low", np.ndarray), saved.value("high", np.ndarray))
    except (AssertionError, KeyError, TypeError) as error:
        raise saved.error("kind", f"does not describe a valid space: {error!r}") from error


def _array_space(kind: str, low: NDArray[Any], high: NDArray[Any]) -> Space:
    if kind == "Box":
        return Box(low, high, dtype=low.dtype.type)
    if kind == "Discrete":
        return Discrete(int(high) - int(low) + 1, start=int(low))
    if kind == "MultiDiscrete":
        return MultiDiscrete(high.astype(np.int64) - low + 1, start=low)
    if kind == "MultiBinary":
        return MultiBinary(len(low) if low.ndim == 1 else low.shape)
    raise KeyError(kind)
