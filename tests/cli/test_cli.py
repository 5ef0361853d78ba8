"""`sketch-pe evaluate` and `sketch-pe list`, and how the command fails."""

import csv
import json
import signal
import subprocess
import sys

import gymnasium as gym
import pytest
from matplotlib.image import imread
from rich.cells import cell_len

import sketch_pe as spe
from sketch_pe.agents import AGENTS
from sketch_pe.cli import main
from sketch_pe.core.report import value_cells
from sketch_pe.core.tables import text_table, write_csv
from sketch_pe.envs import ENVS

SMALL = ["--steps", "600", "--n-states", "20", "--n-rollouts", "5"]


@pytest.fixture
def run(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(each) for each in arguments])
        return stop.value.code, *capsys.readouterr()

    return run


def test_the_report_and_the_files_agree_with_the_library(run, tmp_path):
    agents = ["--agent", "ATD_L", "--agent", "td", "--k", 9, "--features", "tiles", "--seed", 3]
    code, out, _ = run("evaluate", "PuddleWorld-v0", *agents, *SMALL, "--json", "--out", tmp_path)
    results = json.loads(out)["results"]
    curves = list(csv.DictReader((tmp_path / "curves.csv").read_text().splitlines()))
    env = gym.make("PuddleWorld-v0")
    truth = spe.true_values(env, n_states=20, n_rollouts=5, seed=3)
    assert code == 0
    for reported, (agent, options) in zip(results, [("atd-l", {"k": 9}), ("td", {})], strict=True):
        curve = {int(row["steps"]): float(row["rmse"]) for row in curves if row["agent"] == agent}
        for steps in (300, 600):
            settings = {"agent": agent, "agent_kwargs": options, "features": "tiles", "seed": 3}
            expected = truth.rmse(spe.evaluate(env, steps=steps, **settings))
            assert curve[steps] == pytest.approx(expected)
        assert (reported["agent"], reported["rmse"]) == (agent, curve[600])
    assert imread(tmp_path / "evaluation.png").std() > 0.1


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Blackjack-v1", "MountainCar-v0"])
def test_a_foreign_env_gets_a_random_policy(run, tmp_path, env_id):
    code, out, _ = run("evaluate", env_id, "--gamma", 0.5, *SMALL, "--out", tmp_path / "new")
    assert code == 0
    assert "random policy" in out
    assert "auto chose" in out
    assert (tmp_path / "new" / "evaluation.png").exists()


def test_auto_says_what_it_chose(run):
    code, out, _ = run(
        "evaluate", "PuddleWorld-v0", "--agent", "auto", "--features", "tiles", *SMALL
    )
    env = gym.make("PuddleWorld-v0")
    result = spe.evaluate(env, steps=600, agent="auto", features="tiles", seed=0)
    assert code == 0
    assert f"auto chose {result.choice}\n" in out
    assert all(cell in out for cell in value_cells(result.start_value, result.interval))


def test_an_env_and_a_policy_come_from_the_current_folder(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "corridor.py").write_text(
        "import gymnasium as gym\n"
        "def make(): return gym.make('FrozenLake-v1', desc=['SFG'], is_slippery=False)\n"
        "def right(state): return 2\n"
        "def left(state): return 0\n"
    )
    command = ["evaluate", "corridor:make", "--policy", "corridor:right", "--gamma", 0.5, *SMALL]
    report = json.loads(run(*command, "--agent", "lstd", "--json")[1])
    (result,) = report["results"]
    assert (report["policy"], result["problem"]) == ("corridor:right", None)
    assert result["start_value"] == pytest.approx(0.5, abs=0.01)
    assert result["interval"][0] <= 0.5 <= result["interval"][1]
    assert "Give one policy, not 2" in run(*command, "--policy", "corridor:left")[2]


def test_a_saved_model_is_the_policy(run, tmp_path):
    model = pytest.importorskip("stable_baselines3").PPO("MlpPolicy", "CartPole-v1", seed=0)
    model.save(path := tmp_path / "model.zip")
    _, out, _ = run("evaluate", "CartPole-v1", "--model", path, "--gamma", 0.9, *SMALL, "--json")
    env = gym.make("CartPole-v1")
    wanted = spe.evaluate(env, model, gamma=0.9, steps=600, seed=0)
    assert json.loads(out)["results"][0]["start_value"] == pytest.approx(wanted.start_value)


@pytest.mark.parametrize(
    ("given", "sizes"), [([], (1000, 200)), (["--n-states", 7], (7, 200))], ids=["default", "given"]
)
def test_a_built_in_env_is_scored_on_a_smaller_truth_than_the_oracles_own(run, given, sizes):
    _, out, _ = run("evaluate", "PuddleWorld-v0", "--steps", 50, "--json", *given)
    truth = json.loads(out)["truth"]
    assert (truth["n_states"], truth["n_rollouts"]) == sizes


