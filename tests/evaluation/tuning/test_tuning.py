"""The parts of agent="auto", each against its definition."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sketch_pe as spe
from sketch_pe.core.experience import Experience
from sketch_pe.evaluation.tuning.arnoldi import Arnoldi
from sketch_pe.evaluation.tuning.factoring import Factoring, strong_directions
from sketch_pe.evaluation.tuning.folds import Folds
from sketch_pe.evaluation.tuning.plan import SteppedPath
from sketch_pe.evaluation.tuning.search import Candidate, descend
from sketch_pe.evaluation.tuning.table import RunRows
from sketch_pe.sources.collect import collect
from tests.support import textbook

GAMMA, STEPS = 0.95, 400


def folded(kind, n_folds=4, held=True):
    """Episodes that end both ways, collected in pieces, and all of it as plain transitions."""
    env = gym.make("PuddleWorld-v0", max_episode_steps=20)
    space = env.observation_space
    features = spe.RBF(space, centres=5) if kind == "dense" else spe.TileCoder(space, tiles=3)
    run = Experience.concatenate(list(collect(env, steps=STEPS, seed=0, chunk_steps=70)))
    table = RunRows(features.encode, run.observations, 64)
    if held:
        table.hold()
    folds = Folds(run, table, GAMMA, n_folds)
    x, x_next = (textbook.dense(features(run.observations[run.source + i])) for i in (0, 1))
    return folds, (x, run.reward, run.discount(GAMMA), x_next, folds.data.first)


def without(fold, folds, columns):
    *rest, first = (column[folds.fold != fold] for column in columns)
    return spe.Transitions(*rest, first=first)


@pytest.mark.parametrize("held", [True, False])
@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_the_held_out_error_is_that_of_returns_summed_one_by_one(kind, held):
    folds, (x, reward, discount, x_next, first) = folded(kind, held=held)
    weights, errors = np.random.default_rng(0).normal(size=(4, x.shape[1])), []
    for start in range(STEPS):
        own, total, share, t = weights[folds.fold[start]], 0.0, 1.0, start
        while t == start or (t < STEPS and not first[t]):
            total, share, t = total + share * reward[t], share * discount[t], t + 1
        errors.append(total + share * x_next[t - 1] @ own - x[start] @ own)
    assert folds.held_out_error(weights) == pytest.approx(np.sqrt(np.mean(np.square(errors))))


@pytest.mark.parametrize("n_folds", [4, 8])
@pytest.mark.parametrize("kind", ["dense", "sparse"])
@pytest.mark.parametrize(
    ("solver", "tolerance"), [(Factoring, 1e-10), (partial(Arnoldi, room=1e9), 1.1e-3)]
)
def test_each_folds_weights_solve_lstd_on_the_other_folds(solver, tolerance, kind, n_folds):
    folds, columns = folded(kind, n_folds, held=False)
    path = solver(folds, 0.7)
    for xi in (0.1, 100.0, 1.0):
        for fold, weights in enumerate(path(xi)):
            a, b = textbook.system(without(fold, folds, columns), 0.7)
            assert np.linalg.norm(a @ weights + weights / xi - b) <= tolerance * np.linalg.norm(b)


def test_arnoldi_gives_no_weights_that_it_has_no_room_to_find():
    folds, _ = folded("sparse")
    assert folds.held_out_error(Arnoldi(folds, 0.0, room=20_000)(1e4)) == np.inf


def test_stepping_is_td_on_the_other_folds_and_survives_a_step_that_diverges():
    folds, columns = folded("sparse", held=False)
    path = SteppedPath(folds, 0.7, "td", [0.01, 50.0], seed=0)
    for fold, weights in enumerate(path(0.01)):
        expected = textbook.td(without(fold, folds, columns), lambda_=0.7, alpha=0.01)
        assert_allclose(weights, expected, atol=1e-8)
    assert folds.held_out_error(path(50.0)) == np.inf


@pytest.mark.parametrize("d", [20, 300])
def test_strong_directions_span_rows_of_low_rank(d):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(500, 8)) @ rng.normal(size=(8, d))
    basis = strong_directions(RunRows(np.asarray, rows, 64), np.arange(500), 16, floor=1e-6)
    assert_allclose(basis.T @ basis, np.eye(8), atol=1e-9)
    assert_allclose(rows @ basis @ basis.T, rows, atol=1e-8)


@pytest.mark.parametrize(
    ("errors", "best"),
    [
        ([1, 2, 3, 4, 5], 0),
        ([5, 4, 3, 2, 1], 4),
        ([9, 9, 3, 2, 7], 3),
        ([2, 2, 2, 2, 2], 2),
        ([3, np.inf, np.inf, np.inf, np.inf], 0),
    ],
)
def test_descent_finds_the_minimum_and_leaves_failed_settings_downwards(errors, best):
    trials = [Candidate(None, None, 0, index, error=error) for index, error in enumerate(errors)]
    assert descend(trials.__getitem__, 2, 5, trials[2]).option_at == best
