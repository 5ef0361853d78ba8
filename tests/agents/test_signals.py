"""Many signals in one learner: each column is what a learner of that signal alone would hold."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe
from sketch_pe.agents import AGENTS, make_agent
from tests.support import textbook
from tests.support.streams import (
    chunks,
    densified,
    explicit_options,
    learned,
    part,
    random_stream,
    replaced,
)

SEVERAL = ["td", "lstd", "lstd-l", "atd-l"]
several = pytest.mark.parametrize("name", SEVERAL)
layouts = pytest.mark.parametrize("layout", ["dense", "sparse"])


def signal_stream(layout, m=3, steps=300, **options):
    rewards = np.random.default_rng(5).normal(size=(steps, m)) * np.logspace(-6, 6, m)
    return replaced(random_stream(layout, steps=steps, **options), reward=rewards)


def columns(stream):
    return [replaced(stream, reward=column) for column in stream.reward.T]


def assert_columns_close(actual, expected):
    assert actual.shape == expected.shape
    scale = np.abs(expected).max(axis=0)
    assert_allclose(actual / scale, expected / scale, rtol=0, atol=1e-7)


@several
@layouts
@pytest.mark.parametrize(("m", "chunk_size"), [(2, 1), (43, 64)])
@pytest.mark.parametrize("trace", ["accumulating", "replacing"])
def test_each_column_has_its_textbook_weights(name, layout, m, chunk_size, trace):
    stream = signal_stream(layout, m, steps=100, off_policy=True)
    options = explicit_options(name, 13) | {"trace": trace}
    agent = learned(make_agent(name, 13, **options), *chunks(stream, chunk_size))
    expected = np.transpose([textbook.weights(name, each, options) for each in columns(stream)])
    assert_columns_close(agent.weights, expected)


@several
@layouts
def test_with_defaults_each_column_equals_its_own_learner_whenever_it_is_read(name, layout):
    stream = signal_stream(layout, steps=700, d=70)
    agent, *alone = (make_agent(name, 70, seed=0) for _ in range(4))
    for piece in chunks(stream, 90):
        agent.update(piece)
        expected = np.transpose(
            [learned(*each).weights for each in zip(alone, columns(piece), strict=True)]
        )
        assert_columns_close(agent.weights, expected)
        for rows in (stream.x[:1], stream.x[3:5], stream.x):
            assert_allclose(agent.predict(rows), rows @ expected, rtol=1e-5, atol=1e-14)


@pytest.mark.parametrize("name", ["lstd", "lstd-l"])
@pytest.mark.parametrize("m", [64, 150])
@pytest.mark.parametrize("options", [{}, {"half_life": 170, "trace": "replacing"}])
def test_many_signals_that_are_summed_by_feature_equal_their_own_learners(name, m, options):
    stream = signal_stream("sparse", m, d=40, off_policy=True)
    options = options | explicit_options(name, 40, k=40)
    agent = learned(make_agent(name, 40, **options), *chunks(stream, 110))
    alone = [learned(make_agent(name, 40, **options), each).weights for each in columns(stream)]
    assert_columns_close(agent.weights, np.transpose(alone))


@several
def test_dense_and_sparse_rows_may_take_turns(name):
    stream = signal_stream("sparse")
    mixed = [densified(each) if n % 2 else each for n, each in enumerate(chunks(stream, 17))]
    whole, pieces = (learned(make_agent(name, 13, seed=0), *each) for each in ([stream], mixed))
    assert_columns_close(pieces.weights, whole.weights)


@several
def test_a_saved_or_sent_learner_carries_on(name, tmp_path):
    stream = signal_stream("sparse")
    agent = learned(make_agent(name, 13, seed=0), part(stream, 0, 101))
    spe.save(tmp_path / "agent.npz", agent)
    copies = spe.load(tmp_path / "agent.npz"), pickle.loads(pickle.dumps(agent))
    expected = learned(agent, part(stream, 101, 300)).weights
    for each in copies:
        assert_columns_close(learned(each, part(stream, 101, 300)).weights, expected)


@pytest.mark.parametrize("name", ["lstd", "lstd-l"])
def test_shards_merge_only_with_the_same_signals(name):
    stream = replaced(signal_stream("sparse"), first=np.arange(300) % 50 == 0)
    whole, total, first, second, single = (make_agent(name, 13, seed=0) for _ in range(5))
    total.merge(learned(first, part(stream, 0, 100))).merge(learned(second, part(stream, 100, 300)))
    with pytest.raises(ValueError, match="learn 3 and 1 signals"):
        total.merge(learned(single, columns(stream)[0]))
    assert_columns_close(total.weights, learned(whole, stream).weights)


@pytest.mark.parametrize("name", ["td", "atd-l"])
@pytest.mark.parametrize("shape", [(13,), (13, 3)])
def test_initial_weights_are_shared_or_given_for_each_signal(name, shape):
    stream, start = signal_stream("sparse"), np.random.default_rng(0).normal(size=shape)
    starts = np.broadcast_to(start.T, (3, 13))
    expected = [
        learned(make_agent(name, 13, seed=0, initial_weights=own), each).weights
        for own, each in zip(starts, columns(stream), strict=True)
    ]
    agent = learned(make_agent(name, 13, seed=0, initial_weights=start), stream)
    assert_columns_close(agent.weights, np.transpose(expected))


@several
def test_a_single_column_is_one_signal(name):
    agent = learned(make_agent(name, 13, seed=0), signal_stream("sparse", 1))
    assert agent.weights.shape == (13,)


@pytest.mark.parametrize("name", sorted(set(AGENTS) - set(SEVERAL)))
def test_the_other_learners_say_that_they_take_one_signal(name):
    agent = make_agent(name, 13, **explicit_options(name, 13))
    with pytest.raises(ValueError, match=f"{name} takes one signal, but the rewards have 3"):
        agent.update(signal_stream("sparse"))
    assert not agent.weights.any()


@several
@pytest.mark.parametrize(("before", "after"), [(1, 3), (3, 1), (3, 2)])
@pytest.mark.parametrize("steps", [1, 20])
def test_other_signals_than_before_are_refused_and_change_nothing(name, before, after, steps):
    agent = learned(make_agent(name, 13, seed=0), signal_stream("sparse", before))
    weights = agent.weights
    with pytest.raises(ValueError, match=f"have {after} signal.*learns {before}"):
        agent.update(signal_stream("sparse", after, steps))
    assert_array_equal(agent.weights, weights)


def test_a_nan_is_refused_with_its_signal_and_row():
    stream = signal_stream("sparse")
    stream.reward[7, 2] = np.nan
    with pytest.raises(ValueError, match="Signal 2 of reward holds nan in row 7"):
        replaced(stream)


@several
def test_too_many_signals_are_refused_and_the_learner_stays_free(name, monkeypatch):
    monkeypatch.setenv("SKETCH_PE_MAX_GIB", "0.01")
    agent = make_agent(name, 13, seed=0)
    with pytest.raises(ValueError, match="100,000 signals and 13 features would need"):
        agent.update(signal_stream("sparse", 100_000, steps=2))
    assert learned(agent, signal_stream("sparse")).weights.shape == (13, 3)


def test_a_step_that_is_too_large_is_reported():
    with pytest.raises(spe.DivergenceError, match="smaller alpha"):
        spe.TD(13, alpha=5.0).update(signal_stream("dense"))


class Means:
    """A user's own learner, which predicts each signal's mean, in the shape that `shaped` gives."""

    n_features = 16

    def __init__(self, shaped):
        self.shaped = shaped

    def update(self, steps):
        self.weights = np.tile(steps.reward.mean(axis=0), (self.n_features, 1))

    def predict(self, x):
        return self.shaped(x @ self.weights)


def test_a_users_own_learner_must_give_a_column_for_each_signal():
    def evaluated(shaped):
        env = gym.make("FrozenLake-v1")
        options = {"gamma": 0.0, "steps": 50, "signals": lambda step: [1.0, 2.0, 3.0]}
        return spe.evaluate(env, lambda state: 1, agent=Means(shaped), **options)

    assert_array_equal(evaluated(np.array).predict([0, 4]), [[1, 2, 3]] * 2)
    with pytest.raises(ValueError, match=r"Means.predict gave shape \(3, \d+\)"):
        evaluated(np.transpose).predict([0, 4])
