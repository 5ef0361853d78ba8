"""A table gives the same log however it was saved, or an error that names the cell."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete

import sketch_pe as spe
from sketch_pe.sources.logs import rows as stored
from tests.support.logs import steps_of

CLEAN = """run,x,v,u,reward,done
1,0.5,-1,left,1.25,False
2,0.25,2,right,0,False
1,1.5,3,right,-2.5,True
2,1e-3,4,left,1000.5,True
"""
NAMES = {"observations": ["x", "v"], "actions": "u", "rewards": "reward"}
NAMES |= {"episodes": "run", "terminations": "done"}
STEPS = [
    (0, 0, [0.5, -1], 0, 1.25, [1.5, 3], ""),
    (0, 1, [1.5, 3], 1, -2.5, [1.5, 3], "end"),
    (1, 0, [0.25, 2], 1, 0, [0.001, 4], ""),
    (1, 1, [0.001, 4], 0, 1000.5, [0.001, 4], "end"),
]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "capitals": CLEAN.upper().replace("LEFT", "left").replace("RIGHT", "right"),
    "ones and zeros": CLEAN.replace("True", "1").replace("False", "0.0"),
    "blank rows": CLEAN.replace("\n2", "\n\n,,,,,\n2") + "\n\n",
    "title": "Pump trial, March\n\n" + CLEAN,
    "padded title": "Pump trial;;;;;\n;;;;;\n" + EUROPEAN,
    "spaces": CLEAN.replace(",", " , "),
    "quotes": "\n".join('"' + row.replace(";", '","') + '"' for row in EUROPEAN.splitlines()),
    "index column": "".join(f"{i or ''},{row}\n" for i, row in enumerate(CLEAN.splitlines())),
    "text episodes": CLEAN.replace("\n1", "\nb").replace("\n2", "\na"),
}


def read(tmp_path, text, **changes):
    (path := tmp_path / "it's [a] log.csv").write_bytes(text.encode())
    return spe.Log.from_table(path, **NAMES | changes)


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_same_steps(form, tmp_path):
    assert steps_of(read(tmp_path, SAVED[form])) == STEPS


@pytest.fixture
def frame(tmp_path):
    (tmp_path / "clean.csv").write_text(CLEAN)
    return pd.read_csv(tmp_path / "clean.csv")


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.set_axis([9, 3, 3, 0]),
        lambda frame: frame.astype({"u": "category", "v": "Int64", "done": object}),
        lambda frame: pl.DataFrame(frame.to_dict("list")),
        lambda frame: pl.LazyFrame(frame.to_dict("list")),
        pa.Table.from_pandas,
    ],
)
def test_every_kind_of_frame_gives_the_same_steps(convert, frame):
    assert steps_of(spe.Log.from_table(convert(frame), **NAMES)) == STEPS


def test_a_column_may_hold_whole_vectors(frame):
    frame["state"] = list(frame[["x", "v"]].to_numpy())
    assert steps_of(spe.Log.from_table(frame, **NAMES | {"observations": "state"})) == STEPS


@pytest.mark.parametrize("in_one_column", [False, True])
@pytest.mark.parametrize(
    ("actions", "space"),
    [
        ([[0.5, -1], [0.25, 2]], Box(-np.inf, np.inf, (2,), float)),
        ([[1, 0.5, 3], [0, 0.25, 2]], Box(-np.inf, np.inf, (3,), float)),
        ([[2, -1], [0, 1]], MultiDiscrete([3, 3], start=[0, -1])),
        ([[True, False], [False, True]], MultiDiscrete([2, 2])),
        ([[0, 100], [50, 0]], Box(-np.inf, np.inf, (2,), float)),
        ([[0.5], [2]], Box(-np.inf, np.inf, (1,), float)),
        ([[0], [2]], Discrete(3)),
    ],
)
def test_actions_of_any_width_get_the_space_of_their_arrays(actions, space, in_one_column):
    acted = pd.DataFrame({"u": actions} if in_one_column else actions).add_prefix("u")
    roles = {"observations": "s", "actions": list(acted), "rewards": "s", "terminations": "done"}
    log = spe.Log.from_table(acted.assign(s=[0.5, 1], done=True), **roles)
    same = spe.Log(observations=[0.5, 1], actions=actions, rewards=[0.5, 1], terminations=[1, 1])
    assert log.action_space == same.action_space == space
    assert steps_of(log) == steps_of(same)


def test_a_folder_is_one_table_in_the_order_of_its_names(frame, tmp_path):
    (folder := tmp_path / "parts").mkdir()
    frame[:1].to_csv(folder / "part-2.csv", sep=";", decimal=",")
    frame[1:].to_parquet(folder / "part-10.parquet")
    (folder / "_SUCCESS").touch()
    (folder / "._part-2.csv").write_bytes(b"\0\5")
    assert steps_of(spe.Log.from_table(folder, **NAMES)) == STEPS
    frame.loc[2, "reward"] = None
    frame[1:].to_parquet(folder / "part-10.parquet")
    with pytest.raises(ValueError, match=r"column 'reward', row 1 of 'part-10.parquet'.* blank"):
        spe.Log.from_table(folder, **NAMES)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_batches_join_without_losing_a_step(suffix, tmp_path, monkeypatch):
    rng, path = np.random.default_rng(0), tmp_path / f"long.{suffix}"
    rows = {"s": np.arange(400) / 2, "a": rng.integers(2, size=400), "e": rng.integers(5, size=400)}
    getattr(pd.DataFrame(rows), f"to_{suffix}")(path)
    monkeypatch.setattr(stored, "BLOCK_ENTRIES", 1)
    log = spe.Log.from_table(path, observations="s", actions="a", rewards="s", episodes="e")
    whole = spe.Log(
        observations=rows["s"], actions=rows["a"], rewards=rows["s"], episodes=rows["e"]
    )
    assert log.steps == 395
    assert [step[:-1] for step in steps_of(log)] == [step[:-1] for step in steps_of(whole)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("reward", "rewards"), "column 'reward'. Did you mean 'rewards'"),
        (CLEAN.replace("-2.5", ""), "column 'reward', row 3 below the header .* blank"),
        (CLEAN.replace("0.25", "low"), "column 'x', row 2 .* 'low'.* categories="),
        (CLEAN.replace("0.25", "inf"), "column 'x', row 2 .* 'inf'"),
        (CLEAN.replace("right,0", " ,0"), "column 'u', row 2 .* blank"),
        (CLEAN.replace("4,left", "4,LEFT"), "column 'u', row .* both 'LEFT' and 'left'"),
        (CLEAN.replace("0,False", "0,maybe"), "column 'done', row 2 .* 'maybe'"),
        (CLEAN.replace("0,False", "0,True"), "column 'run', row 4 .* after its end"),
        (CLEAN.replace("1000.5", "1,000.5"), "more cells .* row 4"),
        (CLEAN.replace(",4,left,1000.5,True", ""), "2 cells in row 4 .* 6 names"),
        (CLEAN.replace("done", "X,done").replace("x", "X"), "2 columns named 'x'"),
        (CLEAN.splitlines()[0], "no steps"),
        ("", "no steps|Cannot read"),
    ],
)
def test_a_bad_cell_is_named(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


def test_a_bad_cell_of_a_frame_is_named(frame):
    frame["reward"] = [1.0, "two", 3.0, 4.0]
    with pytest.raises(ValueError, match="column 'reward', row 1, the value is 'two'"):
        spe.Log.from_table(frame, **NAMES)
    with pytest.raises(ValueError, match="table must be"):
        spe.Log.from_table(np.eye(2), **NAMES)
