"""`half_life`: sums in which old steps fade, against the same sums made one step at a time."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import sketch_pe as spe
from sketch_pe.agents import make_agent
from tests.support import textbook
from tests.support.streams import chunks, explicit_options, learned, part, random_stream, replaced

forgetful = pytest.mark.parametrize("name", ["lstd", "lstd-l", "atd-l"])


def faded_weights(name, stream, half_life, *, lambda_, xi, sketch=None, eta=0.0):
    """A sketched learner's ridge fades as MMᵀ does, and is restored once in a half-life."""
    d, kept = stream.x.shape[1], 2 ** (-1 / half_life)
    a, b, w, ridge = np.zeros((d, d)), np.zeros(d), np.zeros(d), 1 / xi

    def solved(target):
        m = sketch @ a
        return m.T @ np.linalg.solve(m @ m.T + ridge * np.eye(len(m)), sketch @ target)

    for t, (trace, difference, reward) in enumerate(textbook.steps(stream, lambda_), 1):
        a, b, ridge = (
            kept * a + np.outer(trace, difference),
            kept * b + reward * trace,
            kept**2 * ridge,
        )
        if name == "atd-l":
            w += (reward - difference @ w) * (solved(trace) + eta * trace)
        if t % math.ceil(half_life) == 0:
            ridge = 1 / xi
    if name == "lstd":
        return np.linalg.solve(textbook.ridged(a, xi), b)
    return w if name == "atd-l" else solved(b)


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-7 * np.abs(expected).max())


@forgetful
@pytest.mark.parametrize("layout", ["dense", "sparse"])
@pytest.mark.parametrize(
    ("half_life", "chunk_size"), [(3.5, 300), (41.5, 1), (41.5, 13), (1e30, 99)]
)
def test_equals_sums_that_fade_on_every_step(name, layout, half_life, chunk_size):
    stream, options = random_stream(layout, steps=300, off_policy=True), explicit_options(name, 13)
    agent = make_agent(name, 13, half_life=half_life, **options)
    for piece in chunks(stream, chunk_size):
        learned(agent, piece).predict(piece.x[:1])
    assert_close(agent.weights, faded_weights(name, stream, half_life, **options))


@forgetful
def test_with_defaults_signals_splits_and_saving_change_nothing(name, tmp_path):
    stream = random_stream("sparse", steps=900)
    both = replaced(stream, reward=np.outer(stream.reward, [1, -2]))
    agent = make_agent(name, 13, seed=0, half_life=200)
    for piece in chunks(both, 130):
        spe.save(tmp_path / "agent.npz", learned(agent, piece))
        agent = spe.load(tmp_path / "agent.npz")
    alone = learned(make_agent(name, 13, seed=0, half_life=200), stream)
    assert_close(agent.weights, np.outer(alone.weights, [1, -2]))


@pytest.mark.parametrize("name", ["lstd", "lstd-l"])
def test_a_merged_shard_makes_the_earlier_one_fade(name):
    stream = replaced(random_stream("sparse", steps=300), first=np.arange(300) % 110 == 0)
    options = explicit_options(name, 13)
    first, second = (make_agent(name, 13, half_life=70, **options) for _ in range(2))
    learned(first, part(stream, 0, 110)).merge(learned(second, part(stream, 110, 300)))
    assert_close(first.weights, faded_weights(name, stream, 70, **options))
    with pytest.raises(ValueError, match="half_life=None and half_life=70"):
        make_agent(name, 13, **options).merge(second)


def walk(states, rewards, d, gamma=0.9):
    rows = sparse.eye_array(d, format="csr")[states]
    return spe.Transitions(rows[:-1], rewards, gamma, rows[1:])


@forgetful
def test_ten_half_lives_after_rewards_double_it_is_as_if_they_always_were(name):
    rng, d, half_life = np.random.default_rng(0), 20, 1000
    states, pay = rng.integers(d, size=30 * half_life + 1), rng.random(d)
    rewards = pay[states[:-1]] + rng.normal(size=30 * half_life) / 4
    truth = 2 * (pay + 0.9 * pay.mean() / (1 - 0.9))

    def error(scale, **options):
        agent = learned(make_agent(name, d, seed=0, **options), walk(states, scale * rewards, d))
        return np.sqrt(np.mean((agent.weights - truth) ** 2))

    doubling = np.repeat([1, 1, 2], 10 * half_life)
    always = error(2, half_life=half_life)
    assert error(doubling, half_life=half_life) < 1.5 * always < error(doubling) / 3


@forgetful
def test_states_that_were_left_two_thousand_half_lives_ago_do_no_harm(name):
    rng = np.random.default_rng(0)
    states = np.concatenate([rng.integers(8, size=500), rng.integers(3, size=60_000)])
    agent = learned(make_agent(name, 8, seed=0, half_life=30), walk(states, 1.0, 8, gamma=0.5))
    assert_allclose(agent.weights[:3], 2, rtol=0.1)
    assert np.abs(agent.weights).max() < 4


@forgetful
@pytest.mark.parametrize("half_life", [0, 0.5, -1, math.nan, math.inf, "10"])
def test_a_half_life_that_is_not_a_number_of_steps_is_refused(name, half_life):
    with pytest.raises(ValueError, match="half_life"):
        make_agent(name, 3, half_life=half_life)
