"""Paired mean returns, and the race that may stop early."""

import math

import numpy as np
import pytest
from scipy import stats

from sketch_pe.evaluation.comparison.means import paired_means
from sketch_pe.evaluation.comparison.race import Budget, race, scores_of
from sketch_pe.evaluation.comparison.ranking import Ranking
from sketch_pe.evaluation.episodic.playing import Played


def test_unequal_numbers_of_episodes_keep_the_pairing_and_the_coverage():
    rng, held, errors = np.random.default_rng(0), [], []
    for _ in range(400):
        starts = rng.normal(scale=10, size=60)
        a, b = paired_means({"a": starts, "b": starts[:15] / 2 + 1 + rng.normal(size=15)}).values()
        low, high = b.interval()
        held.append(low < 1 < high)
        errors.append(b.value - 1)
        assert a.value == pytest.approx(starts.mean())
    assert 0.92 < np.mean(held) < 0.99
    # The plain mean's error is √(26/15) = 1.32, and the least possible √(1/15 + 25/60) = 0.70.
    assert np.sqrt(np.mean(np.square(errors))) < 0.8


def raced(returns, early_stop):
    def play(turns):
        spans = {name: slice(turn.first, int(turn.stop)) for name, turn in turns.items()}
        return {
            name: Played(each := returns[int(name), at], len(each)) for name, at in spans.items()
        }

    names = [*map(str, range(len(returns)))]
    runners = race(play, names, Budget(math.inf, returns.shape[1]), early_stop)
    return runners, Ranking.of(scores_of(runners))


def test_two_policies_differ_no_more_often_than_the_paired_t_test_says():
    returns = np.random.default_rng(0).normal(size=(400, 2, 100))
    ours = np.array([raced(each, False)[1].apart.any() for each in returns])
    theirs = stats.ttest_rel(returns[:, 0], returns[:, 1], axis=1).pvalue < 0.05
    assert (ours <= theirs).all()
    assert ours.sum() > 0.8 * theirs.sum() > 0


@pytest.mark.parametrize(("n", "early_stop"), [(2, True), (5, False)])
def test_equal_policies_are_seldom_called_different(n, early_stop):
    rng = np.random.default_rng(0)
    wrong = [raced(rng.normal(size=(n, 100)), early_stop)[1].apart.any() for _ in range(400)]
    assert 0 < np.mean(wrong) < 0.07


def test_a_stopped_policys_intervals_hold():
    rng, held, stopped = np.random.default_rng(0), [], []
    for _ in range(300):
        runners, ranking = raced(rng.normal(size=(2, 100)) + np.array([[0], [0.6]]), True)
        _, low, high = ranking.difference("1", "0")
        held.append(low < 0.6 < high)
        stopped.append(not runners["0"].finished)
    assert np.mean(stopped) > 0.3
    assert np.mean(held) > 0.95


def test_the_best_plays_on_after_an_unlucky_beginning():
    returns = np.random.default_rng(0).normal(size=(2, 200)) * [[1], [20]] + [[10], [0]]
    returns[0, :3], returns[1, :3] = [0.0, 0.1, 0.2], [30, -20, 40]
    runners, ranking = raced(returns, True)
    assert ranking.names[0] == "0"
    assert runners["0"].finished
