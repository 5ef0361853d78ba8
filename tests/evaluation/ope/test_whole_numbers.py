"""Whole numbers that may be codes or amounts, in states and in actions, with no option."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sketch_pe as spe
from tests.evaluation.ope.support import is_sound, scored


def decisions(action, reward, categories=None, **seen):
    table = pd.DataFrame(seen | {"action": action, "reward": reward, "done": True})
    roles = {"actions": "action", "rewards": "reward", "terminations": "done"}
    return spe.Log.from_table(table, observations=list(seen), categories=categories, **roles)


def is_near(result, truth, within):
    """Right, with no problem, and with an interval that is of some use."""
    low, high = result.interval
    return is_sound(result, truth) and abs(result.start_value - truth) < within > (high - low) / 4


@pytest.mark.parametrize(("n_shops", "is_label"), [(60, False), (300, True), (1500, False)])
def test_codes_in_no_order_are_no_confounder(n_shops, is_label):
    """Each shop has its own takings, and the good ones advertise more. Advertising adds 1."""
    rng, n = np.random.default_rng(0), 12_000
    codes, takings = rng.choice(90_000, n_shops, replace=False), rng.uniform(-2, 2, n_shops)
    shop, rain = rng.integers(n_shops, size=n), rng.normal(size=n)
    action = 1 * (rng.random(n) < 0.5 + 0.15 * takings[shop])
    reward = takings[shop] + action - rain / 2 + rng.normal(0, 0.3, n)
    log = decisions(action, reward, ["shop"] * is_label, shop=codes[shop], rain=rain)
    # Taken for a distance, the code would leave a bias of 0.4.
    assert is_near(scored(log, lambda _: 1), np.mean(takings[shop] + 1 - rain / 2), 0.05)


def test_what_an_action_does_may_depend_on_a_code_alone():
    rng, n = np.random.default_rng(0), 6000
    best, shop, action = rng.integers(3, size=50), rng.integers(50, size=n), rng.integers(3, size=n)
    log = decisions(
        action, rng.normal(action == best[shop], 0.3), shop=7 * shop, rain=rng.random(n)
    )
    assert is_near(scored(log, lambda seen: best[int(seen[0]) // 7]), 1, 0.04)


def test_a_code_may_bear_only_on_how_long_an_episode_lasts():
    rng = np.random.default_rng(0)
    leaving, branch = rng.choice([0.1, 0.6], 40), rng.integers(40, size=2000)
    lengths = rng.geometric(leaving[branch])
    table = pd.DataFrame({"who": np.arange(2000), "branch": branch, "pay": 1.0, "act": 0})
    table = table.loc[table.index.repeat(lengths)].assign(noise=rng.random(lengths.sum()))
    table["left"] = ~table.who.duplicated(keep="last")
    roles = {"actions": "act", "rewards": "pay", "episodes": "who", "terminations": "left"}
    result = scored(
        spe.Log.from_table(table, observations=["branch", "noise"], **roles), lambda _: 0, 0.9
    )
    values = 1 / (1 - 0.9 * (1 - leaving))
    assert is_near(result, values[branch].mean(), 0.15)
    found = result.predict([[each, 0.5] for each in range(40)])
    assert np.sqrt(np.mean((found - values) ** 2)) < 0.25 * values.std()


@pytest.mark.parametrize("most", [500, 3000])
def test_amounts_that_seldom_recur_are_like_their_neighbours(most):
    rng, n = np.random.default_rng(0), 4000
    age = rng.integers(most, size=n)
    action = 1 * (rng.random(n) < 0.9 - 0.8 * age / most)
    log = decisions(action, rng.normal(3 * action * age / most, 0.3), age=age)
    assert is_near(scored(log, lambda _: 1), 3 * age.mean() / most, 0.05)


@pytest.mark.parametrize("codes", [[7, 3000, 90], [90_001, 4, 90_002], np.arange(30) * 11 % 31])
def test_an_actions_code_makes_no_difference(codes):
    """The offers' effects average 0, and have no order."""
    rng, codes, n = np.random.default_rng(0), np.array(codes), 6000
    slopes = np.append([1, -1], rng.uniform(-1, 1, len(codes) - 2))
    x, offer = rng.uniform(-1, 1, n), rng.integers(len(codes), size=n)
    log = decisions(codes[offer], rng.normal(slopes[offer] * x, 0.2), x=x)
    assert is_near(scored(log, lambda x: codes[int(x[0] < 0)]), abs(x).mean(), 0.06)


