"""What every learner promises. A learner joins by being in AGENTS and in tests/textbook.py."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sketch_pe import Agent, DivergenceError, Transitions
from sketch_pe.agents import AGENTS, make_agent, rebuild_agent
from sketch_pe.core.checks import keyword_options
from sketch_pe.core.rows import as_rows
from sketch_pe.core.state import Saved
from sketch_pe.experiments.work.shared_run import SharedRun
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

pytestmark = pytest.mark.parametrize("name", AGENTS)
layouts = pytest.mark.parametrize("layout", ["dense", "sparse"])


def assert_close(actual, expected, tolerance=1e-7):
    assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max() + 1e-13)


def explicit_agent(name, d=13):
    return make_agent(name, d, **explicit_options(name, d))


@layouts
@pytest.mark.parametrize("off_policy", [False, True])
@pytest.mark.parametrize("chunk_size", [1, 7, 300])
def test_equals_its_textbook_form(name, layout, off_policy, chunk_size):
    stream = random_stream(layout, steps=300, off_policy=off_policy)
    agent = learned(explicit_agent(name), *chunks(stream, chunk_size))
    assert isinstance(agent, Agent)
    assert_close(agent.weights, textbook.weights(name, stream, explicit_options(name, 13)))


@layouts
def test_equals_its_textbook_form_when_k_and_d_span_many_vectors(name, layout):
    stream, options = random_stream(layout, steps=130, d=261), explicit_options(name, 261, k=50)
    options |= {option: 0.001 for option in ("alpha", "beta", "eta") if option in options}
    agent = learned(make_agent(name, 261, **options), stream)
    assert_close(agent.weights, textbook.weights(name, stream, options))


@settings(max_examples=25)
@given(
    seed=st.integers(0, 2**32),
    d=st.integers(1, 30),
    k=st.integers(1, 30),
    lambda_=st.sampled_from([0.0, 0.01, 0.5, 1.0]),
    cuts=st.lists(st.tuples(st.integers(0, 40), st.booleans()), max_size=6),
)
def test_any_split_layout_and_reads_give_the_textbook_weights(name, seed, d, k, lambda_, cuts):
    stream = random_stream("sparse", steps=40, d=d, seed=seed, off_policy=True)
    options = explicit_options(name, d, k=k, lambda_=lambda_)
    agent, start = make_agent(name, d, **options), 0
    for stop, as_dense in [*sorted(cuts), (40, False)]:
        piece, start = part(stream, start, stop), stop
        agent.update(densified(piece) if as_dense else piece)
        assert_close(agent.predict(stream.x[:1]), stream.x[:1] @ agent.weights, 1e-6)
    # With one feature A is a scalar that wanders through zero, so its inverse is ill-conditioned.
    assert_close(agent.weights, textbook.weights(name, stream, options), 1e-6 if d > 1 else 1e-3)


def default_agent(name, d=13):
    options = {"tolerance": 1e-13, "max_passes": 10_000, "k": 5}
    known = keyword_options(AGENTS[name])
    return make_agent(name, d, seed=0, **{key: options[key] for key in options if key in known})


def test_defaults_depend_on_neither_chunks_nor_layout(name):
    stream = random_stream("sparse")
    stream = replaced(stream, x=sparse.vstack([sparse.csr_array((3, 13)), stream.x[3:]]))
    whole = learned(default_agent(name), stream)
    piecewise = default_agent(name)
    for chunk in chunks(densified(stream), 2):
        piecewise.update(chunk)
        assert np.isfinite(piecewise.weights).all()
    assert_close(piecewise.weights, whole.weights)


@layouts
@pytest.mark.parametrize(("features", "rewards"), [(100, 1), (0.01, 1), (1, 1e9), (1, 1e-9)])
def test_defaults_follow_the_scale_of_features_and_rewards(name, layout, features, rewards):
    stream = random_stream(layout)
    scaled = replaced(
        stream,
        x=stream.x * features,
        x_next=stream.x_next * features,
        reward=stream.reward * rewards,
    )
    weights = learned(default_agent(name), scaled).weights * features / rewards
    assert_close(weights, learned(default_agent(name), stream).weights)


@pytest.mark.parametrize("feature", [0.0, 1.0])
@pytest.mark.parametrize("gamma", [0.9, 1.0])
def test_zero_or_constant_features_give_finite_weights(name, feature, gamma):
    x = np.full((300, 3), feature)
    agent = learned(make_agent(name, 3, seed=0), Transitions(x, 1.0, gamma, x))
    assert np.isfinite(agent.weights).all()


def test_starts_at_zero_and_hands_out_copies(name):
    agent = explicit_agent(name)
    assert_array_equal(agent.weights, np.zeros(13))
    before = learned(agent, random_stream("dense")).weights.copy()
    agent.weights[:] = 0
    assert_array_equal(agent.weights, before)


@layouts
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda a: rebuild_agent(Saved(a.export()))])
def test_a_copy_continues_as_the_original_would(name, layout, duplicate):
    stream = random_stream(layout)
    original = learned(default_agent(name), part(stream, 0, 43))
    resumed = learned(duplicate(original), part(stream, 43, 90))
    assert_close(resumed.weights, learned(original, part(stream, 43, 90)).weights)
    assert_close(resumed.weights, learned(default_agent(name), stream).weights)


def test_bad_input_changes_nothing(name):
    stream = random_stream("dense")
    agent = learned(explicit_agent(name), part(stream, 0, 40))
    with pytest.raises(ValueError, match=r"12 features.*13"):
        agent.update(random_stream("dense", d=12))
    with pytest.raises(ValueError, match=r"12 features.*13"):
        agent.predict(np.ones((2, 12)))
    with pytest.raises(ValueError, match="Expected Transitions"):
        agent.update((stream.x, stream.reward))
    agent.update(part(stream, 40, 90))
    assert_close(agent.weights, learned(explicit_agent(name), stream).weights)


def test_bad_options_are_named_with_their_value(name):
    bad = {"lambda_": 1.5, "alpha": -1, "eta": np.nan, "xi": 0, "k": 2.5, "sketch": "gausian"}
    for option in bad.keys() & set(keyword_options(AGENTS[name])):
        with pytest.raises(ValueError, match=f"{option}.*{bad[option]}"):
            make_agent(name, 13, **{option: bad[option]})
    with pytest.raises(ValueError, match="option 'gamma'"):
        make_agent(name, 13, gamma=0.9)
    with pytest.raises(ValueError, match="GiB"):
        make_agent(name, 10**12)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_overflow_is_reported(name):
    stream = random_stream("dense")
    huge = replaced(stream, x=stream.x * 1e200, x_next=stream.x_next * 1e200)
    with pytest.raises(DivergenceError):
        _ = learned(explicit_agent(name), huge).weights


@layouts
def test_a_shared_run_equals_separate_runs(name, layout):
    stream, base = random_stream(layout, d=40), explicit_options(name, 40)
    probes = random_stream(layout, steps=6, d=40, seed=1).x
    shared = AGENTS[name].shared_option
    grid = [
        base
        | ({"lambda_": lambda_} if "lambda_" in base else {})
        | ({shared: value} if shared else {})
        for lambda_ in (0.0, 0.5, 0.9)
        for value in np.geomspace(1e-4, 1e-2, 6)
    ]
    run = SharedRun(stream.chunk, as_rows("probes", probes), [0, 33, 90], seed=0)
    results = dict(run.predictions(name, grid))
    assert sorted(results) == list(range(len(grid)))
    for index, options in enumerate(grid):
        agents = [learned(make_agent(name, 40, **options), part(stream, 0, t)) for t in (0, 33, 90)]
        assert_close(results[index], [agent.predict(probes) for agent in agents])
