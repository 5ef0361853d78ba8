"""`sketch-pe compare`."""

import csv
import json
import os
import sys
from functools import partial

import gymnasium as gym
import joblib
import pytest
from matplotlib.image import imread
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import sketch_pe as spe
from sketch_pe import compare, sb3
from sketch_pe.cli import main
from sketch_pe.control.run import lspi
from sketch_pe.evaluation.comparison import workers
from tests.support.episodic_envs import Masked
from tests.support.models import model, untrained

SMALL = {"steps": 300, "agent": "lstd-l", "n_states": 3, "n_rollouts": 2, "horizon": 20, "seed": 0}
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()]
OWN_CODE = """
import threading
import gymnasium as gym
import numpy as np
from tests.support.episodic_envs import Luck, ProcessId, Remembering, always

gym.register("OwnLuck-v0", Luck)
one, two, own = always(1), always(2), Remembering()


def broken(observation):
    return int("left")


rng = np.random.default_rng(0)


def drawing(observation):
    return rng.random()


class Echo(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Box(0, 2, (), np.float64)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(action), True, False, {}


class Noisy(Echo):
    def step(self, action):
        return super().step(rng.random())


class OwnNoise(Echo):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def step(self, action):
        return super().step(self.rng.random())


class DrawnOnce(Echo):
    def __init__(self):
        self.pay = np.random.default_rng().random()

    def step(self, action):
        return super().step(self.pay)


unsendable = (lambda lock: lambda observation: int(lock.locked()))(threading.Lock())
"""


@pytest.fixture
def plain(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "own_code.py").write_text(OWN_CODE)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["compare", *arguments])
        return stop.value.code, *capsys.readouterr()

    yield run
    sys.modules.pop("own_code", None)
    gym.registry.pop("OwnLuck-v0", None)


@pytest.fixture
def run(plain):
    return partial(plain, *FLAGS)


def test_the_command_trains_saves_and_loads_again(run, tmp_path):
    common = ["PuddleWorld-v0", "--gamma=0.9", "--features=tiles", "--json"]
    code, out, _ = run(*common, "--train=A2C", "--train-steps=50", "--out=out")
    behaviour, trained = json.loads(out)["results"]
    rows = list(csv.DictReader((tmp_path / "out/comparison.csv").read_text().splitlines()))
    assert (code, behaviour["policy"], trained["policy"]) == (0, "behaviour", "a2c")
    assert [float(row["value"]) for row in rows] == [behaviour["value"], trained["value"]]
    assert imread(tmp_path / "out/comparison.png").std() > 0.05

    _, out, _ = run(*common, "--model=out/a2c.zip", "--vec-normalize=out/a2c-vec-normalize.pkl")
    assert json.loads(out)["results"] == [behaviour, trained | {"policy": "out/a2c.zip"}]
    (tmp_path / "out/a2c-vec-normalize.pkl").unlink()
    _, _, err = run(*common, "--model=out/a2c.zip")
    assert "--vec-normalize" in err


def test_named_patterns_are_training_runs_and_each_episode_gets_a_row(plain, tmp_path):
    for seed in range(2):
        PPO("MlpPolicy", gym.make("CartPole-v1"), seed=seed).save(f"ppo_{seed}.zip")
    (tmp_path / "broken.zip").write_text("no model")
    options = ["--episodic", "--n-rollouts=3", """--env-kwargs={"max_episode_steps": 5}"""]
    models = ["--model=ppo=ppo_*.zip", "--model=broken.zip"]
    code, out, _ = plain("CartPole-v1", *options, *models, "--json", "--out=out")
    _, ppo, broken = json.loads(out)["results"]
    assert (ppo["policy"], ppo["runs"], ppo["value"]) == ("ppo", 2, 5)
    assert (code, broken["value"], "broken.zip" in broken["problem"]) == (1, None, True)
    rows = list(csv.reader((tmp_path / "out/episodes.csv").read_text().splitlines()))
    assert (rows[0], len(rows)) == (["policy", "run", "episode", "return", "length"], 10)
    assert rows[-1] == ["ppo", "1", "2", "5.0", "5"]


