"""An episode of a Minari dataset in the Arrow or Parquet format.

Minari's own reader takes each batch of 32,768 rows for an episode, and fails on an info that is
one number a step. The folder of an episode has a row for each observation, so its last is padded.
"""

import io
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Dict, Discrete, Tuple
from PIL import Image

from sketch_pe.core.spaces import ARRAY_SPACES, Space
from sketch_pe.sources.logs.description import AGE, GOES_ON, PROBABILITY

if TYPE_CHECKING:
    from minari import EpisodeData, MinariDataset
    from pyarrow import Array


def arrow_episode(dataset: "MinariDataset", number: int) -> "EpisodeData":
    import pyarrow.dataset
    from minari import EpisodeData

    storage, skipped = dataset.storage, ["_", ".", "metadata.json"]
    folder = storage.data_path / str(number)
    table = pyarrow.dataset.dataset(
        folder, format=storage.FORMAT, ignore_prefixes=skipped
    ).to_table()
    (stated,) = storage.get_episode_metadata([number])
    if len(table) - 1 < (steps := stated["total_steps"]):
        raise OSError(f"episode {number} should hold {steps:,} steps, but its rows end sooner")
    columns = {name: table[name].combine_chunks() for name in table.column_names}
    infos = columns.get("infos")
    held = {field.name for field in getattr(infos, "type", ())} & {PROBABILITY, AGE, GOES_ON}
    ends = ("rewards", "terminations", "truncations")
    return EpisodeData(
        id=number,
        observations=_decoded(dataset.observation_space, columns["observations"]),
        actions=_decoded(dataset.action_space, columns["actions"][:-1]),
        infos={name: _decoded(Discrete(1), columns["infos"].field(name)) for name in held},
        **{name: _decoded(Discrete(1), columns[name][:-1]) for name in ends},
    )


def _decoded(space: Space, values: "Array") -> Any:
    if isinstance(space, Dict):
        return {key: _decoded(part, values.field(key)) for key, part in space.items()}
    if isinstance(space, Tuple):
        return tuple(_decoded(part, values.field(str(at))) for at, part in enumerate(space))
    if not isinstance(space, ARRAY_SPACES):
        return values.to_pylist()
    if values.type == "binary":
        return np.array([Image.open(io.BytesIO(jpeg)) for jpeg in values.to_pylist()])
    numbers = values.flatten() if hasattr(values.type, "value_type") else values
    return numbers.to_numpy(zero_copy_only=False).reshape(len(values), *(space.shape or ()))
