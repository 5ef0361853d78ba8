"""Rows as loggers write them give the steps of the clean table, or an error that says why not."""

from itertools import pairwise

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import sketch_pe as spe
from sketch_pe.sources.logs import rows as stored
from tests.support.logs import steps_of

ROLES = {"observations": "x", "actions": "a", "rewards": "r", "terminations": "end"}
NAMED = ROLES | {"episodes": "run"}


def walks(n=80, seed=0, ending=0.2, limit=10**6, pays=1.0):
    """From near 0, a level drifts upwards. Its reward is the level, with probability `pays`."""
    rng, rows = np.random.default_rng(seed), []
    for run in range(n):
        x = rng.normal(0, 0.1)
        for step in range(limit):
            a, end = rng.integers(2), rng.random() < ending
            reached = x + 0.5 + a + rng.normal(0, 0.1)
            rows.append((run, step, x, a, (1 + x) * (rng.random() < pays), reached, end))
            if end:
                break
            x = reached
    return pd.DataFrame(rows, columns=["run", "step", "x", "a", "r", "next", "end"])


def steps(table, **roles):
    """Without the episodes' numbers, which depend on their order."""
    return sorted(step[1:] for step in steps_of(spe.Log.from_table(table, **roles)))


def padded(table, n, **cells):
    extra = [
        table[table.end].assign(step=lambda last, k=k: last.step + k + 1, **cells) for k in range(n)
    ]
    return pd.concat([table, *extra]).sort_values(["run", "step"], ignore_index=True)


PADDINGS = {
    "repeats": {},
    "stands still": {"x": lambda last: last.next, "r": 0.0},
    "zeros": {"x": 0.0, "next": 0.0, "a": 0, "r": 0.0},
    "zeros with no flag": {"x": 0.0, "next": 0.0, "a": 0, "r": 0.0, "end": False},
    "blanks": {"x": np.nan, "next": np.nan, "a": np.nan, "r": np.nan, "end": None},
    "a marker": {"x": -1.0, "a": -1, "r": -1.0},
}


@pytest.mark.parametrize("kind", PADDINGS)
@pytest.mark.parametrize("more", [{}, {"next_observations": "next"}, {"time": "step"}])
def test_padding_of_named_episodes_is_left_out(kind, more):
    table = padded(walks(), 3, **PADDINGS[kind])
    table = table.sample(frac=1, random_state=0) if "time" in more else table
    assert steps(table, **NAMED | more) == steps(walks(), **NAMED | more)
    assert "without 240 rows of padding" in repr(spe.Log.from_table(table, **NAMED | more))


@pytest.mark.parametrize("kind", ["repeats", "stands still"])
@pytest.mark.parametrize("more", [{}, {"next_observations": "next"}])
def test_padding_is_told_from_short_episodes_with_no_names(kind, more):
    assert steps(padded(walks(), 3, **PADDINGS[kind]), **ROLES | more) == steps(
        walks(), **ROLES | more
    )


def test_padding_to_one_length_with_no_names():
    table = walks(ending=0.4)
    full = pd.MultiIndex.from_product([range(80), range(table.step.max() + 3)])
    wide = table.set_index(["run", "step"]).reindex(full, fill_value=0.0)
    wide["end"] = wide.end.astype(bool).groupby(level=0).cummax()
    assert steps(wide, **ROLES) == steps(table, **ROLES)


def test_rows_after_an_end_that_still_pay_are_refused():
    table = padded(walks(), 2, r=lambda last: last.step + 0.5)
    with pytest.raises(ValueError, match="step after its end, and it is no padding"):
        spe.Log.from_table(table, **NAMED)


