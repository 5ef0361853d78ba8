"""A resumed sweep gives what a fresh one would, whatever has changed in the user's code."""

import importlib
import json
import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import sketch_pe as spe
from sketch_pe.experiments.studies import defaults
from sketch_pe.experiments.studies.fingerprint import Fingerprint
from tests.support.studies import (
    BOYAN,
    OWN_FILES,
    SMALL,
    forget_own_modules,
    keys_of,
    read_csv,
    start,
    sweep,
    write_own_study,
)

pytestmark = pytest.mark.usefixtures("own_folder", "no_plots")


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("file", "old", "new", "computed"),
    [
        ("mine.py", "class MyTD:", "# A comment, and\ndef unused(): ...\nclass MyTD:", 0),
        ("mine.py", "+= self.step", "-= self.step", 2),
        ("mine.py", "start=0.0", "start=0.5", 2),
        ("helper.py", "SCALE = 1.0", "SCALE = 0.5", 4),
        ("late.py", "PAY = 1.0", "PAY = 2.0", 5),
        ("mine.py", "[0.1, 0.9]", "[0.2, 0.8]", 5),
        ("mine.py", "[0.5, 0.5]", "[0.4, 0.6]", 5),
    ],
    ids=["comment", "learner", "its default", "features", "env", "policy", "behaviour"],
)  # fmt: skip
def test_an_edit_recomputes_just_what_it_changes(tmp_path, file, old, new, computed):
    study = write_own_study(tmp_path)
    before = sweep(study)
    edit(tmp_path / file, old, new)
    forget_own_modules()
    after = sweep(study)
    assert (before.computed, after.computed) == (5, computed)
    assert (after.summary[0]["mean_rmse"] != before.summary[0]["mean_rmse"]) == bool(computed)
    assert after.folder == before.folder


def test_two_workers_get_the_current_code_and_another_process_resumes(tmp_path):
    study = write_own_study(tmp_path)
    for pay in "1.0", "3.0":
        (tmp_path / "late.py").write_text(OWN_FILES["late.py"].replace("1.0", pay))
        forget_own_modules()
        sweep(study, "one")
        assert spe.sweep(study, out="two", workers=2).computed == 5
        assert read_csv(tmp_path / "one/own.csv") == read_csv(tmp_path / "two/own.csv")
    cli = "from sketch_pe.cli import main; main()"
    printed, _ = start(
        "-c", cli, "sweep", study, "--out", "two", "--dry-run", "--json"
    ).communicate()
    assert json.loads(printed)["stored"] == 5


def test_an_sb3_model_is_keyed_by_its_weights():
    model = pytest.importorskip("stable_baselines3").PPO("MlpPolicy", "CartPole-v1", seed=0)
    study = BOYAN | {"env": "CartPole-v1", "policy": model, "gamma": 0.5, "n_states": 2}
    study |= {"n_rollouts": 2, "features": "polynomial"}
    assert (sweep(study).computed, sweep(study).computed) == (2, 0)
    model.policy.action_net.bias.data[0] += 1
    assert sweep(study).computed == 2


def test_a_fingerprint_follows_closures_arrays_and_cycles_and_survives_a_lock():
    def made(scale, last):
        weights, lock = np.append(np.zeros(5000), last), threading.Lock()

        def policy(state):
            with lock:
                return policy(state - 1) if state else scale * weights.sum()

        return Fingerprint(policy).digest

    assert made(1, 0) == made(1, 0)
    assert len({made(1, 0), made(2, 0), made(1, 1)}) == 3


def test_a_changed_default_changes_only_the_tasks_that_relied_on_it(monkeypatch):
    def keys():
        options = [{"alpha": 0.1, "lambda_": 0.5}, {"alpha": 0.1}, {"lambda_": 0.5}]
        study = SMALL | {"agent": "td"}
        return [keys_of(study | {"agent_kwargs": each}) for each in options]

    first = keys()
    monkeypatch.setitem(spe.TD.__init__.__kwdefaults__, "lambda_", 0.3)
    second = keys()
    monkeypatch.setattr(defaults, "package_digest", lambda _: "a later release")
    assert [a == b for a, b in zip(first, second, strict=True)] == [True, False, True]
    assert [a == b for a, b in zip(second, keys(), strict=True)] == [True, True, False]


def test_different_studies_keep_their_own_tables(tmp_path):
    paths = [tmp_path / name for name in ("eta+1.toml", "eta=1.toml", "sub/eta_1.toml")]
    (tmp_path / "sub").mkdir()
    for runs, path in enumerate(paths, 1):
        path.write_text(f'env = "{BOYAN["env"]}"\nagent = "td"\nsteps = 20\nruns = {runs}')
    studies = [*paths, BOYAN | {"runs": 4}, BOYAN | {"runs": 5}]
    folders = [sweep(each).folder for each in studies]
    assert [each.name for each in folders] == ["eta_1", "eta_1-2", "eta_1-3", "study", "study-2"]
    assert [sweep(each).folder for each in studies[::-1]] == folders[::-1]
    for runs, folder in enumerate(folders, 1):
        assert len(read_csv(folder.with_suffix(".csv"))) == runs


