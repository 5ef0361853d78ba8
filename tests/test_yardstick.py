"""The benchmark tasks' truths, replays and scores, against definitions and known values."""

import math
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest

import sketch_pe as spe
from benchmarks.tasks import summary
from benchmarks.yardstick import TASKS, Recording, Replay, Truth, recording, truth
from benchmarks.yardstick.replay import members, only_action
from benchmarks.yardstick.rivals import lambda_returns, mean_return, tabular_lstd
from benchmarks.yardstick.scoring import Run, Score, is_bad

# A terminated episode of two steps, a cut one of two, and one step of a third.
SHORT = Recording(
    seen=np.array([0, 1, 2, 0, 1, 0, 0, 1]),
    rewards=np.array([1.0, 2, 3, 4, 5]),
    terminated=np.array([0, 1, 0, 0, 0], bool),
    truncated=np.array([0, 0, 0, 1, 0], bool),
)
TEN = Truth(10.0, 0.0, np.arange(2), np.array([9.0, 11.0]), np.zeros(2))
GOOD = Run(10.0, (9.0, 11.0), None, 0.1, 0.0, 10.5, math.nan, terminates=True)


@pytest.fixture(autouse=True)
def _nothing_cached(monkeypatch, tmp_path):
    monkeypatch.setattr("benchmarks.yardstick.task.cache_folder", lambda *parts: tmp_path)


@pytest.mark.parametrize("name", ["blackjack", "frozen-lake", "taxi-good", "units"])
def test_the_exact_start_value_is_the_mean_return(name):
    task = TASKS[name]
    runs = [recording(replace(task, steps=4000), seed) for seed in range(8)]
    returns = [mean_return(run, task.gamma) for run in runs]
    stderr = np.std(returns, ddof=1) / math.sqrt(len(returns))
    assert abs(np.mean(returns) - truth(task).start_value) < 4 * stderr


@pytest.mark.skipif(not find_spec("icu_sepsis"), reason="needs the bench extra")
@pytest.mark.parametrize(("name", "known"), [("sepsis", 0.78184), ("sepsis-uniform", 0.78007)])
def test_sepsis_has_its_known_values(name, known):
    assert truth(TASKS[name]).start_value == pytest.approx(known, abs=1e-5)


def test_a_built_in_recording_has_the_steps_that_evaluate_takes():
    task = replace(TASKS["puddle-world"], steps=300)
    env = task.world.env()
    features = spe.Polynomial(env.observation_space, degree=2)
    options = {"gamma": 0.9, "steps": 300, "agent": "lstd", "features": features, "seed": 3}
    replay = Replay(recording(task, 3), env.observation_space)
    live, replayed = spe.evaluate(env, **options), spe.evaluate(replay, only_action, **options)
    np.testing.assert_allclose(replayed.agent.weights, live.agent.weights, rtol=1e-6)


def test_a_replay_gives_members_of_the_space_and_refuses_an_early_reset():
    task = replace(TASKS["blackjack"], steps=20)
    space, run = task.world.env().observation_space, recording(task, 0)
    assert all(map(space.contains, members(space, run.seen)))
    replay = Replay(run, space)
    replay.reset()
    with pytest.raises(RuntimeError, match="only where"):
        replay.reset()


def test_the_rivals_by_hand():
    np.testing.assert_array_equal(SHORT.observations, [0, 1, 0, 1, 0])
    np.testing.assert_array_equal(SHORT.next_observations, [1, 2, 1, 0, 1])
    assert mean_return(SHORT, 0.5) == (2 + 5) / 2
    returns = lambda_returns(SHORT, 0.5, 0.5, np.full(5, 8.0))
    np.testing.assert_allclose(returns, [1 + (8 + 2) / 4, 2, 3 + (8 + 8) / 4, 8, 9])
    # V₀ = 3 + V₁/2 and V₁ = 3 + V₀/4. State 7 was never seen.
    values = tabular_lstd(SHORT, 0.5, np.array([0, 1, 7]))
    np.testing.assert_allclose(values, [36 / 7, 30 / 7, (3 * 36 + 2 * 30) / 35])


@pytest.mark.parametrize(
    ("change", "bad"),
    [
        ({"interval": (10.9, 11.9)}, False),
        ({"interval": (11.1, 12.1)}, True),
        ({"interval": (math.nan, math.nan)}, True),
        ({"rmse": 1.9}, False),
        ({"rmse": 2.1}, True),
        ({"rmse": math.nan}, True),
    ],
)
def test_what_is_bad(change, bad):
    assert is_bad(GOOD._replace(**change), TEN) == bad


def test_only_a_problem_excuses_a_missing_interval():
    runs = [GOOD, GOOD._replace(interval=None), GOOD._replace(interval=None, problem="Too few.")]
    assert Score(TASKS["taxi"], TEN, runs).held == [True, False]


def test_one_wild_run_is_not_put_down_to_noise():
    wild = GOOD._replace(start_value=100.0, interval=(99.0, 101.0))
    figures = summary("", [Score(TASKS["taxi"], TEN, [GOOD] * 19 + [wild])])
    assert [figure.missed for figure in figures] == [True, False, True, False, False]
