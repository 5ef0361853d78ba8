"""A policy gets the table's own names and labels, however it is given."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import sketch_pe as spe
from tests.support.logs import CUSTOMERS, customers

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def rule(plan, store, spend):
    return "call" if plan == "paid" else "mail" if store == 430 or spend != spend else "none"


def of_frame(frame):
    return [rule(*row) for row in zip(frame.plan, frame.store, frame.spend, strict=True)]


def value(log, policy):
    return spe.evaluate(log, policy, gamma=0.8, seed=0).start_value


@pytest.mark.parametrize("in_a_file", [False, True])
@pytest.mark.parametrize("history", [0, 1])
def test_one_rule_in_every_form_has_one_value(in_a_file, history, tmp_path):
    table = customers(150).assign(new=of_frame).sample(frac=1, random_state=0)
    table.to_csv(tmp_path / "log.csv")
    log = spe.Log.from_table(
        tmp_path / "log.csv" if in_a_file else table, **CUSTOMERS, history=history
    )
    coder = make_column_transformer((OneHotEncoder(), ["plan", "store"]), remainder="passthrough")
    model = make_pipeline(coder, DecisionTreeClassifier(random_state=0))
    model.fit(table[["spend", "store", "plan"]], table.new)
    policies = {
        "column": "new",
        "rows": spe.by_rows(of_frame),
        "model": model,
        "predict": model.predict,
    }
    want = value(log, lambda seen: rule(seen["plan"], seen["store"], seen["spend"]))
    results = spe.compare(log, policies, gamma=0.8, seed=0)
    assert [each.value for each in results.values()] == pytest.approx([want] * 4, rel=1e-4)
    held_out = log.split(seed=0)[1]
    assert value(held_out, "new") == value(held_out, spe.by_rows(of_frame)) != want


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_the_frame_is_of_the_tables_own_kind_with_its_own_cells(convert):
    table = customers(limit := 20).assign(
        size=lambda rows: pd.Categorical(
            rows.offer, ["none", "unused", "mail", "call"], ordered=True
        ),
        code=lambda rows: rows.store.astype(str),
        said=lambda rows: np.where(rows.member, "Yes", "No"),
        wait=lambda rows: pd.to_timedelta(rows.margin, unit="h").dt.as_unit("us"),
        local=lambda rows: rows.day.dt.tz_localize("Europe/Paris"),
        date=lambda rows: rows.day.dt.date,
        count=lambda rows: (rows.customer % limit).astype(np.int16),
    )
    names = [*CUSTOMERS["observations"], "size", "code", "said", "wait", "local", "date", "count"]
    log, frames = spe.Log.from_table(convert(table), **CUSTOMERS | {"observations": names}), []
    value(log, spe.by_rows(lambda frame: frames.append(frame) or "call"))
    shown = next(each for each in frames if len(each) == len(table))
    assert len(frames) < 10
    want = convert(table[names])
    pd.testing.assert_frame_equal(shown, want) if convert is pd.DataFrame else None
    assert shown.equals(want)


def test_bins_and_numerals_are_labels_of_actions_too():
    dose = np.random.default_rng(0).uniform(0, 30, 600)
    table = pd.DataFrame({"x": 0, "bin": pd.cut(dose, [0, 10, 20, 30]), "r": dose // 10, "end": 1})
    table["text"] = np.array(["none", "20", "5"])[table.r.astype(int)]
    table["size"] = pd.Categorical.from_codes(table.r.astype(int), ["small", "medium", "large"])

    def scored(actions, action):
        log = spe.Log.from_table(
            table, observations="x", actions=actions, rewards="r", terminations="end"
        )
        return value(log, lambda x: action)

    assert scored("bin", pd.Interval(20, 30)) == pytest.approx(2, abs=0.02)
    assert scored("text", 5) == scored("text", "5") == pytest.approx(2, abs=0.02)
    with pytest.raises(ValueError, match="Return the label itself"):
        scored("size", 2)


def test_a_function_of_numbers_gets_the_tables_own():
    table, seen = customers(), set()
    log = spe.Log.from_table(table, **CUSTOMERS | {"observations": "store"}, history=1)
    spe.evaluate(log, spe.by_rows(lambda frame: seen.update(frame.store) or "call"), gamma=0.5)
    assert seen == {7001, 12, 430}
    offers = {7001: "call", 12: "mail", 430: "none"}
    assert value(log, lambda store: offers[store]) == value(
        log, spe.by_rows(lambda f: f.store.map(offers))
    )


def test_a_model_that_was_fitted_on_an_array():
    x = np.random.default_rng(0).normal(size=(400, 2))
    log = spe.Log(
        observations=x,
        actions=[0, 1] * 200,
        rewards=x[:, 1] * ([0, 1] * 200),
        terminations=[1] * 400,
    )
    model = DecisionTreeClassifier(max_depth=1).fit(x, 1 * (x[:, 1] > 0))
    assert value(log, model) == value(log, lambda seen: int(seen[1] > 0))


def test_a_column_that_varies_at_one_state_is_a_random_policy():
    table = pd.DataFrame(
        {"x": 0, "a": [0, 1] * 500, "r": [0, 8] * 500, "end": 1, "new": [1, 0, 0, 0] * 250}
    )
    log = spe.Log.from_table(table, observations="x", actions="a", rewards="r", terminations="end")
    assert value(log, "new") == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize("is_smooth", [True, False])
def test_a_column_is_silent_on_an_observation_that_is_in_no_row(is_smooth):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 4))
    table = pd.DataFrame(
        {"x": x[:, :3].ravel(), "next": x[:, 1:].ravel(), "a": rng.integers(2, size=1500)}
    )
    table = table.assign(
        r=table.a * table.x, new=1 * (np.sin(table.x * (1 if is_smooth else 1e6)) > 0)
    )
    log = spe.Log.from_table(
        table, observations="x", next_observations="next", actions="a", rewards="r"
    )
    result = spe.evaluate(log, "new", gamma=0.8, seed=0)
    assert ("is in no row" in str(result.problem)) != is_smooth
    if is_smooth:
        assert result.start_value == pytest.approx(
            value(log, lambda x: int(np.sin(x) > 0)), rel=0.02
        )


def test_a_column_is_read_from_the_table_as_it_was(tmp_path):
    table = customers().assign(new=of_frame)
    table.to_csv(tmp_path / "log.csv")
    logs = [spe.Log.from_table(each, **CUSTOMERS) for each in (table, tmp_path / "log.csv")]
    want = value(logs[0], "new")
    table.sort_values("margin", inplace=True)
    table.to_csv(tmp_path / "log.csv", index=False)
    assert value(logs[0], "new") == want
    with pytest.raises(ValueError, match="has changed since it was read"):
        value(logs[1], "new")


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("ofer", "Did you mean 'offer'"),
        ("plan", r"column 'plan', row \d+, the cell is blank"),
        (spe.by_rows(lambda frame: ["call"] * 3), "gave 3 actions for a frame of"),
        (spe.by_rows(lambda frame: frame.plan), "each row needs one of"),
        (DecisionTreeClassifier().fit(pd.DataFrame({"margin": [0]}), ["call"]), r"\['margin'\]"),
        (DecisionTreeClassifier().fit([[0]], ["call"]), "fitted on 1 columns with no names"),
    ],
)
def test_a_policy_that_does_not_fit_the_table_is_refused(policy, message):
    with pytest.raises(ValueError, match=message):
        value(spe.Log.from_table(customers(), **CUSTOMERS), policy)
