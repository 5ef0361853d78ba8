"""A single env's steps are checked and copied as they are recorded."""

import math
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Text, Tuple
from numpy.testing import assert_array_equal

from sketch_pe.sources.recorder import Recorder
from tests.sources.test_collect import pairs
from tests.support.small_envs import Corridor


@pytest.mark.parametrize(
    ("step", "message", "kept"),
    [
        ((2, math.nan, False, False), "reward", [(0, 1), (2, 3), (3, 4)]),
        ((2, np.ones(2), False, False), "reward", [(0, 1), (2, 3), (3, 4)]),
        ((2, None, False, False), "reward", [(0, 1), (2, 3), (3, 4)]),
        ((2, 1.0, 0.5, False), "terminated", [(0, 1), (3, 4)]),
        ((9, 1.0, False, False), "holds 9", [(0, 1), (3, 4)]),
    ],
)
def test_a_bad_step_raises_at_once_and_leaves_a_gap(step, message, kept):
    recorder = Recorder(Discrete(5))
    recorder.begin(0)
    recorder.add(1, 1.0, False, False)
    with pytest.raises(ValueError, match=message):
        recorder.add(*step)
    for observation in 3, 4:
        recorder.add(observation, 1, False, False)
    run = recorder.drain()
    assert pairs(run) == kept
    assert run.first.tolist() == [True, True, False][: len(kept)]


@pytest.mark.parametrize(
    ("space", "bad"),
    [
        (Box(0, 1, (2,)), np.array([0, math.inf], np.float32)),
        (Box(0, 1, (2,)), np.zeros(1, np.float32)),
        (Box(0, 1, (9, 9)), np.full((9, 9), math.nan)),
        (Discrete(19, start=2), 1),
        (MultiDiscrete([2, 5]), np.array([3, 3])),
        (Tuple([Discrete(2), Box(0, 1, (1,))]), (0, np.array([math.nan]))),
        (Dict(a=Discrete(2), b=Box(0, 1, (1,))), {"a": 0}),
    ],
)
def test_every_kind_of_space_is_recorded_and_checked(space, bad):
    space.seed(0)
    recorder, good = Recorder(space), [space.sample() for _ in range(3)]
    recorder.begin(good[0])
    for observation, before in zip(good[1:], good, strict=False):
        recorder.add(observation, 0.0, False, False)
        run = recorder.drain()
        assert run.first.tolist() == [before is good[0]]
        for actual, expected in zip(run.observations, [before, observation], strict=True):
            assert_array_equal(*(gym.spaces.flatten(space, each) for each in (actual, expected)))
    with pytest.raises(ValueError, match="bservation"):
        recorder.add(bad, 0.0, False, False)
    assert recorder.steps == 0


def test_spaces_that_are_not_numbers_pass_through():
    recorder = Recorder(Text(5))
    recorder.begin("a")
    recorder.add("bc", 1.0, True, False)
    assert recorder.drain().observations == ["a", "bc"]


def test_a_recorder_can_be_sent_to_another_process():
    recorder = Recorder(Discrete(3))
    recorder.begin(0)
    recorder = pickle.loads(pickle.dumps(recorder))
    recorder.add(1, 1.0, False, False)
    assert pairs(recorder.drain()) == [(0, 1)]


def test_the_filler_step_of_an_autoreset_is_dropped():
    env = gym.wrappers.Autoreset(Corridor(2))
    recorder = Recorder(env.observation_space)
    recorder.begin(env.reset()[0])
    for _ in range(4):
        recorder.add(*env.step(0)[:4])
    assert pairs(recorder.drain()) == [(0, 1), (1, 2), (0, 1)]
