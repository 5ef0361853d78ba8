"""Normalisers: rewards are raw, statistics unmoved, and the policy sees what it is used to."""

import copy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TransformReward, vector
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
)

import sketch_pe as spe
from sketch_pe import sb3
from sketch_pe.core.experience import Experience
from sketch_pe.sources.normalisers import reward_scale
from sketch_pe.sources.opening import actor_for
from sketch_pe.sources.policies.normalised import Statistics
from sketch_pe.sources.source import Source
from tests.support.models import IMAGE, Noise
from tests.support.toy_envs import Walk, stay


def run(env, policy, steps=30):
    return Experience.concatenate(list(Source(env, actor_for(policy, env), steps=steps, seed=0)))


def both(env):
    return NormalizeReward(NormalizeObservation(env))


def rich():
    return Walk(pay=50.0)


NORMALISED = {
    "single": lambda: both(rich()),
    "clipped": lambda: TransformReward(both(rich()), lambda reward: np.clip(reward, -10, 10)),
    "vector": lambda: vector.NormalizeReward(
        vector.NormalizeObservation(SyncVectorEnv([rich] * 2))
    ),
    "in sync": lambda: SyncVectorEnv([lambda: both(rich())] * 2),
    "in async": lambda: AsyncVectorEnv([lambda: both(rich())] * 2),
    "in dummy": lambda: DummyVecEnv([lambda: both(rich())] * 2),
    "in subproc": lambda: SubprocVecEnv([lambda: both(rich())] * 2, "fork"),
}


def statistics(env):
    names = "obs_rms", "return_rms"
    if isinstance(env, vector.NormalizeReward):
        found = [env.env.obs_rms, env.return_rms]
    elif isinstance(env, gym.Env):
        found = map(env.get_wrapper_attr, names)
    else:
        found = [env.get_attr(name)[0] for name in names]
    return copy.deepcopy([vars(each) for each in found])


def step_twice(env):
    env.reset()
    for _ in range(2):
        env.step(0 if isinstance(env, gym.Env) else np.zeros(2, int))


@pytest.mark.parametrize("kind", NORMALISED)
def test_gymnasiums_normalisers_are_held_and_then_released(kind):
    step_twice(env := NORMALISED[kind]())
    before = statistics(env)
    steps = run(env, stay)

    assert_allclose(steps.reward, 50)
    assert_equal(statistics(env), before)
    scaled = (steps.age - before[0]["mean"]) / np.sqrt(before[0]["var"] + 1e-8)
    assert_allclose(steps.origins()[:, 0], scaled, atol=1e-6)
    step_twice(env)
    assert all(
        now["count"] > then["count"] for now, then in zip(statistics(env), before, strict=True)
    )
    with pytest.warns(RuntimeWarning, match="above NormalizeObservation, so"):
        spe.SketchedEvaluator(env, gamma=0.5, agent="td", features=np.square).close()


