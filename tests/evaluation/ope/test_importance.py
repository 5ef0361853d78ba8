"""The weighted estimators, against their definitions."""

import numpy as np
import pytest

from sketch_pe.evaluation.ope.importance import EpisodeWeights

GAMMA = 0.9


def by_definition(rho, terms, counts):
    """Rows are episodes, padded with ρ = 1 and a term of 0. Episode j counts `counts[j]` times."""
    weights = counts[:, None] * rho.cumprod(axis=1)
    return GAMMA ** np.arange(rho.shape[1]) @ ((weights * terms).sum(axis=0) / weights.sum(axis=0))


def test_the_estimate_is_the_definition_and_the_influence_its_derivative():
    rng = np.random.default_rng(0)
    alive = np.arange(6) < rng.integers(1, 7, size=(12, 1))
    rho = np.where(alive, rng.choice([0, 0.5, 1, 3], alive.shape, p=[0.1, 0.3, 0.3, 0.3]), 1)
    terms, values, ones = rng.normal(size=alive.shape) * alive, rng.normal(size=12), np.ones(12)
    rows = tuple(rng.permutation(np.argwhere(alive)).T)
    with np.errstate(divide="ignore"):
        weights = EpisodeWeights(*rows, np.log(rho[rows]), GAMMA, *np.ones((2, alive.sum())))
    found = weights.estimate(terms[rows])
    assert found.value == pytest.approx(by_definition(rho, terms, ones))
    slopes = [(by_definition(rho, terms, ones + 1e-6 * e) - found.value) / 1e-6 for e in np.eye(12)]
    assert found.influence * np.sqrt(11 / 12) == pytest.approx(slopes, abs=1e-5)
    robust = weights.estimate(terms[rows], values[rows[0]])
    assert robust.value == pytest.approx(found.value + values.mean())


def test_products_of_many_ratios_do_not_overflow():
    episode, age = np.divmod(np.arange(4000), 2000)
    weights = EpisodeWeights(episode, age, np.where(episode, 5.0, -5.0), 1.0, *np.ones((2, 4000)))
    assert weights.estimate(episode * 1.0).value == pytest.approx(2000)
    assert weights.effective_episodes == pytest.approx(1)


def test_an_episodes_weight_counts_as_copies_do_and_time_discounts():
    rng = np.random.default_rng(0)
    rho, terms, duration = rng.uniform(0.5, 2, (3, 5, 4))
    counts, (episode, age) = np.arange(1.0, 6), np.divmod(np.arange(20), 4)
    weights = EpisodeWeights(
        episode, age, np.log(rho).ravel(), GAMMA, counts[episode], duration.ravel()
    )
    late = GAMMA ** (duration.cumsum(axis=1) - duration - np.arange(4))
    found = weights.estimate(terms.ravel(), values=episode * 1.0)
    starts = np.average(np.arange(5), weights=counts)
    assert found.value == pytest.approx(by_definition(rho, late * terms, counts) + starts)