@pytest.mark.parametrize(("most", "step"), [(5, 1), (60, 1), (900, 1), (9000, 50)])
@pytest.mark.parametrize("rounds", [False, True])
def test_doses_in_whole_numbers(most, step, rounds):
    rng, n = np.random.default_rng(0), 4000
    need, dose = rng.uniform(0.3, 0.7, n), step * rng.integers(most // step + 1, size=n)
    log = decisions(dose, rng.normal(-9 * (dose / most - need) ** 2, 0.2), need=need)
    given = np.round if rounds else np.asarray
    truth = np.mean(-9 * (given(need * most) / most - need) ** 2)
    assert is_near(scored(log, lambda need: given(need * most).item()), truth, 0.05)


@pytest.mark.parametrize("n_offers", [4, 30])
def test_a_code_that_was_never_tried_is_not_read_off_its_neighbours(n_offers):
    rng, n = np.random.default_rng(0), 3000
    offer = rng.integers(n_offers, size=n)
    log = decisions(2 * offer, rng.normal(rng.normal(size=n_offers)[offer]), x=rng.random(n))
    assert "log never does" in scored(log, lambda _: 3).problem


def test_nor_is_one_whose_neighbours_differ_only_in_some_states():
    rng, n = np.random.default_rng(0), 3000
    offer, x = rng.integers(30, size=n), rng.uniform(-1, 1, n)
    log = decisions(2 * offer, rng.normal(rng.normal(size=30)[offer] * x, 2), x=x)
    assert "log never does" in scored(log, lambda _: 3).problem


def test_codes_that_are_too_many_to_tell_apart_are_a_problem():
    rng, n = np.random.default_rng(0), 8000
    item = rng.integers(3000, size=n)
    log = decisions(item, rng.normal(rng.normal(size=3000)[item]), x=rng.random(n))
    assert "too many to tell apart" in scored(log, lambda _: 7).problem


def test_an_action_of_a_code_and_a_price():
    rng, n = np.random.default_rng(0), 3000
    offer, price, x = rng.integers(8, size=n), rng.random(n), rng.random(n)
    pays = rng.normal(size=8)
    reward = rng.normal(pays[offer] * x - price**2, 0.1)
    table = pd.DataFrame({"offer": 100 + offer, "price": price, "x": x, "pay": reward, "done": 1})
    roles = {"actions": ["offer", "price"], "rewards": "pay", "terminations": "done"}
    result = scored(spe.Log.from_table(table, observations="x", **roles), lambda _: [103, 0.5])
    assert is_near(result, pays[3] * x.mean() - 0.25, 0.04)


def test_labels_and_codes_are_saved_and_read_as_the_policy_sees_them(tmp_path):
    rng, n = np.random.default_rng(0), 4000
    town, size, dose = rng.integers(20, size=n), rng.normal(size=n), rng.integers(40, size=n)
    pays = rng.normal(size=20)
    reward = rng.normal(pays[town] + size + dose / 40, 0.1)
    result = scored(
        decisions(dose, reward, town=[f"town {at}" for at in town], size=size), lambda _: 20
    )
    spe.save(tmp_path / "result.npz", result)
    loaded, seen = spe.load(tmp_path / "result.npz"), {"town": "town 3", "size": 1.0}
    assert loaded.value(seen) == result.value(seen) == pytest.approx(pays[3] + 1.5, abs=0.1)
    assert loaded.action_value(seen, 9.5) == result.action_value(seen, 9.5)
    assert loaded.action_value(seen, 9.5) == pytest.approx(pays[3] + 1 + 9.5 / 40, abs=0.1)


def test_a_version_2_result_opens():
    """In town t, dose d paid (−1)ᵗ + d/20, and the policy gave 10. Doses were 0 to 20."""
    result = spe.load(Path(__file__).parents[2] / "fixtures" / "logged-3" / "log-estimate.npz")
    values = [result.value({"town": town, "size": 0.5}) for town in ("t4", "t7")]
    assert values == pytest.approx([1.5, -0.5], abs=0.05)
    assert result.action_value({"town": "t4", "size": 0.5}, 4.5) == pytest.approx(1.225, abs=0.05)
