"""Every learner's answer is set against the returns that it saw."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit, TransformReward
from numpy.testing import assert_allclose
from scipy import stats

import sketch_pe as spe
from sketch_pe.core.statistics import Statistic
from sketch_pe.evaluation import returns
from sketch_pe.sources.collect import collect
from tests.support.ring import Ring
from tests.support.toy_envs import drive, stay

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
EXACT = {"agent": "lstd", "agent_kwargs": {"xi": 1e6}}


def told(env, values, gamma, match=None, steps=4000):
    """The result of a learner that holds these values, whatever it sees."""
    agent = spe.TD(len(values), alpha=0, initial_weights=values)
    if match is None:
        return spe.evaluate(env, stay, gamma=gamma, agent=agent, steps=steps, seed=0)
    with pytest.warns(RuntimeWarning, match=match):
        result = spe.evaluate(env, stay, gamma=gamma, agent=agent, steps=steps, seed=0)
    assert result.problem in repr(result)
    return result


WORLDS = {
    "endless": lambda: Ring(offset=0.5),
    "cut short": lambda: TimeLimit(Ring(offset=0.5), 4),
    "ending": lambda: Ring(offset=0.5, ending=0.1),
}


@pytest.mark.parametrize("world", WORLDS)
def test_right_values_pass_and_wrong_ones_do_not(world):
    env = WORLDS[world]()
    exact = env.unwrapped.values(0.9)
    right = told(env, exact, 0.9)
    assert (right.start_value, right.problem) == (pytest.approx(exact[0]), None)
    low = told(env, 0.7 * exact, 0.9, "Do not trust")
    assert low.interval[0] < exact[0] < low.interval[1]
    # Right at the start and on average, but the wrong way round.
    mirrored = 2 * exact.mean() - exact
    told(env, np.append(exact[0], mirrored[1:]), 0.9, "Do not trust")


@pytest.mark.parametrize("kept", [2048, 8])
def test_the_interval_is_that_of_the_episodes_returns(kept, monkeypatch):
    monkeypatch.setattr(returns, "RECENT_EPISODES", kept)
    env = Ring(offset=1, ending=0.3)
    (run,) = collect(env, stay, steps=4000, seed=0)
    steps = 1 + np.flatnonzero(run.terminated)[-1]
    seen = np.bincount(np.cumsum(run.first[:steps]) - 1, run.reward[:steps])
    half_width = stats.t.ppf(0.975, len(seen) - 1) * stats.sem(seen)
    low, high = told(env, env.values(1), 1, steps=steps).interval
    assert (low + high) / 2 == pytest.approx(seen.mean(), abs=half_width / (10 if kept > 8 else 1))
    assert (high - low) / 2 == pytest.approx(half_width, rel=0.06 if kept > 8 else 0.8)


def test_intervals_for_a_rare_outcome_hold_it():
    draws = np.random.default_rng(0).random((2000, 400)) < 0.01
    ends = [Statistic.of_terms((row - row.mean()) / 400, row.mean()).interval() for row in draws]
    assert 0.94 < np.mean([low < 0.01 < high for low, high in ends]) < 0.99


@pytest.mark.parametrize("agent", [None, "atd-l", "lstd"])
def test_with_no_reward_there_is_a_problem_and_no_interval(agent):
    env = TransformReward(Ring(ending=0.1), lambda reward: 0.0)
    with pytest.warns(RuntimeWarning, match="Every reward seen was 0"):
        assert spe.evaluate(env, stay, gamma=0.9, steps=500, agent=agent).interval is None


def test_a_run_shorter_than_its_horizon_is_not_trusted():
    with pytest.warns(RuntimeWarning, match="fewer than two whole returns"):
        spe.evaluate(Ring(offset=1), stay, gamma=0.9999, steps=500, seed=0)


@pytest.mark.parametrize("agent", [{}, EXACT])
def test_every_sub_environments_start_counts_once(agent):
    envs = gym.vector.SyncVectorEnv([lambda at=at: Ring(6, 1, start=at) for at in (0, 4, 4, 4)])
    result = spe.evaluate(envs, stay, gamma=0.5, steps=4000, seed=0, **agent)
    assert result.start_value == pytest.approx(result.predict([0, 4, 4, 4]).mean())


def test_reading_the_wrapper_after_each_step_changes_no_interval():
    read, unread = (
        spe.SketchedEvaluator(Ring(offset=2, ending=0.2), gamma=0.9, **EXACT) for _ in range(2)
    )
    drive(read, 900, after_step=lambda step, observation: read.estimate)
    drive(unread, 900)
    assert_allclose(read.estimate.interval, unread.estimate.interval)


@pytest.mark.parametrize("whole", [True, False])
def test_going_on_under_another_gamma_is_a_problem_that_is_saved(whole, tmp_path):
    path, env = tmp_path / "saved.npz", Ring(offset=1)
    first = spe.evaluate(env, stay, gamma=0.9, steps=2000, seed=0, **EXACT)
    spe.save(path, first if whole else first.agent)
    agent = spe.load(path).agent if whole else spe.load(path)
    with pytest.warns(RuntimeWarning, match="also learned under gamma=0.9,"):
        spe.save(path, spe.evaluate(env, stay, gamma=0.91, steps=2000, agent=agent, seed=1))
    assert "gamma=0.9," in spe.load(path).problem


@pytest.mark.parametrize("through_files", [False, True])
def test_merged_shards_have_the_start_value_and_interval_of_them_all(through_files, tmp_path):
    shards = [
        spe.evaluate(Ring(offset=1, ending=0.2, start=at), stay, gamma=0.9, seed=at, **EXACT)
        for at in (0, 1)
    ]
    widths = [each.interval[1] - each.interval[0] for each in shards]
    for index, shard in enumerate(shards if through_files else ()):
        spe.save(tmp_path / "shard.npz", shard)
        shards[index] = spe.load(tmp_path / "shard.npz")
    merged = shards[0].merge(shards[1])
    low, high = merged.interval
    assert merged.start_value == pytest.approx(merged.predict([0, 1]).mean(), rel=2e-3)
    assert high - low == pytest.approx(np.mean(widths) / np.sqrt(2), rel=0.3)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("error", [0.0, 2.0])
def test_a_run_that_is_never_reset_is_judged_by_its_returns_to_the_start(error):
    ring = Ring(n=30, offset=1)
    values, held, widths = ring.values(0.9), 0, []
    for seed in range(30):
        agent = spe.TD(30, alpha=0, initial_weights=values + error * np.cos(np.arange(30)))
        low, high = spe.evaluate(ring, stay, gamma=0.9, steps=4000, agent=agent, seed=seed).interval
        held += low < values[0] < high
        widths.append(high - low)
    assert held >= 26
    assert np.median(widths) < error + 1.5


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_start_that_the_run_leaves_for_good_borrows_no_other_states_returns():
    class Entered(Ring):
        """It starts at state 8, which is as state 0 but pays 1.5 more, and is never seen again."""

        def reset(self, **options):
            self.is_new = bool(super().reset(**options))
            return 8, {}

        def step(self, action):
            state, reward, *rest = super().step(action)
            reward, self.is_new = reward + 1.5 * self.is_new, False
            return state, reward, *rest

    env = Entered(offset=1)
    env.observation_space = gym.spaces.Discrete(9)
    values, held = env.values(0.9), 0
    for seed in range(20):
        agent = spe.TD(9, alpha=0, initial_weights=np.append(values, values[0]))
        low, high = spe.evaluate(env, stay, gamma=0.9, steps=2000, agent=agent, seed=seed).interval
        held += low < values[0] + 1.5 < high
    assert held >= 18


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_features_that_confuse_the_start_with_other_states_do_not_bias_its_interval():
    ring = Ring(n=40, offset=1, sensor=lambda ring: ring.position, shape=(2,))
    coarse = spe.TileCoder(gym.spaces.Box(-1.2, 1.2, (2,)), tilings=1, tiles=3)
    options = {"gamma": 0.95, "steps": 4000, "agent": "lstd", "features": coarse}
    ends = [spe.evaluate(ring, stay, seed=seed, **options).interval for seed in range(20)]
    assert sum(low < ring.values(0.95)[0] < high for low, high in ends) >= 17
