"""Sweeps of a user's own env, policies, features and learner."""

import json
import sys
import threading

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sketch_pe as spe
from sketch_pe.experiments.reports import charts
from sketch_pe.experiments.studies import defaults
from sketch_pe.experiments.studies.fingerprint import Fingerprint
from tests.support.studies import OWN_FILES, SMALL, keys_of, read_csv, start, write_own_study

BOYAN = {"env": "sketch_pe/BoyanChain-v0", "runs": 1, "steps": 60, "checkpoints": 2}
BOYAN |= {"agent": {"name": "td", "alpha": 0.1}}


@pytest.fixture(autouse=True)
def no_plots(monkeypatch, tmp_path):
    monkeypatch.setattr(charts, "draw_charts", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def sweep(study, out="out"):
    return spe.sweep(study, out=out, workers=1)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_the_users_td_gives_what_ours_does(tmp_path):
    mine, ours = sweep(write_own_study(tmp_path)).summary
    assert (mine["label"], mine["agent"], mine["env"]) == ("MyTD", "mine:MyTD", "mine:Walk(size=5)")
    assert mine["stepSize"] == ours["alpha"]
    assert_allclose(mine["mean_rmse"], ours["mean_rmse"], rtol=1e-6)
    assert mine["final_rmse"] < mine["mean_rmse"]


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
    after = sweep(study)
    assert (before.computed, after.computed) == (5, computed)
    assert (after.summary[0]["mean_rmse"] != before.summary[0]["mean_rmse"]) == bool(computed)
    assert after.folder == before.folder


def test_two_workers_get_the_current_code_and_another_process_resumes(tmp_path):
    study = write_own_study(tmp_path)
    for pay in "1.0", "3.0":
        (tmp_path / "late.py").write_text(OWN_FILES["late.py"].replace("1.0", pay))
        sweep(study, "one")
        assert spe.sweep(study, out="two", workers=2).computed == 5
        assert read_csv(tmp_path / "one/own.csv") == read_csv(tmp_path / "two/own.csv")
    cli = "from sketch_pe.cli import main; main()"
    printed, _ = start(
        "-c", cli, "sweep", study, "--out", "two", "--dry-run", "--json"
    ).communicate()
    assert json.loads(printed)["stored"] == 5


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_row_in_a_foreign_env_is_what_evaluate_gives(tmp_path):
    def stick_on_18(observation):
        return int(observation[0] < 18)

    env, sizes = gym.make("Blackjack-v1", sab=False), {"n_states": 6, "n_rollouts": 2}
    study = {"policy": stick_on_18, "gamma": 1, "runs": 1, "steps": 200, "checkpoints": 1} | sizes
    study["agent"] = ["lstd", "auto"]
    sweep(study | {"env": "Blackjack-v1", "env_kwargs": {"sab": False}}, "id")
    sweep(study | {"env": env, "agent": "lstd"}, "object")
    truth = spe.true_values(env, stick_on_18, gamma=1, seed=0, **sizes)
    rows = read_csv(tmp_path / "id/study.csv") + read_csv(tmp_path / "object/study.csv")
    assert len(rows) == 3
    for row in rows:
        options = {"gamma": 1, "steps": 200, "agent": row["agent"], "seed": int(row["seed"])}
        wanted = truth.rmse(spe.evaluate(env, stick_on_18, **options))
        assert_allclose(float(row["final_rmse"]), wanted, rtol=1e-5)


def test_a_built_learner_and_feature_map_start_each_run_afresh():
    features, learner = spe.OneHot(gym.spaces.Discrete(13)), spe.TD(13, alpha=0.1)
    agents = [learner, {"name": spe.TD, "alpha": 0.1}]
    built, named = sweep(BOYAN | {"runs": 3, "features": features, "agent": agents}).summary
    assert_allclose(built["mean_rmse"], named["mean_rmse"], rtol=1e-6)
    assert not learner.weights.any()


def test_a_policys_own_generator_differs_between_runs_and_is_left_alone():
    class Coin:
        def __init__(self):
            self.rng = np.random.default_rng(0)

        def __call__(self, _):
            return int(self.rng.integers(4))

    # The cliff is deterministic, so only the policy's draws can tell runs apart.
    coin, cliff = Coin(), {"env": "CliffWalking-v1", "gamma": 0.5, "n_states": 3, "n_rollouts": 2}
    (row,) = sweep(BOYAN | cliff | {"policy": coin, "runs": 3}).summary
    assert row["mean_rmse_stderr"] > 0
    assert coin.rng.random() == np.random.default_rng(0).random()


def test_a_random_behaviour_teaches_a_deterministic_policys_values():
    lake = {"env": "FrozenLake-v1", "env_kwargs": {"desc": ["SFG"], "is_slippery": False}}
    study = {"policy": lambda _: 2, "behaviour": "random", "gamma": 0.5, "steps": 500}
    study["agent"] = {"name": "lstd", "xi": 1e6}
    assert sweep(BOYAN | lake | study).summary[0]["final_rmse"] < 1e-4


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


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("exact", [True, False], ids=["exact", "sampled"])
def test_the_projected_bellman_error_follows_its_definition(tmp_path, exact):
    def baird():
        env = gym.make("sketch_pe/Baird-v0")
        return env if exact else gym.Wrapper(env)

    options = {"alpha": 0.01, "initial_weights": [1, 1, 1, 1, 1, 1, 10, 1]}
    study = {"env": baird, "policy": "target", "behaviour": "behaviour", "score": "rmspbe"}
    (summary,) = sweep(BOYAN | study | {"agent": {"name": "td"} | options}).summary
    (row,), env = read_csv(tmp_path / "out/study.csv"), baird()
    result = spe.evaluate(
        *(env, env.unwrapped.target_policy),
        behaviour=spe.behaviour_policy(env),
        agent="td",
        agent_kwargs=options,
        steps=60,
        seed=int(row["seed"]),
    )
    # The features span every function of the state, so the projection does nothing.
    values = result.predict(range(7))
    wanted = np.sqrt(np.mean((0.99 * values[6] - values) ** 2))
    assert_allclose(summary["final_rmspbe"], wanted, rtol=1e-5 if exact else 0.05)


def test_collision_has_its_published_ordering():
    """Ghiassian and Sutton (2021): at λ = 0 emphatic TD is far ahead; at λ = 1 all are alike."""
    names = ["td", "tdc", "gtd2", "tdrc", "emphatic-td"]
    agents = [{"name": name, "lambda_": 0} for name in names]
    agents.append({"name": "td", "label": "td(1)", "lambda_": 1})
    study = {"env": "sketch_pe/Collision-v0", "policy": "target", "behaviour": "behaviour"}
    study |= {"agent": agents, "runs": 10, "checkpoints": 4, "n_states": 500}
    study["agent_kwargs"] = {"alpha": [0.001, 0.004, 0.016], "beta": 0.01}
    *others, emphatic, monte_carlo = (row["final_rmse"] for row in sweep(study).summary)
    assert monte_carlo < emphatic < 0.7 * min(others)


def test_the_projected_bellman_error_vanishes_where_the_error_does_not():
    study = {"env": "sketch_pe/RandomMDP-v0", "env_kwargs": {"n_states": 12}, "steps": 100_000}
    study |= {"agent": {"name": "lstd", "lambda_": 0, "xi": 1e6}}
    study |= {"features": {"kind": "tiles", "tilings": 1, "tiles": 3}}
    bellman, value = (sweep(BOYAN | study | {"score": s}).summary[0] for s in ("rmspbe", "rmse"))
    assert bellman["final_rmspbe"] < 0.005
    assert value["final_rmse"] > 0.05


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"env": "CartPole-v1"}, "no policy of its own"),
        ({"env": "CartPole-v1", "policy": "random"}, "Add, say, gamma"),
        ({"env_kwargs": {"colour": 1}}, "cannot be made.*colour"),
        ({"env": lambda: 3}, "must make a single Gymnasium env"),
        ({"env": "PuddleWorld-v0", "policy": "target"}, "no target_policy"),
        ({"behaviour": lambda _: 0}, "does not say how likely"),
        ({"agent": "absent:Learner"}, "Cannot get 'absent:Learner'"),
        ({"agent": lambda n: [n]}, "has no n_features or update"),
        ({"agent": lambda n, rate: spe.TD(n)}, "missing a required argument: 'rate'"),
        ({"agent": spe.TD(5)}, "takes 5 features, but there are 4"),
        ({"agent": "auto", "score": "rmspbe"}, "chooses its own features"),
        ({"score": "rmspbe", "n_states": 30}, "Raise n_states to 40"),
    ],
)
def test_a_mistake_is_named_before_any_work(tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        sweep(BOYAN | change)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("n_rollouts", "noted"), [(2, True), (20, False)])
def test_noisy_true_values_are_pointed_out(n_rollouts, noted):
    study = {"env": Coin, "policy": "random", "gamma": 0.5, "features": "one-hot", "runs": 1}
    study |= {"agent": {"name": "td", "alpha": 1e-6}, "steps": 10, "checkpoints": 1}
    result = sweep(study | {"n_states": 60, "n_rollouts": n_rollouts})
    for text in str(result), (result.folder / "summary.md").read_text():
        assert ("Raise n_rollouts" in text) == noted


class Coin(gym.Env):
    """At γ = 0.5 each state is worth 2, which is an idle learner's error. Returns vary by 2.3."""

    observation_space, action_space = gym.spaces.Discrete(50), gym.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._state(), {}

    def _state(self):
        return int(self.np_random.integers(50))

    def step(self, action):
        return self._state(), self.np_random.normal(1, 2), False, False, {}
