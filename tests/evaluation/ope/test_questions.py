"""Totals over a horizon and long-run averages, against their closed forms."""

import numpy as np
import pandas as pd
import pytest

import sketch_pe as spe
from tests.evaluation.ope.support import is_sound, scored
from tests.evaluation.ope.test_action_values import MDP, linear_log, without
from tests.evaluation.ope.test_weights_and_cuts import (
    PAYS,
    has_honest_intervals,
    log_of,
    swap,
    walks,
)
from tests.support.lake import lake

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def chain(policy):
    moves = np.einsum("sa,sat->st", policy.table, MDP.moves)
    return moves, (policy.table * MDP.rewards).sum(axis=1)


def totals(policy, horizon, gamma=1.0):
    moves, rewards = chain(policy)
    return sum(np.linalg.matrix_power(gamma * moves, t) for t in range(horizon)) @ rewards


def average(policy):
    return (totals(policy, 201) - totals(policy, 200))[0]


def mdp_log(episodes, seed=0):
    return spe.Log(**without(MDP.columns(episodes, seed), "probabilities"))


@pytest.mark.parametrize(("horizon", "gamma"), [(1, None), (2, None), (5, 0.8), (30, None)])
def test_a_horizon_sums_so_many_rewards_from_any_state(horizon, gamma):
    log = spe.Log(**MDP.columns(4000, 0))
    result = spe.evaluate(log, MDP.target, horizon=horizon, gamma=gamma, seed=0)
    truth = totals(MDP.target, horizon, gamma or 1)
    assert (result.horizon, result.gamma) == (horizon, gamma or 1)
    assert result.predict(range(4)) == pytest.approx(truth, abs=0.05 + 0.015 * horizon)
    assert result.start_value == pytest.approx(result.value(0), abs=1e-4)
    _, low, high = result.estimators["importance-sampling"]
    assert low < totals(MDP.target, min(horizon, 8), gamma or 1)[0] < high


def test_an_average_comes_with_relative_values():
    result = spe.evaluate(mdp_log(4000), MDP.target, average=True, seed=0)
    assert result.start_value == pytest.approx(average(MDP.target), abs=0.02)
    relative = totals(MDP.target, 200) - 200 * average(MDP.target)
    assert result.predict(range(4)) == pytest.approx(relative, abs=0.06)


@pytest.mark.parametrize("horizon", [2, 12, None])
def test_intervals_and_paired_differences_hold_and_are_tight(horizon):
    asked, found = {"horizon": horizon, "average": not horizon}, []
    for seed in range(50):
        log = mdp_log(150, seed)
        a, b = (scored(log, each, None, **asked).statistic for each in (MDP.target, MDP.logger))
        found.append([(each.value, *each.interval()) for each in (a, a - b)])
    a, b = (totals(p, horizon)[0] if horizon else average(p) for p in (MDP.target, MDP.logger))
    value, low, high = np.moveaxis(found, 2, 0)
    assert (((low < [a, a - b]) & (high > [a, a - b])).mean(axis=0) >= 0.88).all()
    assert ((high - low).mean(axis=0) < 1.45 * 2 * 1.96 * value.std(axis=0)).all()


def test_continuous_states_and_actions():
    """Under u = −0.7x, the mean of x² shrinks by 0.04 a step, and gains 0.01."""
    squares = 0.01 / 0.96 + 0.04 ** np.arange(6) * (1 - 0.01 / 0.96)
    log, policy = linear_log(), lambda x: -0.7 * x
    total, mean = (
        scored(log, policy, None, **each) for each in ({"horizon": 6}, {"average": True})
    )
    assert is_sound(total, -1.49 * squares.sum())
    assert total.start_value == pytest.approx(-1.49 * squares.sum(), abs=0.05)
    assert is_sound(mean, -1.49 * 0.01 / 0.96)
    assert mean.start_value == pytest.approx(-1.49 * 0.01 / 0.96, abs=0.01)


