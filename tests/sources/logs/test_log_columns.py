"""What kind of column some cells make, and the states that follow from it."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from gymnasium.spaces import Box, Discrete, Tuple

import sketch_pe as spe
from tests.support.logs import CUSTOMERS, customers, steps_of, views_of

ONCE = {"observations": "x", "actions": "a", "rewards": "r", "terminations": "end"}


def decisions(x, **columns):
    return pd.DataFrame({"x": x, "a": 0, "r": 1, "end": True} | columns)


@pytest.fixture
def csv_log(tmp_path):
    def read(cells, separator=";", role="x", other="7", **options):
        rows = [{"x": "1", "r": "1", role: cell} for cell in cells]
        lines = [["x", "a", "r", "end", "w"]]
        lines += [[f'"{row["x"]}"', "0", f'"{row["r"]}"', "1", f'"{other}"'] for row in rows]
        (tmp_path / "log.csv").write_text("\n".join(map(separator.join, lines)), "utf-8")
        return spe.Log.from_table(tmp_path / "log.csv", **ONCE | {"weights": "w"} | options)

    return read


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1.250,50", "3", "1.000"], [1250.5, 3, 1000]),
        (["1,250.50", "1,000", "-2e-1"], [1250.5, 1000, -0.2]),
        (["1\u00a0250,5", "−3"], [1250.5, -3]),
        (["1'250.5", "+.5"], [1250.5, 0.5]),
        (["12,34,567", "1,000"], [1234567, 1000]),
        (["1.250", "0.950"], [1.25, 0.95]),
        (["$1,250.50", "($3.00)", "-$2"], [1250.5, -3, -2]),
        (["12,5 €", "3,00-"], [12.5, -3]),
        (["12.5%", "100 %"], [0.125, 1]),
        (["0:01:30", "2 days 01:00:00", "-1 days +23:59:58.5"], [90, 176_400, -1.5]),
    ],
)
def test_numbers_as_people_write_them(cells, numbers, csv_log):
    assert [step[4] for step in steps_of(csv_log(cells, role="r"))] == numbers


@pytest.mark.parametrize(
    ("cells", "separator"),
    [(["1.250", "950"], ","), (["1.250", "2.500"], ";"), (["1,250", "950"], ",")],
)
def test_a_mark_that_may_be_either_is_refused(cells, separator, csv_log):
    with pytest.raises(ValueError, match=r"column 'r', row 1 .* decimals or thousands"):
        csv_log(cells, separator, role="r")


@pytest.mark.parametrize(("other", "number"), [("0,5", 1125), ("0.5", 1.125)])
def test_another_column_shows_the_decimal_mark(other, number, csv_log):
    assert steps_of(csv_log(["1.125", "3"], role="r", other=other))[0][4] == number


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["north", " NA ", "", "None"], ["north", "NA", None, "None"]),
        (["1", "2", "3+", "3+"], ["1", "2", "3+", "3+"]),
        (["yes", "no", "maybe", "maybe"], ["yes", "no", "maybe", "maybe"]),
        (["2024-03-01", "NA"], [datetime(2024, 3, 1), None]),
        (["01/02/2024", "13/02/2024"], [datetime(2024, 2, 1), datetime(2024, 2, 13)]),
        (
            ["1/2/24 3:04 PM", "1/13/24 3:04 AM"],
            [datetime(2024, 1, 2, 15, 4), datetime(2024, 1, 13, 3, 4)],
        ),
        (["5-Mar-24", "March 6, 2024"], [datetime(2024, 3, 5), datetime(2024, 3, 6)]),
        (["2024-03-01T09:30:00.5+09:00"], [datetime(2024, 3, 1, 9, 30, 0, 500_000)]),
        ([str(2**60), str(2**60 + 1)], None),
    ],
)
def test_text_and_dates_reach_a_function_by_name(cells, values, csv_log):
    log = csv_log(cells)
    assert len({str(step[2]) for step in steps_of(log)}) == len(set(cells))
    assert values is None or views_of(log) == [{"x": each} for each in values]


def test_blank_numbers_reach_a_function_as_nan(csv_log):
    log = csv_log(["1.5", "", "NA", "#N/A", "null", "2.5"])
    np.testing.assert_equal(views_of(log), [1.5, *[np.nan] * 4, 2.5])
    assert [step[2] for step in steps_of(log)[:2]] == [[1.5, 0], [2, 1]]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024"], "row 1 .* day and month"),
        (["2024-02-01", "2024-02-30"], "row 2 .* must be a date"),
        (["2024-02-01", "2024-02-02", "soon"], "row 3 .* must be a date"),
        ([*map(str, range(99)), "#DIV/0!"], "row 100 .* categories="),
        ([f"{n} kg" for n in range(1001)], "1,001 different texts.* categories="),
    ],
)
def test_a_column_of_no_one_kind_is_refused(cells, message, csv_log):
    with pytest.raises(ValueError, match=message):
        csv_log(cells)


def test_categories_keeps_labels_as_they_are_written(csv_log):
    log = csv_log(["1.1", "1.10", "007", "7"], categories="x")
    assert [view["x"] for view in views_of(log)] == ["1.1", "1.10", "007", "7"]
    assert views_of(csv_log(["7.0", "7", "900"], categories="x")) == [7, 7, 900]
    assert views_of(csv_log(["7.001", "12"], categories="x", other="0,5")) == [7001, 12]
    assert views_of(csv_log(["9.99", "20"], categories="x")) == [9.99, 20]
    assert views_of(csv_log(["e\u0301", "\u00e9"])) == [{"x": "\u00e9"}] * 2
    with pytest.raises(ValueError, match="categories names 'r'"):
        csv_log(["1"], categories=["r"])


def test_a_curled_apostrophe_makes_no_other_label():
    table = decisions(["men’s", "men's"] * 50, a=["don’t", "go", "go", "don't"] * 25)
    log = spe.Log.from_table(table.assign(r=2 * (table.a != "go")), **ONCE)
    assert views_of(log) == [{"x": "men's"}] * 100
    for action in "don't", "don’t":
        result = spe.evaluate(log, spe.by_rows(lambda rows, own=action: own), gamma=1, seed=0)
        assert result.start_value == pytest.approx(2, abs=0.02)


def test_codes_are_numbers_in_a_text_file_and_text_where_a_frame_says_so(tmp_path):
    table, roles = decisions(["430", "12"], y="b"), ONCE | {"observations": ["x", "y"]}
    table.to_json(path := tmp_path / "log.jsonl", orient="records", lines=True)
    for more in {}, {"categories": "x"}:
        assert views_of(spe.Log.from_table(path, **roles | more))[0]["x"] == 430
        assert views_of(spe.Log.from_table(table, **roles | more))[0]["x"] == "430"


def test_huge_amounts_are_no_codes(csv_log):
    assert views_of(csv_log(["1e20", "3"])) == [1e20, 3]


def test_a_kind_is_decided_by_all_the_files(tmp_path):
    decisions([1, 2]).to_parquet(tmp_path / "1.parquet")
    decisions([None, None]).to_parquet(tmp_path / "2.parquet")
    decisions(["2", "A", "B", "A", "B"]).to_csv(tmp_path / "3.csv")
    views = views_of(spe.Log.from_table(tmp_path, **ONCE))
    assert [view["x"] for view in views] == ["1", "2", None, None, "2", "A", "B", "A", "B"]


def test_a_date_gives_its_cycles_by_its_own_clock():
    times = pd.date_range("2024-01-01 06:00", periods=500, freq="18h", tz="America/Lima")
    log = spe.Log.from_table(decisions(times), **ONCE)
    names = [each.name for each in log.reader.schema.entries]
    states = dict(zip(names, np.array([step[2] for step in steps_of(log)]).T, strict=True))
    assert states["x's weekday"].tolist() == times.weekday.tolist()
    assert states["x's hour (sine)"] == pytest.approx(np.sin(2 * np.pi * times.hour / 24), abs=1e-9)
    season = np.cos(2 * np.pi * (times.dayofyear - 1) / 365.25)
    assert states["x's season (cosine)"] == pytest.approx(season, abs=0.03)


@pytest.mark.parametrize("unit", ["s", "ms", "ns"])
def test_a_duration_is_its_seconds(unit):
    spans = pd.to_timedelta([90, 2], unit="s").as_unit(unit)
    log = spe.Log.from_table(decisions(spans, r=spans), **ONCE)
    assert [step[2:5:2] for step in steps_of(log)] == [(90, 90), (2, 2)]
    both = spe.Log.from_table(decisions(spans, y="a"), **ONCE | {"observations": ["x", "y"]})
    assert views_of(both)[0] == {"x": timedelta(seconds=90), "y": "a"}
    with pytest.raises(ValueError, match=r"'x' holds spans of time.* unit"):
        spe.Log.from_table(decisions(spans), **ONCE, durations="x")


def test_lists_and_structs():
    table = pl.DataFrame({"x": [{"v": [1.0, 2.5], "k": "a"}, {"v": None, "k": "b"}]})
    log = spe.Log.from_table(table.with_columns(a=0, r=1, end=True), **ONCE)
    assert log.observation_space == Tuple(
        [Box(-np.inf, np.inf, (2,), float), Discrete(2), Box(-np.inf, np.inf, (2,), float)]
    )
    frames = []
    spe.evaluate(log, spe.by_rows(lambda frame: frames.append(frame) or 0), gamma=1)
    assert frames[0].schema == table.schema
    assert frames[0]["x"][0] == table["x"][0]
    with pytest.raises(ValueError, match=r"column 'x', row 1, the list's length"):
        spe.Log.from_table(decisions([[1, 2], [3]]), **ONCE)


def test_a_blank_is_information_and_a_label_has_no_order():
    rng, n = np.random.default_rng(0), 3000
    kind, x, a = rng.integers(5, size=n), rng.normal(size=n), rng.integers(2, size=n)
    is_blank = rng.random(n) < 0.3
    gain = np.array([1, -1, 2, -2, 0.5])[kind] + np.where(is_blank, 3, x / 2)
    table = decisions(np.where(is_blank, np.nan, x), kind=np.array(list("ceadb"))[kind], a=a)
    log = spe.Log.from_table(table.assign(r=a * gain), **ONCE | {"observations": ["x", "kind"]})
    result = spe.evaluate(log, lambda seen: 1, gamma=1, seed=0)
    assert result.start_value == pytest.approx(gain.mean(), abs=0.05)
    assert result.value({"x": None, "kind": "d"}) == pytest.approx(1, abs=0.25)
    assert result.action_value({"x": 0, "kind": "d"}, 1) == pytest.approx(-2, abs=0.25)


@pytest.mark.parametrize("options", [{}, {"agent": "lstd"}], ids=["auto", "lstd"])
def test_the_loggers_values_are_by_label_and_outlive_saving(options, tmp_path):
    kinds = np.random.default_rng(0).choice(["b", "c", "a", None], 2000)
    pays = {"a": 3, "b": -1, "c": 1, None: 7}
    log = spe.Log.from_table(decisions(kinds, r=[pays[each] for each in kinds]), **ONCE)
    spe.save(tmp_path / "result", spe.evaluate(log, gamma=1, seed=0, **options))
    result = spe.load(tmp_path / "result")
    assert result.predict([{"x": each} for each in pays]) == pytest.approx([3, -1, 1, 7], abs=0.1)
    assert result.predict(pd.DataFrame({"y": 0, "x": ["c", "a"]})) == pytest.approx([1, 3], abs=0.1)
    assert result.value("b") == pytest.approx(-1, abs=0.1)
    with pytest.raises(ValueError, match="no row whose 'x' is 'd'"):
        result.value({"x": "d"})


def test_a_saved_result_holds_no_label_of_an_observation(tmp_path):
    log = spe.Log.from_table(decisions(["ann@mail.test", "bo"] * 50, r=[3, 1] * 50), **ONCE)
    spe.save(path := tmp_path / "result", spe.evaluate(log, lambda seen: 0, gamma=1, seed=0))
    spe.save(path, spe.load(path))
    with np.load(path) as arrays:
        assert "ann@" not in arrays["header"].item()
    assert spe.load(path).value("ann@mail.test") == pytest.approx(3, abs=0.05)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_state_with_every_kind_of_column_is_valued_as_it_was_shown(tmp_path):
    table = customers()
    log = spe.Log.from_table(table, **CUSTOMERS, history=1)
    result = spe.evaluate(log, lambda seen: "mail", gamma=0.9, seed=0)
    spe.save(tmp_path / "result", result)
    starts = table.groupby("customer").head(1)
    views = [views_of(log)[at] for at in starts.index]
    assert spe.load(tmp_path / "result").predict(starts) == pytest.approx(result.predict(views))
    assert result.predict(views).mean() == pytest.approx(result.start_value, abs=0.5)


@pytest.mark.parametrize(
    ("features", "message"), [("polynomial", "in an order"), (np.sin, "table of plain numbers")]
)
def test_features_that_would_misread_codes_are_refused(features, message):
    with pytest.raises(ValueError, match=message):
        spe.evaluate(spe.Log.from_table(customers(), **CUSTOMERS), gamma=0.9, features=features)


def test_signals_see_the_tables_own_cells():
    log = spe.Log.from_table(decisions(list("baa") * 100), **ONCE)
    result = spe.evaluate(log, gamma=1, signals=lambda step: 3.0 * (step.observation["x"] == "b"))
    assert result.start_value == pytest.approx(1, abs=0.02)


def test_shards_whose_labels_have_other_codes_are_not_merged():
    def learned(log):
        return spe.evaluate(log, gamma=1, agent="lstd", seed=0)

    first, second = (spe.Log.from_table(decisions(list(x) * 50), **ONCE) for x in ("aab", "abb"))
    with pytest.raises(ValueError, match="read differently"):
        learned(first).merge(learned(second))
    assert learned(first.split(seed=0)[0]).merge(learned(first.split(seed=0)[1])).steps == 150


def test_a_saved_result_of_the_first_version_reads_observations_as_it_did():
    result = spe.load(Path(__file__).parents[2] / "fixtures" / "table-1" / "log-estimate.npz")
    seen = {"day": "2024-01-20", "plan": "paid", "store": 430, "spend": None, "member": True}
    found = result.start_value, result.value(seen), result.action_value(seen, "call")
    assert found == pytest.approx((3.830307, 5.711567, 5.050161), abs=1e-5)
