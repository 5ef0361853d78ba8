import math
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Text, Tuple
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe
from sketch_pe.sources.collect import collect
from sketch_pe.sources.policies.adapting import as_actor
from sketch_pe.sources.recorder import Recorder
from tests.support.small_envs import Corridor, NumpyCorridor, Overwriter


def pairs(run):
    return [(run.observations[i].item(), run.observations[i + 1].item()) for i in run.source]


def stay(observation):
    return 0


def test_no_transition_crosses_a_time_limit():
    (run,) = collect(gym.wrappers.TimeLimit(Corridor(9), 3), stay, steps=5)
    assert pairs(run) == [(0, 1), (1, 2), (2, 3), (0, 1), (1, 2)]
    assert run.first.tolist() == [True, False, False, True, False]
    assert not run.terminated.any()


@pytest.mark.parametrize("env", [Overwriter(), NumpyCorridor(3)])
def test_awkward_envs_give_what_their_plain_twin_does(env):
    (run,), (plain,) = collect(env, stay, steps=7), collect(Corridor(3), stay, steps=7)
    assert pairs(run) == pairs(plain)
    assert_array_equal(run.reward, plain.reward)
    assert_array_equal(run.terminated, plain.terminated)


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


def test_a_seed_covers_the_env_and_its_action_space():
    env = gym.make("FrozenLake-v1")

    def run(seed):
        (chunk,) = collect(env, lambda _: np.array(env.action_space.sample()), steps=60, seed=seed)
        return pairs(chunk), chunk.actions.tolist()

    assert run(0) == run(0) != run(1)


def test_the_behaviour_policy_acts_with_its_stated_probabilities():
    policy = spe.behaviour_policy(gym.make("PuddleWorld-v0"), seed=0)
    chances = policy.probabilities([(0.2, 0.7), (0.7, 0.2)])
    assert_allclose(chances, [[0.025, 0.925, 0.025, 0.025], [0.025, 0.025, 0.025, 0.925]])
    one_by_one = [policy((0.2, 0.7)) for _ in range(4000)]
    for actions in one_by_one, policy.actions([(0.2, 0.7)] * 4000):
        assert_allclose(np.bincount(actions) / 4000, chances[0], atol=0.012)


def test_a_seeded_run_leaves_the_users_policy_alone():
    env = gym.make("sketch_pe/MountainCar-v0")
    used, fresh = spe.behaviour_policy(env, seed=0), spe.behaviour_policy(env, seed=0)
    runs = [next(collect(env, policy, steps=99, seed=1)) for policy in (used, used, None)]
    assert runs[0].actions.tolist() == runs[1].actions.tolist() == runs[2].actions.tolist()
    assert used.rng.random() == fresh.rng.random()


def test_the_behaviour_policy_sees_through_observation_wrappers():
    env = gym.make("sketch_pe/MountainCar-v0")
    (plain,) = collect(env, steps=150, seed=0)
    (wrapped,) = collect(
        gym.wrappers.TransformObservation(env, np.negative, None), steps=150, seed=0
    )
    assert_array_equal(wrapped.actions, plain.actions)
    assert_allclose(wrapped.observations, -plain.observations)


def test_policies_that_cannot_serve_say_why():
    env = gym.make("CartPole-v1")
    with pytest.raises(ValueError, match="no behaviour policy"):
        as_actor(None, env, 0)
    with pytest.raises(ValueError, match="not 'ppo'"):
        as_actor("ppo", env, 0)
    with pytest.raises(ValueError, match="how likely"):
        as_actor(stay, env, 0).probabilities([0])
    with pytest.raises(ValueError, match="PuddleWorld takes"):
        next(collect(env, spe.behaviour_policy(gym.make("PuddleWorld-v0")), steps=1))
