"""Several envs that take turns in one learner each keep their own trace."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sketch_pe as spe
from sketch_pe.agents import AGENTS, make_agent
from sketch_pe.core.checks import keyword_options
from tests.support import textbook
from tests.support.streams import chunks, explicit_options, learned, random_stream, replaced


def in_turns(agent, streams, size):
    aside = {}
    for pieces in zip(*(chunks(stream, size) for stream in streams), strict=True):
        for index, piece in enumerate(pieces):
            if index in aside:
                agent.take_up_trace(aside[index])
            agent.update(piece)
            aside[index] = agent.set_trace_aside()
    return agent


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_a_trace_that_is_set_aside_and_taken_up_is_unchanged(name, layout):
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
