"""`lspi` on logs whose best policy, and its gain, are known."""

import json

import gymnasium as gym
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import sketch_pe as spe
from sketch_pe.cli import main

ROLES = {"observations": "field", "actions": "job", "rewards": "crop", "episodes": "farm"}
FIELDS = pd.DataFrame({"note": [1, 2], "field": ["bare", "ripe"]})


def farms(n=300, length=10):
    """A bare field pays 1 if grazed. If sown it pays 0, and is then ripe and pays 3 or 4."""
    rng, is_ripe, rows = np.random.default_rng(0), np.zeros(n, bool), []
    for _ in range(length):
        sows = rng.random(n) < 0.5
        crop = 3 * is_ripe + ~sows + rng.normal(0, 0.3, n)
        labels = {"field": np.where(is_ripe, "ripe", "bare"), "job": np.where(sows, "sow", "graze")}
        rows.append(pd.DataFrame({"farm": range(n), **labels, "crop": crop}))
        is_ripe = sows & ~is_ripe
    return pd.concat(rows, ignore_index=True)


def worth(sows, weights):
    """Of a policy that sows in each field with these probabilities, with a weight for each step."""
    bare, total = 1.0, 0.0
    for weight in weights:
        total += weight * (bare * (1 - sows[0]) + (1 - bare) * (4 - sows[1]))
        bare = 1 - bare * sows[0]
    return total


def decisions(reward, **columns):
    """A log in which each row is a whole episode, and the column `u` is the action."""
    table = pd.DataFrame({**columns, "r": reward, "end": True})
    seen = [name for name in columns if name != "u"]
    return spe.Log.from_table(
        table, observations=seen, actions="u", rewards="r", terminations="end"
    )


@pytest.mark.parametrize(
    ("question", "weights", "sows"),
    [
        ({"gamma": 0.9}, 0.9 ** np.arange(300), [1, 0]),
        ({"gamma": 0.2}, 0.2 ** np.arange(30), [0, 0]),
        ({"horizon": 1}, [1], [0, 0]),
        ({"horizon": 10}, np.ones(10), [1, 0]),
        ({"average": True}, np.full(3_000, 1 / 3_000), [1, 0]),
        ({"gamma": 0.9, "minimise": True}, 0.9 ** np.arange(300), [0, 1]),
    ],
)
def test_the_best_policy_and_its_gain(question, weights, sows):
    found = spe.lspi(spe.Log.from_table(farms(), **ROLES), seed=0, **question)
    assert found.policy(FIELDS).tolist() == [["graze", "sow"][each] for each in sows]
    value, low, high = found.gain
    gain = worth(sows, weights) - worth([0.5, 0.5], weights)
    assert value == pytest.approx(gain, abs=high - low)
    assert 0 < high - low < abs(gain) / 2
    assert "It is better than the logger." in repr(found)


def test_a_row_that_shows_the_step_gets_the_best_action_for_the_steps_left():
    # Paying 1 at step 0 or 1 brings 1.2 at the next. Only the first of those is within the horizon.
    rng = np.random.default_rng(0)
    pays, step = rng.integers(2, size=(400, 3)), np.tile([0, 1, 2], (400, 1))
    is_due = np.roll(pays, 1, axis=1) * (step > 0)
    arrays = {"observations": 2 * step + is_due, "actions": pays, "rewards": 1.2 * is_due - pays}
    arrays["terminations"] = step == 2
    log = spe.Log(**{name: each.ravel() for name, each in arrays.items()})
    assert spe.lspi(log, horizon=2, seed=0).policy.actions([0, 2, 3]).tolist() == [1, 0, 0]
    assert spe.lspi(log, horizon=3, seed=0).policy.actions([0, 2, 3]).tolist() == [1, 1, 1]


def test_an_action_is_no_better_for_having_been_logged_early():
    # Action 1 pays less and changes nothing, but the logger took it most with many steps to come.
    rng, step = np.random.default_rng(0), np.tile(np.arange(10), 300)
    actions = 1 * (rng.random(3_000) < np.where(step < 5, 0.8, 0.2))
    rewards = 5 - actions + rng.normal(0, 0.3, 3_000)
    log = spe.Log(observations=0 * step, actions=actions, rewards=rewards, truncations=step == 9)
    assert spe.lspi(log, horizon=10, seed=0).policy(0) == 0


