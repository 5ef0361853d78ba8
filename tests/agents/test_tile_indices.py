"""Agents take the active indices that `FeatureObservation` gives in place of rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sketch_pe as spe
from sketch_pe.agents import AGENTS, make_agent

D, ACTIVE, STEPS = 40, 4, 60


def stream():
    """Indices that may repeat, as hashed tiles' do, with the rows that they stand for."""
    rng = np.random.default_rng(0)
    indices = rng.integers(D, size=(STEPS + 1, ACTIVE))
    return indices, np.eye(D)[indices].sum(axis=1), rng.normal(size=STEPS)


@pytest.mark.parametrize("name", AGENTS)
def test_indices_teach_what_their_rows_do_in_a_batch_or_a_step_at_a_time(name):
    indices, rows, rewards = stream()
    by_rows, at_once, by_steps = (make_agent(name, D, seed=0) for _ in range(3))
    by_rows.update(spe.Transitions(rows[:-1], rewards, 0.5, rows[1:]))
    at_once.update(spe.Transitions(indices[:-1], rewards, 0.5, indices[1:]))
    for t in range(STEPS):
        by_steps.update(spe.Transitions(indices[t], rewards[t], 0.5, list(indices[t + 1])))
    for agent in at_once, by_steps:
        assert_allclose(agent.predict(indices), rows @ by_rows.weights, atol=1e-5)
    assert_allclose(at_once.predict(indices[0]), [rows[0] @ at_once.weights])


def test_integers_as_many_as_the_features_are_features():
    agent = spe.TD(3, initial_weights=[1, 10, 100])
    assert agent.predict([[2, 0, 1]]) == [102]
    assert agent.predict([[2, 0]]) == [101]


def test_a_buffer_may_be_filled_again_once_its_transitions_are_made():
    buffer, agent = np.array([2, 3]), spe.TD(5, alpha=0.5)
    step = spe.Transitions(buffer, 1.0, 0.0, buffer)
    buffer[:] = 0
    agent.update(step)
    assert_allclose(agent.weights, [0, 0, 0.5, 0.5, 0])


@pytest.mark.parametrize("row", [[0, 5], [-1, 2], [0, 1, 1, 0], [1.0, 2.0], [1, 2, 3, 4, 0, 1]])
def test_rows_that_are_neither_features_nor_indices_are_refused(row):
    agent = spe.TD(5)
    with pytest.raises(ValueError, match="n_features"):
        agent.update(spe.Transitions(row, 1.0, 0.5, row))
    with pytest.raises(ValueError, match="n_features"):
        agent.predict(row)
    assert not agent.weights.any()
