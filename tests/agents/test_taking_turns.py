"""Several envs that take turns in one learner each keep their own trace."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sketch_pe as spe
from sketch_pe.agents import AGENTS, make_agent
from sketch_pe.core.checks import keyword_options
from sketch_pe.core.state import Saved
from tests.support import textbook
from tests.support.streams import chunks, explicit_options, learned, part, random_stream, replaced


def in_turns(agent, streams, size):
    for pieces in zip(*(chunks(stream, size) for stream in streams), strict=True):
        for index, piece in enumerate(pieces):
            agent.update(replaced(piece, stream=index))
    return agent


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_a_trace_that_is_put_aside_between_updates_is_unchanged(name, layout):
    stream = random_stream(layout, off_policy=True)
    options = {"trace": "replacing"} if "trace" in keyword_options(AGENTS[name]) else {}
    options |= {"tolerance": 1e-12} if name == "lstd-krylov" else {}
    whole, pieces = (make_agent(name, 13, seed=0, **options) for _ in range(2))
    expected = learned(whole, stream).weights
    assert_allclose(
        in_turns(pieces, [stream], 3).weights, expected, atol=1e-7 * abs(expected).max()
    )


@pytest.mark.parametrize(
    "name", ["td", "atd-l", "atd-p", "atd-svd", "tlstd", "lstd", "lstd-krylov"]
)
@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_each_step_is_learned_with_the_trace_of_its_own_env(name, layout, monkeypatch, tmp_path):
    streams = [random_stream(layout, steps=40, seed=seed, off_policy=True) for seed in range(3)]
    options = explicit_options(name, 13)
    spe.save(tmp_path / "agent.npz", in_turns(make_agent(name, 13, **options), streams, 1))
    turns = zip(*(textbook.steps(stream, options["lambda_"]) for stream in streams), strict=True)
    steps = [step for turn in turns for step in turn]
    monkeypatch.setattr(textbook, "steps", lambda *_: steps)
    expected = textbook.weights(name, streams[0], options)
    agent = spe.load(tmp_path / "agent.npz")
    agent.update(replaced(chunks(streams[0], 1)[0], rho=0.0))  # Adds nothing, and solves afresh.
    assert_allclose(agent.weights, expected, atol=1e-7 * abs(expected).max())


def test_several_signals_take_turns_as_one_does():
    streams = [random_stream("sparse", seed=seed) for seed in range(2)]
    both = [replaced(each, reward=np.outer(each.reward, [1, 3])) for each in streams]
    one, two = (in_turns(make_agent("atd-l", 13, seed=0), each, 2) for each in (streams, both))
    assert_allclose(two.weights, np.outer(one.weights, [1, 3]), rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "options", "signals"),
    [
        *((name, {}, 1) for name in AGENTS),
        ("td", {"trace": "replacing"}, 1),
        ("atd-l", {}, [1, 3]),
    ],
)
@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_a_saved_learner_goes_on_with_each_streams_trace(name, options, signals, layout, tmp_path):
    streams = [random_stream(layout, steps=24, seed=seed) for seed in range(3)]
    streams = [replaced(each, reward=np.multiply.outer(each.reward, signals)) for each in streams]
    early, late = ([part(each, *steps) for each in streams] for steps in [(0, 12), (12, 24)])
    options = options | ({"tolerance": 1e-12} if name == "lstd-krylov" else {})
    unbroken = in_turns(make_agent(name, 13, seed=0, **options), early, 2)
    spe.save(tmp_path / "agent.npz", unbroken)
    resumed = in_turns(spe.load(tmp_path / "agent.npz"), late, 2)
    expected = in_turns(unbroken, late, 2).weights
    assert_allclose(resumed.weights, expected, atol=1e-7 * abs(expected).max())


@pytest.mark.parametrize("name", ["td", "emphatic-td", "true-online-td", "tdc", "lstd"])
@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_a_block_of_mixed_streams_teaches_what_its_steps_do_one_by_one(name, layout):
    stream, own = random_stream(layout, off_policy=True), np.random.default_rng(0)
    own = own.integers(3, size=len(stream))
    options = {"trace": "replacing"} if name in ("td", "lstd") else {}
    together, apart = (make_agent(name, 13, **options) for _ in range(2))
    together.update(replaced(stream, stream=own))
    for step, number in zip(chunks(stream, 1), own, strict=True):
        apart.update(replaced(step, stream=number))
    assert_allclose(together.weights, apart.weights, atol=1e-9)


@pytest.mark.parametrize(("entry", "value"), [("columns", 13), ("columns", 0), ("counts", -1)])
def test_saved_traces_that_would_send_a_kernel_out_of_bounds_are_refused(entry, value):
    state = in_turns(spe.TD(13), [random_stream("dense", steps=5)] * 2, 5).export()
    state["streams"]["sparse"]["trace"][entry][:] = value
    with pytest.raises(ValueError, match=entry):
        spe.TD.rebuild(Saved(state))
