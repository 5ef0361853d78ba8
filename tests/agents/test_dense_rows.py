"""Long dense rows: in float32, and shared between threads."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from sketch_pe import LeftSketchedATD, Transitions
from sketch_pe.agents import AGENTS, make_agent
from tests.support import textbook
from tests.support.streams import chunks, explicit_options, learned, random_stream, replaced

D = 517


def error(actual, expected):
    return np.abs(actual - expected).max() / np.abs(expected).max()


def in_both(stream):
    """The same numbers as float32 and as float64."""
    x, x_next = stream.x.astype(np.float32), stream.x_next.astype(np.float32)
    single = replaced(stream, x=x, x_next=x_next)
    return single, replaced(stream, x=x.astype(float), x_next=x_next.astype(float))


def walk(width, steps=3000, scale=1.0):
    """A random walk on a line, as RBFs. Wide ones span far fewer directions than a sketch has."""
    rng = np.random.default_rng(0)
    states = np.sin(rng.normal(scale=0.2, size=steps + 1).cumsum())
    rows = scale * np.exp(-(((states[:, None] - np.linspace(-1, 1, D)) / width) ** 2))
    return Transitions(rows[:-1], states[1:], 0.9, rows[1:])


def test_atd_l_in_float32_is_its_textbook_form_but_for_rounding():
    single, double = in_both(random_stream("dense", steps=401, d=D, off_policy=True))
    options = explicit_options("atd-l", D, k=50) | {"eta": 0.001}
    weights = learned(LeftSketchedATD(D, **options), single).weights
    assert 1e-9 < error(weights, textbook.weights("atd-l", double, options)) < 1e-5


@pytest.mark.parametrize(
    "options", [{}, {"eta": 0.0}, {"half_life": 700}, {"sketch": "count"}], ids=str
)
def test_rounding_does_not_build_up(options):
    single, double = in_both(walk(0.02))
    values = [
        learned(LeftSketchedATD(D, seed=0, **options), each).predict(double.x)
        for each in (single, double)
    ]
    assert 1e-9 < error(*values) < 1e-4


@pytest.mark.parametrize(
    ("width", "scale", "xi"), [(0.5, 1.0, 100.0), (0.02, 1e-17, None), (0.02, 1e15, None)]
)
def test_what_float32_cannot_hold_is_learned_in_float64(width, scale, xi):
    weights = [
        learned(LeftSketchedATD(D, eta=0.0, xi=xi, seed=0), each).weights
        for each in in_both(walk(width, steps=600, scale=scale))
    ]
    assert error(*weights) < 1e-9


@pytest.mark.parametrize("name", sorted(set(AGENTS) - {"atd-l"}))
def test_other_learners_take_float32_as_the_same_numbers_in_float64(name):
    options = explicit_options(name, D)
    options |= {option: 0.001 for option in ("alpha", "beta", "eta") if option in options}
    streams = in_both(random_stream("dense", steps=30, d=D))
    weights = [learned(make_agent(name, D, **options), each).weights for each in streams]
    np.testing.assert_array_equal(*weights)


def test_a_users_own_agent_sees_float64():
    single, double = in_both(walk(0.02, steps=30))
    assert single.x.dtype == single.x_next.dtype == np.float64
    np.testing.assert_array_equal(single.x_next, double.x_next)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_number_in_many_rows_is_refused_by_its_row(dtype, bad):
    x = np.ones((2100, D), dtype)
    x_next = x.copy()
    x_next[-1, -1] = bad
    with pytest.raises(ValueError, match=f"x_next holds {bad} in row 2099"):
        Transitions(x, 0.0, 0.9, x_next)


@pytest.mark.parametrize("name", ["atd-l", "atd-p", "lstd-l"])
def test_threads_change_only_the_rounding(name):
    stream, d = random_stream("dense", steps=150, d=17_003), 17_003
    with threadpool_limits(3):
        shared = learned(make_agent(name, d, seed=0), stream).weights
    with threadpool_limits(1):
        alone = learned(make_agent(name, d, seed=0), *chunks(stream, 7)).weights
    assert error(shared, alone) < 1e-10
