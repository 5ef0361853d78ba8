"""Sparse features of a still camera's frames: which shades are where, once the background is gone.

They are the Basic features of Bellemare et al. (2013), on two offset grids and on bands.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sketch_pe.core.arrays import Columns, Indices
from sketch_pe.core.numerics.jit import inline, kernel
from sketch_pe.core.state import Saved, State
from sketch_pe.features.thumbnails import Bytes, Thumbnails

# A grid has about this many cells along a side. A band is as high, or as wide, as this much of one.
CELLS_A_SIDE, BAND_HEIGHT, BAND_WIDTH = 11.5, 3 / 8, 1 / 2
# Ever coarser ways to tell shades apart: how far from the background's one must be to count, and
# how many of its top bits matter. The first is for frames of a few shades, with no noise.
PRECISIONS, MOST_EXACT_SHADES = [(0, 8), (7, 5), (7, 3), (15, 2), (15, 0)], 32
# Under this many bits, a moving camera's frames would all look alike. So those are only for frames
# with at most this share of their blocks in the foreground.
FINE_BITS, MOST_FOREGROUND = 5, 1 / 3
# A mean frame may have this many features on.
MOST_ACTIVE, MOST_ACTIVE_A_PLANE = 900, 512
# The scale comes from this many of the sample's frames.
PROBES = 64
# One of so many features stands for the whole thumbnail, so that frames that recur stay apart.
WHOLE = 128
MIXER = np.uint64(0x9E3779B97F4A7C15)


class Tables(NamedTuple):
    """What `find_foreground` reads. A feature is first + (place + offset) mod size.

    Attributes:
        places: For each block, its cell in each of the four grids, in 16 bits each.
        offsets: One for each shade.
    """

    at: int
    background: Bytes
    tolerance: int
    places: NDArray[np.uint64]
    offsets: Indices
    first: int
    size: int
    scale: float


class Foreground(NamedTuple):
    """One feature for each (cell, shade) that a block in the cell shows, and its background not.

    Attributes:
        background: A thumbnail, of what each block shows most of the time.
        cell: The side of a cell, in blocks.
        tolerance, bits: One of `PRECISIONS`.
        scale: The value of a feature that is on. It gives the sample's rows a mean square of 1.
    """

    background: Bytes
    cell: int
    tolerance: int
    bits: int
    scale: float

    @classmethod
    def fitted(cls, sample: Bytes, thumbnails: Thumbnails) -> Self | None:
        """From a thumbnail in each row of `sample`. None if they have no background in common."""
        _, planes, height, width = thumbnails.shape
        background = _majority(sample).reshape(thumbnails.shape)
        cell = max(round(math.sqrt(height * width) / CELLS_A_SIDE), 1)
        probes = np.ascontiguousarray(sample[:: -(-len(sample) // PROBES)])
        has_few_shades = np.count_nonzero(np.bincount(probes.ravel())) <= MOST_EXACT_SHADES
        gaps = np.abs(probes.astype(np.int16) - background.ravel())
        for tolerance, bits in PRECISIONS[0 if has_few_shades else 1 :]:
            if bits < FINE_BITS and np.mean(gaps > tolerance) > MOST_FOREGROUND:
                continue
            tables = cls(background, cell, tolerance, bits, 1.0).tables(0, 0, 2**14)
            active = len(foreground_entries(probes, tables)[1]) / len(probes)
            if active <= min(MOST_ACTIVE_A_PLANE * planes, MOST_ACTIVE):
                return cls(background, cell, tolerance, bits, 1 / math.sqrt(active))
        return None

    def tables(self, at: int, first: int, n_features: int) -> Tables:
        """For thumbnails from column `at` of a row, and so many features from `first` on."""
        cell, size = self.cell, n_features - WHOLE
        _, planes, height, width = self.background.shape
        plane, y, x = np.ogrid[:planes, :height, :width]
        bands = max(round(BAND_HEIGHT * cell), 1), max(round(BAND_WIDTH * cell), 1)
        grids = [
            (y // cell, x // cell),
            ((y + cell // 2) // cell, (x + cell // 2) // cell),
            (y // bands[0], 0 * x),
            (0 * y, x // bands[1]),
        ]
        places, used = np.zeros(self.background.shape[1:], np.uint64), 0
        for index, (down, across) in enumerate(grids):
            cells = used + (plane * (down.max() + 1) + down) * (across.max() + 1) + across
            places |= (cells % size).astype(np.uint64) << np.uint64(16 * index)
            used = cells.max() + 1
        # Steps of the golden ratio spread any set of shades about evenly.
        shades = np.arange(256) >> (8 - self.bits) << (8 - self.bits)
        offsets = (shades * 40503 % 2**16) * size >> 16
        background = self.background.reshape(2, -1)
        return Tables(
            at, background, self.tolerance, places.ravel(), offsets, first, size, self.scale
        )

    def export(self) -> State:
        return self._asdict()

    @classmethod
    def rebuild(cls, saved: Saved, thumbnails: Thumbnails) -> Self:
        limits = {"cell": (1, max(thumbnails.shape)), "tolerance": (0, 255), "bits": (0, 8)}
        for name, (least, most) in limits.items():
            if not least <= saved.value(name, int) <= most:
                raise saved.error(name, "is out of range")
        background = saved.array("background", thumbnails.shape, np.uint8)
        settings = {name: saved.value(name) for name in limits}
        return cls(background=background, scale=saved.number("scale"), **settings)


@kernel
def _majority(sample: Bytes) -> Bytes:
    """Boyer and Moore's vote, which finds in one pass any value that fills most of a column."""
    leader, lead = sample[0].copy(), np.zeros(sample.shape[1], np.int32)
    for t in range(len(sample)):
        row = np.ascontiguousarray(sample[t])
        for i in range(len(leader)):
            leader[i] = row[i] if lead[i] == 0 else leader[i]
            lead[i] += 1 if leader[i] == row[i] else -1
    return np.asarray(leader)


