"""Writing episodes into a Minari dataset, which is never left half written."""

import os
import tempfile
import warnings
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector.utils import concatenate, create_empty_array

from sketch_pe.core.experience import Experience, picked
from sketch_pe.core.spaces import ARRAY_SPACES, Space, leaves, n_dimensions
from sketch_pe.envs.base import Env
from sketch_pe.sources.logs.description import AGE, GOES_ON, PROBABILITY, VERSION, VERSION_KEY
from sketch_pe.sources.logs.interrupts import interrupt_held

if TYPE_CHECKING:
    from minari import MinariDataset
    from minari.data_collector import EpisodeBuffer

# Generous sizes for what HDF5 adds: to each array, as a share of the data, and to a write.
ARRAY_BYTES, SLACK, WRITE_BYTES = 8 * 1024, 1.25, 64 * 1024


class EpisodePiece(NamedTuple):
    """What is stored as one episode, and whether the env's episode goes on in the next."""

    steps: Experience
    goes_on: bool


class Writer:
    """HDF5 damages its whole file if the disk fills up, so room is made sure of before a write."""

    def __init__(self, dataset_id: str, env: Env) -> None:
        self._id, self._env, self.steps = dataset_id, env, 0
        self.dataset: MinariDataset | None = None

    def write(self, pieces: list[EpisodePiece]) -> int:
        """Returns how many steps these are. If they do not fit, it writes what does, and raises."""
        before = self.steps
        try:
            self._write(pieces)
        except NoRoom as error:
            for steps, goes_on in pieces:
                if not self._write_some(steps, goes_on):
                    reason = f"There is no room to record more of {self._id!r}: {error.strerror}"
                    raise OSError(error.errno, reason, error.filename) from None
        return self.steps - before

    def _write_some(self, steps: Experience, goes_on: bool) -> bool:
        """Whether all of it fitted."""
        size = steps.steps
        while size:
            with suppress(NoRoom):
                self._write([EpisodePiece(steps.between(0, size), goes_on and size == steps.steps)])
                break
            size = size * 7 // 8
        return size == steps.steps

    def _write(self, pieces: list[EpisodePiece]) -> None:
        with interrupt_held():
            self._require_room(WRITE_BYTES + sum(self._bytes(each.steps) for each in pieces))
            if self.dataset is None:
                self.dataset = _create(self._id, self._env)
            buffers = [_buffer(self._env, *piece) for piece in pieces]
            # A dataset that needs nothing new stays readable by earlier releases.
            is_plain = isinstance(self._env.action_space, Discrete) or not buffers[0].infos
            if not is_plain or any(piece.goes_on for piece in pieces):
                self.dataset.storage.update_metadata({VERSION_KEY: VERSION})
            self.dataset.update_dataset_from_buffer(buffers)
            self.steps += sum(map(len, buffers))

    def _bytes(self, steps: Experience) -> int:
        parts = [*leaves(self._env.observation_space), self._env.action_space]
        a_step = sum(n_dimensions(part) * np.dtype(part.dtype).itemsize for part in parts) + 27
        return int(SLACK * a_step * (steps.steps + 1)) + ARRAY_BYTES * (len(parts) + 6)

    def _require_room(self, size: int) -> None:
        """Grow the very file by that much, and cut it back. That meets quotas and limits too."""
        from minari.storage import get_dataset_path

        folder = get_dataset_path(self._id)
        path = next(folder.glob("data/*.hdf5"), None)
        nearest = next(each for each in folder.parents if each.exists())
        with (
            path.open("r+b", 0)
            if path
            else tempfile.TemporaryFile(buffering=0, dir=nearest) as file
        ):
            end = file.seek(0, os.SEEK_END)
            try:
                while size > 0:
                    size -= file.write(bytes(min(size, 2**20)))
            except OSError as error:
                raise NoRoom(error.errno, error.strerror, str(path or nearest)) from error
            finally:
                file.truncate(end)


class NoRoom(OSError):
    """Found before anything was written."""


def _buffer(env: Env, steps: Experience, goes_on: bool) -> "EpisodeBuffer":
    from minari.data_collector import EpisodeBuffer

    space, is_last = env.action_space, np.arange(steps.steps + 1) == steps.steps
    infos: dict[str, object] = {}
    if steps.probability is not None:
        infos[PROBABILITY] = np.append(1.0, steps.probability)
    if goes_on:
        infos[GOES_ON] = is_last
    if steps.age[0]:
        infos[AGE] = np.append(steps.age, steps.age[-1] + 1)
    seen = picked(steps.observations, np.append(steps.source, steps.source[-1] + 1))
    columns: dict[str, Any] = {
        "observations": _stacked(env.observation_space, seen),
        "actions": np.asarray(steps.actions, space.dtype).reshape(-1, *(space.shape or ())),
        "truncations": is_last[1:] & ~steps.terminated,
    }
    return EpisodeBuffer(
        rewards=steps.reward, terminations=steps.terminated, infos=infos, **columns
    )


def _stacked(space: Space, batch: Any) -> object:
    if isinstance(space, ARRAY_SPACES):
        return batch.astype(space.dtype)
    empty: Any = create_empty_array(space, len(batch))
    return concatenate(space, batch, empty)


def _create(dataset_id: str, env: Env) -> "MinariDataset":
    import minari

    described = None
    # A wrapper that holds a function cannot be described in JSON.
    with suppress(TypeError, ValueError):
        described = env if env.spec is not None and env.spec.to_json() else None
    with warnings.catch_warnings():
        # Minari asks for an author, a link and the like, which matter only for publishing.
        warnings.filterwarnings("ignore", category=UserWarning, module="minari")
        dataset: MinariDataset = minari.create_dataset_from_buffers(
            dataset_id,
            [],
            env=described,
            observation_space=env.observation_space,
            action_space=env.action_space,
            jpeg_encoding=False,
        )
    dataset.storage.update_metadata({VERSION_KEY: 1})
    return dataset
