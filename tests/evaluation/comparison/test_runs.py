"""Each episode's numbers, training runs, and which way is best."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from scipy import stats

import sketch_pe as spe
from tests.evaluation.comparison.test_compare_logs import log
from tests.support.episodic_envs import Luck, ShortOrLong, always

SKILLS = {"a": [1.0, 2.5, 0.2, 4.0, 3.1, 9.0], "b": [0.5, 1.0, -2.0, 0.1, 2.0]}


class Throw(gym.Env):
    """One step, which pays the action plus some luck, and succeeds if that is above 0."""

    observation_space, action_space = Discrete(1), Box(-99, 99, (1,), float)

    def __init__(self, luck=1e-6):
        self.luck = luck

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        reward = action[0] + self.luck * self.np_random.normal()
        info = {"text": "1", "pair": np.ones(2), "is_success": np.bool_(reward > 0)}
        return 0, reward, True, False, info | ({"margin": np.array([reward])} if reward > 0 else {})


def throws(skills, luck=1e-6, **options):
    runs = {name: [always(np.array([x])) for x in each] for name, each in skills.items()}
    options = {"episodic": True, "n_rollouts": 10, "seed": 0} | options
    return spe.compare(Throw(luck), runs, **options)


def test_returns_and_lengths_have_an_entry_for_each_episode():
    result = spe.compare(ShortOrLong(), {"a": always(0)}, episodic=True, steps=300, seed=0)["a"]
    assert result.returns.tolist() == result.lengths.tolist()
    assert (len(result.returns), {*result.lengths}) == (result.episodes, {1, 19})
    assert result.returns.mean() == pytest.approx(result.value)


def test_numbers_in_the_last_info_are_metrics():
    results = throws({"fair": [0.0], "sure": [9.0]}, luck=1, n_rollouts=200)
    fair, won = results["fair"], results["fair"].returns > 0
    assert list(fair.metrics) == ["is_success", "margin"]
    exact = stats.binomtest(int(won.sum()), 200).proportion_ci()
    assert fair.metrics["is_success"] == pytest.approx((won.mean(), *exact), abs=0.01)
    assert fair.metrics["margin"][0] == pytest.approx(fair.returns[won].mean())
    assert results["sure"].metrics["is_success"] == pytest.approx((1, 1 - 3 / 200, 1), abs=1e-4)
    assert results.records()[0]["is_success.mean"] == pytest.approx(won.mean())
    assert "is_success" in str(results).splitlines()[1]


@pytest.mark.parametrize("minimise", [False, True])
def test_runs_get_students_and_welchs_intervals(minimise):
    results, (a, b) = throws(SKILLS, minimise=minimise), SKILLS.values()
    close = {"abs": 1e-4}
    student = stats.ttest_1samp(a, 0).confidence_interval()
    assert [run.value for run in results["a"].runs] == pytest.approx(a, **close)
    assert results["a"].interval == pytest.approx(student, **close)
    assert results["a"].monte_carlo_interval == pytest.approx(student, **close)
    welch = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert results.difference("a", "b") == pytest.approx((np.mean(a) - np.mean(b), *welch), **close)
    trimmed = stats.trim_mean(a, 0.25), *stats.mstats.trimmed_mean_ci(a, (0.25, 0.25))
    assert results["a"].iqm == pytest.approx(trimmed, **close)
    above = stats.mannwhitneyu(a, b).statistic / 30
    found = results.probability_of_improvement(*("ba" if minimise else "ab"))
    assert (found, results.best) == (pytest.approx(above), "b" if minimise else "a")
    assert (results["a"].episodes, len(results["a"].returns)) == (60, 60)
    assert results["b"].metrics["is_success"][0] == pytest.approx(0.8)
    assert {"Runs", "IQM", "P(beats"} <= {*str(results).split()}
    assert "cannot be told apart" in str(results)


def test_runs_that_are_all_alike_still_share_the_luck_of_the_seeds():
    results = throws({"many": [1.0] * 3, "one": [1.0]}, luck=5)
    assert results["many"].interval == pytest.approx(results["one"].interval)
    assert results["many"].iqm is None


def test_intervals_hold_where_both_runs_and_seeds_vary():
    rng, held = np.random.default_rng(0), []
    for seed in range(200):
        results = throws({"a": rng.normal(1, 1, 4), "b": rng.normal(0, 2, 3)}, luck=2, seed=seed)
        (low, high), (_, least, most) = results["a"].interval, results.difference("a", "b")
        held.append([low < 1 < high, least < 1 < most])
    assert np.mean(held, axis=0) == pytest.approx([0.95, 0.95], abs=0.035)


@pytest.mark.filterwarnings("ignore:mixed. These steps fix the values only")
def test_runs_on_a_log_and_in_discounted_values():
    runs, expected = {"mixed": [always(0), always(1), always(1)]}, [0, 1.5, 1.5]
    student = stats.ttest_1samp(expected, 0).confidence_interval()
    results = spe.compare(log(), runs, gamma=0.5, seed=0)
    assert results.difference("mixed", "logged") == pytest.approx(
        np.array([1, *student]) - 0.75, abs=0.1
    )
    options = {"episodic": False, "gamma": 0.5, "steps": 200, "n_states": 4, "agent": "lstd"}
    rolled = throws({"mixed": expected}, **options)["mixed"]
    assert rolled.monte_carlo_interval == pytest.approx(student, abs=0.01)
    assert rolled.interval == pytest.approx(student, abs=0.1)


@pytest.mark.parametrize(
    ("runs", "options", "message"),
    [
        ([], {}, "empty list"),
        ([always(0), 3], {}, r"'a\[1\]'"),
        ([always(0)] * 2, {"early_stop": True}, "Leave early_stop out"),
        (always(0), {"minimise": "yes"}, "minimise must be True or False"),
    ],
)
def test_mistakes_are_named(runs, options, message):
    with pytest.raises(ValueError, match=message):
        spe.compare(Luck(), {"a": runs}, episodic=True, **options)


def test_minimising_stops_the_highest_early_and_changes_no_sign():
    policies = {"none": always(0), "two": always(2)}
    options = {"episodic": True, "early_stop": True, "n_rollouts": 100, "seed": 0}
    results = spe.compare(Luck(), policies, minimise=True, **options)
    assert (results.best, results["none"].stopped, results["two"].stopped) == ("none", False, True)
    assert results.difference("two", "none")[0] == pytest.approx(6)
    assert results["none"].value == spe.compare(Luck(), {"0": always(0)}, **options)["0"].value


def test_a_saved_comparison_keeps_its_episodes_and_runs(tmp_path):
    results = throws(SKILLS, luck=1, minimise=True)
    spe.save(tmp_path / "runs.npz", results)
    loaded = spe.load(tmp_path / "runs.npz")
    assert (repr(loaded), loaded.records()) == (repr(results), results.records())
    for name in "returns", "lengths", "infos", "metrics":
        np.testing.assert_equal(*(getattr(each["b"].runs[1], name) for each in (loaded, results)))
