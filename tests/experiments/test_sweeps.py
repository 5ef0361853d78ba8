import errno
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import sketch_pe as spe
from sketch_pe.core.outputs import LEDGER
from sketch_pe.experiments.reports import charts
from sketch_pe.experiments.studies.parse import read_study
from sketch_pe.experiments.work.scores import RunningMeans
from sketch_pe.experiments.work.store import Store
from tests.support.studies import SMALL, read_csv, task_files

FIXTURE = Path(__file__).parents[1] / "fixtures" / "sweep-1"
OWN_FIXTURE = FIXTURE.with_name("sweep-2")


def sweep(out, **changes):
    return spe.sweep(SMALL | changes, out=out, workers=1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_row_is_what_evaluate_gives_with_its_seed(tmp_path, no_plots):
    sweep(tmp_path, runs=1, divide_by_l1_norm="alpha")
    env = gym.make(SMALL["env"])
    truth = spe.true_values(env, n_states=20, n_rollouts=4, seed=0)
    rows = read_csv(tmp_path / "study.csv")
    assert len(rows) == 6
    for row in rows:
        options = {name: float(row[name]) for name in ("alpha", "lambda_", "xi", "k") if row[name]}
        if "alpha" in options:
            options["alpha"] /= 10  # ten tilings
        common = {"agent": row["agent"], "agent_kwargs": options, "seed": int(row["seed"])}
        curve = [
            truth.rmse(spe.evaluate(env, steps=steps, features="tiles", **common))
            for steps in (50, 100, 150, 200)
        ]
        assert_allclose(float(row["final_rmse"]), curve[-1], rtol=1e-5)
        assert_allclose(float(row["mean_rmse"]), np.mean(curve), rtol=1e-5)


def test_the_summary_and_sensitivity_follow_from_the_tidy_rows(tmp_path, no_plots):
    result = sweep(tmp_path)
    errors = {}
    for row in read_csv(tmp_path / "study.csv"):
        if row["label"] == "td":
            setting = float(row["alpha"]), float(row["lambda_"])
            errors.setdefault(setting, []).append(float(row["mean_rmse"]))
    best = min(errors, key=lambda setting: np.mean(errors[setting]))
    td = result.summary[0]
    assert (td["alpha"], td["lambda_"]) == best
    assert_allclose(td["mean_rmse"], np.mean(errors[best]), rtol=1e-6)
    assert_allclose(td["mean_rmse_stderr"], stats.sem(errors[best]), rtol=1e-4)

    curve = [row for row in read_csv(result.folder / "sensitivity.csv") if row["option"] == "alpha"]
    wanted = [min(np.mean(errors[alpha, each]) for each in (0.5, 0.9)) for alpha in (0.003, 0.03)]
    assert_allclose([float(row["mean_rmse"]) for row in curve], wanted, rtol=1e-6)


def test_winners_are_reported_on_fresh_runs(tmp_path, no_plots):
    result = sweep(tmp_path, selection_runs=2)
    rows = [row for row in read_csv(tmp_path / "study.csv") if row["label"] == "td"]
    selecting, reported = ([r for r in rows if r["stage"] == s] for s in ("selection", "report"))
    assert (len(selecting), len(reported)) == (2 * 4, 3)
    assert not {row["seed"] for row in selecting} & {row["seed"] for row in reported}
    mean = np.mean([float(row["mean_rmse"]) for row in reported])
    assert_allclose(result.summary[0]["mean_rmse"], mean, rtol=1e-6)
    seeds = json.loads((tmp_path / "study.json").read_text())["seeds"]
    assert seeds["report"] == [int(row["seed"]) for row in reported]


def test_select_from_ignores_early_errors(tmp_path, no_plots):
    agent = {"name": "td", "alpha": {"geomspace": [0.01, 0.1, 15]}, "lambda_": 0.9}
    study = {"agent": agent, "steps": 4000, "checkpoints": 20, "runs": 1}
    whole, late = (sweep(tmp_path, **study, select_from=start).summary[0] for start in (0, 0.95))
    assert (whole["late_rmse"], late["late_rmse"]) == (whole["mean_rmse"], late["final_rmse"])
    rows = read_csv(tmp_path / "study.csv")
    assert late["alpha"] == float(min(rows, key=lambda row: float(row["final_rmse"]))["alpha"])
    assert late["alpha"] != whole["alpha"]


def test_diverged_settings_stay_in_the_counts(tmp_path):
    agents = [{"name": "td", "alpha": [0.01, 1e6]}, {"name": "td", "label": "wild", "alpha": 1e6}]
    tame, wild = sweep(tmp_path, agent=agents).summary
    assert (tame["alpha"], tame["diverged_settings"], tame["diverged_runs"]) == (0.01, 2, 0)
    assert (wild["runs"], wild["diverged_runs"]) == (3, 3)
    assert np.isnan(wild["mean_rmse"])
    rows = read_csv(tmp_path / "study.csv")
    assert len(rows) == 3 * (4 + 2)
    assert all((row["diverged"] == "True") == (row["alpha"] == "1000000") for row in rows)


class PlainTD:
    def __init__(self, n_features, alpha, start=0.0):
        self.n_features, self.alpha, self.weights = n_features, alpha, np.full(n_features, start)

    def update(self, t):
        for x, reward, discount, x_next in zip(t.x, t.reward, t.discount, t.x_next, strict=True):
            self.weights += self.alpha * (reward + (discount * x_next - x) @ self.weights) * x

    def predict(self, x):
        return x @ self.weights


def test_one_rule_says_whether_any_learner_has_diverged(tmp_path, no_plots):
    alphas = {"alpha": [0.1, 1, 3, 3.5, 4, 5, 50]}
    agents = [{"name": PlainTD} | alphas, {"name": "td", "lambda_": 0} | alphas]
    agents.append({"name": PlainTD, "label": "optimist", "alpha": 0.1, "start": 1e9})
    study = {"env": "sketch_pe/BoyanChain-v0", "agent": agents, "steps": 200, "runs": 2}
    *_, optimist = spe.sweep(study, out=tmp_path, workers=1).summary
    rows = read_csv(tmp_path / "study.csv")
    own, built_in = ([r["diverged"] for r in rows if r["label"] == x] for x in ("PlainTD", "td"))
    assert own == built_in
    assert [own[0], own[5], own[6]] == ["False", "True", "True"]
    # It is far from the true values, but no further than it began.
    assert (optimist["diverged_runs"], optimist["final_rmse"] > 1e6) == (0, True)


def test_a_setting_that_ever_diverged_ranks_after_those_that_never_did():
    tally = RunningMeans(3)
    for run in ([1, 9, np.nan], [np.nan, 7, np.nan], [3, 8, np.nan]):
        tally.add(np.array(run))
    assert list(tally.ranking()) == [1, 0, 2]
    assert_allclose(tally.mean, [2, 8, np.nan])
    assert_allclose(tally.stderr, [stats.sem([1, 3]), stats.sem([9, 7, 8]), np.nan])


def test_only_new_or_damaged_tasks_are_computed(tmp_path, no_plots):
    assert sweep(tmp_path).computed == 1 + 3 * 2
    table = (tmp_path / "study.csv").read_bytes()
    assert sweep(tmp_path, runs=4).computed == 2
    assert sweep(tmp_path, agent=SMALL["agent"][0]).computed == 0
    for damage in (lambda text: text[:50], lambda text: text.replace('"cpu_seconds":', '"x":')):
        for path in task_files(tmp_path):
            path.write_text(damage(path.read_text()))
        assert sweep(tmp_path, runs=4).computed == 1 + 4 * 2
    sweep(tmp_path)
    assert (tmp_path / "study.csv").read_bytes() == table


@pytest.mark.parametrize("files", [4, 7], ids=["among the tasks", "at the tables"])
def test_a_full_disk_loses_nothing_finished(tmp_path, monkeypatch, no_plots, files):
    room = iter(range(files))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match="No space"):
            sweep(tmp_path / "full")
    assert len([path for path in tmp_path.rglob("*") if path.is_file()]) == files
    assert sweep(tmp_path / "full").computed == 7 - files
    sweep(tmp_path / "roomy")
    assert read_csv(tmp_path / "full/study.csv") == read_csv(tmp_path / "roomy/study.csv")