@kernel
def foreground_entries(rows: Bytes, tables: Tables) -> tuple[Indices, Columns]:
    """Where each row's features end, and the features of them all."""
    most = tables.size + 1
    columns, ends = np.empty(len(rows) * most, np.uint32), np.empty(len(rows), np.int64)
    marks, is_on, filled = new_marks(tables), np.zeros(tables.size, np.bool_), 0
    for t in range(len(rows)):
        filled = ends[t] = find_foreground(rows[t], tables, marks, is_on, columns, filled)
    return ends, columns[:filled]


@kernel
def new_marks(tables: Tables) -> NDArray[np.uint64]:
    """A byte for each block, in whole words."""
    return np.zeros(len(tables.places) // 8 + 1, np.uint64)


@inline
def find_foreground(
    row: Bytes,
    tables: Tables,
    marks: NDArray[np.uint64],
    is_on: NDArray[np.bool_],
    columns: Columns,
    filled: int,
) -> int:
    """Add one thumbnail's features to the `filled` columns, and return how many there then are."""
    n, size, start, flags = len(tables.places), tables.size, filled, marks.view(np.uint8)
    low, high = row[tables.at : tables.at + n], row[tables.at + n : tables.at + 2 * n]
    _mark(low, high, tables.background[0], tables.background[1], np.uint8(tables.tolerance), flags)
    whole, last_place, last_offset = np.uint64(0), np.uint64(0), -1
    for word in range(len(marks)):
        if marks[word] == 0:
            continue
        for i in range(np.uint64(8 * word), np.uint64(8 * word + 8)):
            if flags[i] == 0:
                continue
            place = tables.places[i]
            for layer in range(2):
                if flags[i] & (1 << layer):
                    offset = tables.offsets[high[i] if layer else low[i]]
                    whole = (whole + (i << np.uint64(16)) + np.uint64(offset)) * MIXER
                    # Most blocks only repeat the one before them.
                    if place != last_place or offset != last_offset:
                        last_place, last_offset = place, offset
                        for shift in range(0, 64, 16):
                            feature = np.int64((place >> np.uint64(shift)) & np.uint64(0xFFFF))
                            feature += offset - (size if feature + offset >= size else 0)
                            # With no branch, which would be mispredicted.
                            columns[np.uint64(filled)] = feature
                            filled += not is_on[np.uint64(feature)]
                            is_on[np.uint64(feature)] = True
    for entry in range(start, filled):
        is_on[columns[entry]] = False
        columns[entry] += tables.first
    columns[filled] = tables.first + size + np.int64(whole >> np.uint64(40)) % WHOLE
    return filled + 1


@inline
def _mark(
    low: Bytes, high: Bytes, usual_low: Bytes, usual_high: Bytes, tolerance: np.uint8, flags: Bytes
) -> None:
    """1 where a block's least shade is not the usual one, and 2 where its greatest is not."""
    for i in range(len(low)):
        below = np.uint8(max(low[i], usual_low[i]) - min(low[i], usual_low[i]))
        above = np.uint8(max(high[i], usual_high[i]) - min(high[i], usual_high[i]))
        flags[i] = (below > tolerance) + 2 * (above > tolerance)
