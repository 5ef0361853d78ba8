"""Valuing and comparing models that may not be shown what they were trained on."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import NormalizeObservation, RescaleAction, RescaleObservation
from stable_baselines3 import A2C
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import sketch_pe as spe
from sketch_pe import sb3
from tests.support.models import PAIR, Noise, model

WAYS = {
    "episodes": {"episodic": True, "steps": 600},
    "values": {"gamma": 0.9, "steps": 300, "agent": "lstd-l", "n_states": 8, "n_rollouts": 2},
    "log": {"gamma": 0.9},
}


class OwnPredict(A2C):
    def predict(self, *arguments, **options):
        return super().predict(*arguments, **options)


class Coin:
    def __call__(self, seen):
        return np.random.default_rng().integers(2)

    def probabilities(self, seen):
        return np.full((len(seen), 2), 0.5)


def catch(seen):
    return int(seen[2] + seen[3] > 0)


def compared(source, policies, way="episodes"):
    with warnings.catch_warnings(action="ignore"):
        return spe.compare(source, policies | {"catch": catch}, seed=0, **WAYS[way])


def source_for(way):
    env = gym.make("CartPole-v1")
    if way != "log":
        return env
    rows, (seen, _) = [], env.reset(seed=0)
    for action in np.random.default_rng(0).integers(2, size=600):
        reached, reward, fell, _, _ = env.step(action)
        rows.append((seen, action, reward, fell))
        seen = env.reset()[0] if fell else reached
    names = "observations", "actions", "rewards", "terminations"
    return spe.Log(**dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True)))


@pytest.fixture
def path(tmp_path):
    model("a2c").save(tmp_path / "a2c.zip")
    return tmp_path / "a2c.zip"


@pytest.mark.parametrize("way", ["episodes", "values"])
@pytest.mark.parametrize("algorithm", [A2C, OwnPredict])
def test_a_model_without_its_statistics_is_refused_in_an_env(path, way, algorithm):
    with pytest.raises(ValueError, match="trained under VecNormalize"):
        compared(source_for(way), {"bare": algorithm.load(path)}, way)
    for statistics in model("a2c").get_vec_normalize_env(), False:
        policy = sb3.policy(algorithm.load(path), vec_normalize=statistics)
        problem = compared(source_for(way), {"it": policy}, way)["it"].problem
        assert "VecNormalize" not in str(problem)


def test_on_a_log_it_has_a_problem_and_proves_nothing(path, tmp_path):
    with pytest.warns(UserWarning, match="VecNormalize"):
        slow = sb3.policy(OwnPredict.load(path))
    whole = sb3.policy(A2C.load(path), vec_normalize=model("a2c").get_vec_normalize_env())
    policies = {"bare": A2C.load(path), "slow": slow, "whole": whole}
    results = compared(source_for("log"), policies, "log")
    lacking = [name for name, each in results.items() if "VecNormalize" in str(each.problem)]
    assert lacking == ["bare", "slow"]
    assert results["bare"].problem.count("This model") == 1
    assert all(row["may_be_best"] for row in results.records()[:2])
    assert "bare (in doubt)" in str(results)
    spe.save(tmp_path / "results.npz", results)
    assert str(spe.load(tmp_path / "results.npz")) == str(results)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{"gamma": 0.9}, {"gamma": [0.5, 0.9]}, {"episodic": True}])
def test_evaluate_refuses_it_unless_the_env_has_the_statistics(path, options):
    options = options | {"agent": "td", "steps": 100, "seed": 0}
    raw = DummyVecEnv([lambda: gym.make("CartPole-v1")])
    for policy in A2C.load(path), sb3.policy(A2C.load(path)):
        assert "This model" not in str(spe.evaluate(VecNormalize(raw), policy, **options).problem)
        for env in raw.envs[0], raw:
            with pytest.raises(ValueError, match="trained under VecNormalize"):
                spe.evaluate(env, policy, **options)


def test_a_model_without_its_envs_wrapper_is_refused():
    wrapped = NormalizeObservation(gym.make("CartPole-v1"))
    policies = {"model": A2C("MlpPolicy", wrapped)}
    with pytest.raises(ValueError, match="NormalizeObservation"):
        compared(gym.make("CartPole-v1"), policies)
    assert compared(wrapped, policies)["model"].problem is None


def test_a_saved_model_is_refused_under_a_new_normaliser_or_none(tmp_path):
    def env():
        return Noise(gym.spaces.Box(-np.inf, np.inf, (2,), np.float64), PAIR)

    trained_in = NormalizeObservation(env())
    A2C("MlpPolicy", trained_in).learn(20).save(tmp_path / "a2c")
    policy, options = sb3.load(tmp_path), {"episodic": True, "n_rollouts": 2}
    for other, remedy in (NormalizeObservation(env()), "obs_rms"), (env(), "wrappers"):
        with pytest.raises(ValueError, match=remedy):
            spe.compare(other, {"it": policy}, **options)
    assert spe.compare(trained_in, {"it": policy}, **options)["it"].problem is None


@pytest.mark.parametrize("wrapper", [RescaleAction, RescaleObservation])
def test_a_model_of_other_bounds_is_refused(wrapper):
    env = gym.make("Pendulum-v1")
    trained = A2C("MlpPolicy", wrapper(env, np.float32(-1), np.float32(1)))
    with pytest.raises(ValueError, match="the wrappers, that it was trained with"):
        spe.true_values(env, trained, gamma=0.5)


def test_the_largest_float_is_as_good_as_no_bound():
    trained, space = A2C("MlpPolicy", "CartPole-v1"), gym.make("CartPole-v1").observation_space
    trained.observation_space = gym.spaces.Box(np.nan_to_num(space.low), np.nan_to_num(space.high))
    assert compared(gym.make("CartPole-v1"), {"old": trained})["old"].value > 0


def test_the_usual_mistakes_are_named():
    with pytest.raises(ValueError, match="name must be text, but one is 2048"):
        compared(gym.make("CartPole-v1"), {2048: model("ppo")})
    with pytest.raises(ValueError, match="vec_normalize="):
        compared(model("a2c").get_vec_normalize_env(), {"a2c": model("a2c")})


@pytest.mark.parametrize("agent", [None, "lstd"])
def test_evaluate_has_that_problem_on_a_log(path, agent):
    options = {"gamma": 0.9, "seed": 0, "agent": agent, "behaviour": Coin()}
    whole = sb3.policy(A2C.load(path), vec_normalize=model("a2c").get_vec_normalize_env())
    with warnings.catch_warnings(action="ignore"):
        for policy, lacks in (A2C.load(path), True), (whole, False):
            result = spe.evaluate(source_for("log"), policy, **options)
            assert str(result.problem).count("This model") == lacks
