"""Rows' weights and durations, and the last row of a cut episode."""

import numpy as np
import pandas as pd
import pytest

import sketch_pe as spe
from tests.evaluation.ope.support import is_sound, scored

PAYS = np.array([[0.0, 1.0], [3.0, 2.0]])
ROLES = {"observations": "state", "actions": "action", "rewards": "reward", "episodes": "episode"}


def walks(n_episodes, length, seed=0):
    """The action is the next state. Episodes are cut, with no next observation."""
    rng = np.random.default_rng(seed)
    path = rng.integers(2, size=(n_episodes, length + 1))
    state, action = path[:, :-1].ravel(), path[:, 1:].ravel()
    columns = {"episode": np.arange(len(state)) // length, "state": state, "action": action}
    return pd.DataFrame(columns | {"reward": rng.normal(PAYS[state, action]), "next": action})


def swap(state):
    return 1 - int(state)


def swapping(first, second):
    """Its values, with these discounts after a step from state 0 and from state 1."""
    return np.linalg.solve([[1, -first], [-second, 1]], [PAYS[0, 1], PAYS[1, 0]])


def log_of(table, **roles):
    return spe.Log.from_table(table, **ROLES | roles)


def has_honest_intervals(results, truth):
    value, low, high = np.transpose([each.estimators["lstd-q"] for each in results])
    is_tight = (high - low).mean() < 1.4 * 2 * 1.96 * value.std()
    return np.mean((low < truth) & (truth < high)) >= 0.87 and is_tight


@pytest.mark.parametrize("noise", [0, 0.1], ids=["table", "kernel"])
def test_a_weight_counts_as_so_many_copies(noise):
    table = walks(300, 4)
    table["weight"] = 1 + 3 * (table.groupby("episode").reward.transform("first") > 2)
    table["state"] = table.state + noise * np.random.default_rng(0).random(len(table))
    copies = [table[table.weight > at].eval(f"episode = episode + {1000 * at}") for at in range(4)]
    logs = log_of(table, weights="weight"), log_of(pd.concat(copies)), log_of(table)
    weighted, copied, plain = (scored(each, swap, 0.5).start_value for each in logs)
    assert weighted == pytest.approx(copied, abs=0.01 + noise / 2)
    assert abs(weighted - plain) > 0.3
    small = scored(log_of(table.assign(weight=table.weight / 1e6), weights="weight"), swap, 0.5)
    assert small.start_value == pytest.approx(weighted, rel=1e-4)


def test_counts_of_like_rows_give_the_mean():
    table = pd.DataFrame({"state": 0, "action": [0, 0, 1, 1], "reward": [0, 1, 0, 1]})
    table = table.assign(episode=range(4), done=True, count=[90_000, 10_000, 31, 69])
    log = log_of(table, terminations="done", weights="count")
    assert scored(log, lambda _: 1).start_value == pytest.approx(0.69, abs=0.01)


def test_intervals_allow_for_weights():
    """Episodes whose first reward is low are kept one time in five."""

    def result(seed):
        table = walks(500, 3, seed)
        is_low = table.groupby("episode").reward.transform("first") < 2
        table = table.assign(weight=np.where(is_low, 5, 1))[~is_low | (table.episode % 5 == 0)]
        return scored(log_of(table, weights="weight", next_observations="next"), swap, 0.5)

    assert has_honest_intervals(map(result, range(60)), swapping(0.5, 0.5).mean())


def test_a_learner_is_refused_a_log_with_weights():
    log = log_of(walks(50, 3).assign(weight=2.0), weights="weight")
    with pytest.raises(ValueError, match="weights"):
        spe.evaluate(log, swap, gamma=0.5, agent="lstd")


@pytest.mark.parametrize("days", [(3, 0.5), (0, 2)])
def test_a_step_is_discounted_by_its_duration(days):
    table = walks(1000, 8).assign(probability=0.5)
    table["days"] = np.take(days, table.state)
    result = scored(log_of(table, durations="days", probabilities="probability"), swap, 0.7)
    truth = swapping(*0.7 ** np.array(days))[table.state[::8]].mean()
    assert is_sound(result, truth)
    assert result.start_value == pytest.approx(truth, rel=0.03)
    assert result.estimators["doubly-robust"][0] == pytest.approx(truth, rel=0.1)


def test_last_rows_count_for_their_rewards_and_their_noise_is_in_the_interval():
    table = walks(200, 2)
    table["reward"] += table.index % 2
    result, means = (
        scored(log_of(table, history=0), swap, 0.5),
        table.groupby(["state", "action"]).reward.mean(),
    )
    values = np.linalg.solve([[1, -0.5], [-0.5, 1]], [means[0, 1], means[1, 0]])
    assert result.start_value == pytest.approx(values[table.state[::2]].mean(), abs=0.04)
    results = (scored(log_of(walks(100, 2, seed)), swap, 0.5) for seed in range(60))
    assert has_honest_intervals(results, swapping(0.5, 0.5).mean())


def test_a_reward_that_only_last_rows_hold_is_not_lost():
    table = walks(200, 3).assign(state=np.arange(600) % 3)
    table["reward"] = 8.0 * (table.state == 2)
    result = scored(log_of(table), lambda _: 0, 0.5)
    # Nothing shows what follows state 2, which adds to this.
    assert result.start_value >= 0.5**2 * 8
    assert "hardly holds" in result.problem


def test_single_decisions_need_no_mark_at_a_gamma_of_zero():
    table = walks(2000, 1)
    log = log_of(table.assign(cut=True), truncations="cut")
    assert is_sound(scored(log, swap, 0), PAYS[table.state, 1 - table.state].mean())
    with pytest.raises(ValueError, match="pass gamma=0"):
        spe.evaluate(log, swap, gamma=0.9)
    assert "first state alone" in scored(log_of(table, episodes=None), swap, 0).problem
