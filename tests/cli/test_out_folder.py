"""What every command shares: how it writes under --out, and how it finds an env."""

import json
import sys

import gymnasium as gym
import pytest

from sketch_pe.cli import main

CHAIN = "sketch_pe/ChainWalk-v0"
COMMANDS = {
    "evaluate": (["--steps=60", "--agent=td", "--n-states=3", "--n-rollouts=2"], "curves.csv"),
    "compare": (["--episodic", "--steps=60", "--horizon=5"], "comparison.npz"),
    "lspi": (["--steps=200", "--n-rollouts=2", "--horizon=5"], "policy.npz"),
}
MY_ENVS = """
import gymnasium as gym
options = dict(desc=["SFG"], is_slippery=False)
gym.register("Lane-v0", "gymnasium.envs.toy_text:FrozenLakeEnv", kwargs=options)
def Maze(): return gym.make("Lane-v0", max_episode_steps=20)
"""


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "my_envs.py").write_text(MY_ENVS)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(arguments)
        out, err = capsys.readouterr()
        assert stop.value.code == 0, err
        return out, err

    yield run
    sys.modules.pop("my_envs", None)
    gym.registry.pop("Lane-v0", None)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


@pytest.mark.parametrize("command", COMMANDS)
def test_only_the_same_run_replaces_a_file(run, tmp_path, command):
    options, name = COMMANDS[command]
    (out := tmp_path / "out").mkdir()
    (out / name).write_text("the user's")
    _, said = run(command, CHAIN, *options, "--out=out")
    first = contents(out)
    assert first[name] == b"the user's"
    assert f"out/{name.replace('.', '-2.')}" in said
    run(command, CHAIN, *options, "--out=out")
    assert contents(out).keys() == first.keys()
    first = contents(out)
    run(command, CHAIN, *options, "--out=out", "--seed=1")
    assert first.items() < contents(out).items()


def test_training_keeps_the_users_model_and_pairs_its_own_with_its_statistics(run, tmp_path):
    (tmp_path / "a2c.zip").write_text("a week of training")
    common = "compare", "my_envs:Maze", "--episodic", "--n-rollouts=2", "--json"
    for _ in range(2):
        trained, _ = run(*common, "--train=a2c", "--train-steps=10", "--out=.")
    assert (tmp_path / "a2c.zip").read_text() == "a week of training"
    made = {"a2c.zip", "a2c-2.zip", "a2c-2-vec-normalize.pkl"}
    assert {path.name for path in tmp_path.glob("a2c*")} == made
    loaded, _ = run(*common, "--model=a2c-2.zip")
    assert len({json.loads(each)["results"][1]["value"] for each in (trained, loaded)}) == 1


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("env", ["my_envs:Lane-v0", "my_envs.py:Lane-v0", "my_envs:Maze"])
def test_an_env_is_named_in_the_same_ways_everywhere(run, command, env):
    out, _ = run(command, env, *COMMANDS[command][0], "--gamma=0.5", "--json")
    assert json.loads(out)["env"] == env
