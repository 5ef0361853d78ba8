"""`evaluate(episodic=True)`."""

from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Sequence
from gymnasium.wrappers import TimeLimit, TransformObservation
from numpy.testing import assert_allclose, assert_array_equal
from stable_baselines3.common.vec_env import DummyVecEnv

import sketch_pe as spe
from sketch_pe.evaluation.episodic import playing
from tests.support.episodic_envs import Luck, Recall, Remembering, ShortOrLong, always
from tests.support.small_envs import Corridor

FIXTURE = Path(__file__).parents[2] / "fixtures" / "comparison-1" / "estimate.npz"
EPISODIC = {"episodic": True, "seed": 0}


def test_values_count_down_to_the_time_limit():
    result = spe.evaluate(TimeLimit(Corridor(), 5), always(0), steps=500, **EPISODIC)
    assert (result.start_value, result.gamma, result.episodes, result.problem) == (5, 1, 100, None)
    assert_allclose(result.predict([0] * 6, step=range(6)), [5, 4, 3, 2, 1, 0], atol=0.02)
    assert result.value(0) == result.value(0, step=0)
    for step, message in (6, "past the time limit"), (-1, "whole number"), (0.5, "whole number"):
        with pytest.raises(ValueError, match=message):
            result.value(0, step=step)


def test_states_have_values_at_steps_where_they_were_never_seen():
    env = gym.make("FrozenLake-v1", max_episode_steps=12, desc=["SFF", "FFF", "FFG"])
    exact = np.zeros((13, 9))
    for step in reversed(range(12)):
        for state in range(8):
            moves = env.unwrapped.P[state][2]
            exact[step, state] = sum(p * (r + exact[step + 1, to]) for p, to, r, _ in moves)
    result = spe.evaluate(env, always(2), steps=8000, **EPISODIC)
    assert result.interval[0] < exact[0, 0] < result.interval[1]
    for step in 0, 6, 11:
        assert_allclose(result.predict(range(8), step=step), exact[step, :8], atol=0.12)


def test_continuous_states_get_values_that_depend_on_the_step():
    class Endless(Luck):
        def step(self, action):
            return *super().step(action)[:2], False, False, {}

    result = spe.evaluate(TimeLimit(Endless(), 4), always(0), steps=1500, **EPISODIC)
    assert_allclose(result.predict([[50], [-50]], step=[0, 2]), [200, -100], rtol=0.07)


def test_an_env_with_a_clock_of_its_own_is_not_replayed_at_other_times():
    class LastPays(Corridor):
        def reset(self, **options):
            self.age = 0
            return super().reset(**options)

        def step(self, action):
            self.age += 1
            return 0, 10.0 * (self.age == 6), False, self.age == 6, {}

    result = spe.evaluate(LastPays(), always(0), steps=600, **EPISODIC)
    assert_allclose(result.predict([0] * 6, step=range(6)), 10, rtol=0.02)


def test_it_plays_the_episodes_that_compare_does():
    options = {"steps": 200, **EPISODIC}
    result = spe.evaluate(ShortOrLong(), always(0), **options)
    compared = spe.compare(ShortOrLong(), {"p": always(0)}, **options)["p"]
    assert (result.start_value, result.interval) == (compared.value, compared.interval)
    assert result.value(7, step=100) == pytest.approx(7, abs=0.1)


@pytest.mark.parametrize("vector", [gym.vector.SyncVectorEnv, DummyVecEnv])
def test_a_vector_env_finishes_the_episodes_that_it_counts(vector):
    class Longer(ShortOrLong):
        """Lasts 20 or 380 steps, so that most of the long ones are under way at any time."""

        def step(self, action):
            self.age = getattr(self, "age", 0) + 1
            return (
                super().step(action) if self.age % 20 == 0 else (self.left, 1.0, False, False, {})
            )

    result = spe.evaluate(vector([Longer] * 40), always(0), steps=10_240, agent="lstd", **EPISODIC)
    assert result.interval[0] < 200 < result.interval[1]
    assert result.steps > 10_240


VECTORISERS = [
    *(partial(gym.vector.SyncVectorEnv, autoreset_mode=mode) for mode in gym.vector.AutoresetMode),
    DummyVecEnv,
]


