"""Dates and durations that are written as text. DuckDB parses the dates, given them as data."""

from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketch_pe.core.arrays import Mask, Vector
from sketch_pe.core.checks import missing_extra
from sketch_pe.sources.logs.columns import Numbers
from sketch_pe.sources.logs.tables.pieces import mask

ISO = r"^\d{4}[-/]\d\d?[-/]\d\d?([ T]\d.*)?$"
CLOCK = r"(,? \d\d?:\d\d.*)?$"
NUMERIC = r"\d\d?[/-]\d\d?[/-](\d\d|\d{4})|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"
WORDED = r"\d\d?[ -][A-Za-z]{3,9}[ -](\d\d|\d{4})|[A-Za-z]{3,9} \d\d?, \d{4}|\d{4}\.\d\d\.\d\d"
MONTH = r"\d{4}-\d\d|\d\d?/\d{4}|[A-Za-z]{3,9}[ -]\d{4}"
OFFSET = r"(:\d\d(\.\d+)?) ?(Z|UTC|[-+]\d\d(:?\d\d)?)$"
TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
YEARS = ("%y", "%Y")
UNMISTAKABLE = [
    *(f"%d{gap}{month}{gap}{year}" for gap, month, year in product(" -", ("%b", "%B"), YEARS)),
    *("%d.%m.%y", "%d.%m.%Y"),
    *("%b %d %Y", "%B %d %Y", "%Y.%m.%d", "%Y-%m", "%m/%Y", "%b %Y", "%B %Y", "%b-%Y"),
]
# A column must fit just one of these orders.
ORDERS = (
    [f"%d{gap}%m{gap}{year}" for gap, year in product("/-", YEARS)] + UNMISTAKABLE,
    [f"%m{gap}%d{gap}{year}" for gap, year in product("/-", YEARS)] + UNMISTAKABLE,
    ["%y-%m-%d", *UNMISTAKABLE],
)
QUERY = """
    select
        coalesce(try_cast(iso as timestamptz)::timestamp, try_strptime(other, $formats)),
        coalesce(try_cast(clock as timestamp), try_strptime(other, $formats))
    from texts
"""
DURATION = (
    r"^(?:(?P<days>-?\d+) days?,? \+?)?(?P<sign>-?)(?P<hours>\d+):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?$"
)


class Dates(NamedTuple):
    """Each text's instant, and what its own clock showed. NaT where it is no date.

    Attributes:
        are_unclear: Where day and month may be either way round, and no other text settles that.
    """

    instants: Numbers
    clocks: Numbers
    are_unclear: Mask


def look_like_dates(texts: pa.Array, *, or_months: bool) -> Mask:
    other = f"^({NUMERIC}|{WORDED}{f'|{MONTH}' * or_months}){CLOCK}"
    return mask(pc.match_substring_regex(pc.utf8_trim_whitespace(texts), f"{ISO}|{other}"))


def dates(texts: pa.ChunkedArray) -> Dates:
    try:
        import duckdb
    except ImportError as error:
        raise missing_extra("tables") from error

    is_iso = pc.match_substring_regex(texts, ISO)
    is_other = look_like_dates(texts, or_months=True) & ~mask(is_iso)
    iso = pc.if_else(is_iso, texts, None)
    other = pc.replace_substring(pc.if_else(is_other, texts, None), ",", "")
    clock = pc.replace_substring_regex(iso, OFFSET, r"\1")
    found = []
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.execute("set TimeZone = 'UTC'")
        database.register("texts", pa.table({"iso": iso, "clock": clock, "other": other}))
        for order in ORDERS if is_other.any() else ORDERS[:1]:
            formats = [day + time for day, time in product(order, TIMES)]
            table: pa.Table = database.sql(QUERY, params={"formats": formats}).to_arrow_table()
            found.append([each.to_numpy().astype("M8[us]") for each in table.columns])
    failures = [int(np.isnat(instants).sum()) for instants, _ in found]
    best, *others = (each for each, n in zip(found, failures, strict=True) if n == min(failures))
    differ = [abs(each[0] - best[0]) > 0 for each in (best, *others)]
    return Dates(best[0], best[1], np.logical_or.reduce(differ))


def durations(texts: pa.Array) -> Vector:
    """The seconds in texts such as 1:30:00, or pandas' "2 days 01:30:00". NaN for others."""
    texts = pc.utf8_trim_whitespace(texts)
    parts = pc.extract_regex(
        pc.replace_substring_regex(texts, r"^(-?\d+ days)$", r"\1 0:00"), DURATION
    )
    days, sign, *clock = parts.flatten()
    days, hours, minutes, seconds = (
        pc.if_else(pc.equal(each, ""), "0", each).cast(pa.float64()).to_numpy(zero_copy_only=False)
        for each in (days, *clock)
    )
    signs = np.where(mask(pc.equal(sign, "-")), -1, 1)
    return np.asarray(86_400 * days + signs * (3600 * hours + 60 * minutes + seconds))
