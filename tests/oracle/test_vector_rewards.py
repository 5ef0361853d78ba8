"""The oracle on envs whose reward is a vector."""

import gymnasium as gym
import mo_gymnasium as mo
import numpy as np
import pytest
from gymnasium.wrappers import TransformReward
from numpy.testing import assert_allclose

import sketch_pe as spe
from tests.support.ring import Ring
from tests.support.toy_envs import counter, dive, stay

FEW = {"gamma": 0.9, "n_states": 6, "n_rollouts": 8, "seed": 0}


def test_deep_sea_treasure_has_its_closed_form():
    truth = spe.true_values(mo.make("deep-sea-treasure-v0"), dive, **FEW)
    left = 5 - truth.observations.sum(axis=1)
    exact = np.column_stack([11.5 * 0.9 ** (left - 1), -(1 - 0.9**left) / 0.1])
    assert len(set(left)) > 1
    assert_allclose(truth.values, exact, rtol=1e-6)
    assert_allclose(truth.stderr, np.zeros((6, 2)), atol=1e-12)
    result = spe.evaluate(mo.make("deep-sea-treasure-v0"), dive, gamma=0.9, steps=500, truth=truth)
    assert result.curve[-1][1] == pytest.approx(truth.rmse(result))
    assert truth.rmse(result) < 0.01


def test_each_column_is_what_its_reward_alone_would_give():
    def truth_of(function):
        return spe.true_values(TransformReward(Ring(ending=0.2), function), stay, **FEW)

    both = truth_of(lambda reward: [reward, reward**2])
    for column, function in enumerate([float, np.square]):
        alone = truth_of(function)
        assert_allclose(both.values[:, column], alone.values)
        assert_allclose(both.stderr[:, column], alone.stderr)
    assert both.records()[2]["stderr_1"] == both.stderr[2, 1]
    assert [line.split()[0] for line in repr(both).splitlines()[-2:]] == ["0", "1"]
    assert len(both.plot().axes[0].containers) == 2
    with pytest.raises(ValueError, match=r"must give shape \(2,\) for each"):
        both.rmse(spe.evaluate(Ring(ending=0.2), stay, gamma=0.9, steps=500, seed=0))


def test_a_model_of_scalar_rewards_is_not_used_for_vector_ones():
    env = TransformReward(gym.make("CliffWalking-v1"), lambda reward: np.array([reward, 2.0]))
    truth = spe.true_values(env, lambda state: 3, gamma=0.5, n_states=2, n_rollouts=1)
    assert_allclose(truth.values, [[-2, 4]] * 2, rtol=1e-3)


@pytest.mark.parametrize(
    ("late", "message"), [(1.0, "has length 1, but had length 2"), ([1, np.nan], "nan in signal 1")]
)
def test_a_reward_that_goes_bad_in_a_rollout_is_refused(late, message):
    bare = counter(3, end=400, size=1)
    env = TransformReward(bare, lambda reward: late if bare.unwrapped.count > 300 else [1.0, 2.0])
    with pytest.raises(ValueError, match=message):
        spe.true_values(env, stay, gamma=1, n_states=1, n_rollouts=1)


def test_returns_past_the_memory_limit_are_refused(monkeypatch):
    monkeypatch.setenv("SKETCH_PE_MAX_GIB", "0.1")
    env = TransformReward(counter(3, end=2), lambda reward: np.ones(100))
    with pytest.raises(ValueError, match="10,000 rollouts of 100 signals would need"):
        spe.true_values(env, stay, gamma=0.9, n_states=10, n_rollouts=10_000)


@pytest.mark.parametrize("episodic", [False, True])
def test_compare_refuses_them(episodic):
    with pytest.raises(ValueError, match=r"takes one (reward|signal)"):
        spe.compare(
            mo.make("deep-sea-treasure-v0"), {"dive": dive}, gamma=0.9, steps=99, episodic=episodic
        )
