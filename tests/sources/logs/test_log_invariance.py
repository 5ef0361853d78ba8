"""Properties: how a table is ordered, named and saved makes no difference to its log."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import sketch_pe as spe
from sketch_pe.sources.logs import rows as stored
from tests.support.logs import CUSTOMERS, customers, steps_of, views_of

seeds = pytest.mark.parametrize("seed", range(4))
WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "tsv": lambda table, path: table.to_csv(path, sep="\t", na_rep="", quoting=2),
    "txt": lambda table, path: table.to_csv(path, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "us.csv": lambda table, path: table.to_csv(path, date_format="%m/%d/%Y %I:%M %p"),
    **dict.fromkeys(["csv.gz", "csv.bz2", "csv.xz", "csv.zip"], pd.DataFrame.to_csv),
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
    "xlsx": pd.DataFrame.to_excel,
    "json": lambda table, path: table.to_json(path, orient="records", date_format="iso", indent=1),
    **dict.fromkeys(
        ["jsonl", "jsonl.gz"],
        lambda table, path: table.to_json(path, orient="records", lines=True, date_format="iso"),
    ),
}


def read(table, **changes):
    return spe.Log.from_table(table, **CUSTOMERS | changes)


def assert_same(log, other):
    assert log.observation_space == other.observation_space
    assert steps_of(log) == steps_of(other)


@seeds
@pytest.mark.parametrize("history", [0, 2])
def test_shuffled_rows_that_have_a_time(seed, history, monkeypatch):
    table = customers(seed=seed)
    log = read(table, history=history)
    assert log.steps == len(table)
    monkeypatch.setattr(stored, "BLOCK_ENTRIES", 1)
    assert_same(log, read(table.sample(frac=1, random_state=seed), history=history))
    assert_same(log, read(table[::-1], history=history))
    assert_same(log, read(table, time=None, history=history))


@seeds
def test_renamed_labels(seed):
    table, rng = customers(seed=seed), np.random.default_rng(seed)
    renamed = table.copy()
    for name, new in ("plan", ["z", "1 a", "NA"]), ("store", [3, 90_000, 17]):
        renamed[name] = table[name].map(
            dict(zip(table[name].dropna().unique(), rng.permutation(new), strict=False))
        )
    assert_same(read(table), read(renamed))


@seeds
def test_reordered_and_further_columns(seed):
    table = customers(seed=seed)
    other = table.assign(note="x").sample(frac=1, axis=1, random_state=seed)
    assert_same(read(table), read(other))


@pytest.mark.parametrize("suffix", WRITERS)
def test_any_file_format(suffix, tmp_path):
    table, path = customers(seed=len(suffix)), tmp_path / f"log.{suffix}"
    WRITERS[suffix](table, path)
    assert_same(read(table), read(path))
    assert views_of(read(table)) == views_of(read(path))


@seeds
def test_rows_dealt_out_to_files_of_any_formats(seed, tmp_path):
    table, rng = customers(seed=seed, n=150), np.random.default_rng(seed)
    suffixes = rng.choice(list(WRITERS), 3, replace=False)
    for suffix, rows in table.groupby(rng.choice(suffixes, len(table))):
        WRITERS[suffix](rows.reset_index(drop=True), tmp_path / f"part.{suffix}")
    assert_same(read(table), read(tmp_path))


@pytest.mark.parametrize("columns", [["plan"], ["store", "member"], ["offer"], ["day"]])
def test_partitions(columns, tmp_path):
    table = customers()
    table.to_parquet(tmp_path / "log", partition_cols=columns)
    assert_same(read(table), read(tmp_path / "log"))


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda table: pl.from_pandas(table).lazy(),
        lambda table: pl.from_pandas(table).with_columns(
            pl.col("plan", "offer").cast(pl.Categorical)
        ),
        lambda table: table.convert_dtypes(),
        lambda table: table.assign(offer=table.offer.str.encode("utf-8"), day=table.day.dt.date),
        lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
        lambda table: table.astype(object),
        lambda table: table.astype(
            dict.fromkeys(["plan", "store", "offer", "day"], "category")
        ).astype({"day": "M8[s]"}),
        lambda table: table.astype({"spend": str, "day": str, "margin": str, "left": str}),
        lambda table: table.set_index(["customer", "day"]),
        lambda table: table.assign(day=table.day.dt.tz_localize("Asia/Tokyo")),
    ],
)
def test_any_frame_and_any_types(convert):
    assert_same(read(customers()), read(convert(customers())))
