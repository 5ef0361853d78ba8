"""The loops that step an env give what a plain loop gives."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit, TransformReward
from numpy.testing import assert_allclose, assert_array_equal

from sketch_pe.sources.episodes import VectorEpisodes
from sketch_pe.sources.policies.adapting import as_actor
from sketch_pe.sources.rollout import replay, rollout, rollouts_abreast
from sketch_pe.sources.signals import Signals
from tests.sources.test_signals import Telling
from tests.sources.test_vector_envs import each_convention
from tests.support.toy_envs import stay


def lean(observation):
    return int(observation[2] > 0)


def plain_episode(seed):
    env, actions, ended = gym.make("CartPole-v1"), [], False
    observation, _ = env.reset(seed=seed)
    while not ended:
        actions.append(lean(observation))
        observation, _, ended, _, _ = env.step(actions[-1])
    return actions, observation


def test_a_rollout_stops_and_goes_on_and_a_replay_repeats_it():
    (actions, last), env, taken = plain_episode(0), gym.make("CartPole-v1"), []
    watch = lambda *step: taken.append(step[4])  # noqa: E731
    first = rollout(env, lean, env.reset(seed=0)[0], 5, watch=watch)
    rest = rollout(env, lean, first.observation, watch=watch)
    assert (first.length, first.ended, rest.terminated, taken) == (5, False, True, actions)
    assert rest.discounted(0.9) == pytest.approx((1 - 0.9 ** (len(actions) - 5)) / 0.1)
    env.reset(seed=0)
    again = replay(env, [*actions, 0, 0])
    assert again.length == again.discounted() == len(actions)
    assert_array_equal([rest.observation, again.observation], [last, last])


@pytest.mark.parametrize("n_envs", [1, 3])
def test_rollouts_abreast_equal_those_of_one_env_at_a_time(n_envs):
    envs = [gym.make("CartPole-v1") for _ in range(n_envs)]
    playing = as_actor(lean, envs[0], None).playing_in(envs)

    def start(index, slot):
        return envs[slot].reset(seed=index)[0]

    runs = dict(rollouts_abreast(envs, playing, start, range(8), 40))
    lengths = [len(plain_episode(seed)[0]) for seed in range(8)]
    assert [runs[seed].length for seed in range(8)] == [min(each, 40) for each in lengths]
    assert [runs[seed].terminated for seed in range(8)] == [each <= 40 for each in lengths]


def test_rewards_are_checked_and_may_be_vectors():
    env = TransformReward(Telling(end=2), lambda paid: np.array([paid, 1]))
    run = rollout(env, stay, env.reset()[0], check=Signals().checked)
    assert_allclose(run.discounted(0.5), [10 + 20 / 2, 1 + 1 / 2])
    with pytest.raises(ValueError, match="one finite number"):
        rollout(env, stay, env.reset()[0])


@each_convention
def test_a_vector_env_gives_each_episode_its_return_length_and_last_info(vectorise):
    env = vectorise([lambda: TimeLimit(Telling(), 3), partial(Telling, end=2)])
    episodes = VectorEpisodes(env, as_actor(stay, env, None), steps=700, horizon=99, seed=0)
    assert sum(each.steps for each in episodes) == episodes.steps
    rows = [
        (run.discounted(), run.length, run.info["count"], run.observation, run.terminated)
        for run in episodes.finished
    ]
    assert set(rows) == {(60, 3, 3, 3, False), (30, 2, 2, 2, True)}
    assert 700 <= sum(run.length for run in episodes.finished) <= 706