@pytest.mark.parametrize("vector", VECTORISERS)
def test_gamma_cuts_endless_episodes_in_a_vector_env_as_in_a_single_one(vector):
    options = {"gamma": 0.5, "steps": 300, "agent": "lstd", **EPISODIC}
    single = spe.evaluate(Corridor(), always(0), **options)
    result = spe.evaluate(vector([Corridor] * 3), always(0), **options)
    assert result.start_value == single.start_value == pytest.approx(2, abs=2e-4)
    assert (result.episodes, result.steps, result.problem) == (24, 24 * 14, None)
    assert result.value(0) == pytest.approx(2, abs=0.02)


def test_a_vector_env_in_which_only_some_episodes_end_gives_the_mean_of_all():
    class Trap(ShortOrLong):
        def step(self, action):
            return self.left, 1.0, self.left == 1, False, {}

    env = gym.vector.SyncVectorEnv([Trap] * 4)
    result = spe.evaluate(env, always(0), gamma=0.5, steps=6000, agent="lstd", **EPISODIC)
    assert result.episodes > 300
    assert result.start_value == pytest.approx((1 + 2) / 2, abs=0.08)


def test_a_vector_env_that_never_ends_is_refused(monkeypatch):
    monkeypatch.setattr(playing, "PATIENCE", 500)
    with pytest.raises(ValueError, match="not ended after 500 steps"):
        spe.evaluate(gym.vector.SyncVectorEnv([Corridor] * 2), always(0), steps=10, **EPISODIC)


def test_an_action_space_that_takes_only_small_seeds_gets_them():
    class Small(gym.spaces.Discrete):
        def seed(self, seed=None):
            np.random.RandomState(seed)
            return super().seed(seed)

    env = TimeLimit(Corridor(), 5)
    env.action_space = Small(1)
    result = spe.evaluate(env, always(0), steps=50, agent="lstd", **EPISODIC)
    assert (result.start_value, result.curve) == (5, None)


def test_a_policy_with_memory_has_a_return_but_no_state_values(tmp_path):
    with pytest.warns(RuntimeWarning, match="no meaning"):
        result = spe.evaluate(Recall(), Remembering(), steps=100, **EPISODIC)
    spe.save(tmp_path / "result.npz", result)
    for each in result, spe.load(tmp_path / "result.npz"):
        assert each.start_value == each.records()[0]["value"] == 1
        assert "no meaning" in repr(each)
        assert len(each.plot(tmp_path / "plot.png").axes) == 1
        with pytest.raises(ValueError, match="no meaning"):
            each.value(0)


def test_observations_that_cannot_be_learned_from_still_give_the_return():
    space = Sequence(Box(0, 1))
    env = TimeLimit(TransformObservation(Corridor(), lambda _: (), space), 4)
    with pytest.warns(RuntimeWarning, match="states have no values"):
        assert spe.evaluate(env, always(0), steps=40, **EPISODIC).start_value == 4


def test_an_episode_that_never_ends_is_refused():
    with pytest.raises(ValueError, match="no time limit"):
        spe.evaluate(Corridor(), always(0), steps=10, **EPISODIC)


def own_features(batch):
    return np.column_stack([batch / 100, np.ones(len(batch))])


@pytest.mark.parametrize("features", [None, "rbf", own_features])
def test_it_saves_and_loads(features, tmp_path):
    options = {"steps": 300, "agent": "lstd", "features": features, **EPISODIC}
    result = spe.evaluate(TimeLimit(Luck(), 2), always(0), **options)
    spe.save(tmp_path / "result.npz", result)
    loaded = spe.load(tmp_path / "result.npz", features=features if callable(features) else None)
    assert (repr(loaded), loaded.records()) == (repr(result), result.records())
    assert_array_equal(*(each.predict([[9], [50]], step=[0, 1]) for each in (loaded, result)))
    assert loaded.value([50]) == pytest.approx(100, rel=0.15)
    assert len(loaded.plot(tmp_path / "plot.png").axes) == 2


def test_the_first_saved_estimate_still_opens():
    """It is of one state that pays 1 a step, under a time limit of 5."""
    loaded = spe.load(FIXTURE)
    assert (loaded.start_value, loaded.episodes, loaded.steps) == (5, 100, 500)
    assert_allclose(loaded.predict([0] * 5, step=range(5)), [5, 4, 3, 2, 1], atol=0.02)


def test_the_oracle_scores_it_at_each_states_own_step():
    env = TimeLimit(Corridor(), 5)
    truth = spe.true_values(env, always(0), n_states=20, n_rollouts=2, **EPISODIC)
    assert np.ptp(truth.values) >= 3
    assert truth.rmse(spe.evaluate(env, always(0), steps=500, **EPISODIC)) < 0.02
