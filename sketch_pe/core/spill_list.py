"""A list that spills to disk, for steps that are passed over more than once."""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import IO, Generic, Self, TypeVar

Item = TypeVar("Item")

HELD_BYTES = 2**27


class SpillList(Generic[Item]):
    """Each read gives fresh copies. The file has no name, and only this object ever reads it."""

    def __init__(self, items: Iterable[Item] = ()) -> None:
        self._file: IO[bytes] = tempfile.SpooledTemporaryFile(HELD_BYTES)  # noqa: SIM115
        self._ends, self._lock = [0], threading.Lock()
        weakref.finalize(self, self._file.close)
        for item in items:
            self.append(item)

    def append(self, item: Item) -> None:
        with self._lock:
            self._file.seek(self._ends[-1])
            pickle.dump(item, self._file, protocol=5)
            self._ends.append(self._file.tell())

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> Item:
        with self._lock:
            self._file.seek(self._ends[index])
            item: Item = pickle.load(self._file)
        return item

    def __iter__(self) -> Iterator[Item]:
        return (self[index] for index in range(len(self)))

    def __reduce__(self) -> tuple[type[Self], tuple[list[Item]]]:
        return type(self), (list(self),)