def test_a_learner_that_diverges_is_reported_and_the_others_go_on(run, monkeypatch):
    monkeypatch.setitem(spe.TD.__init__.__kwdefaults__, "alpha", 1e3)
    code, out, err = run("evaluate", "PuddleWorld-v0", "--agent", "td", "--agent", "lstd-l", *SMALL)
    td, lstd_l = (line.split() for line in out.splitlines() if line.startswith(("td", "lstd")))
    assert (code, td) == (1, ["td", "diverged"])
    assert float(lstd_l[-3]) > 0
    assert err.startswith("Error: td: ")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["PudleWorld-v0"], "PuddleWorld-v0"),
        (["CartPole-v1"], "--gamma"),
        (["PuddleWorld-v0", "--agent", "[/atd]"], "'[/atd]'"),
        (["PuddleWorld-v0", "--features", "one-hot"], "infinitely many"),
        (["PuddleWorld-v0", "--steps", "0"], "steps"),
        (["PuddleWorld-v0", "--n-states", "0"], "n_states"),
        (["PuddleWorld-v0", "--k", "5"], "--agent atd-l"),
        (["PuddleWorld-v0", "--agent", "atd-l", "--k", "-1"], "-1"),
        (["PuddleWorld-v0", "--agent", "atd-l", "--k", "1000000000"], "GiB"),
        (["PuddleWorld-v0", "--agent", "td", "--k", "5"], "--k 5"),
        (["PuddleWorld-v0", "--gamma", "nan"], "nan"),
        (["PuddleWorld-v0", "--out", __file__], "test_cli.py"),
    ],
)
def test_a_mistake_is_one_line_on_stderr(run, arguments, message):
    code, out, err = run("evaluate", *arguments)
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert message in err


def test_list_names_every_env_and_learner(run):
    listed = json.loads(run("list", "--json")[1])
    assert [each["name"] for each in listed["envs"]] == list(ENVS)
    assert [each["name"] for each in listed["agents"]] == [*AGENTS, "auto"]
    assert {*ENVS, *AGENTS, "auto"} <= set(run("list")[1].split())


def test_a_wide_table_continues_below_and_loses_no_cell():
    columns = ["Policy", *(name for n in range(4) for name in (f"Value {n}", "95% interval"))]
    rows = [[name, *(f"{1e6 * at:,}" for at in range(8))] for name in ("短い", "runs/" * 20)]
    shown = text_table(columns, rows)
    assert max(map(cell_len, shown.splitlines())) <= 80
    assert all(shown.split().count(cell) == 2 for cell in rows[0][1:])
    headings = [part.splitlines()[0].split() for part in shown.split("\n\n")]
    assert all(each[:2] == ["Policy", "Value"] and each[-1] == "interval" for each in headings)


def test_users_text_stays_text(tmp_path):
    assert "[/b] :smile:" in text_table(["[red]a"], [["[/b] :smile:"]])
    path = write_csv(tmp_path / "table.csv", ["a", "b"], [["=1+1", -2.5]])
    assert path.read_text().splitlines()[1] == "'=1+1,-2.5"


def test_help_loads_nothing_heavy():
    code = "from sketch_pe.cli import main; main(['evaluate', '--help'])"
    done = subprocess.run([sys.executable, "-X", "importtime", "-c", code], capture_output=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    assert b"--agent" in done.stdout
    assert "typer" in loaded
    assert not loaded & {"numba", "torch", "matplotlib", "scipy"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_ends_a_run_with_no_traceback():
    # The env sends the signal itself, so that it arrives in the middle of the work.
    code = f"""if True:
        import signal, gymnasium, sketch_pe.cli, tests.support.toy_envs as toys
        signal.signal({signal.SIGINT:d}, signal.default_int_handler)
        toys.Counter.step = lambda *_: signal.raise_signal({signal.SIGINT:d})
        gymnasium.register("Counter-v0", toys.Counter)
        sketch_pe.cli.main(["evaluate", "Counter-v0", "--gamma", "0.5"])
    """
    root = __file__.removesuffix("tests/cli/test_cli.py")
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, cwd=root)
    assert (done.returncode, done.stdout, done.stderr.strip()) == (130, b"", b"")


def test_evaluate_makes_the_env_with_its_arguments(run):
    lake = """--env-kwargs={"desc": ["SG"], "is_slippery": false}"""
    _, out, _ = run("evaluate", "FrozenLake-v1", lake, "--gamma=0.5", "--steps=2000", "--json")
    # One action in four pays 1 and ends, so v = 1/4 + (3/4)(v/2).
    assert json.loads(out)["results"][0]["start_value"] == pytest.approx(0.4, abs=0.05)
    code, _, err = run("evaluate", "FrozenLake-v1", "--env-kwargs=is_slippery:False")
    assert (code, "must be a JSON object" in err) == (1, True)
