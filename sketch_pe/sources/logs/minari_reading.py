"""The episodes of a Minari dataset, checked."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from sketch_pe.core.arrays import Vector
from sketch_pe.core.checks import finite_array, float_array
from sketch_pe.core.experience import Experience
from sketch_pe.core.spaces import as_batch
from sketch_pe.sources.logs.description import PROBABILITY, require_fit, require_version, stand_in
from sketch_pe.sources.logs.interrupts import interrupt_held

# HDF5 caches what it reads for as long as a file is open, so it is reopened this often.
EPISODES_A_VISIT = 128


def is_dataset(source: object) -> bool:
    """Told without importing Minari."""
    module = sys.modules.get("minari")
    return module is not None and isinstance(source, module.MinariDataset)


class MinariEpisodes:
    """`env` stands for the env that made the data. It has the spaces, and is never stepped."""

    def __init__(self, dataset: Any) -> None:
        if not dataset.total_episodes:
            raise ValueError(f"The dataset {dataset.id!r} has no episodes.")
        require_version(dataset)
        self._dataset, self.name, self.env = dataset, dataset.id, stand_in(dataset)
        self.check_features = partial(require_fit, dataset)
        with self._reading():
            self.steps: int = dataset.total_steps
            self.has_probabilities = PROBABILITY in (dataset[0].infos or {})

    def read(self, *, actions: bool, probabilities: bool) -> Iterator[Experience]:
        """Each episode, with these columns too if they are asked for."""
        for data in filter(len, self._episodes()):
            try:
                episode = self._checked(data)
                if actions:
                    episode.actions = _column("actions", data.actions, len(data))
                if probabilities:
                    episode.probability = self._probabilities(data)
            except ValueError as error:
                raise ValueError(f"Episode {data.id} of {self.name!r}: {error}") from error
            yield episode

    def _episodes(self) -> Iterator[Any]:
        indices = self._dataset.episode_indices
        for start in range(0, len(indices), EPISODES_A_VISIT):
            visit = self._dataset.iterate_episodes(indices[start : start + EPISODES_A_VISIT])
            while True:
                with self._reading():
                    data = next(visit, None)
                if data is None:
                    break
                yield data

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with interrupt_held():
                yield
        except (OSError, KeyError, RuntimeError) as error:
            raise ValueError(
                f"The dataset {self._dataset.id!r} cannot be read: {error}. Its files in "
                f"{self._dataset.storage.data_path} are damaged, or are still being written."
            ) from error

    def _checked(self, data: Any) -> Experience:
        steps, observations = len(data), as_batch(self.env.observation_space, data.observations)
        if len(observations) != steps + 1:
            raise ValueError(f"It has {len(observations)} observations for {steps} steps.")
        reward = _column("rewards", finite_array("rewards", data.rewards), steps)
        terminated = _column("terminations", data.terminations, steps) != 0
        truncated = _column("truncations", data.truncations, steps) != 0
        return Experience.of_episode(data.id, observations, reward, terminated, truncated)

    def _probabilities(self, data: Any) -> Vector | None:
        if (PROBABILITY in (data.infos or {})) != self.has_probabilities:
            raise ValueError(
                f"Only one of it and the first episode has infos[{PROBABILITY!r}]. "
                "Keep the episodes that have, with dataset.filter_episodes."
            )
        if not self.has_probabilities:
            return None
        values, steps = np.atleast_1d(data.infos[PROBABILITY]), len(data)
        return _column(PROBABILITY, values[1:] if len(values) == steps + 1 else values, steps)


def _column(name: str, values: Any, steps: int) -> Vector:
    column = float_array(name, values)
    if column.shape not in ((steps,), (steps, 1)):
        raise ValueError(f"{name} has shape {column.shape}, but there are {steps} steps.")
    return column.reshape(steps)
