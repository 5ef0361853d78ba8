"""The default features of observations that hold images or text."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from gymnasium.spaces import Box, Discrete, Tuple

from sketch_pe.core.arrays import Columns, Indices, Matrix, Vector
from sketch_pe.core.checks import count
from sketch_pe.core.numerics.binding import Bound, bind, bindable, unbound
from sketch_pe.core.rows import SparseRows
from sketch_pe.core.spaces import Batch, Space, is_text, limits, n_dimensions
from sketch_pe.core.state import Saved, State
from sketch_pe.features.base import Features
from sketch_pe.features.compression import Compressor, all_leaves
from sketch_pe.features.foreground import (
    WHOLE,
    Foreground,
    Tables,
    find_foreground,
    foreground_entries,
    new_marks,
)
from sketch_pe.features.inputs import moments
from sketch_pe.features.random_fourier import RandomFourier, length_scale_for
from sketch_pe.features.text import BUCKETS
from sketch_pe.features.thumbnails import Bytes, Thumbnails

# The features of each image that has a background, and those of all the numbers together.
FOREGROUND_FEATURES, SMOOTH_FEATURES, SMOOTH_BESIDE_FOREGROUND = 2047, 1023, 256
CONSTANT = 0.25
# A moving camera's planes are each pooled to at most so many cells a side, and all to so many.
POOLED_SIDE, MOST_POOLED = 12, 576
# Beside other numbers, a text's counts are folded into this many.
FOLDED_WORDS = 16
# How many numbers a pooled image, and a text, count for in the distance between observations.
IMAGE_WEIGHT, TEXT_WEIGHT = 16, 4

# The row of each entry, its column and its value.
Entries: TypeAlias = tuple[Indices, Columns | Indices, Vector]


class ImageTextFeatures(Features):
    """A constant, and then a block of features for each kind of part, as sparse rows.

    An image with a background has the features of `Foreground`, and a text has its `word_counts`
    at unit length. All other parts, with images pooled, go together into `RandomFourier`. The
    texts join them there too, so that a value can depend on a mission and a view at once.
    """

    kind = "image-text"

    def __init__(self, space: Space, sample: Batch, seed: int | None = None) -> None:
        """`sample` is a checked batch, or its codes."""
        self.space, self.compressor = space, Compressor(space)
        rows = self.compressor.rows(sample)
        self._foregrounds = [
            Foreground.fitted(rows[:, at : at + thumbnails.size], thumbnails)
            for _, thumbnails, at in self.compressor.images
        ]
        self._smooth = self._fitted_smooth(rows, seed) if self._has_smooth_part else None
        self._lay_out(self._default_size())

    @property
    def _has_smooth_part(self) -> bool:
        return bool(self.compressor.numeric) or None in self._foregrounds

    def _default_size(self) -> int:
        """It depends on the space alone, so that a user can build an agent before the warm-up."""
        images, texts = len(self.compressor.images), len(self.compressor.texts)
        others = FOREGROUND_FEATURES * images or SMOOTH_FEATURES * bool(self.compressor.numeric)
        return 1 + BUCKETS * texts + others

    def _lay_out(self, n_features: int) -> None:
        self.n_features = n_features
        self._smooth_at = 1 + BUCKETS * len(self.compressor.texts)
        first = self._smooth_at + (self._smooth.n_features if self._smooth else 0)
        pairs = zip(self.compressor.images, self._foregrounds, strict=True)
        still = [(at, foreground) for (_, _, at), foreground in pairs if foreground]
        each = (n_features - first) // max(len(still), 1)
        if each < 0 or (still and not 2 * WHOLE <= each <= 2**15):
            raise ValueError(f"{n_features:,} features do not fit the parts of {self.space}.")
        self._tables = [one.tables(at, first + i * each, each) for i, (at, one) in enumerate(still)]

    def _moving(self) -> list[tuple[Thumbnails, int]]:
        pairs = zip(self.compressor.images, self._foregrounds, strict=True)
        return [(thumbnails, at) for (_, thumbnails, at), foreground in pairs if not foreground]

    def _smooth_inputs(self, rows: Bytes) -> list[Matrix]:
        """The numbers, and then a matrix for each pooled image and each text."""
        words = self.compressor.words(rows)
        folded = words.reshape(*words.shape[:2], BUCKETS // FOLDED_WORDS, FOLDED_WORDS).sum(axis=2)
        images = [_pooled(rows[:, at : at + each.size], each) for each, at in self._moving()]
        return [self.compressor.numbers(rows), *images, *folded.swapaxes(0, 1).astype(float)]

    def _fitted_smooth(self, rows: Bytes, seed: int | None) -> RandomFourier:
        numbers, *others = self._smooth_inputs(rows)
        parts = [_as_vector(leaf.space) for leaf in self.compressor.numeric]
        own = moments(Tuple(parts), numbers) if parts else {"mean": [], "scale": []}
        weights = [IMAGE_WEIGHT] * len(self._moving()) + [TEXT_WEIGHT] * len(self.compressor.texts)
        # One scale for a whole image or text, so that its quiet entries stay quiet.
        scales = [
            np.full(each.shape[1], math.sqrt(max(each.var(axis=0).sum(), 1.0) / weight))
            for each, weight in zip(others, weights, strict=True)
        ]
        scale = np.concatenate([own["scale"], *scales])
        # Only what varies counts: most of a small grid, and often the text, never change.
        varying = np.sum(np.hstack([numbers, *others]).var(axis=0) / scale**2)
        return RandomFourier(
            Tuple(parts + [Box(0, np.inf, each.shape[1:], np.float64) for each in others]),
            n_features=SMOOTH_BESIDE_FOREGROUND if any(self._foregrounds) else SMOOTH_FEATURES,
            length_scale=length_scale_for(max(min(varying, len(scale)), 1.0)),
            mean=np.concatenate([own["mean"], *(each.mean(axis=0) for each in others)]),
            scale=scale,
            seed=seed,
        )

    def fits(self, space: Space) -> bool:
        """Whether it can read observations from `space`, whose bounds may be others."""
        return _layout(space) == _layout(self.space)

    def encode(self, observations: Batch) -> SparseRows:
        """The features of a checked batch, or of its codes."""
        rows = self.compressor.rows(observations)
        n, blocks = len(rows), self._blocks(rows)
        lengths = sum(np.bincount(row, minlength=n) for row, _, _ in blocks)
        bounds = np.append(0, np.cumsum(lengths))
        row, columns, values = (np.concatenate(each) for each in zip(*blocks, strict=True))
        order = np.argsort(row, kind="stable")
        parts = values[order], columns[order].astype(np.uint32), bounds[:-1], bounds[1:]
        return SparseRows(*parts, self.n_features)

    def _blocks(self, rows: Bytes) -> list[Entries]:
        n, each = len(rows), np.arange(len(rows))
        blocks: list[Entries] = [(each, np.zeros(n, np.int64), np.full(n, CONSTANT))]
        for index, counts in enumerate(self.compressor.words(rows).swapaxes(0, 1)):
            row, bucket = counts.nonzero()
            values = counts[row, bucket].astype(float)
            lengths = np.sqrt(np.bincount(row, values**2, minlength=n))
            blocks.append((row, 1 + index * BUCKETS + bucket, values / lengths[row]))
        if self._smooth:
            waves, d = (
                self._smooth.encode(np.hstack(self._smooth_inputs(rows))),
                self._smooth.n_features,
            )
            blocks.append(
                (each.repeat(d), np.tile(self._smooth_at + np.arange(d), n), np.ravel(waves))
            )
        for tables in self._tables:
            ends, columns = foreground_entries(rows, tables)
            row = each.repeat(np.diff(ends, prepend=0))
            blocks.append((row, columns, np.full(len(columns), tables.scale)))
        return blocks

    def code_encoding(self, code: Bytes, row: SparseRows) -> Callable[[], object]:
        """A call that fills a `row` with room for every feature from whatever `code` then holds."""
        data, columns, _, stop = row.parts
        if len(self._tables) == 1 and self._smooth_at == 1 and not self._smooth:
            (tables,) = self._tables
            data[0], columns[0], data[1:] = CONSTANT, 0, tables.scale
            room = new_marks(tables), np.zeros(tables.size, bool)
            return bind(_fill_one, (code.reshape(-1), tuple(tables), *room, columns, stop))

        def fill() -> None:
            values, indices, _, (n,) = self.encode(code[None]).parts
            data[:n], columns[:n], stop[0] = values, indices, n

        return fill

    def encoding(self, at: Matrix) -> None:
        """Its observations are not points."""

    @property
    def row_entries(self) -> int:
        return self.n_features // 4

    def _state(self) -> State:
        return {
            "n_features": self.n_features,
            "strides": np.array(self.compressor.strides, np.int64),
            "foregrounds": {
                str(i): one and one.export() for i, one in enumerate(self._foregrounds)
            },
            "smooth": self._smooth and self._smooth.export(),
        }

    def _restore(self, saved: Saved) -> None:
        strides = saved.array("strides", (len([*all_leaves(self.space)]),), np.int64)
        self.compressor, still = Compressor(self.space, strides.tolist()), saved.part("foregrounds")
        self._foregrounds = [
            Foreground.rebuild(still.part(str(i)), thumbnails) if still.has(str(i)) else None
            for i, (_, thumbnails, _) in enumerate(self.compressor.images)
        ]
        self._smooth = (
            RandomFourier.rebuild(saved.part("smooth")) if self._has_smooth_part else None
        )
        if self._smooth:
            none = self.compressor.rows([])
            if np.hstack(self._smooth_inputs(none)).shape[1] != n_dimensions(self._smooth.space):
                raise saved.error("smooth", "does not take the observations' numbers")
        self._lay_out(count("n_features", saved.value("n_features")))


def _layout(space: Space) -> dict[object, object]:
    return {keys: "text" if is_text(part) else part.shape for keys, part in all_leaves(space)}


def _as_vector(space: Space) -> Space:
    """A Discrete part stays one, since its values have no order."""
    return space if isinstance(space, Discrete) else Box(*limits(space), dtype=np.float64)


def _pooled(rows: Bytes, thumbnails: Thumbnails) -> Matrix:
    """The mean shade in each cell of a coarse grid on each plane."""
    _, planes, *sides = thumbnails.shape
    most = min(POOLED_SIDE, max(math.isqrt(MOST_POOLED // planes), 1))
    sums = rows.reshape(len(rows), *thumbnails.shape).sum(axis=1, dtype=np.float32) / 2
    for axis, side in enumerate(sides, 2):
        edges = np.arange(min(most, side) + 1) * side // min(most, side)
        sums = np.add.reduceat(sums, edges[:-1], axis, np.float64)
        sums /= np.diff(edges)[:, None] if axis == 2 else np.diff(edges)
    return np.asarray(sums.reshape(len(rows), math.prod(sums.shape[1:])))


@bindable
def _fill_one(bound: Bound) -> None:
    code, tables, marks, is_on, columns, stop = unbound(bound)
    stop[0] = find_foreground(code, Tables(*tables), marks, is_on, columns, 1)
