"""LSPI's policies in the rest of the library, in files, and from the command line."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe
from sketch_pe.cli import main

FIXTURES = Path(__file__).parents[1] / "fixtures" / "policies-1"
CHAIN, LQR, PENDULUM = (f"sketch_pe/{each}-v0" for each in ("ChainWalk", "LQR", "InvertedPendulum"))


def test_a_greedy_policy_is_valued_like_any_other():
    env = gym.make(CHAIN, n_states=4)
    policy = spe.lspi(env, steps=2_000, seed=0).policy
    # RRLL, by symmetry: V(end) = 0.9(0.9V(middle) + 0.1V(end)), and V(middle) = V(end) + 1.
    exact = [8.1, 9.1, 9.1, 8.1]
    learned = spe.evaluate(env, policy, agent="lstd", features="one-hot", steps=5_000, seed=0)
    assert_allclose(learned.predict(range(4)), exact, atol=0.3)
    truth = spe.true_values(env, policy, states=range(4), n_rollouts=20, seed=0)
    assert_allclose(truth.values, exact, atol=0.6)
    options = {"agent": "lstd", "steps": 2_000, "n_states": 8, "n_rollouts": 2, "seed": 0}
    table = spe.compare(env, {"lspi": policy, "random": None}, **options)
    assert table["lspi"].monte_carlo > table["random"].monte_carlo + 2


def test_a_linear_policy_is_valued_like_any_other():
    env, policy = gym.make(LQR), spe.LinearPolicy(-0.6 * np.eye(3))
    options = {"agent": "lstd", "steps": 5_000, "n_states": 4, "n_rollouts": 8, "seed": 0}
    row = spe.compare(env, {"linear": policy}, **options)["linear"]
    exact = spe.true_values(env, policy, states=[[0, 0, 0]]).values[0]
    assert [row.value, row.monte_carlo] == pytest.approx([exact, exact], rel=0.15)


@pytest.mark.parametrize(
    ("made_for", "other"),
    [(CHAIN, "CartPole-v1"), (CHAIN, "FrozenLake-v1"), (PENDULUM, "PuddleWorld-v0"), (LQR, CHAIN)],
)
def test_a_policy_refuses_another_env(made_for, other):
    policy = spe.lspi(gym.make(made_for), steps=200, n_rollouts=0, seed=0).policy
    with pytest.raises(ValueError, match="the env that it was made for"):
        spe.evaluate(gym.make(other), policy, gamma=0.9)


@pytest.mark.parametrize("env_id", [PENDULUM, LQR])
def test_a_saved_policy_acts_as_before(env_id, tmp_path):
    env = gym.make(env_id)
    result = spe.lspi(env, steps=3_000, n_rollouts=0, seed=0)
    spe.save(tmp_path / "policy.npz", result)
    loaded = spe.load(tmp_path / "policy.npz")
    states = np.random.default_rng(0).normal(0, 0.5, (50, *env.observation_space.shape))
    assert_allclose([loaded(state) for state in states], result.policy.actions(states), rtol=1e-6)


def test_a_policy_on_a_users_features_needs_them_again(tmp_path):
    def own(batch):
        return np.eye(4)[batch]

    env, path = gym.make(CHAIN, n_states=4), tmp_path / "policy.npz"
    spe.save(path, spe.lspi(env, features=own, steps=500, seed=0).policy)
    assert_array_equal(spe.load(path, features=own).actions(range(4)), [1, 1, 0, 0])
    with pytest.raises(ValueError, match="Pass them again"):
        spe.load(path)


def test_version_1_files_still_open():
    # Actions 5, 6 and 7 on states 0 to 2, with Q = (1, s − 1)·weights, and 7 never tried.
    greedy = spe.load(FIXTURES / "greedy.npz")
    expected = [[1, -1.5, -np.inf], [0, 0.5, -np.inf], [-1, 2.5, -np.inf]]
    assert_allclose(greedy.q_values(range(3)), expected)
    assert [greedy(state) for state in range(3)] == [5, 6, 6]
    assert_allclose(spe.load(FIXTURES / "linear.npz")([2, 4]), [-0.5 * 2 + 2 * 4])


@pytest.mark.parametrize("gain", [[1, 2], [[np.nan]], "K", [[]]])
def test_a_gain_must_be_a_finite_matrix(gain):
    with pytest.raises(ValueError, match="gain"):
        spe.LinearPolicy(gain)


@pytest.fixture
def run(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["lspi", *map(str, arguments)])
        return stop.value.code, *capsys.readouterr()

    return run


def test_the_command_agrees_with_the_library(run, tmp_path):
    flags = ["--steps", 2_000, "--n-rollouts", 2, "--horizon", 50, "--agent", "lstd-l", "--k", 12]
    code, out, _ = run(CHAIN, *flags, "--json", "--out", tmp_path)
    options = {"agent": "lstd-l", "agent_kwargs": {"k": 12}, "n_rollouts": 2, "horizon": 50}
    expected, report = spe.lspi(gym.make(CHAIN), steps=2_000, seed=0, **options), json.loads(out)
    assert (code, report["status"]) == (0, expected.status)
    assert_allclose(report["returns"], expected.returns)
    table = np.loadtxt(tmp_path / "returns.csv", delimiter=",", skiprows=1)
    assert_allclose(table[:, 1], expected.returns)
    assert_array_equal(spe.load(tmp_path / "policy.npz").weights, expected.policy.weights)
    assert imread(tmp_path / "lspi.png").std() > 0


def test_the_command_says_why_it_ended(run, tmp_path):
    assert "Converged. Iteration" in run(LQR, "--steps", 20_000)[1]
    code, out, _ = run(LQR, "--steps", 2, "--out", tmp_path)
    assert (code, "Stopped." in out) == (0, True)
    assert_array_equal(spe.load(tmp_path / "policy.npz").gain, -0.21 * np.eye(3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Pendulum-v1", "--gamma", 0.9], "needs Discrete actions"),
        (["CartPole-v1"], "--gamma 0.99"),
        ([CHAIN, "--n-rollouts", 0], "--n-rollouts must be"),
    ],
)
def test_mistakes_take_one_line(run, arguments, message):
    code, out, error = run(*arguments)
    assert (code, out, error.count("\n")) == (1, "", 1)
    assert message in error
