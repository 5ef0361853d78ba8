"""Replacing traces, the SVD's cutoff, and what every saved learner holds."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe
from sketch_pe.agents import AGENTS, as_learner, make_agent, rebuild_agent
from sketch_pe.core.checks import keyword_options
from sketch_pe.core.state import Saved
from tests.support import textbook
from tests.support.streams import chunks, densified, explicit_options, learned, part, random_stream

WITH_TRACE = [name for name in AGENTS if "trace" in keyword_options(AGENTS[name])]


def reloaded(agent):
    return rebuild_agent(Saved(agent.export()))


@pytest.mark.parametrize("name", WITH_TRACE)
def test_replacing_traces_give_the_textbook_weights_across_layouts_and_saving(name):
    stream = random_stream("sparse", off_policy=True)
    options = explicit_options(name, 13) | {"trace": "replacing"}
    agent = learned(make_agent(name, 13, **options), *chunks(part(stream, 0, 31), 1))
    agent = learned(reloaded(agent), densified(part(stream, 31, 60)), part(stream, 60, 90))
    assert_allclose(agent.weights, textbook.weights(name, stream, options), atol=1e-8)


def test_a_state_that_repeats_keeps_a_replacing_trace_of_one():
    steps = spe.Transitions(np.ones((3, 1)), [0, 0, 1], [1, 1, 0], np.ones((3, 1)))
    for trace, size in (("replacing", 1), ("accumulating", 3)):
        agent = learned(spe.TD(1, alpha=0.1, lambda_=1, trace=trace), steps)
        assert agent.weights == pytest.approx(0.1 * size)


def test_only_learners_with_the_same_trace_merge():
    stream = random_stream("sparse")
    cut = np.flatnonzero(stream.first)[3]
    whole, early, late = (spe.LSTD(13, xi=1, trace="replacing") for _ in range(3))
    learned(early, part(stream, 0, cut)).merge(learned(late, part(stream, cut, 80)))
    assert_allclose(learned(early, part(stream, 80, 90)).weights, learned(whole, stream).weights)
    with pytest.raises(ValueError, match="trace=accumulating and trace=replacing"):
        spe.LSTD(13, xi=1).merge(late)
    with pytest.raises(ValueError, match=r"trace 'dutch'.*accumulating, replacing"):
        spe.TD(13, trace="dutch")


@pytest.mark.parametrize("cutoff", [0.001, 0.3])
@pytest.mark.parametrize("name", ["tlstd", "atd-svd"])
def test_the_cutoff_is_used_and_saved(name, cutoff):
    stream, options = random_stream("dense"), explicit_options(name, 13) | {"cutoff": cutoff}
    agent = learned(make_agent(name, 13, **options), part(stream, 0, 43))
    agent = learned(reloaded(agent), part(stream, 43, 90))
    assert_allclose(agent.weights, textbook.weights(name, stream, options), atol=1e-6)
    with pytest.raises(ValueError, match=r"cutoff.*2"):
        make_agent(name, 13, cutoff=2)


@pytest.mark.parametrize("name", AGENTS)
def test_a_saved_state_holds_the_weights_and_the_discounts(name):
    agent = learned(make_agent(name, 13, **explicit_options(name, 13)), random_stream("dense"))
    agent.gammas = (0.9, 0.5)
    assert_array_equal(agent.export()["state"]["weights"], agent.weights)
    assert reloaded(agent).gammas == (0.9, 0.5)


def test_sums_made_elsewhere_count_as_learned():
    stream, agent = random_stream("dense"), spe.LSTD(13, lambda_=0.5, xi=2)
    agent.add_sums(*textbook.system(stream, 0.5), len(stream))
    assert_allclose(agent.weights, textbook.lstd(stream, lambda_=0.5, xi=2))


def test_a_users_learner_may_overwrite_what_it_is_given():
    class Scribbler:
        def update(self, steps):
            reached = steps.x_next.copy()
            steps.x[:] = steps.reward[:] = 0
            assert_array_equal(steps.x_next, reached)

        def predict(self, x):
            x[:] = 0
            return x[:, 0]

    rows, rewards, learner = np.ones((4, 2)), np.ones(3), as_learner(Scribbler())
    learner.learn(spe.Transitions(rows[:-1], rewards, 0.9, rows[1:]).chunk)
    learner.predict_rows(rows)
    assert rows.all()
    assert rewards.all()


@pytest.mark.parametrize("name", ["atd-l", "lstd-l", "lstd-krylov"])
def test_reads_from_a_second_thread_change_nothing(name):
    stream, options = random_stream("sparse", steps=200), explicit_options(name, 13)
    agent = make_agent(name, 13, **options)
    learning = threading.Thread(target=learned, args=(agent, *chunks(stream, 2)))
    learning.start()
    while learning.is_alive():
        agent.predict(stream.x[:1])
    assert_allclose(agent.weights, textbook.weights(name, stream, options), atol=1e-8)