def test_runs_that_never_mix_have_the_mean_of_their_averages():
    """A shop keeps its kind, and a third of them, with most of the rows, earn 6 more a step."""
    table = pd.concat([walks(40, 20).assign(kind=0), walks(20, 200, 1).assign(kind=1)])
    table = table.eval("episode = episode + 100 * kind").eval("reward = reward + 6 * kind")
    log = log_of(table, observations=["kind", "state"])
    result = scored(log, lambda seen: swap(seen[1]), None, average=True)
    assert result.start_value == pytest.approx(2 + 6 / 3, abs=0.1)


@pytest.mark.parametrize("noise", [0, 0.1], ids=["table", "kernel"])
def test_a_last_rows_reward_is_within_a_horizon_but_what_follows_it_is_not(noise):
    def log(seed):
        table = walks(300, 3, seed).assign(step=np.arange(900) % 3)
        table["state"] = table.state + noise * np.random.default_rng(seed).random(900)
        return log_of(
            table.eval("reward = reward + 8 * (step == 2)"), observations=["state", "step"]
        )

    def result(seed, **asked):
        return scored(log(seed), lambda seen: swap(seen[0]), None, **asked)

    results = [result(seed, horizon=3) for seed in range(25)]
    assert has_honest_intervals(results, 3 * 2 + 8)
    assert results[0].problem is None
    assert result(0, episodic=True).start_value == results[0].start_value
    assert result(0, horizon=5).problem


def test_weights_and_durations_within_a_horizon():
    table = walks(2000, 4).eval("days = 3 - 2 * state")
    table["weight"] = 1 + 3 * table.groupby("episode").state.transform("first")
    result = scored(log_of(table, durations="days", weights="weight"), swap, 0.7, horizon=2)
    first, second = PAYS[0, 1], PAYS[1, 0]
    truth = 0.2 * (first + 0.7**3 * second) + 0.8 * (second + 0.7 * first)
    assert result.start_value == pytest.approx(truth, abs=0.06)


def test_with_no_policy_the_logger_is_valued():
    result = spe.evaluate(log_of(walks(1000, 4)), horizon=4, seed=0)
    assert result.start_value == pytest.approx(4 * PAYS.mean(), abs=0.25)


@pytest.mark.parametrize("asked", [{"gamma": 0.9}, {"horizon": 6}, {"average": True}])
def test_an_offset_of_the_rewards_moves_every_value_alike(asked):
    table = walks(100, 10)
    table["state"] = table.state + 0.5 * np.random.default_rng(0).random(1000)
    plain, moved = (
        scored(log_of(table.assign(reward=table.reward + offset)), swap, **{"gamma": None} | asked)
        for offset in (0, 1e6)
    )
    shift = 1e6 * (10 if "gamma" in asked else asked.get("horizon", 1))
    exact = np.array(moved.estimators["lstd-q"]) - shift
    assert exact == pytest.approx(plain.estimators["lstd-q"], abs=1e-3)
    # The model's training magnifies the rewards' rounding.
    assert np.array(moved.interval) - shift == pytest.approx(plain.interval, rel=0.005)
    assert moved.action_value(1.2, 0) - moved.value(0.2) == pytest.approx(
        plain.action_value(1.2, 0) - plain.value(0.2), abs=1e-3
    )


@pytest.mark.parametrize(("name", "value"), [("horizon", 4), ("average", True)])
def test_the_question_is_shown_and_saved(name, value, tmp_path):
    result = spe.evaluate(mdp_log(100), MDP.target, **{name: value})
    spe.save(tmp_path / "result.npz", result)
    loaded = spe.load(tmp_path / "result.npz")
    assert (getattr(loaded, name), loaded.value(1)) == (value, result.value(1))
    assert f"{name}={value}" in repr(loaded)


def test_questions_that_have_no_answer_are_refused():
    ending = log_of(walks(50, 2).assign(done=[False, True] * 50), terminations="done")
    for given, options, message in (
        (ending, {"average": True}, "50 episodes of this log terminate"),
        (ending, {"average": True, "horizon": 3}, "takes no gamma, horizon"),
        (ending, {"horizon": 3, "agent": "lstd"}, "Only the exact solution"),
        (lake(), {"average": True}, "question about a log"),
        (lake(), {"horizon": 3, "gamma": 0.9}, "needs episodic=True"),
    ):
        with pytest.raises(ValueError, match=message):
            spe.evaluate(given, swap, **options)