def test_they_are_released_after_an_error():
    env = TransformReward(both(rich()), lambda reward: min(reward, 10))
    with pytest.raises(ZeroDivisionError):
        run(env, lambda observation: 1 // 0)
    env.reset()
    assert env.step(0)[1] <= 10
    assert env.env.return_rms.count > 1


def test_reward_wrappers_count_beneath_the_normaliser_and_are_named_above_it():
    double = partial(TransformReward, func=lambda reward: 2 * reward)
    with pytest.warns(RuntimeWarning, match="TransformReward, which is above it, is left out"):
        assert_allclose(run(double(NormalizeReward(double(rich()))), stay).reward, 100)


class Negated(VecEnvWrapper):
    def reset(self):
        return -self.venv.reset()

    def step_wait(self):
        observations, *rest = self.venv.step_wait()
        return -observations, *rest


def normalised(make=rich, **options):
    env = VecNormalize(DummyVecEnv([make] * 2), **options)
    env.reset()
    for _ in range(4):
        env.step(np.zeros(2, int))
    return env


OUTER = {
    "none": lambda env: env,
    "monitor": VecMonitor,
    "stack": partial(VecFrameStack, n_stack=3),
    "both": lambda env: VecMonitor(VecFrameStack(env, 2)),
}


def shown(env, normaliser, rounds=3):
    """What the env itself returns in its first sub-environment, with its statistics frozen."""
    normaliser.training = False
    return [env.reset()[0].copy()] + [
        env.step(np.zeros(2, int))[0][0].copy() for _ in range(rounds - 1)
    ]


@pytest.mark.parametrize("outer", OUTER.values(), ids=OUTER)
def test_at_any_depth_the_policy_sees_what_the_env_returns_and_we_see_it_raw(outer):
    env, seen = outer(normaliser := normalised()), []
    before = copy.deepcopy([vars(normaliser.obs_rms), vars(normaliser.ret_rms)])
    steps = run(env, lambda observation: seen.append(observation) or 0)

    assert_equal([vars(normaliser.obs_rms), vars(normaliser.ret_rms)], before)
    assert_array_equal(steps.reward, 50)
    assert_array_equal(steps.observations, run(outer(DummyVecEnv([rich] * 2)), stay).observations)
    # The walk starts at 0, which a stack's padding looks just like.
    assert_allclose(seen[::2][:6], 2 * shown(env, normaliser), atol=1e-6)


def test_restoring_undoes_a_stack_of_normalised_frames():
    env = VecFrameStack(normaliser := normalised(), 3)
    raw = Statistics(normaliser, env.observation_space).restore(np.array(shown(env, normaliser)))
    assert_allclose(raw, [[0, 0, 0], [0, 0, 1], [0, 1, 2]], atol=1e-6)


def test_under_a_wrapper_of_the_users_it_keeps_to_what_the_env_returns():
    env, seen = Negated(normaliser := normalised()), []
    with pytest.warns(UserWarning, match="Negated is above VecNormalize"):
        steps = run(env, lambda observation: seen.append(observation) or 0)
    assert normaliser.training
    assert_array_equal(steps.reward, 50)
    assert_allclose(seen[::2][:3], shown(env, normaliser))


@pytest.mark.parametrize("outer", [*OUTER.values(), Negated], ids=[*OUTER, "own"])
@pytest.mark.filterwarnings("ignore:.*VecNormalize")
def test_a_model_acts_as_in_its_env_whether_or_not_its_policy_has_statistics(outer, tmp_path):
    normaliser = VecNormalize(DummyVecEnv([lambda: gym.make("Pendulum-v1")]))
    model = PPO("MlpPolicy", env := outer(normaliser), n_steps=8, batch_size=8, n_epochs=1, seed=0)
    model.learn(8).save(tmp_path / "model")
    model.policy.action_net.weight.data *= 100
    loaded = PPO.load(tmp_path / "model")
    loaded.set_parameters(model.get_parameters())
    expected = run(env, lambda seen: model.predict(seen, deterministic=True)[0], 6).actions
    for each in model, loaded:
        assert_allclose(
            run(env, sb3.policy(each, deterministic=True), 6).actions, expected, atol=1e-4
        )


def test_a_model_that_was_trained_under_gymnasiums_normaliser_misses_it():
    model = PPO("MlpPolicy", NormalizeObservation(Walk()))
    run(NormalizeObservation(Walk()), model)
    with pytest.raises(ValueError, match="and this env has none"):
        run(Walk(), model)


def test_the_reward_scale_undoes_the_normaliser():
    step_twice(env := both(rich()))
    assert env.step(0)[1] * reward_scale(env) == pytest.approx(50)


def test_images_are_transposed_above_a_normaliser_of_other_parts():
    space, seen = Dict(image=IMAGE, speed=Box(5, 6, (2,))), []
    normaliser = normalised(partial(Noise, space, Discrete(2)), norm_obs_keys=["speed"])
    steps = run(VecTransposeImage(VecFrameStack(normaliser, 2)), lambda o: seen.append(o) or 0, 2)
    raw = steps.observations[0]
    assert seen[0]["image"].shape == (6, 36, 36)
    assert_array_equal(seen[0]["image"], raw["image"])
    newest = normaliser.normalize_obs({"speed": raw["speed"][2:]})["speed"]
    assert_allclose(seen[0]["speed"], [0, 0, *newest], atol=1e-6)


@pytest.mark.parametrize(("algorithm", "env_id"), [(SAC, "Pendulum-v1"), (DQN, "CartPole-v1")])
def test_an_off_policy_models_last_observations_can_betray_its_lost_statistics(
    algorithm, env_id, tmp_path, recwarn
):
    for name, wrap in {"raw": VecMonitor, "normalised": VecNormalize}.items():
        env = wrap(DummyVecEnv([lambda: gym.make(env_id)] * 4))
        small = {"buffer_size": 8, "policy_kwargs": {"net_arch": [4]}}
        algorithm("MlpPolicy", env, seed=0, **small).learn(32).save(tmp_path / name)
        sb3.policy(algorithm.load(tmp_path / name))
        assert any("statistics" in str(each.message) for each in recwarn) == (name == "normalised")
