"""A table that is a data frame, and frames of its kind for a policy to read."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketch_pe.core.arrays import Matrix
from sketch_pe.sources.logs.columns import Column, label_text, places
from sketch_pe.sources.logs.tables.parts import RowNames, TablePart, array_of, chunks_of, find


class Frame:
    """Keeps the frame as it was given, without copying its cells."""

    def __init__(self, given: Any) -> None:
        try:
            frame = nw.from_native(given)
        except TypeError:
            raise ValueError(
                "table must be a pandas, Polars or Arrow frame, or the path of a file or a folder, "
                f"not {type(given).__name__}. For arrays, use Log(...)."
            ) from None
        except nw.exceptions.DuplicateError as error:
            raise ValueError(f"The table's columns need names that differ. {error}") from error
        if frame.implementation.is_pandas():
            levels = [name for name in given.index.names if name not in (None, *given.columns)]
            given = given.reset_index(levels) if levels else given.copy(deep=False)
        elif frame.implementation.is_polars():
            given = given.clone()
        self._native, self._called = given, "The table"

    def parts(self, wanted: Sequence[Hashable]) -> Iterator[TablePart]:
        frame = nw.from_native(self._native)
        header = frame.collect_schema().names()
        found = {name: header[at] for name, at in find(header, wanted, self._called).items()}
        if isinstance(frame, nw.LazyFrame):
            # A query may give its rows in another order each time, so it is run only once.
            frame = frame.select(*dict.fromkeys(found.values())).collect()
            self._native = frame.to_native()
            self._called = "Collect a lazy frame to use a column as a policy. What was read of it"
        columns = {name: partial(_as_arrow, frame.get_column(own)) for name, own in found.items()}
        yield TablePart(len(frame), columns, RowNames(), typed=found)

    def like(self, table: pa.Table) -> object:
        """`table` as a frame of this one's kind, with its types wherever they hold the values."""
        own = nw.from_native(self._native)
        names = [own.columns[at] for at in find(own.columns, table.column_names, "").values()]
        if own.implementation.is_pyarrow():
            for at, source in enumerate(names):
                with suppress(pa.ArrowException):
                    kind = own.to_native().schema.field(source).type
                    table = table.set_column(at, table.field(at).name, table[at].cast(kind))
            return table
        if not own.implementation.is_pandas():
            frame = nw.from_arrow(table, backend=own.implementation)
            for name, source in zip(table.column_names, names, strict=True):
                with suppress(nw.exceptions.NarwhalsError, NotImplementedError):
                    frame = frame.with_columns(nw.col(name).cast(own.schema[source]))
            return frame.to_native()
        native = table.to_pandas()
        for name, source in zip(table.column_names, names, strict=True):
            kind = self._native[source].dtype
            with suppress(TypeError, ValueError):
                if hasattr(kind, "categories"):
                    held = {label_text(each): each for each in kind.categories}
                    native[name] = [held.get(label_text(each)) for each in native[name]]
                if not (kind == bool and native[name].hasnans):  # noqa: E721
                    native[name] = native[name].astype(kind)
        exact = {a: b for a, b in zip(table.column_names, names, strict=True) if str(b) == a}
        return native.rename(columns=exact)


def _as_arrow(series: nw.Series[Any]) -> list[pa.Array]:
    """Bins and other objects that Arrow has no plain type for come as their text."""
    if series.implementation.is_pandas():
        native = series.to_native()
        kind = getattr(native.dtype, "categories", native).dtype
        if kind.name.startswith("period"):
            native = native.astype(kind).dt.to_timestamp()
        elif kind.name.startswith("interval") or (native.dtype == "category" and kind == "O"):
            native = native.astype("category").cat.rename_categories(str)
        series = nw.from_native(native, series_only=True)
    try:
        if series.dtype == nw.Object and series.implementation.is_polars():
            return [array_of(series.to_list())]
        return chunks_of(series.to_arrow())
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        return [array_of(series.to_list())]


def as_lists(given: Any, names: Collection[str]) -> dict[str, list[object]]:
    """Some columns of any frame."""
    frame = nw.from_native(given, eager_only=True)
    found = find(frame.columns, names, "The frame").items()
    return {str(name): frame.get_column(frame.columns[at]).to_list() for name, at in found}


def renamed(given: Any, names: Sequence[str]) -> object:
    frame = nw.from_native(given, eager_only=True)
    return frame.rename(dict(zip(frame.columns, names, strict=True))).to_native()


def table_of(columns: Sequence[Column], cells: Matrix) -> pa.Table:
    """Cells as the values that they stand for."""
    arrays = [(column.path, _array(column, cells[:, at])) for column, at in places(columns)]
    return pa.table(_nested(arrays))


def _nested(arrays: Sequence[tuple[tuple[str, ...], pa.Array]]) -> dict[str, pa.Array]:
    nested = {}
    for name, group in groupby(arrays, lambda each: each[0][0]):
        inner = [(path[1:], array) for path, array in group]
        fields = _nested(inner) if inner[0][0] else {}
        struct = fields and pa.StructArray.from_arrays(list(fields.values()), list(fields))
        nested[name] = struct if fields else inner[0][1]
    return nested


def _array(column: Column, cells: Matrix) -> pa.Array:
    if column.shape:
        return pa.FixedSizeListArray.from_arrays(cells.ravel(), column.width)
    flat = cells[:, 0]
    if column.kind == "label":
        array = pa.array(column.labels).take(flat.astype(np.int64))
    elif column.spellings:
        known = pc.index_in(flat, pa.array(column.spellings.keys(), pa.float64()))
        array = pa.array(column.spellings.values()).take(known)
    elif column.kind in ("date", "duration"):
        array = pa.array(column.times(flat), from_pandas=True)
        if column.zone:
            array = pc.assume_timezone(array, column.zone, ambiguous="earliest")
    else:
        array = pa.array(flat, from_pandas=True).cast(pa.from_numpy_dtype(np.dtype(column.dtype)))
    if not column.categories:
        return array
    # Files of one folder may each know only some of the categories.
    values = [each for each in column.labels if each is not None]
    categories = pa.array(dict.fromkeys([*column.categories, *values]))
    with suppress(pa.ArrowException):
        codes = pc.index_in(array, categories.cast(array.type))
        return pa.DictionaryArray.from_arrays(codes, categories, ordered=column.is_ordered)
    return array
