"""Files with seeded damage, and columns of odd types, are read or are refused in our own words."""

import datetime
import decimal
import gzip

import numpy as np
import pyarrow as pa
import pytest

import sketch_pe as spe
from tests.support.damage import damaged, outcome
from tests.support.logs import CUSTOMERS, customers, steps_of

TABLE = customers(6)
AS_JSON = {"orient": "records", "date_format": "iso"}
WITH_CHECKSUMS = {
    **dict.fromkeys(["csv.gz", "csv.bz2", "csv.xz", "csv.zip"], TABLE.to_csv),
    "xlsx": TABLE.to_excel,
}
WRITERS = WITH_CHECKSUMS | {
    "csv": TABLE.to_csv,
    "parquet": lambda path: TABLE.to_parquet(path, compression=None),
    "feather": lambda path: TABLE.to_feather(path, compression="uncompressed"),
    "json": lambda path: TABLE.to_json(path, **AS_JSON),
    "jsonl": lambda path: TABLE.to_json(path, lines=True, **AS_JSON),
}
ROLES = {"observations": "x", "actions": "a", "rewards": "r", "terminations": "end"}
HEADER = b"x,a,r,end,note\n"


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_damaged_file_is_refused_or_if_it_has_checksums_is_read_right(suffix, tmp_path):
    WRITERS[suffix](path := tmp_path / f"log.{suffix}")
    whole, want, refusals = path.read_bytes(), steps_of(spe.Log.from_table(path, **CUSTOMERS)), 0
    for seed in range(30):
        path.write_bytes(damaged(whole, np.random.default_rng(seed)))
        log = outcome(spe.Log.from_table, path, **CUSTOMERS)
        refusals += log is None
        assert log is None or suffix not in WITH_CHECKSUMS or steps_of(log) == want
    assert refusals > 5


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (gzip.compress(HEADER + b"1" * 2**25, 1), "line 2 has over"),
        (HEADER + b"1,0,1,1,o" + bytes(30) + b"k\n", "Line 2 .* damaged"),
        (b'{"x":' + b"[" * 10**5, "Line 1 .* not a JSON record"),
        (b'{"x": 1, "a": 0, "r": 1, "end": 1}\n[1]', "Line 2 .* not a JSON record"),
        (b'{"x":{"0":1,"1":2},"a":{"0":1},"r":{"0":1},"end":{"0":1,"1":1}}', "one value a row"),
    ],
    ids=["endless line", "zeroed bytes", "deep nesting", "no record", "JSON by column"],
)
def test_a_file_that_is_no_table_of_rows_is_refused(data, message, tmp_path):
    (tmp_path / "log").write_bytes(data)
    with pytest.raises(ValueError, match=message):
        spe.Log.from_table(tmp_path / "log", **ROLES)


@pytest.mark.parametrize(
    "column",
    [
        pa.nulls(2),
        pa.array(np.float16([1, 0])),
        pa.array([2**64 - 1, None], pa.uint64()),
        pa.array([b"\xff", None]),
        pa.array([["a"], []]),
        pa.array([[[1], [2]], [[1], None]]),
        pa.array([{}] * 2, pa.struct([])),
        pa.array([(1, 2, 3)] * 2, pa.month_day_nano_interval()),
        pa.array([datetime.time(1), None]),
        pa.array([2**31 - 1, 0], pa.date32()),
        pa.array([1, 0], pa.timestamp("s", "Nowhere")),
        pa.array([decimal.Decimal(10**30), 1]),
    ],
    ids=lambda column: str(column.type),
)
def test_a_column_of_any_type_in_any_role_gives_both_steps_or_is_refused(column):
    table = pa.table({"x": [1, 2], "a": [0, 1], "r": [1, 2], "end": [1, 1], "odd": column})
    for role in "observations", "actions", "rewards", "episodes", "time", "next_observations":
        log = outcome(spe.Log.from_table, table, **ROLES | {role: "odd"})
        assert log is None or log.steps == 2
