"""What `signals` is shown of each step, in every kind of env, and what it may return."""

from dataclasses import astuple

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from gymnasium.wrappers import TimeLimit, TransformReward
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe
from sketch_pe.core.experience import Experience
from sketch_pe.sources.collect import collect
from sketch_pe.sources.signals import Signals
from tests.sources.test_vector_envs import CONVENTIONS, each_convention
from tests.support.toy_envs import Counter, Drift, counter, drive, stay

EXACT = {"agent": "lstd", "agent_kwargs": {"xi": 1e10}}


class Telling(Counter):
    """Pays ten times the count plus the action, and says the count in its info."""

    def __init__(self, end=None):
        super().__init__(end)
        self.action_space = Discrete(3)

    def step(self, action):
        count, _, *flags, _ = super().step(action)
        return count, 10.0 * count + action, *flags, {"count": count}


TELLING = [lambda: TimeLimit(Telling(), 3), lambda: Telling(end=2)]


def followed(env, policy, function, steps=40):
    return Experience.concatenate(
        [*collect(env, policy, steps=steps, seed=0, signals=Signals(function))]
    )


def assert_consistent(steps):
    assert {(bool(each.terminated), bool(each.truncated)) for each in steps} == {
        (False, False),
        (True, False),
        (False, True),
    }
    for each in steps:
        assert each.observation + 1 == each.next_observation == each.info["count"]
        assert each.reward == 10 * each.next_observation + each.action


@each_convention
def test_a_vector_env_shows_each_sub_environment_s_own_step(vectorise):
    seen = []
    followed(vectorise(TELLING), lambda count: count % 3, lambda step: seen.append(step) or 1)
    assert_consistent(seen)


@each_convention
def test_the_wrapper_of_a_vector_env_does_too(vectorise):
    seen, bare = [], vectorise(TELLING)
    env = spe.SketchedEvaluator(bare, gamma=0.9, signals=lambda step: seen.append(step) or 1)
    env.reset()
    for at in range(20):
        step = env.step(np.array([at % 3, 2]))
        if vectorise is CONVENTIONS["DISABLED"] and (ended := step[2] | step[3]).any():
            env.reset(options={"reset_mask": ended})
    assert_consistent(seen)
    assert env.estimate.steps == len(seen)


def test_an_env_that_overwrites_its_observation_still_shows_both_ends_of_a_step():
    def both(step):
        return [*step.observation, *step.next_observation]

    run = followed(Drift(overwrite=True), stay, both)
    assert_array_equal(run.reward[:, :2], run.origins())
    assert_array_equal(run.reward[:, 2:], run.observations[run.source + 1])


def test_compiled_steps_give_the_signals_that_stepping_does():
    def everything(step):
        return np.hstack(astuple(step)[:-1])

    compiled, stepped = (
        followed(wrap(gym.make("PuddleWorld-v0")), None, everything, 200)
        for wrap in (lambda env: env, gym.Wrapper)
    )
    assert compiled.terminated.any()
    assert_allclose(compiled.reward, stepped.reward, rtol=1e-12)


@pytest.mark.parametrize("shape", [(), (1,)])
def test_one_signal_stands_in_for_the_reward_and_adds_no_axis(shape):
    def reached(step):
        return np.full(shape, step.next_observation)

    options = {"gamma": 0.5, "signals": reached, **EXACT}
    wrapped = drive(spe.SketchedEvaluator(counter(9, end=3), **options), 30).estimate
    for result in wrapped, spe.evaluate(counter(9, end=3), stay, steps=30, **options):
        assert type(result.value(0)) is float
        assert_allclose(result.predict([0, 1, 2]), [1 + 2 / 2 + 3 / 4, 2 + 3 / 2, 3])


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (None, "one or more numbers, but is None"),
        ("3", "one or more numbers, but is '3'"),
        ({"speed": 1.0}, "must be an array of real numbers"),
        ([], r"has shape \(0,\)"),
        (np.ones((2, 3)), r"has shape \(2, 3\).*np.ravel"),
        ([1.0, np.inf], "is inf in signal 1"),
    ],
)
def test_what_is_no_flat_list_of_finite_numbers_is_refused(returned, message):
    with pytest.raises(ValueError, match=f"What signals returns .*{message}"):
        followed(counter(3), stay, lambda step: returned)


def test_a_function_of_the_observation_is_not_taken_for_one_of_the_step():
    with pytest.raises(TypeError, match="'Step' object is not subscriptable"):
        followed(Drift(), stay, lambda observation: observation[0])


def test_signals_must_be_a_function():
    with pytest.raises(ValueError, match="signals must be a function of the step"):
        spe.SketchedEvaluator(counter(3), gamma=0.9, signals=["speed"])


def test_what_takes_one_signal_says_what_takes_several():
    env = TransformReward(counter(3), lambda reward: np.ones(2))
    with pytest.raises(ValueError, match="This takes one signal"):
        next(collect(env, stay, steps=3, seed=0))
