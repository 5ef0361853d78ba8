"""`evaluate` and `SketchedEvaluator` on Gymnasium's vector envs and SB3's VecEnvs."""

from collections import Counter
from functools import partial
from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import TransformReward
from gymnasium.wrappers.vector import DictInfoToList, TransformObservation
from numpy.testing import assert_allclose, assert_array_equal
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

import sketch_pe as spe
from sketch_pe.sources.collect import collect
from sketch_pe.sources.vector import SEGMENT_STEPS
from tests.support.toy_envs import Drift, Spy, counter, stay

CONVENTIONS = {mode.name: partial(SyncVectorEnv, autoreset_mode=mode) for mode in AutoresetMode}
CONVENTIONS["SB3"] = DummyVecEnv
each_convention = pytest.mark.parametrize("vectorise", CONVENTIONS.values(), ids=CONVENTIONS)
# One times out at 3, one terminates at 2, and one does both at 4.
COUNTERS = [partial(counter, 3), partial(counter, 9, end=2), partial(counter, 4, end=4)]
LEGAL = {(0, 1, 0.9), (1, 2, 0.9), (2, 3, 0.9), (1, 2, 0.0), (3, 4, 0.0)}


def drive(env, rounds):
    env.reset()
    for _ in range(rounds):
        step = env.step(np.zeros(env.num_envs, int))
        disabled = env.metadata.get("autoreset_mode") is AutoresetMode.DISABLED
        if isinstance(env, VectorEnv) and disabled and (ended := step[2] | step[3]).any():
            env.reset(options={"reset_mask": ended})
    return env


def assert_sound(steps):
    assert {step[:3] for step in steps} == LEGAL
    for before, after in pairwise(steps):
        assert after[3] or before[1] == after[0] != 0, "a trace may only follow one episode"
    assert np.mean([step[3] for step in steps]) < 0.5, "and it must do that"


@each_convention
def test_the_wrapper_sees_real_steps_only(vectorise):
    bare = vectorise(COUNTERS)
    env = drive(spe.SketchedEvaluator(bare, gamma=0.9, agent=Spy()), 300)
    assert isinstance(env, VecEnv if isinstance(bare, VecEnv) else VectorEnv)
    fillers = 300 // 4 + 300 // 3 + 300 // 5 if vectorise is CONVENTIONS["NEXT_STEP"] else 0
    assert len(env.agent.steps) == 900 - fillers
    assert_sound(env.agent.steps)


@each_convention
@pytest.mark.parametrize("steps", [40, 3 * SEGMENT_STEPS + 1])
def test_evaluate_takes_exactly_the_steps_asked_for(vectorise, steps):
    result = spe.evaluate(vectorise(COUNTERS), stay, gamma=0.9, steps=steps, agent=Spy())
    assert len(result.agent.steps) == result.steps == steps
    assert_sound(result.agent.steps)


@each_convention
def test_lstd_0_equals_the_same_transitions_in_any_order(vectorise):
    spied = drive(spe.SketchedEvaluator(vectorise(COUNTERS), gamma=0.9, agent=Spy()), 50)
    a, b = np.eye(8), np.zeros(8)
    for (left, reached, discount, _), times in Counter(spied.agent.steps).items():
        a[left, left] += times
        a[left, reached] -= times * discount
        b[left] += times
    agent = spe.LSTD(8, lambda_=0, xi=1)
    env = drive(spe.SketchedEvaluator(vectorise(COUNTERS), gamma=0.9, agent=agent), 50)
    assert_allclose(env.predict(range(8)), np.linalg.solve(a, b), atol=1e-10)


