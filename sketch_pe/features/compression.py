"""Observations with images or text in them, packed into a few kilobytes each.

Steps are held by the thousand, for the warm-up, the tuning and the checks, and an Atari frame is
100 KB. A packed observation, or code, holds all that the default features read.
"""

import functools
import operator
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.spaces import (
    ARRAY_SPACES,
    Batch,
    Space,
    as_batch,
    is_text,
    n_dimensions,
    points,
    subspaces,
)
from sketch_pe.features.text import BUCKETS, word_counts
from sketch_pe.features.thumbnails import Bytes, Thumbnails, is_image

# A code is a matrix of bytes this wide, so that whatever keeps frames as bytes keeps codes so too.
LINE = 64
NO_DEFAULT = (
    "There are no default features for {space}. Pass as features= a function from a list of n "
    "observations to an (n, d) array. For a Sequence, that could be "
    "features=lambda batch: np.array([[1, len(each)] for each in batch]), and for a Graph, "
    "features=lambda batch: np.array([[1, *each.nodes.mean(axis=0)] for each in batch])."
)


class Leaf(NamedTuple):
    """A part of an observation that has no parts, with the keys that lead to it."""

    keys: tuple[Hashable, ...]
    space: Space

    def column(self, batch: Batch) -> Any:
        if not self.keys:
            return batch
        return [functools.reduce(operator.getitem, self.keys, each) for each in batch]


def all_leaves(space: Space, keys: tuple[Hashable, ...] = ()) -> Iterator[Leaf]:
    if not (parts := subspaces(space)):
        yield Leaf(keys, space)
    for key, part in parts.items():
        yield from all_leaves(part, (*keys, key))


def has_images_or_text(space: Space) -> bool:
    return any(is_image(leaf.space) or is_text(leaf.space) for leaf in all_leaves(space))


def require_encodable(space: Space) -> None:
    for leaf in all_leaves(space):
        if not (isinstance(leaf.space, ARRAY_SPACES) or is_text(leaf.space)):
            raise ValueError(NO_DEFAULT.format(space=leaf.space))


class Compressor:
    """A code holds an observation's numbers, then its words' counts, then its images' thumbnails.

    Attributes:
        code_space: The space of codes.
        images: Each image, with its thumbnails and where in a code they start.
    """

    def __init__(self, space: Space, strides: Sequence[int] | None = None) -> None:
        """`strides` has that of each leaf's thumbnails, or 0 where it is no image."""
        require_encodable(space)
        self.space, self.leaves = space, [*all_leaves(space)]
        if strides is None:
            strides = [_default_stride(leaf.space) for leaf in self.leaves]
        self.strides, pairs = list(strides), [*zip(self.leaves, strides, strict=True)]
        self.texts = [leaf for leaf in self.leaves if is_text(leaf.space)]
        self.numeric = [leaf for leaf, stride in pairs if not (stride or is_text(leaf.space))]
        self._words_at = 8 * sum(n_dimensions(leaf.space) for leaf in self.numeric)
        self.images: list[tuple[Leaf, Thumbnails, int]] = []
        size = self._words_at + BUCKETS * len(self.texts)
        for leaf, stride in pairs:
            if stride:
                if not (isinstance(leaf.space, Box) and len(leaf.space.shape) > 1 and stride > 0):
                    raise ValueError(f"{leaf.space} has no thumbnails of stride {stride}.")
                self.images.append((leaf, thumbnails := Thumbnails(leaf.space, stride), size))
                size += thumbnails.size
        # One line more where a code would have the shape of a frame.
        lines = -(-size // LINE)
        self._shape = (lines + (space.shape == (lines, LINE)), LINE)
        self.code_space = Box(0, 255, self._shape, np.uint8)

    def __call__(self, batch: Batch) -> list[Bytes]:
        """The codes of a checked batch, in a list, so that joining runs of steps copies none."""
        return list(batch if self._are_codes(batch) else self.rows(batch).reshape(-1, *self._shape))

    def _are_codes(self, batch: Batch) -> bool:
        return len(batch) > 0 and isinstance(batch[0], np.ndarray) and batch[0].shape == self._shape

    def rows(self, batch: Batch) -> Bytes:
        """A checked batch, or its codes, as a matrix with a code in each row."""
        if self._are_codes(batch):
            return np.asarray(batch).reshape(len(batch), -1)
        rows = np.zeros((len(batch), self._shape[0] * LINE), np.uint8)
        if not len(batch):
            return rows
        if self.numeric:
            columns = [points(leaf.space, leaf.column(batch)) for leaf in self.numeric]
            self.numbers(rows)[:] = np.hstack(columns)
        for index, leaf in enumerate(self.texts):
            self.words(rows)[:, index] = [*map(word_counts, leaf.column(batch))]
        for leaf, thumbnails, at in self.images:
            thumbnails.write(np.asarray(leaf.column(batch)), rows, at)
        return rows

    def one(self, observation: object) -> Bytes:
        """The code of one observation, which is checked here."""
        return self(as_batch(self.space, [observation]))[0]

    def numbers(self, rows: Bytes) -> Matrix:
        """A view of the numbers in `rows`."""
        return rows[:, : self._words_at].view(np.float64)

    def words(self, rows: Bytes) -> Bytes:
        """A view of the counts in `rows`, as (n, texts, BUCKETS)."""
        counts = rows[:, self._words_at : self._words_at + BUCKETS * len(self.texts)]
        return counts.reshape(len(rows), len(self.texts), BUCKETS)


def _default_stride(space: Space) -> int:
    return Thumbnails(space).stride if isinstance(space, Box) and is_image(space) else 0
