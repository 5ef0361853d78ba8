"""A list that spills to disk, for steps that are passed over more than once."""

import mmap
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import IO, Generic, Self, TypeVar

from sketch_pe.core.checks import memory_limit

Item = TypeVar("Item")

# A list holds so many bytes in memory, and at most this share of the memory limit.
HELD_BYTES, HELD_SHARE = 2**27, 1 / 16


class SpillList(Generic[Item]):
    """Each read gives fresh copies. The file has no name, and only this object ever reads it.

    A read never moves the file's position, which threads and forked processes share.
    """

    def __init__(self, items: Iterable[Item] = ()) -> None:
        # Each item's bytes, or where they lie in the file.
        self._items: list[bytes | range] = []
        self._room = min(HELD_BYTES, HELD_SHARE * memory_limit())
        for item in items:
            self.append(item)

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def append(self, item: Item) -> None:
        pickled = pickle.dumps(item, protocol=5)
        self._room -= len(pickled)
        if self._room >= 0:
            self._items.append(pickled)
            return
        start = self._file.tell()
        self._file.write(pickled)
        self._file.flush()
        self._items.append(range(start, start + len(pickled)))

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> Item:
        if isinstance(held := self._items[index], range):
            skipped = held.start % mmap.ALLOCATIONGRANULARITY
            size, offset = skipped + len(held), held.start - skipped
            with mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ, offset=offset) as at:
                held = at[skipped:]
        item: Item = pickle.loads(held)
        return item

    def __iter__(self) -> Iterator[Item]:
        return (self[index] for index in range(len(self)))

    def __reduce__(self) -> tuple[type[Self], tuple[list[Item]]]:
        return type(self), (list(self),)
