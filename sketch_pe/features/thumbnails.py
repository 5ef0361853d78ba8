"""Frames of any layout as small pictures of one byte a pixel, which need no sample to make."""

import math
from typing import Any, TypeAlias

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from sketch_pe.core.numerics.jit import inline, kernel
from sketch_pe.core.spaces import NO_BOUND, Space

Bytes: TypeAlias = NDArray[np.uint8]

# An array of up to this many numbers is taken as numbers, whatever its shape.
MOST_PLAIN_ENTRIES = 2048
# A matrix that is not of bytes may be a window of readings, unless both sides are this long.
LEAST_GREY_SIDE = 48
# A thumbnail has about as many blocks as Atari's frames at half size, but keeps this many a side.
MOST_BLOCKS, LEAST_SIDE = 105 * 80, 24


def is_image(space: Space) -> bool:
    if not isinstance(space, Box) or space.low.size <= MOST_PLAIN_ENTRIES or len(space.shape) < 2:
        return False
    if len(space.shape) > 2 or space.dtype == np.uint8:
        return True
    is_grey = (space.low == 0).all() and np.isin(space.high, (1, 255)).all()
    return bool(is_grey) and min(space.shape) >= LEAST_GREY_SIDE


class Thumbnails:
    """Cuts each plane of a frame into square blocks, and keeps each one's least and greatest shade.

    So a thing of one pixel still shows, be it bright or dark. The picture's axes are the two
    neighbouring ones that make the largest square. An axis of 3 beside them is colour, and all
    others number the planes, as in a stack of frames.

    Attributes:
        stride: The side of a block, in pixels.
        shape: Of one thumbnail: (2, planes, height, width).
    """

    def __init__(self, space: Box, stride: int | None = None) -> None:
        sizes, axes = space.shape, range(len(space.shape))
        down = max(axes[:-1], key=lambda at: (min(sizes[at : at + 2]), -max(sizes[at : at + 2])))
        colour = [at for at in (down + 2, down - 1) if at in axes and sizes[at] == 3][:1]
        inner = [down, down + 1, *colour]
        self._order = [0, *(1 + at for at in [*(at for at in axes if at not in inner), *inner])]
        height, width, self._channels = sizes[down], sizes[down + 1], 3 if colour else 1
        planes = math.prod(sizes) // (height * width * self._channels)
        self._lines = (planes, height, width * self._channels)
        enough = math.ceil(math.sqrt(planes * height * width / MOST_BLOCKS))
        self.stride = stride or max(min(enough, max(height, width) // LEAST_SIDE), 1)
        self.shape = (2, planes, -(-height // self.stride), -(-width // self.stride))
        self.size, self._is_in_order = math.prod(self.shape), self._order == sorted(self._order)
        self._low, self._high = float(space.low.min()), float(space.high.max())
        if space.dtype == np.uint8:
            self._low, self._high = 0.0, 255.0

    def write(self, frames: NDArray[Any], rows: Bytes, at: int) -> None:
        """Put the thumbnail of each of a batch of frames into its row, from column `at`."""
        if frames.dtype != np.uint8 or self._high != 255:
            frames = self._as_bytes(frames)
        if not (self._is_in_order and frames.flags.carray):
            frames = np.array(frames.transpose(self._order), order="C")
        _shrink(frames.reshape(len(frames), *self._lines), self._channels, self.stride, rows, at)

    def _as_bytes(self, frames: NDArray[Any]) -> Bytes:
        if 0 < self._high - self._low < NO_BOUND:
            shades = (frames - self._low) * (255 / (self._high - self._low))
        else:
            # With no bounds to go by, a shade is a step of 5%, up to about ±290.
            shades = 128 + 20 * np.arcsinh(frames)
        return np.asarray(np.rint(shades).clip(0, 255), np.uint8)


@inline
def _shade(red: np.uint8, green: np.uint8, blue: np.uint8) -> np.uint8:
    """Five bits of brightness, and three that tell apart most colours that are equally bright."""
    r, g, b = np.uint16(red), np.uint16(green), np.uint16(blue)
    brightness = np.uint16(np.uint16(77) * r + np.uint16(150) * g + np.uint16(29) * b)
    mixed = np.uint16(np.uint16(r + np.uint16(3) * g + np.uint16(5) * b) * np.uint16(0x2F1B))
    return np.uint8((brightness >> np.uint16(11)) << np.uint16(3) | mixed >> np.uint16(13))


@kernel
def _shrink(frames: Bytes, channels: int, stride: int, rows: Bytes, at: int) -> None:
    n, planes, height, width = frames.shape[0], frames.shape[1], frames.shape[2], frames.shape[3]
    width //= channels
    down, across = -(-height // stride), -(-width // stride)
    # Whole planes at a time, since a line is too short to gain much from vector instructions.
    coloured = np.empty(height * width, np.uint8)
    least, most = (
        np.empty(down * across * stride, np.uint8),
        np.empty(down * across * stride, np.uint8),
    )
    for t in range(n):
        for plane in range(planes):
            shades = frames[t, plane].reshape(-1)
            if channels == 3:
                _to_shades(shades, coloured)
                shades = coloured
            _join_lines(shades, height, width, stride, least, most)
            first, second = at + plane * down * across, at + (planes + plane) * down * across
            _join_columns(least, most, stride, rows[t, first:], rows[t, second:])


@inline
def _to_shades(colours: Bytes, shades: Bytes) -> None:
    for i in range(len(shades)):
        shades[i] = _shade(colours[3 * i], colours[3 * i + 1], colours[3 * i + 2])


@inline
def _join_lines(
    shades: Bytes, height: int, width: int, stride: int, least: Bytes, most: Bytes
) -> None:
    """Each `stride` lines become one, which is padded to a whole number of blocks."""
    padded = -(-width // stride) * stride
    least[:], most[:] = 255, 0
    for y in range(height):
        source, target = np.uint64(y * width), np.uint64(y // stride * padded)
        for x in range(np.uint64(width)):
            least[target + x] = min(least[target + x], shades[source + x])
            most[target + x] = max(most[target + x], shades[source + x])


@inline
def _join_columns(least: Bytes, most: Bytes, stride: int, low: Bytes, high: Bytes) -> None:
    if stride == 2:
        # The compiler can vectorise this, and not the general loop.
        for i in range(len(least) // 2):
            low[i], high[i] = min(least[2 * i], least[2 * i + 1]), max(most[2 * i], most[2 * i + 1])
        return
    for i in range(len(least) // stride):
        darkest, brightest = least[i * stride], most[i * stride]
        for j in range(i * stride + 1, (i + 1) * stride):
            darkest, brightest = min(darkest, least[j]), max(brightest, most[j])
        low[i], high[i] = darkest, brightest
