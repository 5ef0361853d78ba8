"""`evaluate` on single envs."""

import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from gymnasium.wrappers import TransformObservation
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import sketch_pe as spe
from sketch_pe.agents import AGENTS
from sketch_pe.evaluation.request import Request
from sketch_pe.evaluation.trainer import WARM_UP_STEPS, Trainer
from sketch_pe.sources.collect import collect
from tests.support.toy_envs import Drift, counter, drive, stay

FOREIGN = [
    *["CartPole-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1", "Acrobot-v1"],
    *["Blackjack-v1", "FrozenLake-v1", "FrozenLake8x8-v1", "CliffWalking-v1", "Taxi-v4"],
    *["CliffWalkingSlippery-v1", "LunarLander-v3", "Hopper-v5"],
]


def at_random(env):
    return lambda observation: env.action_space.sample()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("env_id", FOREIGN)
def test_gamma_is_all_that_any_env_needs(env_id):
    env = spe.SketchedEvaluator(gym.make(env_id), gamma=0.9, seed=0)
    result = spe.evaluate(env, at_random(env), gamma=0.9, steps=512, agent="atd-l", seed=0)
    # The wrapper saw the same steps, and has the same seed.
    states = [env.reset(seed=seed)[0] for seed in range(3)]
    assert_allclose(env.predict(states), result.predict(states), rtol=1e-6, atol=1e-9)
    assert result.value(states[0]) == pytest.approx(result.predict(states)[0])
    chosen = spe.evaluate(env.env, at_random(env), gamma=0.9, steps=512, seed=0)
    assert chosen.problem or chosen.interval[0] <= chosen.start_value <= chosen.interval[1]
    assert result.agent.weights.any() or "FrozenLake" in env_id


@pytest.mark.parametrize("agent", AGENTS)
def test_every_learner_bootstraps_a_time_out_and_not_a_termination(agent):
    def values(env, states):
        result = spe.evaluate(env, stay, gamma=0.9, steps=3000, agent=agent, seed=0)
        return result.predict(states)

    assert_allclose(values(counter(5, size=1), [0]), [10], rtol=0.05)
    assert_allclose(values(counter(3, end=3, size=4), [0, 1, 2]), [2.71, 1.9, 1], rtol=0.05)


@pytest.mark.parametrize("kind", ["rbf", "spline", "tiles", "tiled-rbf", "fourier"])
def test_a_grid_on_cart_pole_is_fitted_or_names_the_unbounded_dimensions(kind):
    env = gym.make("CartPole-v1")
    with pytest.raises(ValueError, match=r"dimensions \[1, 3\]"):
        spe.FeatureObservation(env, kind)
    result = spe.evaluate(env, at_random(env), gamma=0.9, steps=300, features=kind, seed=0)
    rows = sparse.csr_array(result.features([[0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1.5]])).toarray()
    assert np.abs(rows[1:] - rows[0]).max(axis=1).min() > 0.1


def test_features_for_another_dimension_are_refused_before_any_step():
    env = TransformObservation(Drift(), lambda point: point[:1], Box(-np.inf, np.inf, (1,)))
    plane = spe.RBF(Box(0, 1, (2,)))
    with pytest.raises(ValueError, match=r"for 2 dimensions.*has 1"):
        spe.evaluate(env, lambda observation: pytest.fail("It stepped."), gamma=0.9, features=plane)
    with pytest.raises(ValueError, match=r"for 2 dimensions.*has 1"):
        spe.FeatureObservation(env, plane)


def test_an_env_that_overwrites_its_observation_teaches_the_same():
    results = [
        spe.evaluate(Drift(each), stay, gamma=0.9, steps=99, seed=0) for each in (True, False)
    ]
    assert_array_equal(results[0].agent.weights, results[1].agent.weights)


def test_default_features_learn_a_known_value_function():
    class Endless(Drift):
        def step(self, action):
            return *super().step(action)[:2], False, False, {}

    # The reward is the next x, which decays by 0.9 a step.
    result = spe.evaluate(Endless(), stay, gamma=0.5, steps=8000, seed=0)
    states = np.random.default_rng(0).normal(scale=0.7, size=(500, 2))
    exact = states[:, 0] * 0.9 / (1 - 0.5 * 0.9)
    assert np.sqrt(np.mean((result.predict(states) - exact) ** 2)) < 0.25 * exact.std()


def test_lstd_solves_slippery_frozen_lake():
    env = gym.make("FrozenLake-v1", reward_schedule=(1, -1, 0))
    moves, rewards = np.zeros((16, 16)), np.zeros(16)
    for state, outcomes in env.unwrapped.P.items():
        for probability, reached, reward, ended in (each for a in range(4) for each in outcomes[a]):
            moves[state, reached] += probability / 4 * (not ended)
            rewards[state] += probability / 4 * reward
    exact = np.linalg.solve(np.eye(16) - 0.9 * moves, rewards)
    result = spe.evaluate(env, at_random(env), gamma=0.9, steps=20_000, agent="lstd", seed=0)
    assert_allclose(result.predict([0, 1, 2, 4, 8]), exact[[0, 1, 2, 4, 8]], atol=0.03)


