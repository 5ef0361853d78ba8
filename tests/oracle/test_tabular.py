"""Exact values from an env's own model, and rollouts wherever the model cannot be trusted."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from numpy.testing import assert_allclose

import sketch_pe as spe
from sketch_pe.oracle.truth import NeverEnded
from tests.oracle.test_oracle import assert_agree

TAXI = max(name for name in gym.registry if name.startswith("Taxi-"))


@pytest.fixture(autouse=True)
def few_rollouts(monkeypatch):
    monkeypatch.setattr("sketch_pe.oracle.stepping.STEP_BUDGET", 500)
    monkeypatch.setattr("sketch_pe.oracle.tabular.CHECKED_STEPS", 2_000)


class Tabled:
    def __init__(self, probabilities, says=None):
        self.sums, self.says = np.cumsum(probabilities), np.array(says or probabilities)
        self.rng = np.random.default_rng(0)

    def __call__(self, observation):
        return int(np.searchsorted(self.sums, self.rng.random()))

    def probabilities(self, observations):
        return np.tile(self.says, (len(observations), 1))


def iterated(env, probabilities, gamma, sweeps):
    """The values with 0, 1, 2 and so on steps to go, by the Bellman equation."""
    model, history = env.unwrapped.P, [np.zeros(env.observation_space.n)]
    for _ in range(sweeps):
        values = np.zeros(len(model))
        for state, action in np.ndindex(len(model), len(probabilities)):
            for p, reached, reward, ended in model[state][action]:
                later = 0 if ended else gamma * history[-1][reached]
                values[state] += probabilities[action] * p * (reward + later)
        history.append(values)
    return np.array(history)


@pytest.mark.parametrize("gamma", [0.9, 1])
def test_frozen_lake_is_solved(gamma):
    env, probabilities = gym.make("FrozenLake-v1"), [0.1, 0.4, 0.4, 0.1]
    truth = spe.true_values(env, Tabled(probabilities), gamma=gamma, n_states=20, seed=0)
    assert (truth.method, truth.stderr.max()) == ("exact", 0)
    assert_allclose(truth.values, iterated(env, probabilities, gamma, 200)[-1, truth.observations])


def test_a_rainy_taxi_is_solved_for_an_sb3_model():
    ppo = pytest.importorskip("stable_baselines3").PPO
    env = gym.make(TAXI, is_rainy=True)
    model = ppo("MlpPolicy", env, seed=0)
    truth = spe.true_values(env, model, gamma=0.5, n_states=3, seed=0)
    rolled = spe.true_values(env, model, gamma=0.5, n_states=3, n_rollouts=60, seed=0)
    assert truth.method == "exact"
    assert_agree(rolled, truth.values)


def test_episodic_values_are_worked_back_from_the_limit():
    env, probabilities = gym.make("CliffWalking-v1", max_episode_steps=9), [0.25] * 4
    truth = spe.true_values(env, Tabled(probabilities), episodic=True, n_states=20, seed=0)
    assert truth.method == "exact"
    assert_allclose(
        truth.values,
        iterated(env, probabilities, 1, 9)[9 - truth.episode_steps, truth.observations],
    )


@pytest.mark.parametrize("policy", [None, Tabled([0.2, 0.8])])
def test_the_chain_is_solved_and_its_rollouts_agree(policy):
    env, options = gym.make("sketch_pe/ChainWalk-v0", n_states=4), {"states": range(4), "seed": 0}
    truth = spe.true_values(env, policy, gamma=0.5, **options)
    rolled = spe.true_values(env, policy, gamma=0.5, n_rollouts=100, **options)
    assert (truth.method, rolled.n_rollouts) == ("exact", 100)
    assert_agree(rolled, truth.values)


class Windy(FrozenLakeEnv):
    """Has the outcomes that P lists, but not its probabilities."""

    def step(self, action):
        return super().step(1 if self.np_random.random() < 0.3 else action)


class Jackpot(FrozenLakeEnv):
    """Pays more than P says, in a state that the policy seldom reaches."""

    def step(self, action):
        bonus = 1e6 * (self.s == 55)
        observation, reward, *rest = super().step(action)
        return observation, reward + bonus, *rest


UNIFORM = [0.25] * 4


@pytest.mark.parametrize(
    ("env", "policy", "options"),
    [
        (gym.make("FrozenLake-v1"), Tabled(UNIFORM), {"n_rollouts": 3}),
        (gym.make("FrozenLake-v1"), Tabled(UNIFORM), {"horizon": 3}),
        (gym.make("FrozenLake-v1"), Tabled([0.4, 0.2, 0.2, 0.2], says=UNIFORM), {}),
        (gym.make("FrozenLake-v1"), lambda observation: 1, {}),
        (gym.wrappers.TransformReward(FrozenLakeEnv(), lambda r: 2 * r), Tabled(UNIFORM), {}),
        (gym.make(TAXI, fickle_passenger=True), Tabled([1 / 6] * 6), {}),
        (Windy(), Tabled(UNIFORM), {}),
        (Jackpot(map_name="8x8"), Tabled(UNIFORM), {}),
    ],
)
def test_rollouts_are_used_when_asked_for_or_when_the_model_is_in_doubt(env, policy, options):
    truth = spe.true_values(env, policy, gamma=0.5, n_states=2, seed=0, **options)
    assert truth.method != "exact"
    assert truth.n_rollouts >= 3


def test_a_policy_that_reads_the_env_is_not_taken_at_its_word():
    env = gym.make("FrozenLake-v1", is_slippery=False)
    moves = {0: 1, 4: 1, 8: 2, 9: 1, 13: 2, 14: 2}

    class Reading:
        def __call__(self, observation):
            return moves.get(int(getattr(env.unwrapped, "s", 0)), 0)

        def probabilities(self, observations):
            return np.eye(4)[[self(None)] * len(observations)]

    truth = spe.true_values(env, Reading(), gamma=0.5, n_states=6, seed=0)
    assert_allclose(truth.values, [0.5 ** (5 - list(moves).index(s)) for s in truth.observations])


def test_a_policy_that_never_ends_has_no_solution_at_gamma_one():
    with pytest.raises(NeverEnded):
        spe.true_values(gym.make("CliffWalking-v1"), Tabled([0, 0, 0, 1]), gamma=1, n_states=1)
