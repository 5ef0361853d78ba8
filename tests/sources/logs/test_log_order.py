"""Rows that are out of order give wrong values, so every answer from them has a `problem`."""

import warnings

import gymnasium as gym
import numpy as np
import pytest

import sketch_pe as spe

BACKWARDS = "Each action explains the change from the row before it"
GAMMA = 0.8
TAXI = max(name for name in gym.registry if name.startswith("Taxi-"))


def tank(steps=3000, seed=0):
    """The level halves, and the action adds to it. The reward is the level."""
    rng, level = np.random.default_rng(seed), [0.0]
    actions = rng.integers(2, size=steps)
    for action in actions:
        level.append(level[-1] / 2 + action + 0.1 * rng.normal())
    seen = np.array(level)
    return {"observations": seen[:-1], "actions": actions, "rewards": seen[:-1]}, seen[1:]


def newest_first(rows):
    return {role: each[::-1] for role, each in rows.items()}


def answer(log, *policy, **options):
    with warnings.catch_warnings(action="ignore"):
        return spe.evaluate(log, *policy, gamma=GAMMA, seed=0, **options)


def is_doubted(rows):
    return BACKWARDS in str(spe.Log(**rows).reader.problems)


def test_the_same_rows_are_right_in_order_and_doubted_out_of_it():
    rows, reached = tank()
    slope = 1 / (1 - GAMMA / 2)
    truth = slope + GAMMA * slope / (1 - GAMMA)  # Of always filling, from a level of 1.
    right = answer(spe.Log(**rows), lambda _: 1)
    assert right.problem is None
    assert right.value(1.0) == pytest.approx(truth, rel=0.02)
    for wrong in newest_first(rows), rows | {"observations": reached}:
        with pytest.warns(RuntimeWarning, match=BACKWARDS):
            spe.evaluate(spe.Log(**wrong), lambda _: 1, gamma=GAMMA, seed=0)


def test_next_observations_taken_from_the_next_row_hide_nothing():
    rows = newest_first(tank()[0])
    assert is_doubted(rows | {"next_observations": np.roll(rows["observations"], -1)})


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", TAXI])
@pytest.mark.parametrize("repeats", [1, 4])
def test_real_envs_are_doubted_only_out_of_order(name, repeats):
    env, steps, episode = gym.make(name), [], 0
    env.action_space.seed(0)
    seen, _ = env.reset(seed=0)
    for time in range(3000):
        action = steps[-1][1] if time % repeats else env.action_space.sample()
        reached, reward, terminated, truncated, _ = env.step(action)
        steps.append((seen, action, reward, episode, reached))
        episode += terminated or truncated
        seen = env.reset()[0] if terminated or truncated else reached
    *columns, reached = map(np.array, zip(*steps, strict=True))
    rows = dict(zip(("observations", "actions", "rewards", "episodes"), columns, strict=True))
    assert not is_doubted(rows)
    assert is_doubted(newest_first(rows))
    assert is_doubted(rows | {"observations": reached})


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
def test_units_labels_and_constant_columns_make_no_difference(scale):
    rows, _ = tank()
    rows["observations"] = scale * np.outer(rows["observations"], [1, 0])
    rows["actions"] = np.array(["wait", "fill"])[rows["actions"]]
    assert not is_doubted(rows)
    assert is_doubted(newest_first(rows))


@pytest.mark.parametrize("steps", [3, 60, 400, 3000])
def test_actions_with_no_effect_on_the_state_are_not_doubted(steps):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        price = rng.standard_t(2, steps).cumsum()
        buys = (np.sin(price) > 0) ^ (rng.random(steps) < 0.02)
        assert not is_doubted({"observations": price, "actions": 1 * buys, "rewards": price})


@pytest.mark.parametrize("agent", [None, "lstd"])
@pytest.mark.parametrize("policy", [(), (lambda _: 1,)], ids=["logger", "other"])
def test_every_learner_passes_on_the_doubts_of_a_log(agent, policy):
    rows, reached = tank()
    rows["probabilities"] = np.full(len(reached), 0.5)
    assert BACKWARDS in answer(spe.Log(**newest_first(rows)), *policy, agent=agent).problem
    order = np.random.default_rng(0).permutation(len(reached))
    shuffled = {role: each[order] for role, each in (rows | {"next_observations": reached}).items()}
    assert "start states are not known" in answer(spe.Log(**shuffled), *policy, agent=agent).problem


@pytest.mark.parametrize("doubted_first", [True, False])
def test_a_doubt_outlives_saving_and_merging(doubted_first, tmp_path):
    options = {"agent": "lstd", "features": spe.Polynomial(gym.spaces.Box(-1, 3, ()), degree=1)}
    spe.save(tmp_path / "doubted", answer(spe.Log(**newest_first(tank()[0])), **options))
    shards = [answer(spe.Log(**tank(seed=1)[0]), **options), spe.load(tmp_path / "doubted")]
    assert shards[0].problem is None
    mine, theirs = shards[::-1] if doubted_first else shards
    assert BACKWARDS in mine.merge(theirs).problem
