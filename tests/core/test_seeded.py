"""`seeded` makes a user's draws repeatable, and leaves the caller's streams as they were."""

import random

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from sketch_pe.core.seeds import reseed, seeded


class Sources:
    """One of each kind of generator, all in a known state."""

    def __init__(self, seed):
        self.space = Dict(a=Discrete(2**30), b=Box(0, 1), seed=seed)
        self.held = [
            np.random.default_rng(seed),
            np.random.RandomState(seed),
            random.Random(seed),
            torch.Generator().manual_seed(seed),
        ]
        np.random.seed(seed)  # noqa: NPY002
        random.seed(seed)
        torch.manual_seed(seed)

    def draw(self):
        sample, (*plain, of_torch) = self.space.sample(), self.held
        shared = [np.random.rand(), random.random(), torch.rand(1).item()]  # noqa: NPY002
        own = [*(each.random() for each in plain), torch.rand(1, generator=of_torch).item()]
        return np.array([*shared, *own, sample["a"], sample["b"].item()])

    def seeded(self, seed):
        return seeded(seed, self.space, self.held)


def test_draws_depend_on_the_seed_and_not_on_the_callers_streams():
    draws = {}
    for callers, seed in (1, 0), (2, 0), (1, 5):
        with (sources := Sources(callers)).seeded(seed):
            draws[callers, seed] = sources.draw()
    assert (draws[1, 0] == draws[2, 0]).all()
    assert (draws[1, 0] != draws[1, 5]).all()


def test_the_caller_and_the_context_each_go_on_where_they_stopped():
    sources = Sources(1)
    callers = [sources.draw() for _ in range(3)]
    with sources.seeded(0):
        own = [sources.draw() for _ in range(3)]
    context = (sources := Sources(1)).seeded(0)
    for turn in range(3):
        with context, context:
            assert (sources.draw() == own[turn]).all()
        assert (sources.draw() == callers[turn]).all()


def test_reseeding_restarts_every_stream_and_an_error_still_restores_the_callers():
    expected, sources = Sources(1).draw(), Sources(1)
    draws = []

    def fail_at_last():
        with sources.seeded(0) as streams:
            for seed in 2**62, 2**62, 3:
                streams.reseed(seed)
                draws.append(sources.draw())
            raise KeyError

    with pytest.raises(KeyError):
        fail_at_last()
    assert (draws[0] == draws[1]).all()
    assert (draws[0] != draws[2]).all()
    assert (sources.draw() == expected).all()


def test_no_seed_leaves_the_callers_streams_running():
    expected, sources = Sources(1).draw(), Sources(1)
    with sources.seeded(None):
        assert (sources.draw() == expected).all()


def test_generators_that_are_reseeded_together_draw_differently():
    first, second = np.random.default_rng(0), np.random.default_rng(0)
    reseed([first, second], 7)
    assert first.random() != second.random()
