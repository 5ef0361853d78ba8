"""A log's state is widened where it is not enough, and left alone where it is."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import sketch_pe as spe
from tests.evaluation.ope.support import is_sound, scored

STEP_NUMBER, EARLIER_ROWS = "The step's number", "Earlier rows help"


def doses(lag, n=40_000, pays=lambda then, now: np.nan_to_num(then) - now / 5):
    """Nothing is seen but the weather. A fifth of the steps are an episode's last."""
    rng = np.random.default_rng(1)
    weather, dose, ends = *rng.integers(2, size=(2, n)), rng.random(n) < 0.2
    then = pd.Series(dose).groupby(np.cumsum(ends) - ends).shift(lag).to_numpy()
    paid = np.nan_to_num(pays(then, dose)) + 0.1 * rng.normal(size=n)
    return {"observations": weather, "actions": dose, "rewards": paid, "terminations": ends}


def played(name, steps):
    env, rows = gym.make(name), []
    env.action_space.seed(0)
    seen, _ = env.reset(seed=0)
    for _ in range(steps):
        reached, *outcome, _ = env.step(action := env.action_space.sample())
        rows.append((seen, action, reached, *outcome))
        seen = env.reset()[0] if any(outcome[1:]) else reached
    roles = ["observations", "actions", "next_observations", "rewards"]
    roles += ["terminations", "truncations"]
    return dict(zip(roles, map(np.array, zip(*rows, strict=True)), strict=True))


@pytest.mark.parametrize("lag", [1, 2, 3])
def test_an_effect_that_comes_late(lag):
    log, rate = spe.Log(**doses(lag)), 0.9 * 0.8
    assert (log.reader.needed_history, log.observation_space) == (lag, gym.spaces.Discrete(2))
    assert is_sound(scored(log, lambda weather: 1, 0.9), (rate**lag - 0.2) / (1 - rate))


def test_rewards_that_may_have_been_logged_a_row_late():
    rows = doses(1, pays=lambda then, now: then)
    assert "logged a row late" in scored(spe.Log(**rows), lambda weather: 1, 0.9).problem
    assert is_sound(scored(spe.Log(**rows, history=1), lambda weather: 1, 0.9), 0.72 / 0.28)


def test_a_cost_of_switching():
    log = spe.Log(**doses(1, pays=lambda then, now: -abs(then - now)))
    results = spe.compare(log, {"steady": lambda weather: 1}, gamma=0.9, seed=0)
    assert results["steady"].value == pytest.approx(0, abs=0.05)
    assert scored(log, None, 0.9).start_value == pytest.approx(-0.5 * 0.72 / 0.28, rel=0.05)


def test_an_observation_is_worth_its_mean_over_the_pasts_that_it_had(tmp_path):
    """Weather of 1 never begins an episode, and follows a dose half the time."""
    rows = doses(1)
    rows["observations"] = 1 * ~np.roll(rows["terminations"], 1)
    spe.save(tmp_path / "result", scored(spe.Log(**rows), lambda weather: 1, 0.9))
    result, later = spe.load(tmp_path / "result"), 0.52 / 0.28
    assert result.predict([0, 1]) == pytest.approx([later, 0.5 + later], rel=0.05)
    assert result.action_value(1, 1) - result.action_value(1, 0) == pytest.approx(0.52, rel=0.1)


def test_a_speed_that_is_not_seen():
    """One long run. A steady push of 1 settles at a speed of 2, and a place of 4."""
    pushes, speed, places = np.random.default_rng(0).normal(0.5, 1, 6000), 0.0, [0.0]
    for push in pushes:
        places.append(places[-1] / 2 + speed)
        speed = speed / 2 + push
    log = spe.Log(observations=places[:-1], actions=pushes, rewards=places[:-1])
    result = scored(log, lambda place: 1.0, None, average=True)
    assert result.start_value == pytest.approx(4, abs=0.4)  # Without history it is 2.2.


