"""Recording a single env's images and text as codes, and learning from those a step at a time."""

from collections.abc import Callable
from typing import TypeGuard

import gymnasium as gym
import numpy as np

from sketch_pe.core.rows import SparseRows
from sketch_pe.features.compression import Compressor
from sketch_pe.features.image_text import ImageTextFeatures
from sketch_pe.features.thumbnails import Bytes, FrameStream
from sketch_pe.sources.observations import steps_that_fit
from sketch_pe.sources.recorder import Recorder
from sketch_pe.sources.signals import Signals

BYTE = np.dtype(np.uint8)


class CodeRecorder(Recorder):
    """Compresses each observation as it comes, so that only the latest frame is ever held."""

    def __init__(self, compressor: Compressor, signals: Signals) -> None:
        # Not an array space, so that the codes are drained as a list, with no copying.
        super().__init__(gym.Space(), signals, keeps_actions=False)
        self._full = min(self._full, steps_that_fit(compressor.code_space))
        self._compressor, self._checked_copy = compressor, self._compressed
        # The commonest observation is a lone frame of bytes, which has a faster way in.
        self._frame_shape: tuple[int, ...] | None = None
        self._latest: Bytes | None = None
        if compressor.space.dtype == np.uint8 and compressor.images:
            _, thumbnails, _ = compressor.images[0]
            self._frames = FrameStream(thumbnails, np.zeros(compressor.code_space.shape, np.uint8))
            self._frame_shape = compressor.space.shape if thumbnails.is_in_order else None

    def _is_frame(self, seen: object) -> TypeGuard[Bytes]:
        return type(seen) is np.ndarray and seen.shape == self._frame_shape and seen.dtype == BYTE

    def _compressed(self, observation: object) -> Bytes:
        # Another thread may be comparing with the latest frame as it changes.
        self._latest = None
        if not self._is_frame(observation):
            return self._compressor.one(observation)
        self._frames.show(observation)
        self._latest = code = self._frames.thumbnail.copy()
        return code

    def is_code_of(self, observation: object, code: Bytes) -> bool:
        if self._is_frame(observation):
            return self._frames.is_latest(observation) and code is self._latest
        return self._compressor.one(observation).tobytes() == code.tobytes()


class CodeRows:
    """The two rows of a step, each with room for every feature, and the calls that fill them.

    Attributes:
        x_bytes, x_next_bytes: All of each row, so that one can be copied to the other.
        encode: Fills `x_next` from the code that was last placed.
    """

    def __init__(self, features: ImageTextFeatures) -> None:
        self._code = np.zeros(features.compressor.code_space.shape, np.uint8)
        self.x, self.x_bytes = _row_in_one_piece(features.n_features)
        self.x_next, self.x_next_bytes = _row_in_one_piece(features.n_features)
        self.encode: Callable[[], object] = features.code_encoding(self._code, self.x_next)

    def place(self, code: Bytes) -> None:
        self._code[:] = code


def _row_in_one_piece(n_features: int) -> tuple[SparseRows, memoryview]:
    memory, values_end = np.zeros(16 + 12 * n_features, np.uint8), 16 + 8 * n_features
    bounds, values = memory[:16].view(np.int64), memory[16:values_end].view(np.float64)
    columns = memory[values_end:].view(np.uint32)
    return SparseRows(values, columns, bounds[:1], bounds[1:], n_features), memory.data
