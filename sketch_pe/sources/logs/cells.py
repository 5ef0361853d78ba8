"""A table's cells as numbers, however a spreadsheet spelled them."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketch_pe.sources.logs.rows import Naming

NUMBER = r"^[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?$"
# A comma or a point like this may as well separate thousands.
GROUPED = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0"}


class CellReader:
    """Reads the batches of one file, in which all numbers have the same decimal mark."""

    def __init__(self, naming: Naming) -> None:
        self._naming, self._decimal_comma = naming, False
        self._is_text: dict[str, bool] = {}

    def arrays(self, columns: Mapping[str, Sequence[Any]], first: int) -> dict[str, Any]:
        plain = {role: [_plain(each) for each in group] for role, group in columns.items()}
        for role, group in plain.items():
            if role != "episodes" and not self._decimal_comma:
                self._decimal_comma = any(map(_has_decimal_comma, group))
        arrays = {}
        for role, group in plain.items():
            parts = [self._column(role, index, each, first) for index, each in enumerate(group)]
            arrays[role] = np.hstack(parts)
        return arrays

    def _column(self, role: str, index: int, column: Any, first: int) -> Any:
        def require(valid: Any, rule: str) -> None:
            if (row := pc.index(pc.fill_null(valid, False), False).as_py()) >= 0:
                cell, value = self._naming.cell(role, first + row, index), column[row].as_py()
                state = (
                    "the cell is blank" if value in (None, "") else f"the value is {value!r:.60}"
                )
                raise ValueError(f"In {cell}, {state}. {rule}")

        require(pc.is_valid(column), "Fill it in, or drop that row.")
        if pa.types.is_nested(column.type):
            lengths = pc.list_value_length(column)
            require(pc.equal(lengths, lengths[0]), "Its length is not that of the first row's.")
            items = column.flatten()
            while pa.types.is_nested(items.type):
                items = items.flatten()
            return items.to_numpy(zero_copy_only=False).reshape(len(column), -1)
        if column.type == pa.string():
            require(pc.not_equal(column, ""), "Fill it in, or drop that row.")
            spelled = _respelled(column)
            numeric = pc.match_substring_regex(spelled, NUMBER)
            if not self._is_text.setdefault(role, _is_text(role, column)):
                require(numeric, "It must be a number.")
                if role == "episodes":
                    return column.cast(pa.int64()).to_numpy()[:, None]
                other = "." if self._decimal_comma else ","
                unclear = pc.match_substring(spelled, other)
                if self._decimal_comma:
                    unclear = pc.and_(unclear, pc.match_substring_regex(spelled, GROUPED))
                rule = f"Its {other!r} may mark decimals or thousands. Save numbers like 1234.5."
                require(pc.invert(unclear), rule)
                column = pc.replace_substring(spelled, ",", ".").cast(pa.float64())
        values = column.to_numpy(zero_copy_only=False)[:, None]
        if values.dtype.kind == "f" and role not in ("episodes", "rewards", "probabilities"):
            # A table's types say little, as a spreadsheet saves 1.0 as 1.
            with np.errstate(invalid="ignore"):
                whole = values.astype(np.int32)
            return whole if values.dtype == float and (whole == values).all() else values
        return values


def of_series(series: Any) -> Any:
    """A frame's column as an Arrow array. One that mixes types comes as text."""
    try:
        return series.to_arrow()
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return pa.array([None if cell is None else str(cell) for cell in series.to_list()])


def without_blank_rows(batch: Any) -> Any:
    if not batch.column(0).null_count and pc.all(_filled(batch.column(0))).as_py():
        return batch
    return batch.filter(functools.reduce(pc.or_, map(_filled, batch.columns)))


def first_filled(columns: Sequence[Any]) -> int | None:
    rows = (pc.index(_filled(column), True).as_py() for column in columns)
    return min((row for row in rows if row >= 0), default=None)


def _filled(column: Any) -> Any:
    return pc.fill_null(pc.not_equal(pc.utf8_trim_whitespace(column), ""), False)


def _plain(column: Any) -> Any:
    """As one array of numbers, of lists, or of trimmed text."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if pa.types.is_decimal(kind):
        return column.cast(pa.float64())
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return column
    if pa.types.is_nested(kind):
        return column
    return pc.utf8_trim_whitespace(column.cast(pa.string()))


def _respelled(column: Any) -> Any:
    lower = pc.replace_substring(pc.utf8_lower(column), "−", "-")
    words = pc.index_in(lower, pa.array(WORDS))
    return pc.coalesce(pa.array(WORDS.values()).take(words), lower)


def _is_text(role: str, column: Any) -> bool:
    """Episodes and actions may be labels. Among numbers, an action that is text is a mistake."""
    if role == "episodes":
        return not pc.all(pc.match_substring_regex(column, r"^(0|-?[1-9]\d{0,17})$")).as_py()
    numeric = pc.match_substring_regex(pc.utf8_lower(column), rf"{NUMBER}|^(true|false|−.*)$")
    return role == "actions" and 2 * pc.sum(numeric).as_py() <= len(column)


def _has_decimal_comma(column: Any) -> bool:
    if column.type != pa.string():
        return False
    cells = _respelled(column.filter(pc.match_substring(column, ",")))
    numeric, grouped = (pc.match_substring_regex(cells, form) for form in (NUMBER, GROUPED))
    return bool(pc.any(pc.and_not(numeric, grouped)).as_py())