def test_the_command_agrees_with_the_library(run):
    model("dqn").save("dqn.zip")
    code, out, _ = run("CartPole-v1", "--gamma=0.9", "--model=dqn.zip", "--deterministic")
    policies = {"dqn.zip": sb3.policy(model("dqn"), deterministic=True)}
    expected = str(compare(gym.make("CartPole-v1"), policies, gamma=0.9, **SMALL)).splitlines()
    random, last = (line.split() for line in out.splitlines()[2:4])
    assert (code, random[0], last[:11]) == (0, "random", expected[2].split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("CartPole-v1", "--gamma 0.99"),
        ("PuddleWorld-v0 --train=sac", "sac cannot be trained on PuddleWorld-v0"),
        ("PuddleWorld-v0 --train=pop", "Did you mean 'ppo'"),
        ("PuddleWorld-v0 --train=ppo --train-steps=0", "--train-steps must be"),
        ("PuddleWorld-v0 --train=ppo --agent=nope", "Unknown agent"),
        ("PuddleWorld-v0 --model=absent.zip", "absent.zip"),
        ("PuddleWorld-v0 --model=values.npz", "values.npz cannot be loaded"),
        ("PuddleWorld-v0 --model=ppo.zip", "that it was trained with"),
        ("PuddleWorld-v0 --model=ppo.zip --vec-normalize=ppo.zip", "VecNormalize.save"),
        ("PuddleWorld-v0 --vec-normalize=a.pkl", "has no --model"),
        ("PuddleWorld-v0 --policy=values.npz", "not a policy"),
        ("PuddleWorld-v0 --policy=ppo.zip", "Give it with --model"),
        ("PuddleWorld-v0 --policy=own_code:absent", "no attribute 'absent'"),
        ("PuddleWorld-v0 --policy=own_code:Remembering", "is a class"),
        ("PuddleWorld-v0 --model=runs/*.zip", "No file matches"),
        ("PuddleWorld-v0 --model=..", "../*.zip"),
        ("PuddleWorld-v0 --policy=own_code.one", "module:name"),
        ("OwnLuck-v0 --episodic", "module:id"),
        ("own_code.py --episodic", "own_code.py:MyEnv"),
        ("PuddleWorld-v0 --early-stop", "--episodic"),
        ("own_code:one --episodic", "must make an env"),
        ("absent:Maze --episodic", "No module named 'absent'"),
        ("CartPole-v1 --gamma=0.9 --model=ppo.zip --model=ppo.zip", "Two policies"),
    ],
)
def test_the_command_names_a_mistake_in_one_line(run, arguments, message):
    model("ppo").save("ppo.zip")
    spe.save("values.npz", spe.TD(3))
    code, out, err = run(*arguments.split())
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert message in err


def test_the_help_says_that_loading_runs_pickle(run):
    assert " ".join(run("--help")[1].split()).count("Loading runs pickle") == 2


def test_a_saved_lspi_policy_joins_the_comparison(run):
    env = gym.make("sketch_pe/ChainWalk-v0")
    policy = lspi(env, steps=2000, seed=0).policy
    spe.save("lspi.npz", policy)
    code, out, _ = run("sketch_pe/ChainWalk-v0", "--policy=lspi.npz", "--json")
    behaviour, learned = json.loads(out)["results"]
    policies = {"behaviour": None, "lspi.npz": policy}
    assert (code, [behaviour, learned]) == (0, compare(env, policies, **SMALL).records())
    assert learned["monte_carlo"] > behaviour["monte_carlo"]
    code, _, err = run("PuddleWorld-v0", "--policy=lspi.npz")
    assert code == 1
    assert "While valuing 'lspi.npz'" in err


def test_checkpoints_are_found_in_order_each_with_its_statistics(plain, tmp_path):
    learner = untrained("ppo-normalised")
    learner.learn(128, CheckpointCallback(64, "runs", save_vecnormalize=True))
    arguments = "Pendulum-v1 --episodic --n-rollouts=2 --model=runs/*.zip --json --out=out"
    code, out, _ = plain(*arguments.split())
    names, env = (
        [f"runs/rl_model_{steps}_steps.zip" for steps in (64, 128)],
        gym.make("Pendulum-v1"),
    )
    rows = json.loads(out)["results"]
    assert (code, [row["policy"] for row in rows]) == (0, ["random", *names])
    for name, row in zip(names, rows[1:], strict=True):
        file = name.replace("model_", "model_vecnormalize_")[:-3] + "pkl"
        scaling = VecNormalize.load(file, DummyVecEnv([lambda: env]))
        policy = sb3.policy(type(learner).load(name), vec_normalize=scaling)
        assert (
            row["value"]
            == compare(env, {"p": policy}, episodic=True, n_rollouts=2, seed=0)["p"].value
        )
    assert spe.load(tmp_path / "out/comparison.npz").records() == rows


@pytest.mark.parametrize("env", ["own_code:Luck", "own_code:OwnLuck-v0", "own_code:OwnLuck"])
def test_envs_and_policies_come_from_the_current_folder(plain, env):
    policies = "--policy=own_code:one", "--policy=own_code.py:two"
    code, out, _ = plain(env, "--episodic", "--early-stop", "--steps=300", *policies)
    assert code == 0
    assert "Best: own_code.py:two, which beats every other" in out


def test_a_masked_env_gets_no_random_policy(plain):
    pytest.importorskip("sb3_contrib").MaskablePPO("MlpPolicy", Masked()).save("masked.zip")
    arguments = "tests.support.episodic_envs:Masked --episodic --steps=30 --model=masked.zip --json"
    (row,) = json.loads(plain(*arguments.split())[1])["results"]
    assert (row["policy"], row["value"]) == ("masked.zip", 3)


