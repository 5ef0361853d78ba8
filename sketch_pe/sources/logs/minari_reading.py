"""The episodes of a Minari dataset, checked."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from sketch_pe.core.arrays import Vector
from sketch_pe.core.checks import finite_array, float_array
from sketch_pe.core.experience import Experience
from sketch_pe.core.problems import Problem
from sketch_pe.core.spaces import ARRAY_SPACES, as_batch, limits
from sketch_pe.sources import weighting
from sketch_pe.sources.logs import description
from sketch_pe.sources.logs.columns import Numbers
from sketch_pe.sources.logs.description import AGE, GOES_ON, PROBABILITY
from sketch_pe.sources.logs.interrupts import interrupt_held
from sketch_pe.sources.logs.minari_arrow import arrow_episode
from sketch_pe.sources.logs.schema import Schema
from sketch_pe.sources.policies.checking import require

if TYPE_CHECKING:
    from minari import EpisodeData, MinariDataset

# HDF5 caches what it reads for as long as a file is open, so it is reopened this often.
EPISODES_A_VISIT = 128


def is_dataset(source: object) -> bool:
    """Told without importing Minari."""
    module = sys.modules.get("minari")
    return module is not None and isinstance(source, module.MinariDataset)


class MinariEpisodes:
    """The `LogReader` of a dataset, which reads an episode at a time."""

    labels: Sequence[str] = ()
    inferred = has_weights = has_durations = False
    unlinked_steps = 0
    schema: Schema | None = None

    def __init__(self, dataset: "MinariDataset") -> None:
        if not dataset.total_episodes:
            raise ValueError(f"The dataset {dataset.id!r} has no episodes. Record some first.")
        description.require_version(dataset)
        self.problems: list[Problem] = []
        self._dataset, self.name, self.env = (
            dataset,
            repr(dataset.id),
            description.stand_in(dataset),
        )
        self.time_limit: int | None = getattr(dataset.env_spec, "max_episode_steps", None)
        with self._reading():
            self.steps: int = dataset.total_steps
        self.has_probabilities = PROBABILITY in (next(self._episodes()).infos or {})

    def check_features(self, features: object) -> None:
        description.require_fit(self._dataset, features)

    def read(
        self, *, actions: bool, probabilities: bool, unlinked: bool = False
    ) -> Iterator[Experience]:
        """Each episode, with these columns too if they are asked for."""
        steps, unfinished = 0, None
        for data in filter(len, self._episodes()):
            try:
                episode = self._checked(data, unfinished)
                if probabilities:
                    episode.probability = self._probabilities(data)
            except ValueError as error:
                raise ValueError(f"Episode {data.id} of {self.name}: {error}") from error
            if actions and isinstance(self.env.action_space, ARRAY_SPACES):
                episode.actions = self._actions(data.actions, episode)
            unfinished = (episode.episode[0], episode.age[-1] + 1) if _goes_on(data) else None
            steps += episode.steps
            yield episode
        if steps < self.steps:
            raise ValueError(
                f"The dataset {self.name} should hold {self.steps:,} steps, but only {steps:,} "
                "could be read. Its files are damaged, or are still being written."
            )

    def _episodes(self) -> Iterator["EpisodeData"]:
        dataset, indices = self._dataset, self._dataset.episode_indices
        for start in range(0, len(indices), EPISODES_A_VISIT):
            some = indices[start : start + EPISODES_A_VISIT]
            if dataset.storage.FORMAT == "hdf5":
                visit = dataset.iterate_episodes(some)
            else:
                visit = (arrow_episode(dataset, number) for number in some)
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
        except (OSError, KeyError, RuntimeError, ValueError) as error:
            raise ValueError(
                f"The dataset {self.name} cannot be read: {error}. Its files in "
                f"{self._dataset.storage.data_path} are damaged, or are still being written."
            ) from error

    def _checked(self, data: "EpisodeData", unfinished: tuple[int, int] | None) -> Experience:
        steps, observations = len(data), as_batch(self.env.observation_space, data.observations)
        if len(observations) != steps + 1:
            raise ValueError(f"It has {len(observations)} observations for {steps} steps.")
        reward = _column("rewards", finite_array("rewards", data.rewards), steps)
        terminated = _column("terminations", data.terminations, steps) != 0
        truncated = _column("truncations", data.truncations, steps) != 0
        if terminated[:-1].any():
            raise ValueError(f"It has a step after terminations in row {terminated.argmax()}.")
        truncated[-1] = not _goes_on(data) and (truncated[-1] or not terminated[-1])
        episode = Experience.of_episode(data.id, observations, reward, terminated, truncated)
        if AGE in (data.infos or {}):
            episode.age = _column(AGE, data.infos[AGE][:-1], steps).astype(np.int64)
            if unfinished and unfinished[1] == episode.age[0]:
                episode.episode[:] = unfinished[0]
        return episode

    def _actions(self, logged: object, episode: Experience) -> Numbers:
        space: Any = self.env.action_space
        place = weighting.place_in(episode, self.name)
        actions = float_array("actions", logged)
        if actions.size != episode.steps * math.prod(space.shape):
            raise ValueError(
                f"Episode {episode.episode[0]} of {self.name}: actions has shape {actions.shape}, "
                f"but there are {episode.steps} steps in {space}."
            )
        rows, (low, high) = actions.reshape(episode.steps, -1), limits(space)
        valid = np.isfinite(rows)
        if not isinstance(space, Box):
            valid = (rows >= low) & (rows <= high) & (rows == np.floor(rows))
        shown = rows[:, 0] if isinstance(space, Discrete) else rows
        inside = np.asarray(valid.all(axis=1))
        require(inside, "The action", shown, place, f"It must lie in {space}.")
        return actions.reshape(-1, *space.shape).astype(space.dtype)

    def _probabilities(self, data: "EpisodeData") -> Vector | None:
        if (PROBABILITY in (data.infos or {})) != self.has_probabilities:
            raise ValueError(
                f"Only one of it and the first episode has infos[{PROBABILITY!r}]. "
                "Keep the episodes that have, with dataset.filter_episodes."
            )
        if not self.has_probabilities:
            return None
        values, steps = np.atleast_1d(data.infos[PROBABILITY]), len(data)
        return _column(PROBABILITY, values[1:] if len(values) == steps + 1 else values, steps)


def _goes_on(data: "EpisodeData") -> bool:
    return bool(np.any((data.infos or {}).get(GOES_ON, False)))


def _column(name: str, values: object, steps: int) -> Vector:
    column = float_array(name, values)
    if column.shape not in ((steps,), (steps, 1)):
        raise ValueError(f"{name} has shape {column.shape}, but there are {steps} steps.")
    return column.reshape(steps)