def test_format_1_still_opens(tmp_path, no_plots):
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True)
    result = spe.sweep(tmp_path / "study.toml", out=tmp_path, workers=1)
    assert result.computed == 0
    stored = [json.loads(path.read_text()) for path in task_files(tmp_path)]
    (winner,) = [
        each["result"]["rmse"][0] for each in stored if len(each["result"].get("rmse", ())) == 1
    ]
    assert result.summary[0]["final_rmse"] == winner[-1]
    assert json.loads((tmp_path / "study.json").read_text())["task_versions"] == [
        stored[0]["result"]["versions"]
    ]


def test_a_finished_study_is_reported_again_only_if_something_has_changed(tmp_path, monkeypatch):
    def is_drawn(**changes):
        drawn.clear()
        assert sweep(tmp_path, **changes).folder.name == "study"
        return bool(drawn)

    drawn = []
    monkeypatch.setattr(charts, "draw_charts", lambda *arguments: drawn.append(arguments))
    assert [is_drawn(), is_drawn()] == [True, False]
    table = (tmp_path / "study/curves.csv").read_bytes()
    (tmp_path / "study/curves.csv").unlink()
    assert [is_drawn(), is_drawn()] == [True, False]
    assert (tmp_path / "study/curves.csv").read_bytes() == table
    # Another study that shares the folder renews the tasks, so this one computes nothing.
    shutil.rmtree(tmp_path / "tasks")
    sweep(tmp_path, title="Another")
    assert [is_drawn(), is_drawn()] == [True, False]
    monkeypatch.setattr(
        "sketch_pe.experiments.reports.folder.package_digest", lambda _: "a later release"
    )
    assert [is_drawn(), is_drawn()] == [True, False]