@pytest.mark.parametrize(
    ("space", "observe", "kind"),
    [
        (Discrete(4, start=-2), lambda n: n - 2, spe.OneHot),
        (MultiBinary(2), lambda n: np.array([n % 2, n // 2], np.int8), spe.OneHot),
        (MultiDiscrete([900, 900]), lambda n: np.array([100 * n, 7]), spe.RandomFourier),
        (Box(-3.4e38, 3.4e38, (2, 2)), lambda n: np.full((2, 2), n, "f4"), spe.RandomFourier),
        (Tuple([Discrete(4), Box(0, 1, ())]), lambda n: (n, np.float32(0.5)), spe.RandomFourier),
        (Dict(a=Dict(b=Discrete(4))), lambda n: {"a": {"b": n}}, spe.OneHot),
    ],
)
def test_every_kind_of_space_has_default_features(space, observe, kind):
    env = TransformObservation(counter(9, end=3), observe, space)
    result = spe.evaluate(env, stay, gamma=0.9, steps=600, agent="lstd-l", seed=0)
    assert isinstance(result.features, kind)
    assert_allclose(result.predict([observe(n) for n in range(3)]), [2.71, 1.9, 1], atol=0.05)


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize(
    ("space", "observe", "read"),
    [
        (Box(0, 255, (32, 32, 3), np.uint8), lambda n: np.full((32, 32, 3), n, "u1"), np.max),
        (Text(4, min_length=0), lambda n: "a" * n, len),
    ],
)
def test_images_and_text_take_any_callable(space, observe, read, form):
    env = TransformObservation(counter(9, end=3), observe, space)

    def features(batch):
        return form([[float(read(each) == n) for n in range(3)] for each in batch])

    agent = spe.LSTD(3, xi=1e10)
    result = spe.evaluate(env, stay, gamma=0.9, steps=30, features=features, agent=agent)
    assert result.agent is agent
    assert result.value(observe(0)) == pytest.approx(2.71)


@pytest.mark.parametrize("features", [None, "tiles"])
def test_chunking_does_not_change_the_weights(features):
    def weights(size):
        trainer = Trainer(Request(Drift(), gamma=0.9, agent="atd-l", features=features, seed=0))
        for experience in collect(
            Drift(), stay, steps=WARM_UP_STEPS + 99, seed=0, chunk_steps=size
        ):
            trainer.learn(experience)
        return trainer.estimate().agent.weights

    assert_allclose(weights(37), weights(10_000), atol=1e-6)


@pytest.mark.parametrize(
    ("env_id", "policy_in"), [("CartPole-v1", at_random), ("PuddleWorld-v0", lambda env: None)]
)
def test_a_seed_fixes_the_result_and_global_generators_are_untouched(env_id, policy_in):
    env, before = gym.make(env_id), np.random.get_state()  # noqa: NPY002
    first, again, other = (
        spe.evaluate(env, policy_in(env), gamma=0.9, steps=200, seed=seed).agent.weights
        for seed in (0, 0, 1)
    )
    assert_array_equal(first, again)
    assert not np.allclose(first, other)
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


def test_a_built_in_env_keeps_its_defaults_under_wrappers():
    def run(wrap, **options):
        env = wrap(gym.make("PuddleWorld-v0"))
        return spe.evaluate(env, steps=500, agent="atd-l", seed=0, **options).value([0.5, 0.5])

    rbf = spe.RBF(Box(0, 1, (2,)), centres=32, width=np.sqrt(0.0072))
    plain = run(lambda env: env)
    assert run(lambda env: env, gamma=1, features=rbf) == pytest.approx(plain)
    assert run(lambda env: spe.FeatureObservation(env, "rbf")) == pytest.approx(plain)
    doubled = run(lambda env: gym.wrappers.TransformReward(env, lambda reward: 2 * reward))
    assert doubled == pytest.approx(2 * plain)


def test_memory_does_not_grow_with_the_steps():
    def peak(steps):
        tracemalloc.start()
        spe.evaluate(gym.make("PuddleWorld-v0"), steps=steps, features="tiles", agent="td", seed=0)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(100)
    assert peak(100_000) < 1.5 * peak(10_000)


def test_a_policy_that_never_ends_at_gamma_one_gets_a_message():
    with pytest.warns(RuntimeWarning, match="never ends has no finite value"):
        spe.evaluate(counter(5), stay, gamma=1, steps=100)


def test_values_beyond_any_possible_return_get_a_warning():
    agent = spe.TD(8, alpha=1e-6, initial_weights=np.full(8, 500.0))
    with pytest.warns(RuntimeWarning, match="valued at 500.*from 0 to 10"):
        spe.evaluate(counter(5), stay, gamma=0.9, steps=100, agent=agent)


def test_divergence_is_raised():
    options = {"agent": "td", "agent_kwargs": {"alpha": 50}, "gamma": 0.9, "seed": 0}
    with pytest.raises(spe.DivergenceError):
        spe.evaluate(Drift(), stay, steps=500, **options)
    with pytest.raises(spe.DivergenceError):
        drive(spe.SketchedEvaluator(Drift(), **options), 500).value([0, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: spe.evaluate("PuddleWorld-v0"), "gymnasium.make"),
        (lambda: spe.evaluate(Drift(), gamma=0.9), "Pass a policy"),
        (lambda: spe.evaluate(Drift(), stay, gamma=0.9, steps=0), "steps"),
        (lambda: spe.evaluate(Drift(), stay, gamma=0.9, steps=9).value([1, 2, 3]), r"\(2,\)"),
        (lambda: spe.evaluate(Drift(), stay, gamma=0.9, steps=9).value([0, np.nan]), "nan"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
