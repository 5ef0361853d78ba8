"""Recording a single env's images and text as codes, and learning from those a step at a time."""

from collections.abc import Callable

import numpy as np

from sketch_pe.core.rows import SparseRows
from sketch_pe.features.compression import Compressor
from sketch_pe.features.image_text import ImageTextFeatures
from sketch_pe.features.thumbnails import Bytes
from sketch_pe.sources.recorder import Recorder
from sketch_pe.sources.signals import Signals


class CodeRecorder(Recorder):
    """Compresses each observation as it comes, so that only the latest frame is ever held."""

    def __init__(self, compressor: Compressor, signals: Signals) -> None:
        super().__init__(compressor.code_space, signals, keeps_actions=False)
        self._compressor, self._checked_copy = compressor, self._compressed
        # The latest observation's bytes if it was a frame, and its code.
        self._latest: tuple[bytes | None, Bytes | None] = None, None

    def _compressed(self, observation: object) -> Bytes:
        code, is_frame = self._compressor.one(observation), self._compressor.is_frame
        self._latest = observation.tobytes() if is_frame(observation) else None, code
        return code

    def is_code_of(self, observation: object, code: Bytes) -> bool:
        frame, latest = self._latest
        if code is latest and self._compressor.is_frame(observation):
            # A third of the cost of compressing it again.
            return observation.tobytes() == frame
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
