"""A Minari dataset as a stream of checked experience."""

import math
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from sketch_pe.arrays import Mask, Vector
from sketch_pe.checks import count, finite_array, float_array
from sketch_pe.experience import Experience
from sketch_pe.logged.description import PROBABILITY, require_fit, require_version, stand_in
from sketch_pe.logged.interrupts import interrupt_held
from sketch_pe.logged.weighting import Chances, Place, ratios
from sketch_pe.spaces import as_batch

# Short episodes are joined into about this many steps, to spread the cost of each call.
JOINED_STEPS = 1024
# Fewer, where their observations would hold more numbers than this.
JOINED_ENTRIES = 2**20
# HDF5 caches what it reads for as long as a file is open, so it is reopened this often.
EPISODES_A_VISIT = 128


def is_dataset(source: object) -> bool:
    """Told without importing Minari."""
    module = sys.modules.get("minari")
    return module is not None and isinstance(source, module.MinariDataset)


class Episode(NamedTuple):
    id: int
    observations: Any
    actions: Any
    reward: Vector
    terminated: Mask
    first: Mask
    probability: Vector | None


class Log:
    """The first `steps` steps of a dataset, weighted for `target` if there is one.

    Attributes:
        env: Stands for the env that made the data. It has the spaces, and is never stepped.
        steps: How many steps it gives.
        off_policy: Whether they have importance ratios.
    """

    def __init__(
        self, dataset: Any, target: Any, behaviour: Any, steps: int | None, seed: int | None
    ) -> None:
        if not dataset.total_episodes:
            raise ValueError(f"The dataset {dataset.id!r} has no episodes.")
        require_version(dataset)
        self._dataset, self.env = dataset, stand_in(dataset)
        with self._reading():
            total = dataset.total_steps
            with interrupt_held():
                self._logged = PROBABILITY in (dataset[0].infos or {})
        self.steps = total if steps is None else min(count("steps", steps), total)
        if target is None and behaviour is not None:
            raise ValueError("behaviour= needs a policy to score: evaluate(dataset, policy, ...).")
        self._wants_logged = target is not None and behaviour is None
        if self._wants_logged and not self._logged:
            warnings.warn(
                f"The dataset {dataset.id!r} has no action probabilities, so these are the values "
                "of the policy that made it, not of the policy given. Pass that policy as "
                "behaviour=, or make the dataset with sketch_pe.record.",
                RuntimeWarning,
                stacklevel=3,
            )
            target = None
        self.off_policy = target is not None
        self._target = None if target is None else Chances("target", target, self.env, seed)
        self._behaviour = (
            None if behaviour is None else Chances("behaviour", behaviour, self.env, seed)
        )

    def check_features(self, features: Any) -> None:
        require_fit(self._dataset, features)

    def check(self) -> None:
        """Read every step, to raise now whatever reading them would."""
        for _ in self:
            pass

    def __iter__(self) -> Iterator[Experience]:
        held: list[Episode] = []
        n_held, left = 0, self.steps
        entries = math.prod(self.env.observation_space.shape or ())
        enough = min(JOINED_STEPS, JOINED_ENTRIES / max(entries, 1))
        for data in self._episodes():
            if len(data):
                held.append(self._checked(data, left))
                n_held, left = n_held + len(data), left - len(data)
            if n_held >= enough or left <= 0:
                yield self._weighted(held)
                held, n_held = [], 0
            if left <= 0:
                return
        if held:
            yield self._weighted(held)

    def _episodes(self) -> Iterator[Any]:
        indices = self._dataset.episode_indices
        for start in range(0, len(indices), EPISODES_A_VISIT):
            visit = self._dataset.iterate_episodes(indices[start : start + EPISODES_A_VISIT])
            while True:
                with self._reading(), interrupt_held():
                    data = next(visit, None)
                if data is None:
                    break
                yield data

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyError, RuntimeError) as error:
            raise ValueError(
                f"The dataset {self._dataset.id!r} cannot be read: {error}. Its files in "
                f"{self._dataset.storage.data_path} are damaged, or are still being written."
            ) from error

    def _checked(self, data: Any, most: int) -> Episode:
        """The first `most` steps of an episode."""
        steps, kept = len(data), min(len(data), most)
        try:
            observations = as_batch(self.env.observation_space, data.observations)
            if len(observations) != steps + 1:
                raise ValueError(f"It has {len(observations)} observations for {steps} steps.")
            reward = _column("rewards", finite_array("rewards", data.rewards), steps)
            terminated = _column("terminations", data.terminations, steps) != 0
            ended = terminated | (_column("truncations", data.truncations, steps) != 0)
            actions = probability = None
            if self._target:
                actions = _column("actions", data.actions, steps)[:kept]
            if self._wants_logged and (PROBABILITY in (data.infos or {})) != self._logged:
                raise ValueError(
                    f"Only one of it and the first episode has infos[{PROBABILITY!r}]. "
                    "Keep the episodes that have, with dataset.filter_episodes."
                )
            if self._wants_logged and self._logged:
                probability = _logged_probability(data.infos, steps)[:kept]
        except ValueError as error:
            raise ValueError(f"Episode {data.id} of {self._dataset.id!r}: {error}") from error
        first = np.concatenate(([True], ended[: kept - 1]))
        columns = (reward[:kept], terminated[:kept], first)
        return Episode(data.id, observations[: kept + 1], actions, *columns, probability)

    def _weighted(self, episodes: list[Episode]) -> Experience:
        ids, batches, actions, *columns, probabilities = zip(*episodes, strict=True)
        reward, terminated, first = map(np.concatenate, columns)
        stacked = isinstance(batches[0], np.ndarray)
        observations = np.concatenate(batches) if stacked else list(chain(*batches))
        owner = np.repeat(np.arange(len(ids)), [len(each.reward) for each in episodes])
        # Each episode has one more observation than it has steps.
        source = np.arange(len(owner)) + owner
        experience = Experience(observations, source, reward, terminated, first)
        if self._target is None:
            return experience
        experience = experience._replace(actions=np.concatenate(actions))
        place = self._place(ids, owner)
        wanted = self._target.of(experience, place)
        if self._behaviour is None:
            return experience._replace(rho=ratios(wanted, np.concatenate(probabilities), place))
        return experience._replace(rho=ratios(wanted, self._behaviour.of(experience, place), place))

    def _place(self, ids: tuple[int, ...], owner: Any) -> Place:
        def place(row: int) -> str:
            step = row - np.searchsorted(owner, owner[row])
            return f"step {step} of episode {ids[owner[row]]} of {self._dataset.id!r}"

        return place


def _column(name: str, values: Any, steps: int) -> Vector:
    column = float_array(name, values)
    if column.shape not in ((steps,), (steps, 1)):
        raise ValueError(f"{name} has shape {column.shape}, but there are {steps} steps.")
    return column.reshape(steps)


def _logged_probability(infos: dict[str, Any], steps: int) -> Vector:
    values = np.atleast_1d(infos[PROBABILITY])
    return _column(PROBABILITY, values[1:] if len(values) == steps + 1 else values, steps)