@pytest.mark.parametrize("name", ["FrozenLake-v1", "Blackjack-v1", "CartPole-v1", "Taxi"])
@pytest.mark.parametrize("has_next", [True, False])
@pytest.mark.parametrize("layout", ["env by env", "named by env", "named by episode"])
def test_the_resets_of_a_vector_env_are_left_out_and_nothing_else_is(name, has_next, layout):
    name = max(each for each in gym.registry if each.startswith(name))
    envs = gym.make_vec(name, 3, "sync", max_episode_steps=30)
    envs.action_space.seed(0)
    seen, resets, ended, rows = envs.reset(seed=0)[0], np.zeros(3, bool), np.zeros(3, int), []
    for step in range(600):
        actions = envs.action_space.sample()
        reached, *columns, _ = envs.step(actions)
        flat = [list(np.column_stack(x) if isinstance(x, tuple) else x) for x in (seen, reached)]
        own = (*flat, actions, *columns, resets, range(3), 3 * ended + range(3), [step] * 3)
        rows += zip(*own, strict=True)
        seen, resets = reached, columns[1] | columns[2]
        ended = ended + resets
    names = ["x", "next", "a", "r", "end", "cut", "reset", "env", "run", "step"]
    table = pd.DataFrame(rows, columns=names)
    roles = ROLES | {"truncations": "cut", "next_observations": "next" if has_next else None}
    clean = table[~table.reset]
    want = spe.Log.from_table(clean, **roles, episodes="run")
    assert not want.reader.left_out
    if layout == "env by env":
        table = table.sort_values("env", kind="stable")
        table = table[
            table.step <= table.env.map(clean[clean.end | clean.cut].groupby("env").step.max())
        ]
        want = spe.Log.from_table(table[~table.reset], **roles)
        assert not want.reader.left_out
    episodes = {"named by env": "env", "named by episode": "run"}.get(layout)
    log = spe.Log.from_table(table, **roles, episodes=episodes)
    if log.reader.problems and not has_next and name.startswith("Blackjack"):
        # Nothing in this table tells one deal of the cards from another.
        assert (layout, log.reader.problems[0].code) == ("named by episode", "possible-resets")
    elif name.startswith("FrozenLake") and layout != "named by env":
        # The first row of another env pays 0 too, at an observation where episodes are cut.
        assert 0 <= want.steps - log.steps <= 2
        assert {step[2] for step in steps_of(log) if not step[1]} <= {0, 1, 4}
    else:
        assert sorted(s[1:] for s in steps_of(log)) == sorted(s[1:] for s in steps_of(want))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "more", [{}, {"next_observations": "next"}, {"next_observations": "after"}]
)
def test_sparse_rewards_lose_no_row(seed, more):
    table = walks(300, seed, pays=0.01).assign(after=lambda rows: np.roll(rows.x, -1))
    log = spe.Log.from_table(table, **ROLES | more)
    assert (log.steps, log.reader.problems) == (len(table), [])


def test_a_run_that_goes_on_past_its_terminations_has_a_problem():
    table = walks(20, ending=0, limit=40)
    table["end"] = np.random.default_rng(0).random(len(table)) < 0.2
    log = spe.Log.from_table(table, **ROLES, next_observations="next")
    assert [each.code for each in log.reader.problems] == ["goes-on-after-ends"]


@pytest.mark.parametrize("ending", [0, 0.05, 0.3])
@pytest.mark.parametrize("more", [{}, {"time": "step"}, {"next_observations": "next"}])
def test_names_that_each_file_uses_again(ending, more, tmp_path):
    runs = [walks(40, seed, ending, limit=8).assign(seed=seed) for seed in range(3)]
    for seed, run in enumerate(runs):
        run.to_parquet(tmp_path / f"{seed}.parquet")
    want = steps(pd.concat(runs), **NAMED | more | {"episodes": ["seed", "run"]})
    assert sum(step[0] == 0 for step in want) == 120
    assert steps(tmp_path, **NAMED | more) == want


