"""The scripts in examples/ run, and their numbers hold up."""

import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return run


@pytest.mark.parametrize("name", ["make_env.py", "wrap_env.py"])
def test_the_learned_values_beat_any_constant(run, name):
    found = run(name)
    assert found["error"] < 0.6 * found["spread"]


def test_the_pipeline_learns_on_tiles_and_rbfs_from_one_env_and_from_many(run):
    found = run("pipeline.py")
    assert len(found["errors"]) == 4
    assert max(found["errors"].values()) < 0.4 * found["spread"]


def test_comparing_policies(run, tmp_path):
    found = run("compare_policies.py", "--train-steps=2048", "--steps=2000", "--gamma=0.5")
    # One update does not find the goal.
    assert list(found["comparison"]) == ["behaviour", "ppo at 2,048"]
    assert (found["comparison"].best, found["gain"] < 0) == ("behaviour", True)
    assert found["audit"].rmse < found["audit"].critic_rmse
    assert (tmp_path / "comparison.png").exists()


def test_ranking_from_a_csv(run, tmp_path):
    results = run("rank_from_csv.py")["results"]
    # Ordering at nearly every step pays 5 a time, for a stock that is hardly ever short.
    assert results.difference("order below 3", "order below 11")[1] > 0
    assert (tmp_path / "ranking.png").exists()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_predicting_sensors_beats_the_running_mean(run, tmp_path):
    found = run("predict_sensors.py")
    assert found["learned"].shape == (3, 48)
    assert (found["learned"].mean(axis=1) < 0.7 * found["plain"].mean(axis=1)).all()
    rows = (f"day {t},{t % 10},{'' if t % 7 == 0 else t // 5 % 2},\n" for t in range(2100))
    (tmp_path / "log.csv").write_text(",saw,square,empty\n" + "".join(rows))
    found = run("predict_sensors.py", "log.csv")
    assert found["names"] == ["saw", "square"]
    assert (found["learned"] < found["plain"]).all()
