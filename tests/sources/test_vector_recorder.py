"""Whole batches give the steps that recording each sub-environment by itself does."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, flatten
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate
from numpy.testing import assert_array_equal

from sketch_pe.core.experience import Experience
from sketch_pe.sources.opening import actor_for
from sketch_pe.sources.recorder import Recorder
from sketch_pe.sources.signals import Signals
from sketch_pe.sources.source import Source
from sketch_pe.sources.vector import VectorRecorder
from tests.support.toy_envs import stay

FRAME = Box(0, 255, (210, 160, 3), np.uint8)
SPACES = [
    Box(0, 1, (2,)),
    Box(0, 255, (4, 4), np.uint8),
    Discrete(5, start=3),
    MultiDiscrete([2, 9]),
    Dict(a=Discrete(2), b=Box(0, 1, (2,))),
]


def layout(n, mode=AutoresetMode.NEXT_STEP):
    env = VectorEnv()
    env.num_envs, env.single_action_space, env.metadata = n, Discrete(9), {"autoreset_mode": mode}
    return env


def described(space, steps):
    """A row for each step. Episodes are numbered by when they come, in the stream."""
    ends = [[flatten(space, steps.observations[at + i]) for at in steps.source] for i in (0, 1)]
    episode = np.cumsum(np.diff(steps.episode, prepend=steps.episode[0]) != 0)
    columns = steps.reward, steps.terminated, steps.truncated, steps.age, steps.actions, episode
    return np.column_stack([*ends, *columns])


def of_stream(steps, stream):
    (mine,) = np.nonzero(steps.stream == stream)
    return Experience.concatenate([steps.between(at, at + 1) for at in mine])


@pytest.mark.parametrize("space", SPACES, ids=str)
@pytest.mark.parametrize("every", [1, 7, 99])
@pytest.mark.parametrize("shape", [(), (2,)])
def test_batches_equal_single_recorders_however_they_are_drained(space, every, shape):
    n, rng, batches = 3, np.random.default_rng(0), batch_space(space, 3)
    batches.seed(0)
    whole, drained = VectorRecorder(layout(n), space, Signals()), []
    singles = [Recorder(space, signals=Signals()) for _ in range(n)]
    for tick in range(40):
        if tick % 13 == 0:
            seen, mask = batches.sample(), np.array([True, tick == 0, True])
            whole.begin(seen, mask)
            for single, own, is_reset in zip(singles, iterate(batches, seen), mask, strict=True):
                if is_reset:
                    single.begin(own)
        seen, reward, actions = batches.sample(), rng.random((n, *shape)), rng.integers(9, size=n)
        flags = rng.random((2, n)) < 0.1
        whole.add((seen, reward, *flags, {}), actions)
        for single, *row in zip(
            singles, iterate(batches, seen), reward, *flags, actions, strict=True
        ):
            single.add(*row)
        if tick % every == 0:
            drained += whole.segments()
    held = whole.steps
    drained += (last := whole.segments())
    assert held == sum(each.steps for each in last)
    steps = Experience.concatenate(drained)
    assert len(set(zip(steps.stream, steps.tick, strict=True))) == steps.steps
    assert len(set(zip(steps.stream, steps.episode, strict=True))) == len(set(steps.episode))
    for stream, single in enumerate(singles):
        expected = single.drain()
        assert_array_equal(described(space, of_stream(steps, stream)), described(space, expected))


@pytest.mark.parametrize(
    ("column", "bad", "message", "kept"),
    [
        (0, np.nan, "nan", [(0, 1), (3, 4)]),
        (1, np.inf, "inf", [(0, 1), (2, 3), (3, 4)]),
        (2, 0.5, "terminated", [(0, 1), (3, 4)]),
    ],
)
def test_a_bad_row_leaves_a_gap_in_its_own_stream_alone(column, bad, message, kept):
    recorder = VectorRecorder(layout(2), Box(0, 9, ()))
    recorder.begin(np.zeros(2))
    for count in 1, 2, 3, 4:
        step = [np.full(2, float(count)), np.ones(2), np.zeros(2), np.zeros(2, bool), {}]
        if count == 2:
            step[column][0] = bad
            with pytest.raises(ValueError, match=message):
                recorder.add(step)
        else:
            recorder.add(step)
    (steps,) = recorder.segments()
    pairs = [tuple(steps.observations[at : at + 2]) for at in steps.source]
    assert pairs == [*kept, (0, 1), (1, 2), (2, 3), (3, 4)]
    assert steps.first.tolist() == [*[True, True, False][: len(kept)], True, False, False, False]


class Screen(gym.Env):
    observation_space, action_space = FRAME, Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.frame = np.zeros(FRAME.shape, np.uint8)
        return self.frame, {}

    def step(self, action):
        self.frame += 1
        return self.frame, 0.0, False, False, {}


@pytest.mark.parametrize("make", [Screen, lambda: gym.vector.SyncVectorEnv([Screen] * 4)])
def test_frames_stay_bytes_and_come_in_pieces_of_a_few_megabytes(make):
    pieces = list(Source(env := make(), actor_for(stay, env), steps=200, seed=0))
    assert sum(each.steps for each in pieces) == 200
    for steps in pieces:
        assert steps.observations.dtype == np.uint8
        assert steps.observations.nbytes < 10e6
        assert_array_equal(steps.origins()[:, 0, 0, 0], steps.age)


def test_numbers_that_are_not_bytes_are_not_rounded_to_them():
    recorder = Recorder(Box(0, 255, (2, 2), np.uint8))
    recorder.begin(np.zeros((2, 2), np.uint8))
    recorder.add(np.full((2, 2), 300.5), 0.0, False, False)
    assert_array_equal(recorder.drain().observations[:, 0, 0], [0, 300.5])