def test_history_is_left_out_on_request_and_named_where_it_cannot_be_used():
    rows = doses(1)
    blind = scored(spe.Log(**rows, history=0), lambda weather: 1, 0.9)
    assert blind.problem is None
    assert blind.start_value == pytest.approx((0.4 - 0.2) / 0.28, abs=0.05)
    own = scored(spe.Log(**rows), lambda weather: 1, 0.9, features=lambda seen: np.eye(2)[seen])
    assert EARLIER_ROWS in own.problem


@pytest.mark.parametrize("name", ["Acrobot-v1", "Pendulum-v1", "FrozenLake8x8-v1", "Hopper-v5"])
def test_a_state_that_is_enough_is_left_alone(name):
    pytest.importorskip("mujoco" if name.startswith("Hopper") else "gymnasium")
    assert spe.Log(**played(name, 5000)).reader.problems == []


@pytest.mark.parametrize("ends", ["terminations", "truncations"])
@pytest.mark.parametrize(("n_episodes", "length"), [(100, 2), (40, 3), (1000, 2)])
def test_short_episodes_that_show_their_stage_are_left_alone(ends, n_episodes, length):
    stage = np.tile(np.arange(length), n_episodes)
    for seed in range(10):
        rng = np.random.default_rng(seed)
        level = rng.normal(size=(n_episodes, length)).cumsum(axis=1).ravel()
        dose = rng.integers(2, size=len(stage))
        rows = {
            "actions": dose,
            "rewards": rng.normal(stage * dose * level),
            ends: stage == length - 1,
        }
        assert spe.Log(observations=np.column_stack([stage, level]), **rows).reader.problems == []


@pytest.mark.parametrize("length", [2, 12])
def test_episodes_that_end_by_chance_or_are_cut_are_left_alone(length):
    rng, age = np.random.default_rng(0), np.tile(np.arange(length), (2000, 1))
    ends = rng.random(age.shape) < 0.1
    kept = ends.cumsum(axis=1) - ends == 0
    seen, dose, paid = rng.integers(2, size=(3, kept.sum()))
    rows = {"terminations": ends[kept], "episodes": kept.nonzero()[0]}
    assert spe.Log(observations=seen, actions=dose, rewards=paid, **rows).reader.problems == []


def test_earlier_rows_that_only_give_a_code_away_are_left_out():
    rng, n = np.random.default_rng(0), 10_000
    store = rng.integers(300, size=n // 10).repeat(10)
    visitors, sales = rng.normal(size=300)[store] + rng.normal(size=(2, n))
    table = pd.DataFrame(
        {"store": store, "x": visitors, "a": 0, "r": sales, "e": np.arange(n) // 10}
    )
    roles = {"observations": ["store", "x"], "actions": "a", "rewards": "r", "episodes": "e"}
    assert spe.Log.from_table(table, **roles).reader.problems == []


@pytest.mark.parametrize("lengths", [[50] * 40, [50] * 40 + [10, 70], [15, 20] * 40, [300] * 8])
def test_time_outs_that_are_marked_as_terminations(lengths):
    """Each step pays 1. The fit would take the limit for a risk that every step runs."""
    ages = np.concatenate([np.arange(n) for n in lengths])
    rows = {"actions": 0 * ages, "rewards": np.ones(len(ages))}
    ends = np.append(ages[1:] == 0, True)
    blind, timed = (
        spe.Log(observations=seen, terminations=ends, **rows) for seen in (0 * ages, ages)
    )
    assert STEP_NUMBER in scored(blind, lambda _: 0, 0.95).problem
    assert is_sound(scored(timed, lambda _: 0, 0.95), np.sum(0.95**ages) / len(lengths))
    cut = spe.Log(observations=0 * ages, truncations=ends, **rows)
    assert is_sound(scored(cut, lambda _: 0, 0.95), 20)


def test_an_env_that_ends_by_a_clock_that_it_does_not_show():
    class Ending(gym.Wrapper):
        def step(self, action):
            seen, reward, terminated, truncated, info = super().step(action)
            return seen, reward, terminated or truncated, False, info

    env = Ending(gym.make("Pendulum-v1", max_episode_steps=20))
    result = scored(env, lambda _: [0.0], 0.9, behaviour=lambda _: [0.0], steps=1000)
    assert STEP_NUMBER in result.problem
