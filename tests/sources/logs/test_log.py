"""`Log` from arrays: which steps its rows make, and what it refuses."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

import sketch_pe as spe
from sketch_pe.core import spill_list
from sketch_pe.sources.logs import rows as stored
from tests.support.logs import steps_of

ROWS = {"observations": [0, 1, 2, 3, 4], "actions": [0, 1, 0, 1, 0], "rewards": [1, 2, 3, 4, 5]}


@pytest.fixture(params=["whole", "in batches"])
def batches(request, monkeypatch):
    if request.param == "in batches":
        monkeypatch.setattr(stored, "BLOCK_ENTRIES", 7)


def test_one_endless_run_loses_only_its_last_row(batches):
    assert steps_of(spe.Log(**ROWS)) == [
        (0, 0, 0, 0, 1, 1, ""),
        (0, 1, 1, 1, 2, 2, ""),
        (0, 2, 2, 0, 3, 3, ""),
        (0, 3, 3, 1, 4, 4, "cut"),
    ]


def test_a_terminal_row_is_kept_and_a_cut_one_is_the_next_observation():
    log = spe.Log(**ROWS, terminations=[0, 1, 0, 0, 0], truncations=[0, 0, 0, 1, 0])
    assert steps_of(log) == [
        (0, 0, 0, 0, 1, 1, ""),
        (0, 1, 1, 1, 2, 1, "end"),
        (1, 0, 2, 0, 3, 3, "cut"),
    ]


@pytest.mark.parametrize("names", [[7, 9, 7, 9, 7], list("bab" + "ab"), [0.5, 2.5, 0.5, 2.5, 0.5]])
def test_interleaved_episodes_are_told_apart(names, batches):
    log = spe.Log(**ROWS, episodes=names, terminations=[0, 0, 0, 1, 1])
    assert steps_of(log) == [
        (0, 0, 0, 0, 1, 2, ""),
        (0, 1, 2, 0, 3, 4, ""),
        (0, 2, 4, 0, 5, 4, "end"),
        (1, 0, 1, 1, 2, 3, ""),
        (1, 1, 3, 1, 4, 3, "end"),
    ]


def test_an_unmarked_reset_shows_in_the_next_observations(batches):
    steps = steps_of(spe.Log(**ROWS, next_observations=[1, 9, 3, 4, 5]))
    assert [step[:2] for step in steps] == [(0, 0), (0, 1), (1, 0), (1, 1), (1, 2)]
    assert [step[5:] for step in steps] == [(1, ""), (9, "cut"), (3, ""), (4, ""), (5, "cut")]


def test_shuffled_rows_have_no_known_start():
    order = np.random.default_rng(0).permutation(200)
    rows = {"observations": order % 10, "next_observations": (order + 1) % 10}
    log = spe.Log(**rows, actions=0 * order, rewards=order % 10)
    with pytest.warns(RuntimeWarning, match="start states are not known"):
        result = spe.evaluate(log, lambda _: 0, gamma=0.5)
    ring = np.linalg.solve(np.eye(10) - 0.5 * np.roll(np.eye(10), 1, 1), np.arange(10))
    assert result.predict(range(10)) == pytest.approx(ring, abs=0.01)


@pytest.mark.parametrize(
    ("values", "observed", "acted"),
    [
        ([0, 3], Discrete(4), Discrete(4)),
        ([-1.0, 1.0], Discrete(3, start=-1), Discrete(3, start=-1)),
        ([True, False], Discrete(2), Discrete(2)),
        ([[0, 1], [2, 0]], MultiDiscrete([3, 2]), MultiDiscrete([3, 2])),
        ([0.5, 1], Box(-np.inf, np.inf, (), float), Box(-np.inf, np.inf, (1,), float)),
        (np.float32([[0, 1], [1, 0]]), Box(-np.inf, np.inf, (2,)), Box(-np.inf, np.inf, (2,))),
        ([0, 10**6], Box(-np.inf, np.inf, (), float), Box(-np.inf, np.inf, (1,), float)),
    ],
)
def test_spaces_are_inferred(values, observed, acted):
    log = spe.Log(observations=values, actions=values, rewards=[0, 0])
    assert (log.observation_space, log.action_space) == (observed, acted)


def test_nested_observations_reach_the_policy_as_they_were():
    space = Dict(at=Box(0, 1, (2,)), pair=Tuple([Discrete(3), Discrete(2)]))
    rows = [{"at": np.float32([0.25, 0.5]), "pair": (2, index % 2)} for index in range(4)]
    stacked = {"at": np.float32([[0.25, 0.5]] * 4), "pair": (np.full(4, 2), np.arange(4) % 2)}
    for layout in rows, stacked:
        log = spe.Log(
            observations=layout, actions=[0] * 4, rewards=[0] * 4, observation_space=space
        )
        (steps,) = log.reader.read(actions=True, probabilities=False)
        np.testing.assert_equal(steps.observations, rows)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": [1, 2, np.nan, 4, 5]}, "rewards, row 2, the value is nan"),
        ({"rewards": [1, 2, None, 4, 5]}, "rewards, row 2, the cell is blank"),
        ({"rewards": [1, 2, 3, "four", 5]}, "rewards, row 3, the value is 'four'"),
        ({"actions": [0, 1, "x", 1, 0]}, "actions, row 2, the value is 'x'"),
        ({"actions": ["a", "b", None, "a", "b"]}, "actions, row 2, the cell is blank"),
        ({"terminations": [0, 2, 0, 0, 0]}, "terminations, row 1, the value is 2"),
        ({"observations": range(6)}, "observations has 6 rows, but rewards has 5"),
        ({"rewards": np.ones((5, 2))}, "rewards must have one value a row"),
        (
            {"episodes": [1] * 5, "terminations": [0, 0, 1, 0, 0]},
            "episodes, row 3, .* after its end",
        ),
        ({"episodes": [1, 2, 2, 2, 1], "truncations": [1, 0, 0, 0, 0]}, "row 4, .* after its end"),
        ({"probabilities": [1, 1, 1, 0, 1]}, "probabilities, row 3, the value is 0"),
        ({"probabilities": [1, 50, 1, 1, 1]}, "probabilities, row 1, the value is 50"),
        ({"observation_space": Discrete(4)}, r"observations, row 4, .* lie in Discrete\(4\)"),
        ({"action_space": Box(0, 1, (2,))}, "actions has 1 numbers a row"),
        ({"action_space": 2}, "action_space must be a Gymnasium space"),
        ({"observations": [0], "actions": [0], "rewards": [1]}, "no steps: one row"),
        ({"observations": [], "actions": [], "rewards": []}, "no steps"),
    ],
)
def test_a_bad_row_is_named(changes, message, batches):
    with pytest.raises(ValueError, match=message):
        spe.Log(**ROWS | changes)


def test_a_log_keeps_its_own_copy_in_memory_or_on_disk(monkeypatch):
    rewards = np.arange(5.0)
    held = spe.Log(**ROWS | {"rewards": rewards})
    monkeypatch.setattr(spill_list, "HELD_BYTES", 1)
    spilled = spe.Log(**ROWS | {"rewards": rewards})
    rewards[:] = 9
    for log in held, spilled, pickle.loads(pickle.dumps(spilled)):
        assert [step[4] for step in steps_of(log)] == [0, 1, 2, 3]


def test_arrays_need_no_table_library():
    code = (
        "import sys, sketch_pe as spe; spe.evaluate;"
        "spe.Log(observations=[0, 0], actions=[0, 0], rewards=[1, 1]);"
        "assert not {'pandas', 'polars', 'pyarrow', 'duckdb', 'narwhals'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
