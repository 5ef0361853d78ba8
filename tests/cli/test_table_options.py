"""`sketch-pe compare` on a table takes what `Log.from_table` does, and columns as policies."""

import inspect
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sketch_pe as spe
from sketch_pe.cli import main
from sketch_pe.cli.logs import TableOptions, open_log

ROLES = {"observations": ["store", "size"], "actions": "offer", "rewards": "margin"}
ROLES |= {"episodes": "customer", "terminations": "left"}
# Each changes what the table means.
OPTIONS = {
    "time": "month",
    "categories": "store",
    "history": 1,
    "weights": "sampled",
    "durations": "days",
    "rewards": ["complaints", "margin"],
}


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Customers stay three months. Tea earns 1 more than ice, and brings a complaint."""
    monkeypatch.chdir(tmp_path)
    rng, n = np.random.default_rng(0), 900
    month, tea = np.arange(n) % 3, rng.random(n) < 0.5
    columns = {"customer": np.arange(n) // 3, "month": month, "left": month == 2}
    columns |= {"store": rng.choice([7, 20, 31], n), "size": month + rng.normal(0, 0.01, n)}
    columns |= {"offer": np.where(tea, "tea", "ice"), "margin": 2 + tea + rng.normal(0, 0.1, n)}
    columns |= {"complaints": 1.0 * tea, "sampled": rng.integers(1, 4, n), "days": 2}
    table = pd.DataFrame(columns | {"new": "tea", "plan: B?": "ice"})
    table.to_csv("log.csv", index=False)
    table[::-1].to_parquet("reversed.parquet")

    def run(source, *arguments, **options):
        for name, value in (ROLES | options).items():
            arguments += (f"--{name}={','.join(map(str, np.ravel(value)))}",)
        with pytest.raises(SystemExit) as stop:
            main(["compare", source, "--gamma=0.5", "--json", *arguments])
        out, err = capsys.readouterr()
        return json.loads(out)["results"] if stop.value.code == 0 else err

    return run


def test_every_option_of_from_table_has_a_flag_of_the_same_name():
    options = inspect.signature(spe.Log.from_table).parameters.keys()
    missing = options - set(TableOptions._fields)
    assert missing == {"table", "observation_space", "action_space"}


def test_columns_are_policies_on_rows_in_any_order(run):
    rows = run("reversed.parquet", "--policy=new", "--policy=plan: B?", time="month")
    values = {row["policy"]: row["value"] for row in rows}
    assert values["new"] == pytest.approx(3 * 1.75, abs=0.1)
    assert values["plan: B?"] == pytest.approx(2 * 1.75, abs=0.1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("option", OPTIONS)
def test_a_flag_gives_what_the_option_does_in_python(run, option):
    given = {option: OPTIONS[option]}
    source = "reversed.parquet" if option == "time" else "log.csv"
    log = spe.Log.from_table(source, **ROLES | given)
    wanted = spe.compare(log, {"new": "new"}, gamma=0.5, seed=0).records()
    assert run(source, "--policy=new", **given) == wanted


@pytest.mark.parametrize(
    ("source", "policy", "message"),
    [
        ("log.csv", "neww", "'neww'"),
        ("log.csv", "absent.npz", "absent.npz"),
        ("log.csv", "json:absent", "no attribute 'absent'"),
        ("CartPole-v1", "new", "--observations is for a table"),
    ],
)
def test_a_mistake_is_named(run, source, policy, message):
    assert message in run(source, f"--policy={policy}")


def test_a_minari_folder_needs_no_columns():
    folder = Path(__file__).parents[1] / "fixtures/logged-2/ring-v0"
    assert open_log(str(folder), TableOptions()).total_steps > 0
