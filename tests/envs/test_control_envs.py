"""LQR, the chain walk and the inverted pendulum, against their definitions."""

import math

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe
from benchmarks.control import lyapunov_error
from sketch_pe.features import make_features
from sketch_pe.sources.collect import collect

CART = {"A": [[1, 0.1], [0, 1]], "B": [[0], [0.1]], "Q": [[2, 0.5], [0.5, 1]], "R": [[0.3]]}


def lqr(**options):
    return gym.make("sketch_pe/LQR-v0", **options)


def one_run(env, steps):
    run = next(collect(env, steps=steps, seed=0, chunk_steps=steps))
    return run.observations[run.source], run.actions, run.reward, run.observations[run.source + 1]


def test_lqr_follows_its_equations():
    x, u, reward, reached = one_run(lqr(**CART, sigma=0.5, gain=[[-1, -2]]), 20_000)
    assert_allclose(u[:, 0], x @ [-1, -2], atol=1e-5)
    assert_allclose(-reward, np.sum(x @ CART["Q"] * x, axis=1) + 0.3 * u[:, 0] ** 2, rtol=1e-5)
    noise = reached - x @ np.transpose(CART["A"]) - u @ np.transpose(CART["B"])
    assert_allclose(noise.T @ noise / len(x), 0.25 * np.eye(2), atol=0.01)


def test_the_closed_form_agrees_with_rollouts():
    env, states = lqr(**CART, sigma=0.5), [[0, 0], [3, -1]]
    exact = spe.true_values(env, states=states)
    rolled = spe.true_values(env, states=states, horizon=150, n_rollouts=4000, seed=0)
    assert (exact.method, rolled.method) == ("exact", "compiled")
    assert (abs(exact.values - rolled.values) < 4 * rolled.stderr).all()


def test_a_linear_policy_has_its_own_closed_form():
    # x′ = x/2 at a cost of (1 + ¼)x², so V(2) = −5/(1 − 0.9/4).
    env = lqr(A=1, Q=1, sigma=0)
    truth = spe.true_values(env, spe.LinearPolicy([[-0.5]]), states=[[2]])
    assert (truth.method, truth.values[0]) == ("exact", pytest.approx(-5 / (1 - 0.9 / 4)))
    with pytest.raises(ValueError, match=r"does not stabilise.*radius 1\.5"):
        spe.true_values(env, spe.LinearPolicy([[0.5]]))


def test_a_policy_that_only_has_an_attribute_called_gain_is_rolled_out():
    def clipped(x):
        return np.clip(clipped.gain @ x, -0.5, 0.5)

    # From 1.5 it acts −0.5 three times, at costs of 2.25 + 0.25 and 1 + 0.25 and 0.25 + 0.25.
    clipped.gain = np.float32([[-1]])
    truth = spe.true_values(lqr(A=1, Q=1, sigma=0), clipped, states=[[1.5]], n_rollouts=2)
    assert truth.values[0] == pytest.approx(-(2.5 + 0.9 * 1.25 + 0.81 * 0.5))


def test_lstd_finds_the_lyapunov_solution_and_the_residual_method_does_not():
    short, long = (
        np.mean([lyapunov_error("lstd", steps, seed) for seed in range(6)])
        for steps in (1_000, 100_000)
    )
    assert long < 0.02
    assert 6 < short / long < 16
    assert 0.4 < lyapunov_error("brm", 100_000, 0) < 0.6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"A": [[1, 0]]}, r"A has shape \(1, 2\)"),
        ({"A": [1, 0]}, "A must be a matrix"),
        ({"A": [[math.nan]]}, "A holds nan"),
        ({"B": np.eye(2)}, r"B has shape \(2, 2\)"),
        ({"Q": np.eye(2)}, r"Q has shape \(2, 2\)"),
        ({"Q": -np.eye(3)}, "Q must be positive semi-definite"),
        ({"Q": np.tri(3)}, "Q must be symmetric"),
        ({"R": np.diag([1, 1, 0])}, "R must be positive definite"),
        ({"R": 1}, r"R has shape \(1, 1\)"),
        ({"gain": np.zeros((3, 3))}, "does not stabilise"),
        ({"gain": np.zeros((2, 3))}, r"gain has shape \(2, 3\)"),
        ({"A": 2 * np.eye(2), "B": [[1], [0]]}, "No gain can stabilise"),
        ({"sigma": -1}, "sigma must be"),
    ],
)
def test_bad_systems_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        lqr(**options)


def test_the_chain_slips_one_time_in_ten_and_pays_in_the_published_states():
    state, action, reward, reached = one_run(gym.make("sketch_pe/ChainWalk-v0", n_states=4), 40_000)
    assert_array_equal(reward, np.isin(state, [1, 2]))
    meant, slipped = (np.clip(state + sign * (2 * action - 1), 0, 3) for sign in (1, -1))
    assert ((reached == meant) | (reached == slipped)).all()
    assert np.mean(reached == meant) == pytest.approx(0.9, abs=0.006)


@pytest.mark.parametrize("options", [{"n_states": 1}, {"rewarded": [20]}, {"rewarded": [0.5]}])
def test_bad_chains_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        gym.make("sketch_pe/ChainWalk-v0", **options)


def test_the_pendulum_follows_the_published_equation():
    state, action, reward, reached = one_run(gym.make("sketch_pe/InvertedPendulum-v0"), 5_000)
    (angle, speed), acceleration = state.T, (reached[:, 1] - state[:, 1]) / 0.1
    assert_allclose(reached[:, 0], angle + 0.1 * speed, atol=1e-6)
    assert_array_equal(reward, -1.0 * (abs(reached[:, 0]) > math.pi / 2))
    # The equation of motion, solved for the force.
    unforced = 9.8 * np.sin(angle) - 0.1 * speed**2 * np.sin(2 * angle) / 2
    pull = unforced - acceleration * (2 / 3 - 0.1 * np.cos(angle) ** 2)
    noise = (pull / (0.1 * np.cos(angle)) - 50 * (action - 1))[abs(angle) < 1.5]
    assert_allclose(np.quantile(noise, [0, 0.25, 0.5, 0.75, 1]), [-10, -5, 0, 5, 10], atol=0.5)


def test_the_presets_are_the_published_bases():
    def rows(env, observations):
        preset = env.unwrapped.feature_presets["rbf"]
        return make_features(space=env.observation_space, **preset)(observations)

    centres = np.array([(a * math.pi / 4, b) for a in (-1, 0, 1) for b in (-1, 0, 1)])
    bumps = np.exp(-np.sum((centres - [1.0, -2.0]) ** 2, axis=1) / 2)
    assert_allclose(rows(gym.make("sketch_pe/InvertedPendulum-v0"), [[1, -2]]), [[*bumps, 1]])
    bumps = np.exp(-((np.linspace(0, 49, 10) - 20) ** 2) / (2 * 4**2))
    assert_allclose(rows(gym.make("sketch_pe/ChainWalk-v0", n_states=50), [20]), [[*bumps, 1]])