@pytest.mark.parametrize("more", [{}, {"time": "step"}, {"next_observations": "next"}])
def test_episodes_that_go_on_in_the_next_file(more, tmp_path):
    table = walks(200, ending=0.1, limit=12)
    for part, rows in table.groupby(table.step // 3):
        rows.to_parquet(tmp_path / f"{part}.parquet")
    assert steps(tmp_path, **NAMED | more) == steps(table, **NAMED | more)


@pytest.mark.parametrize(
    ("ending", "more"), [(0.3, {}), (0.3, {"time": "step"}), (0, {"time": "step"})]
)
def test_names_used_again_in_a_joined_table(ending, more):
    table = pd.concat(
        walks(40, seed, ending, 8 if not ending else 99).assign(seed=seed) for seed in range(3)
    )
    assert steps(table, **NAMED | more) == steps(table, **NAMED | {"episodes": ["seed", "run"]})


def test_rows_of_one_time_keep_the_order_of_a_sorted_table_and_else_are_refused():
    table = walks().assign(day=lambda rows: rows.step // 2)
    assert steps(table, **NAMED, time="day") == steps(table, **NAMED)
    shuffled = table.sample(frac=1, random_state=0)
    assert steps(shuffled, **NAMED, time=["day", "step"]) == steps(table, **NAMED)
    with pytest.raises(ValueError, match=r"column 'day', row \d+, the time is also that of row"):
        spe.Log.from_table(shuffled, **NAMED, time="day")
    with pytest.raises(ValueError, match="If one is a copy"):
        spe.Log.from_table(pd.concat([table, table[::7]]).sort_index(), **NAMED, time="step")
    with pytest.raises(ValueError, match="name those with episodes="):
        spe.Log.from_table(table.sort_values("step"), **ROLES, time="step")


@pytest.mark.parametrize(
    "times",
    [
        ["2024-10-27 02:45+02:00", "2024-10-27 02:15+01:00", "2024-10-27T02:00:00Z"],
        ["9/30/2024", "10/1/2024", "1/1/2025"],
        ["Dec 2023", "Jan 2024", "Feb 2024"],
        ["2023-12", "2024-01", "2024-02"],
        ["9:59", "10:00", "10:00:01"],
        [str(2**62 + n) for n in range(3)],
        pd.period_range("2024-01", periods=3, freq="M"),
        pd.Categorical(["early", "mid", "late"], ["early", "mid", "late"], ordered=True),
    ],
)
def test_times_of_any_kind_order_rows(times):
    table = pd.DataFrame({"t": times, "x": range(3), "a": 0, "r": 0, "end": [0, 0, 1]})
    log = spe.Log.from_table(table.iloc[[1, 2, 0]], **ROLES, time="t")
    assert [step[2] for step in steps_of(log)] == [0, 1, 2]


@pytest.mark.parametrize(
    "times", [("122024", "012025"), ("12.2024", "01.2025"), ("2024.9", "2024.10")]
)
def test_dates_that_pass_for_numbers_and_sort_otherwise_are_refused(times):
    table = pd.DataFrame({"t": times, "x": 0, "a": 0, "r": 0, "end": [0, 1]})
    with pytest.raises(ValueError, match="would not sort as one"):
        spe.Log.from_table(table, **ROLES, time="t")


def test_amounts_with_a_unit_are_not_taken_for_labels_in_a_small_table():
    table = pd.DataFrame({"x": [f"{n} kg" for n in range(100)], "a": 0, "r": 0, "end": 1})
    with pytest.raises(ValueError, match="bare numbers"):
        spe.Log.from_table(table, **ROLES)


def test_history_holds_earlier_rows_of_the_same_episode(monkeypatch):
    monkeypatch.setattr(stored, "BLOCK_ENTRIES", 1)
    table = walks().assign(fixed=lambda rows: rows.run / 2)
    log = spe.Log.from_table(table, **NAMED | {"observations": ["x", "fixed"]}, history=2)
    runs = table.groupby("run")
    want = [table.x, table.fixed, table.step.clip(upper=2)]
    for lag in 1, 2:
        want += [runs.x.shift(lag).fillna(runs.x.transform("first")), runs.a.shift(lag).fillna(0)]
    found = steps_of(log)
    assert [step[2] for step in found] == np.column_stack(want).tolist()
    assert all(a[5] == b[2] for a, b in pairwise(found) if b[1])


def test_history_finds_a_late_effect():
    rng, n = np.random.default_rng(0), 4000
    a, end = rng.integers(2, size=n), rng.random(n) < 0.2
    table = pd.DataFrame({"x": 0, "a": a, "r": np.roll(a * ~end, 1), "end": end})
    result = spe.evaluate(spe.Log.from_table(table, **ROLES, history=1), lambda x: 1, gamma=0.5)
    assert result.start_value == pytest.approx(0.4 / (1 - 0.4), abs=0.03)


@pytest.mark.parametrize("roles", [{"episodes": "who"}, {"truncations": "cut"}])
@pytest.mark.parametrize(("policy", "value"), [([lambda x: 1], 5), ([], 3.5)])
def test_a_table_of_single_decisions(roles, policy, value):
    table = pd.DataFrame(
        {"who": range(400), "x": 0, "a": [0, 1] * 200, "r": [2, 5] * 200, "cut": 1}
    )
    log = spe.Log.from_table(table, **ROLES | {"terminations": None} | roles)
    assert spe.evaluate(log, *policy, gamma=0).start_value == pytest.approx(value, abs=0.02)


def test_a_cut_episodes_last_row_keeps_its_reward_unless_that_is_blank():
    table = walks(5, ending=0, limit=3).assign(cost=2.0)
    shifted = table.assign(next=table.groupby("run").x.shift(-1))
    for log in (
        spe.Log.from_table(table, **NAMED | {"rewards": ["r", "cost"]}),
        spe.Log.from_table(shifted, **NAMED | {"rewards": ["r", "cost"]}, next_observations="next"),
    ):
        (read,) = log.reader.read(actions=True, probabilities=False, unlinked=True)
        assert (log.steps, read.unlinked.tolist()) == (10, [False, False, True] * 5)
        assert (read.reward.tolist(), read.outcomes.tolist()) == (table.r.tolist(), [[2]] * 15)
    bare = table.assign(r=table.r.where(table.step < 2), a=table.a.where(table.step < 2))
    assert steps(bare, **NAMED) == steps(table, **NAMED)


def test_the_loggers_value_counts_weights_and_durations():
    rows = {"x": [0, 1, 0, 1], "a": 0, "r": [0, 1, 0, 5], "end": [0, 1, 0, 1], "w": [3, 3, 1, 1]}
    table = pd.concat([pd.DataFrame(rows)] * 100).assign(d=3)
    log = spe.Log.from_table(table, **ROLES, weights="w", durations="d")
    assert spe.evaluate(log, gamma=0.5).start_value == pytest.approx(0.5**3 * 2, abs=0.01)
    with pytest.raises(ValueError, match="weights or durations"):
        spe.evaluate(log, gamma=0.5, agent="td")
    with pytest.raises(ValueError, match=r"column 'w', row 0, the value is -3"):
        spe.Log.from_table(table.assign(w=-table.w), **ROLES, weights="w")


@pytest.mark.parametrize("history", [0, 1])
def test_a_split_parts_whole_episodes(history):
    log = spe.Log.from_table(walks(limit=6), **NAMED, history=history)
    first, second = (steps_of(part) for part in log.split(0.25, seed=1))
    assert sum(step[1] == 0 for step in first) == 20
    assert sorted(s[1:] for s in first + second) == sorted(s[1:] for s in steps_of(log))
    assert first == steps_of(log.split(0.25, seed=1)[0]) != steps_of(log.split(0.25, seed=2)[0])


def test_one_long_run_is_split_by_blocks():
    log = spe.Log(observations=np.arange(10_001.0), actions=[0] * 10_001, rewards=[1] * 10_001)
    first, second = (steps_of(part) for part in log.split(seed=0))
    assert sorted(step[2] for step in first + second) == list(range(10_000))
    assert [step[1] for step in first] == list(range(500)) * 10
    assert all(step[5] == step[2] + 1 and (step[6] == "cut") == (step[1] == 499) for step in first)
    with pytest.raises(ValueError, match="between 0 and 1"):
        log.split(1)
