"""Between a batch of any Gymnasium space and one flat row of numbers for each of its members."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Tuple

from sketch_pe.core.spaces import Batch, Space, as_batch, n_dimensions
from sketch_pe.sources.logs.columns import Numbers


def flattened(name: str, space: Space | None, batch: Any) -> Numbers:
    """An array with a row for each observation, from any layout that Gymnasium has for a batch."""
    if isinstance(space, Dict | Tuple) and not isinstance(batch, np.ndarray):
        parts = space.spaces if isinstance(space, Dict) else dict(enumerate(space.spaces))
        if not isinstance(batch, Mapping | tuple):
            batch = {key: [each[key] for each in batch] for key in parts}
        columns = [flattened(name, part, batch[key]) for key, part in parts.items()]
        return np.hstack([each.reshape(len(each), -1) for each in columns])
    if isinstance(batch, Mapping):
        raise ValueError(f"{name} is a dict, so pass its Dict space as observation_space.")
    if np.ma.isMaskedArray(batch) and np.ma.is_masked(batch):
        # Blank cells, which the checks of the rows then name.
        batch = np.where(np.ma.getmaskarray(batch), None, np.ma.getdata(batch).astype(object))  # type: ignore[call-overload]
    try:
        array = np.asarray(batch)
    except ValueError as error:
        raise ValueError(f"{name} must be an array, whose rows are all alike: {error}") from error
    if not array.ndim:
        raise ValueError(f"{name} must have an entry for each step, but is {batch!r:.60}.")
    return array


def unflattened(space: Space, rows: Numbers) -> Batch:
    """The checked batch that these rows of numbers stand for."""
    batch: Batch = as_batch(space, _stacked(space, rows))
    return batch


def _stacked(space: Space, rows: Numbers) -> object:
    if not isinstance(space, Dict | Tuple):
        return rows.reshape(len(rows), *(space.shape or ()))
    parts = list(space.values()) if isinstance(space, Dict) else list(space.spaces)
    columns = np.split(rows, np.cumsum([n_dimensions(part) for part in parts])[:-1], axis=1)
    stacked = tuple(map(_stacked, parts, columns))
    return dict(zip(space.keys(), stacked, strict=True)) if isinstance(space, Dict) else stacked
