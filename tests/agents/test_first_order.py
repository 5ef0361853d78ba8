"""The first-order learners against their forward views, and over runs that rescale."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sketch_pe as spe
from tests.support import textbook
from tests.support.streams import densified, learned, random_stream


def online_lambda_return(stream, alpha, lambda_):
    """After each step, redo every update so far towards the λ-return that ends at that step."""
    x, x_next = textbook.dense(stream.x), textbook.dense(stream.x_next)
    goes_on, latest, next_values = np.append(~stream.first[1:], False), np.zeros(x.shape[1]), []
    for horizon in range(len(x)):
        next_values.append(latest @ x_next[horizon])
        returns = np.zeros(horizon + 2)
        for t in range(horizon, -1, -1):
            share = lambda_ * (goes_on[t] and t < horizon)
            later = (1 - share) * next_values[t] + share * returns[t + 1]
            returns[t] = stream.reward[t] + stream.discount[t] * later
        latest = np.zeros(x.shape[1])
        for t in range(horizon + 1):
            latest += alpha * (returns[t] - latest @ x[t]) * x[t]
    return latest


@pytest.mark.parametrize("layout", ["dense", "sparse"])
@pytest.mark.parametrize("lambda_", [0, 0.7, 1])
def test_true_online_td_equals_the_online_lambda_return(layout, lambda_):
    stream = random_stream(layout)
    expected = online_lambda_return(stream, 0.1, lambda_)
    agent = learned(spe.TrueOnlineTD(13, alpha=0.1, lambda_=lambda_), stream)
    assert_allclose(agent.weights, expected, atol=1e-10)
    plain = learned(spe.TD(13, alpha=0.1, lambda_=lambda_), stream)
    assert np.allclose(plain.weights, expected) == (lambda_ == 0)


@pytest.mark.parametrize("beta", [0.3, 1.0])
def test_tdrc_is_exact_after_its_lazy_decay_has_run_out_of_range(beta):
    steps = random_stream("sparse", steps=2500, off_policy=True)
    stream = spe.Transitions(steps.x / 4, steps.reward, steps.discount, steps.x_next / 4)
    options = {"alpha": 0.05, "beta": beta, "lambda_": 0.6}
    for rows in (stream, densified(stream)):
        agent = learned(spe.TDRC(13, **options), rows)
        assert_allclose(agent.weights, textbook.tdrc(stream, **options), atol=1e-9)