def test_an_edited_table_outlives_the_ledger(tmp_path, no_plots):
    (sweep(tmp_path, runs=1).folder / "summary.md").write_text("My notes")
    (tmp_path / LEDGER).unlink()
    assert sweep(tmp_path, runs=1).folder.name == "study-2"
    assert (tmp_path / "study/summary.md").read_text() == "My notes"


@pytest.mark.parametrize(("version", "name"), [("1", "study"), ("2", "study-2")])
def test_a_ledger_in_format_1_says_which_files_are_ours(own_folder, no_plots, version, name):
    shutil.copytree(OWN_FIXTURE, ".", dirs_exist_ok=True)
    Path("study.json").unlink()
    Path(LEDGER).write_text(Path(LEDGER).read_text().replace("\n1 ", f"\n{version} "))
    assert spe.sweep("study.toml", out=".", workers=1).folder.name == name


def test_a_stored_task_of_the_users_code_holds_until_its_file_changes(own_folder):
    shutil.copytree(OWN_FIXTURE, ".", dirs_exist_ok=True)
    stored = [json.loads(path.read_text()) for path in task_files(Path())]
    (stored,) = [each for each in stored if "files" in each["result"]]
    study, store = read_study("study.toml"), Store(Path())
    ((task,),) = study.tasks("report", study.whole_grids())
    # These two hashes go by the version of Python and of sketch_pe, as they should.
    task.grid.agent.code = stored["task"]["grid"]["agent"]["code"]
    observed = replace(task.grid.observed, outputs=stored["task"]["grid"]["observed"])
    task = replace(task, grid=replace(task.grid, observed=observed))
    assert (store.missing([task]), store.read(task)) == ([], stored["result"])
    Path("alpha.txt").write_text("0.2")
    assert store.missing([task]) == [task]


def test_tables_from_a_release_with_no_ledger_are_replaced_by_their_own_study(tmp_path, no_plots):
    folders = [sweep(tmp_path, runs=runs).folder for runs in (1, 2)]
    (tmp_path / LEDGER).unlink()
    for path in tmp_path.glob("*.json"):
        record = json.loads(path.read_text())
        del record["sources"], record["contents"]
        path.write_text(json.dumps(record))
    assert [sweep(tmp_path, runs=runs).folder for runs in (2, 1)] == folders[::-1]


@pytest.mark.parametrize("name", ["study.csv", "study.json", "study/summary.md", "study"])
def test_a_file_that_no_sweep_wrote_is_left_alone(tmp_path, no_plots, caplog, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("[1, 20]")
    assert [sweep(tmp_path, runs=1).folder.name for _ in range(2)] == ["study-2"] * 2
    assert (tmp_path / name).read_text() == "[1, 20]"
    assert "study-2" in caplog.text


def test_a_later_format_is_refused_and_left_alone(tmp_path):
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True)
    for path in task_files(tmp_path):
        path.write_text(path.read_text().replace('"format":1', '"format":2'))
    before = task_files(tmp_path)
    with pytest.raises(ValueError, match="format 2, from a later release"):
        spe.sweep(tmp_path / "study.toml", out=tmp_path, workers=1)
    assert task_files(tmp_path) == before


def test_a_dry_run_writes_nothing_and_counts_what_is_left(tmp_path, no_plots):
    study = SMALL | {"selection_runs": 2}
    before = spe.sweep(study, out=tmp_path / "out", dry_run=True)
    assert not (tmp_path / "out").exists()
    assert before.cpu_seconds > 0
    assert before.worker_bytes > 2**20
    assert (before.tasks, before.stored) == (spe.sweep(study, out=tmp_path, workers=1).computed, 0)
    after = spe.sweep(study, out=tmp_path, dry_run=True)
    assert (after.stored, after.cpu_seconds) == (before.tasks, 0)