@pytest.mark.skipif(joblib.cpu_count() < 2, reason="needs two cores")
def test_other_processes_play_and_give_the_same_results(plain, monkeypatch):
    def results(env, *policies):
        _, out, _ = plain(f"own_code:{env}", "--episodic", "--steps=90", "--json", *policies)
        return json.loads(out)["results"]

    policies = "--policy=own_code:one", "--policy=own_code:two", "--early-stop"
    alone = results("Luck", *policies), results("Luck", "--policy=own_code:unsendable")
    monkeypatch.setattr(workers, "WORTH_SECONDS_WITH_TORCH", 0)
    assert results("ProcessId", "--policy=own_code:own")[1]["value"] != os.getpid()
    assert (results("Luck", *policies), results("Luck", "--policy=own_code:unsendable")) == alone


@pytest.mark.parametrize(
    ("env", "policy", "n_different"),
    [
        ("Echo", "drawing", 120),
        ("Noisy", "one", 120),
        ("OwnNoise", "one", 120),
        ("DrawnOnce", "one", 1),
    ],
)
def test_a_long_job_repeats_no_draw_and_keeps_to_one_problem(
    plain, tmp_path, monkeypatch, env, policy, n_different
):
    for name in "WORTH_SECONDS", "WORTH_SECONDS_WITH_TORCH":
        monkeypatch.setattr(workers, name, 0)
    plain(
        f"own_code:{env}", "--episodic", "--n-rollouts=60", f"--policy=own_code:{policy}", "--out=."
    )
    lines = (tmp_path / "episodes.csv").read_text(encoding="utf-8").splitlines()
    returns = [row["return"] for row in csv.DictReader(lines)]
    assert (len(returns), len(set(returns))) == (120, n_different)


def rows_of(plain, env, *models):
    _, out, err = plain(env, "--episodic", "--n-rollouts=2", "--horizon=9", "--json", *models)
    return json.loads(out)["results"][1:], err


@pytest.mark.parametrize("typed", ["runs[1]/ppo", "runs[1]", "runs[1]/", "runs*/*"])
def test_a_model_is_found_however_it_is_typed(plain, tmp_path, typed):
    (tmp_path / "runs[1]").mkdir()
    model("a2c").save("runs[1]/ppo.zip")
    model("a2c").get_vec_normalize_env().save("runs[1]/ppo_vecnormalize.pkl")
    expected, _ = rows_of(plain, "CartPole-v1", "--model=runs[1]/ppo.zip")
    assert rows_of(plain, "CartPole-v1", f"--model={typed}")[0] == expected


def test_a_pattern_that_the_shell_expanded_is_explained(plain):
    code, _, err = plain("CartPole-v1", "--model", "a.zip", "b.zip")
    assert (code, "b.zip" in err, "in quotes" in err) == (2, True, True)


@pytest.mark.parametrize("name", ["vec_normalize.pkl", "vecnormalize.pkl"])
def test_a_folders_statistics_go_only_to_the_models_that_had_some(plain, name):
    model("a2c").save("scaled.zip")
    model("ppo").save("raw.zip")
    model("a2c").get_vec_normalize_env().save("kept")
    expected, _ = rows_of(
        plain, "CartPole-v1", "--model=scaled.zip", "--vec-normalize=kept", "--model=raw.zip"
    )
    model("a2c").get_vec_normalize_env().save(name)
    rows, err = rows_of(plain, "CartPole-v1", "--model=scaled.zip", "--model=raw.zip")
    assert (rows, err) == (expected, f"scaled.zip: using {name}\n")


def test_a_bad_file_does_not_end_a_ranking(plain, tmp_path):
    model("ppo").save("a.zip")
    (tmp_path / "b.zip").write_bytes((tmp_path / "a.zip").read_bytes()[:999])
    model("a2c").save("c.zip")
    model("ppo-box").save("d.zip")
    model("dqn").save("e.zip")
    rows, err = rows_of(plain, "CartPole-v1", "--model=*.zip")
    assert [row["policy"] for row in rows if row["value"]] == ["a.zip", "e.zip"]
    for reason in "b.zip cannot be loaded", "c.zip has no statistics", "d.zip does not suit":
        assert reason in err


def test_an_equals_sign_in_a_path_names_no_method(plain, tmp_path):
    (tmp_path / "lr=0.1").mkdir()
    model("a2c").save("lr=0.1/a.zip")
    rows, _ = rows_of(plain, "CartPole-v1", "--model=lr=0.1/*.zip", "--vec-normalize=none")
    assert [row["policy"] for row in rows] == ["lr=0.1/a.zip"]


@pytest.mark.parametrize("spread", [True, False], ids=["in a worker", "here"])
def test_an_error_in_the_users_code_says_where(plain, monkeypatch, spread):
    monkeypatch.setattr(workers.Workers, "spreads", lambda *_: spread)
    code, _, err = plain("CartPole-v1", "--episodic", "--policy=own_code:broken")
    line = OWN_CODE.splitlines().index('    return int("left")') + 1
    assert (code, err.count("\n")) == (1, 1)
    assert err.endswith(f"own_code.py, line {line}, in broken)\n")
    assert "(at " not in plain("CartPole-v1")[2]
