"""The evaluator above wrappers that change rewards' scale, or give features as observations."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import ClipReward, MaxAndSkipObservation, NormalizeReward, TimeLimit, vector
from numpy.testing import assert_allclose, assert_array_equal
from stable_baselines3.common.vec_env import DummyVecEnv

import sketch_pe as spe
from tests.support.ring import Ring
from tests.support.toy_envs import Drift, drive

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SAME_STEP = {"autoreset_mode": AutoresetMode.SAME_STEP}


def ring():
    return TimeLimit(Ring(offset=10, ending=0.1), 7)


def clipped():
    return ClipReward(NormalizeReward(ring()), -0.1, 0.1)


STACKS = {
    "single": (ring, lambda: NormalizeReward(ring())),
    "clipped": (ring, clipped),
    "skipping": (
        lambda: MaxAndSkipObservation(Drift(), 3),
        lambda: MaxAndSkipObservation(NormalizeReward(Drift()), 3),
    ),
    "vector": (
        lambda: SyncVectorEnv([ring] * 2, **SAME_STEP),
        lambda: vector.ClipReward(
            vector.NormalizeReward(SyncVectorEnv([ring] * 2, **SAME_STEP)), -0.1, 0.1
        ),
    ),
    "in each": (lambda: SyncVectorEnv([ring] * 2), lambda: SyncVectorEnv([clipped, clipped])),
    "in one": (lambda: SyncVectorEnv([ring] * 2), lambda: SyncVectorEnv([ring, clipped])),
    "in workers": (lambda: SyncVectorEnv([ring] * 2), lambda: AsyncVectorEnv([clipped] * 2)),
    "SB3": (lambda: DummyVecEnv([ring] * 2), lambda: DummyVecEnv([clipped] * 2)),
}


def rewards_of(env):
    if isinstance(env, gym.Env):
        env.reset(seed=0)
        steps = ((step := env.step(0), any(step[2:4]) and env.reset())[0] for _ in range(60))
        return [step[1] for step in steps]
    if isinstance(env, gym.vector.VectorEnv):
        env.reset(seed=0)
    else:
        env.seed(0)
        env.reset()
    return [env.step(np.zeros(2, int))[1] for _ in range(60)]


@pytest.mark.parametrize("stack", STACKS)
def test_values_are_in_raw_units_and_the_loop_still_gets_normalised_rewards(stack):
    raw, normalised = (
        spe.SketchedEvaluator(make(), gamma=0.9, agent="td", seed=0) for make in STACKS[stack]
    )
    rewards_of(raw)
    assert_array_equal(rewards_of(normalised), rewards_of(alone := STACKS[stack][1]()))
    assert raw.agent.weights.any()
    assert_allclose(normalised.agent.weights, raw.agent.weights, rtol=1e-5, atol=1e-9)
    for each in normalised, alone:
        each.close()


@pytest.mark.parametrize(
    "features",
    [
        lambda space: spe.TileCoder(space, tilings=2),
        lambda space: spe.TileCoder(space, tilings=5),
        lambda space: spe.RBF(space, centres=3),
    ],
    ids=["as many tilings as dimensions", "tiles", "rbf"],
)
@pytest.mark.parametrize("agent", ["td", "auto"])
def test_values_take_what_step_returned_and_raw_observations(features, agent):
    bare = gym.make("PuddleWorld-v0")
    encoding = spe.FeatureObservation(bare, features(bare.observation_space))
    env = spe.SketchedEvaluator(encoding, agent=agent, seed=0)
    drive(env, 100, spe.behaviour_policy(env, seed=0))
    raw = np.random.default_rng(0).random((5, 2))
    seen = [encoding.observation(each) for each in raw]
    expected = env.features(raw) @ env.agent.weights
    assert expected.any()
    for reader in env, env.estimate:
        for batch in raw, raw.tolist(), seen, np.array(seen):
            assert_allclose(reader.predict(batch), expected)
            assert_allclose([reader.value(each) for each in batch], expected)
    assert env.value([0, 1]) == pytest.approx(env.value(np.array([0.0, 1.0])))
    with pytest.raises(ValueError, match=r"(?i)observation"):
        env.value(seen[0] + (np.nan if seen[0].dtype == float else 10**6))
