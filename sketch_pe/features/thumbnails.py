"""Frames of any layout as small pictures of one byte a pixel, which need no sample to make."""

import math
from typing import Any, TypeAlias

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from sketch_pe.core.numerics.jit import in_place, inline, kernel
from sketch_pe.core.spaces import NO_BOUND, Space

Bytes: TypeAlias = NDArray[np.uint8]
# A frame's planes, height, width and channels, and the stride.
Layout: TypeAlias = tuple[int, int, int, int, int]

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
        is_in_order: Whether a frame's axes are planes, then the picture's, and then any colour.
    """

    def __init__(self, space: Box, stride: int | None = None) -> None:
        sizes, axes = space.shape, range(len(space.shape))
        down = max(axes[:-1], key=lambda at: (min(sizes[at : at + 2]), -max(sizes[at : at + 2])))
        colour = [at for at in (down + 2, down - 1) if at in axes and sizes[at] == 3][:1]
        inner = [down, down + 1, *colour]
        self._order = [0, *(1 + at for at in [*(at for at in axes if at not in inner), *inner])]
        height, width, channels = sizes[down], sizes[down + 1], 3 if colour else 1
        planes = math.prod(sizes) // (height * width * channels)
        enough = math.ceil(math.sqrt(planes * height * width / MOST_BLOCKS))
        self.stride = stride or max(min(enough, max(height, width) // LEAST_SIDE), 1)
        self.shape = (2, planes, -(-height // self.stride), -(-width // self.stride))
        self.size, self.layout = (
            math.prod(self.shape),
            (planes, height, width, channels, self.stride),
        )
        self.is_in_order = self._order == sorted(self._order)
        self._low, self._high = float(space.low.min()), float(space.high.max())
        if space.dtype == np.uint8:
            self._low, self._high = 0.0, 255.0

    def write(self, frames: NDArray[Any], rows: Bytes, at: int) -> None:
        """Put the thumbnail of each of a batch of frames into its row, from column `at`."""
        if frames.dtype != np.uint8 or self._high != 255:
            frames = self._as_bytes(frames)
        if not (self.is_in_order and frames.flags.carray):
            frames = np.array(frames.transpose(self._order), order="C")
        _shrink(frames.reshape(len(frames), -1), self.layout, _work_for(self.layout), rows, at)

    def _as_bytes(self, frames: NDArray[Any]) -> Bytes:
        if 0 < self._high - self._low < NO_BOUND:
            shades = (frames - self._low) * (255 / (self._high - self._low))
        else:
            # With no bounds to go by, a shade is a step of 5%, up to about ±290.
            shades = 128 + 20 * np.arcsinh(frames)
        return np.asarray(np.rint(shades).clip(0, 255), np.uint8)


class FrameStream:
    """The thumbnails of one env's frames in turn. Only the lines that change are shrunk again.

    Attributes:
        thumbnail: That of the latest frame. It is filled in place.
    """

    def __init__(self, thumbnails: Thumbnails, room: Bytes) -> None:
        """The thumbnail takes the start of `room`, which must be zeros, as a black frame's is."""
        self.thumbnail, self._layout = room, thumbnails.layout
        self._latest = np.zeros(math.prod(self._layout[:4]), np.uint8)
        self._work = _work_for(self._layout)

    def show(self, frame: Bytes) -> None:
        """The frame's axes must be in order."""
        _shrink_changes(
            frame.ravel(), self._latest, self._layout, self._work, self.thumbnail.ravel()
        )

    def is_latest(self, frame: Bytes) -> bool:
        return not _differ(frame.ravel(), self._latest)


def _work_for(layout: Layout) -> Bytes:
    """Room for a band's shades, and for the least and greatest of each of its columns."""
    _, _, width, _, stride = layout
    return np.empty((3, stride * (width + 1)), np.uint8)


@in_place
def _shade(red: np.uint8, green: np.uint8, blue: np.uint8) -> np.uint8:
    """Five bits of brightness, and three that tell apart most colours that are equally bright."""
    r, g, b = np.uint16(red), np.uint16(green), np.uint16(blue)
    brightness = np.uint16(np.uint16(77) * r + np.uint16(150) * g + np.uint16(29) * b)
    mixed = np.uint16(np.uint16(r + np.uint16(3) * g + np.uint16(5) * b) * np.uint16(0x2F1B))
    return np.uint8((brightness >> np.uint16(11)) << np.uint16(3) | mixed >> np.uint16(13))


@inline
def _band(frame: Bytes, layout: Layout, index: int) -> Bytes:
    """The lines that make one row of blocks. Rows are counted through all the planes."""
    _, height, width, channels, stride = layout
    plane, row = divmod(index, -(-height // stride))
    first, stop = plane * height + row * stride, plane * height + min((row + 1) * stride, height)
    return frame[first * width * channels : stop * width * channels]


@in_place
def _shrink_band(band: Bytes, layout: Layout, index: int, work: Bytes, thumbnail: Bytes) -> None:
    planes, height, width, channels, stride = layout
    shades, across = band, -(-width // stride)
    if channels == 3:
        shades = work[0, : len(band) // 3]
        for i in range(len(shades)):
            shades[i] = _shade(band[3 * i], band[3 * i + 1], band[3 * i + 2])
    least, most = work[1, : across * stride], work[2, : across * stride]
    least[:], most[:] = 255, 0
    for start in range(0, len(shades), width):
        line = shades[start : start + width]
        for x in range(len(line)):
            least[x], most[x] = min(least[x], line[x]), max(most[x], line[x])
    low = thumbnail[index * across :][:across]
    high = thumbnail[(planes * -(-height // stride) + index) * across :]
    if stride == 2:
        # The compiler can vectorise this, and not the general loop.
        for i in range(len(low)):
            low[i], high[i] = min(least[2 * i], least[2 * i + 1]), max(most[2 * i], most[2 * i + 1])
        return
    for i in range(len(low)):
        darkest, brightest = least[i * stride], most[i * stride]
        for j in range(i * stride + 1, (i + 1) * stride):
            darkest, brightest = min(darkest, least[j]), max(brightest, most[j])
        low[i], high[i] = darkest, brightest


@kernel
def _shrink(frames: Bytes, layout: Layout, work: Bytes, rows: Bytes, at: int) -> None:
    for t in range(len(frames)):
        for index in range(layout[0] * -(-layout[1] // layout[4])):
            _shrink_band(_band(frames[t], layout, index), layout, index, work, rows[t, at:])


@kernel
def _shrink_changes(
    frame: Bytes, latest: Bytes, layout: Layout, work: Bytes, thumbnail: Bytes
) -> None:
    for index in range(layout[0] * -(-layout[1] // layout[4])):
        band, before = _band(frame, layout, index), _band(latest, layout, index)
        if _differ(band, before):
            for i in range(len(band)):
                before[i] = band[i]
            _shrink_band(band, layout, index, work, thumbnail)


@inline
def _differ(one: Bytes, other: Bytes) -> bool:
    bits = np.uint8(0)
    for i in range(len(one)):
        bits = np.uint8(bits | (one[i] ^ other[i]))
    return bool(bits)