@pytest.mark.parametrize("file", ["mine", "helper", "late"])
def test_a_module_that_was_edited_but_not_reloaded_is_refused(tmp_path, file):
    sweep(study := write_own_study(tmp_path))
    edit(tmp_path / f"{file}.py", ".0", ".5")
    with pytest.raises(ValueError, match=rf"{file}\.py has changed since Python imported it"):
        sweep(study)
    importlib.reload(sys.modules[file])
    assert sweep(study).computed > 0


NOTEBOOK = """
import os, threading
from pathlib import Path
import gymnasium as gym, numpy as np

def setting(name):
    return float(Path(name).read_text()) * float(os.environ.get(name, 1)) * SCALES[name]

SCALES = dict.fromkeys(["env", "policy", "features", "learner"], 1)

class Line(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        pay = setting("env") if self.t > DELAY else 1
        return int(action), pay + action, self.t == 150, False, {}

def policy(state):
    return int(setting("policy"))

def features(states):
    return setting("features") * np.eye(2)[states]

class Learner:
    def __init__(self, n_features):
        self.n_features, self.weights, self.t = n_features, np.zeros(n_features), 0

    def update(self, t):
        for x, reward, discount, x_next in zip(t.x, t.reward, t.discount, t.x_next):
            self.t += 1
            step = 0.01 * (setting("learner") if self.t > DELAY else 1)
            self.weights += step * (reward + (discount * x_next - x) @ self.weights) * x

    def predict(self, x):
        return x @ self.weights

study = dict(env=Line, policy=policy, features=features, agent=Learner, gamma=0.5, runs=1)
study |= dict(steps=200, checkpoints=2, n_states=10, n_rollouts=1)
"""


def notebook(delay=0):
    """Code with no file, as in a notebook's cells. Env and learner heed `setting` after `delay`."""
    scope = {"__name__": "__main__", "DELAY": delay}
    exec(NOTEBOOK, scope)
    for name in scope["SCALES"]:
        Path(name).write_text("1")
    return scope


@pytest.mark.parametrize(
    ("part", "source", "delay"),
    [
        *((part, "file", 0) for part in ("env", "policy", "features", "learner")),
        *((part, "variable", 0) for part in ("env", "policy", "features", "learner")),
        *((part, source, 120) for part in ("env", "learner") for source in ("file", "global")),
    ],
)
def test_a_change_outside_the_code_gives_what_a_fresh_sweep_does(monkeypatch, part, source, delay):
    scope = notebook(delay)
    before = sweep(study := scope["study"])
    assert (before.computed, sweep(study).computed) == (2, 0)
    if source == "file":
        Path(part).write_text("0.5")
    elif source == "variable":
        monkeypatch.setenv(part, "0.5")
    else:
        scope["SCALES"][part] = 0.5
    resumed, fresh = sweep(study), sweep(study, "fresh")
    errors = [each.summary[0]["final_rmse"] for each in (before, resumed, fresh)]
    assert errors[0] != errors[1] == errors[2]
    # The true values are kept unless they may have changed.
    if source != "global":
        assert resumed.computed == (2 if part in ("env", "policy") else 1)
    assert sweep(study).computed == 0


def test_runs_that_a_shorter_study_left_out_are_renewed_too():
    study = notebook(120)["study"]
    sweep(study | {"runs": 2})
    Path("learner").write_text("0.5")
    assert [sweep(study | {"runs": runs}).computed for runs in (1, 2)] == [1, 1]


def test_a_file_that_was_in_the_codes_own_cache_is_not_forgotten():
    def restarted():
        scope["setting"].cache_clear()
        return scope["study"]

    scope = notebook()
    cells = "import functools; setting = functools.cache(setting); setting('learner')"
    exec(cells, scope)
    assert sweep(scope["study"]).computed == 2
    assert [sweep(restarted()).computed for _ in range(2)] == [1, 0]


def test_a_policy_of_the_same_name_is_another_study():
    scope = notebook()
    first = sweep(scope["study"]).folder
    table = (first / "summary.csv").read_bytes()
    exec("def policy(state): return 0", scope)
    assert sweep(scope["study"] | {"policy": scope["policy"]}).folder != first
    assert (first / "summary.csv").read_bytes() == table
    assert sweep(notebook()["study"]).folder == first


def test_code_that_never_repeats_itself_or_keeps_a_file_still_resumes():
    def learner(n_features):
        Path("notes").write_bytes(os.urandom(4))
        return spe.TD(n_features, alpha=int.from_bytes(Path("notes").read_bytes()) / 2**36)

    assert [sweep(BOYAN | {"agent": learner}).computed for _ in range(2)] == [2, 0]