def test_pure_noise_shows_no_gain():
    gains = []
    for rng in map(np.random.default_rng, range(10)):
        states, actions = rng.integers(30, size=3_000), rng.integers(4, size=3_000)
        steps = {"observations": states, "actions": actions, "rewards": rng.normal(size=3_000)}
        gains.append(spe.lspi(spe.Log(**steps, terminations=[1] * 3_000), horizon=1, seed=0).gain)
    value, low, _ = np.transpose(gains)
    # On the rows that it was learned from, the best of four means of 12 would gain 0.3.
    assert abs(value.mean()) < 0.06
    assert (low > 0).sum() <= 1


@pytest.mark.parametrize("grain", [1, 1_000])
def test_an_action_is_taken_only_where_the_log_supports_it(grain):
    # The third action is the best where it is logged, which is only below 3.
    rng = np.random.default_rng(0)
    x = rng.integers(10 * grain, size=900) / grain
    u = rng.integers(np.where(x < 3, 3, 2))
    policy = spe.lspi(decisions(u + rng.normal(0, 0.1, 900), x=x, u=u), horizon=1, seed=0).policy
    assert policy.actions([[1], [2], [4], [6], [9]]).tolist() == [2, 2, 1, 1, 1]


@pytest.mark.parametrize(
    "labels", [("no", "yes"), (False, True), (10, 70), (9.99, 14.5), ("7", "a, b")]
)
def test_actions_are_the_tables_own(labels, tmp_path):
    x, second = np.random.default_rng(0).integers(2, size=(2, 200))
    found = spe.lspi(
        decisions(1.0 * (x == second), x=x, u=np.array(labels)[second]), horizon=1, seed=0
    )
    spe.save(tmp_path / "policy.npz", found)
    for policy in found.policy, spe.load(tmp_path / "policy.npz"):
        assert [(policy([at]), type(policy([at]))) for at in (0, 1)] == [
            (a, type(a)) for a in labels
        ]
    assert found.gain[0] == pytest.approx(0.5, abs=0.15)


def test_the_policy_takes_a_row_in_any_form_and_needs_no_history():
    log = spe.Log.from_table(farms(90), **ROLES, history=1)
    policy = spe.lspi(log, gamma=0.9, seed=0).policy
    assert policy({"field": "bare"}) == policy(FIELDS.iloc[0]) == "sow"
    assert_array_equal(policy(pl.DataFrame({"field": ["ripe", "bare"]})), ["graze", "sow"])
    exact = worth([1, 0], 0.9 ** np.arange(300))
    for each in policy, spe.by_rows(policy):
        assert spe.evaluate(log, each, gamma=0.9, seed=0).start_value == pytest.approx(exact, 0.05)


def test_a_minari_dataset_is_a_log_too(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    chain = gym.make("sketch_pe/ChainWalk-v0", n_states=4)
    found = spe.lspi(
        spe.record(chain, dataset_id="chain-v0", steps=3_000, seed=0), gamma=0.9, seed=0
    )
    assert found.policy.actions(range(4)).tolist() == [1, 1, 0, 0]


def test_what_a_log_cannot_use_is_refused():
    log, x = spe.Log.from_table(farms(30), **ROLES), np.linspace(0, 1, 100)
    with pytest.raises(ValueError, match="takes no steps or features"):
        spe.lspi(log, gamma=0.9, steps=10, features="one-hot")
    with pytest.raises(ValueError, match="needs discrete actions"):
        spe.lspi(decisions(x, x=x, u=x), horizon=1)


def test_the_command_takes_a_table(tmp_path, capsys):
    farms().to_csv(table := tmp_path / "farms.csv", index=False)
    flags = [f"--{role}={column}" for role, column in ROLES.items()]
    with pytest.raises(SystemExit) as stop:
        main(["lspi", str(table), *flags, "--horizon=10", "--json", f"--out={tmp_path}"])
    expected = spe.lspi(spe.Log.from_table(table, **ROLES), horizon=10, seed=0)
    assert (stop.value.code, json.loads(capsys.readouterr().out)["gain"]) == (0, [*expected.gain])
    assert pd.read_csv(tmp_path / "gain.csv").iloc[0].tolist() == pytest.approx(expected.gain)
    assert spe.load(tmp_path / "policy.npz")(FIELDS).tolist() == ["sow", "graze"]