@each_convention
@pytest.mark.parametrize("make", [Drift, partial(gym.make, "Blackjack-v1")])
def test_a_seed_fixes_the_result(vectorise, make):
    first, again, other = (
        spe.evaluate(vectorise([make] * 2), stay, gamma=0.9, steps=100, seed=seed).agent.weights
        for seed in (0, 0, 1)
    )
    assert_array_equal(first, again)
    assert not np.allclose(first, other)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_env_that_overwrites_its_observations_teaches_the_same(mode):
    def weights(copy):
        env = SyncVectorEnv([Drift] * 2, copy=copy, autoreset_mode=mode)
        return spe.evaluate(env, stay, gamma=0.9, steps=200, seed=0).agent.weights

    assert_array_equal(weights(copy=False), weights(copy=True))


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_built_in_env_keeps_its_policy_gamma_and_features(mode):
    env = gym.make_vec("PuddleWorld-v0", 2, vectorization_mode=mode)
    result = spe.evaluate(env, steps=1500, seed=0, agent="lstd")
    env.close()
    assert isinstance(result.features, spe.RBF)
    assert result.value([0.8, 0.8]) == pytest.approx(-7.27, abs=1.5)


@pytest.mark.parametrize("mode", ["sync", "vector_entry_point"])
def test_the_behaviour_policy_sees_through_a_vector_observation_wrapper(mode):
    def make():
        return gym.make_vec("sketch_pe/MountainCar-v0", 2, vectorization_mode=mode)

    (plain,) = collect(make(), steps=200, seed=0)
    (negated,) = collect(TransformObservation(make(), np.negative), steps=200, seed=0)
    assert_array_equal(negated.actions, plain.actions)
    assert_array_equal(negated.observations, -plain.observations)


def test_an_async_env_keeps_its_options():
    gain = -0.8 * np.eye(3)
    env = gym.make_vec("sketch_pe/LQR-v0", 2, vectorization_mode="async", gain=gain)
    steps = next(collect(env, None, steps=10, seed=0))
    env.close()
    assert_allclose(steps.actions, steps.origins() @ gain.T, rtol=1e-5)


def test_infos_may_be_a_list():
    env = SyncVectorEnv(COUNTERS, autoreset_mode=AutoresetMode.SAME_STEP)
    spe.evaluate(DictInfoToList(env), stay, gamma=0.9, steps=60, agent=(agent := Spy()))
    assert {step[:3] for step in agent.steps} == LEGAL


def test_a_bad_sub_environment_costs_the_others_nothing():
    makers = [lambda: TransformReward(counter(9), lambda reward: np.inf), partial(counter, 9)]
    env = drive(spe.SketchedEvaluator(SyncVectorEnv(makers), gamma=0.9, agent=Spy()), 0)
    with pytest.raises(ValueError, match="inf"):
        env.step([0, 0])
    assert env.agent.steps == [(0, 1, 0.9, True)]


def test_a_policy_that_returns_a_batch_is_told_so():
    env = SyncVectorEnv(COUNTERS)
    with pytest.raises(ValueError, match="one observation and returns one action"):
        spe.evaluate(env, lambda observation: env.action_space.sample(), gamma=0.9)


def test_evaluate_steps_beneath_vec_normalize():
    env, seen = VecNormalize(DummyVecEnv([Drift])), []
    env.obs_rms.mean[:] = 100
    result = spe.evaluate(env, lambda o: seen.append(o) or 0, gamma=0.9, steps=99, seed=0)
    raw = spe.evaluate(DummyVecEnv([Drift]), stay, gamma=0.9, steps=99, seed=0)
    assert_array_equal(result.agent.weights, raw.agent.weights)
    assert_array_equal(np.unique(seen), [-env.clip_obs])
    assert_array_equal(env.obs_rms.mean, 100)
    with pytest.raises(ValueError, match="Wrap below it"):
        spe.SketchedEvaluator(env, gamma=0.9)


def test_it_learns_in_raw_units_while_ppo_trains_above_vec_normalize():
    agent = spe.LSTD(8, xi=1e10)
    env = spe.SketchedEvaluator(
        DummyVecEnv([partial(counter, 3, end=3)] * 2), gamma=0.9, agent=agent
    )
    PPO("MlpPolicy", VecNormalize(env, norm_obs=False), n_steps=32, n_epochs=1).learn(64)
    assert env.estimate.steps == 64
    assert_allclose(env.predict([0, 1, 2]), [2.71, 1.9, 1])
