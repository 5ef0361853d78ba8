"""`lspi`: known optimal policies, what it reports, and what it refuses."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from gymnasium.wrappers import TransformAction, TransformReward
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe
from benchmarks.control import chain_mistakes, excess_cost, fresh_return, pendulum_policy
from sketch_pe.control.linear import exploring
from sketch_pe.control.samples import gather
from sketch_pe.features import FEATURES

CART = {"A": [[1, 0.1], [0, 1]], "B": [[0], [0.1]], "Q": np.eye(2), "R": 0.1}


def chain(n_states=20, **options):
    return gym.make("sketch_pe/ChainWalk-v0", n_states=n_states, **options)


def lqr(**options):
    return gym.make("sketch_pe/LQR-v0", **options)


class Untouchable(gym.Wrapper):
    def step(self, action):
        raise AssertionError("The mistake was found only after collecting had begun.")


def test_a_table_gives_the_optimal_q_function():
    env = gym.make("FrozenLake-v1", is_slippery=False)
    result = spe.lspi(env, lambda _: env.action_space.sample(), gamma=0.9, steps=20_000, seed=0)
    q, model = np.zeros((16, 4)), env.unwrapped.P
    for _ in range(16):
        for state, action in np.ndindex(q.shape):
            _, reached, reward, ended = model[state][action][0]
            q[state, action] = reward + (0 if ended else 0.9 * q[reached].max())
    assert (result.status, result.rollout_steps) == ("converged", 0)
    assert_allclose(result.policy.q_values(range(16)), q, atol=1e-5)


def test_one_iteration_is_lstdq_for_the_initial_policy():
    options = {"features": "one-hot", "steps": 100_000, "max_iterations": 1, "seed": 0}
    result = spe.lspi(chain(4), initial_policy=lambda _: 1, **options)
    left, right = np.eye(4)[[0, 0, 1, 2]], np.eye(4)[[1, 2, 3, 3]]
    moves, reward = np.array([0.9 * left + 0.1 * right, 0.1 * left + 0.9 * right]), [0, 1, 1, 0]
    values = np.linalg.solve(np.eye(4) - 0.9 * moves[1], reward)
    assert_allclose(result.policy.weights.T, reward + 0.9 * moves @ values, atol=0.1)
    assert (result.status, result.iterations) == ("stopped", 1)
    assert "max_iterations=1" in result.reason


@pytest.mark.parametrize(("n_states", "allowed", "least"), [(4, 0, 14), (20, 0, 10), (50, 4, 12)])
def test_the_published_chain_policies(n_states, allowed, least):
    assert sum(chain_mistakes(n_states, seed) <= allowed for seed in range(20)) >= least


def test_the_pendulum_balances():
    env = gym.make("sketch_pe/InvertedPendulum-v0")
    assert sum(fresh_return(env, pendulum_policy(1_000, seed), 1) == 0 for seed in range(5)) >= 4


@pytest.mark.parametrize(
    ("env_id", "least"),
    [("MountainCar-v0", -110), ("CartPole-v1", 475), ("Taxi-v4", 7), ("PuddleWorld-v0", -35)],
)
def test_defaults_solve_it(env_id, least):
    env = gym.make(env_id)
    result = spe.lspi(env, gamma=0.99, steps=50_000, seed=2)
    assert fresh_return(env, result.policy, 300 if abs(least) < 100 else 30) >= least


@pytest.mark.parametrize(
    ("options", "n_rounds"), [({}, 3), ({"features": "rbf"}, 1), ({"policy": lambda _: 0}, 1)]
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_only_the_defaults_collect_again_and_the_steps_are_shared_out(options, n_rounds):
    class Counted(gym.Wrapper):
        steps = seeds = 0

        def reset(self, *, seed=None, options=None):
            self.seeds += seed is not None
            return super().reset(seed=seed)

        def step(self, action):
            self.steps += 1
            return super().step(action)

    env = Counted(gym.make("FrozenLake-v1"))
    spe.lspi(env, gamma=0.9, steps=6_002, n_rollouts=0, seed=0, **options)
    assert (env.steps, env.seeds) == (6_002, n_rounds)


def test_minimise_avoids_the_rewards_and_reports_them_as_they_are():
    result = spe.lspi(chain(4), minimise=True, steps=2_000, n_rollouts=5, horizon=100, seed=0)
    assert_array_equal(result.policy.actions(range(4)), [0, 0, 1, 1])
    assert 0 < result.returns[-1] < 20


@pytest.mark.parametrize("agent", ["lstd-l", "LSTD_P", "lstd-krylov"])
def test_other_learners_find_the_same_policy(agent):
    exact, other = (spe.lspi(chain(), steps=5_000, agent=a, seed=0) for a in ("lstd", agent))
    assert_array_equal(other.policy.actions(range(20)), exact.policy.actions(range(20)))


@pytest.mark.parametrize("kind", FEATURES)
def test_every_kind_of_features_learns_to_walk_to_the_reward(kind):
    # Two states, which even a quadratic tells apart.
    space = chain(2).observation_space
    small = {"tiled-rbf": spe.TiledRBF, "random-fourier": spe.RandomFourier}
    options = {"tiled-rbf": {"tilings": 2, "tiles": 2}, "random-fourier": {"n_features": 8}}
    features = small[kind](space, **options[kind]) if kind in small else kind
    result = spe.lspi(chain(2, rewarded=[1]), features=features, steps=1_000, seed=0)
    assert_array_equal(result.policy.actions([0, 1]), [1, 1])


def test_states_are_encoded_once_and_duplicate_features_do_no_harm():
    sizes = []

    def twice(batch):
        sizes.append(len(batch))
        return np.tile(np.eye(4)[batch], 2)

    twice.n_features = 8
    result = spe.lspi(chain(4), features=twice, agent_kwargs={"xi": 1e30}, steps=900, seed=0)
    assert (sum(sizes), result.status) == (901, "converged")
    assert_array_equal(result.policy.actions(range(4)), [1, 1, 0, 0])


def test_tuple_observations_and_actions_that_start_elsewhere():
    env = TransformAction(gym.make("Blackjack-v1"), lambda action: action - 5, Discrete(2, start=5))
    policy = spe.lspi(env, gamma=1, steps=5_000, n_rollouts=0, seed=0).policy
    assert policy((20, 10, 0)) == 5
    assert_array_equal(policy.probabilities([(20, 10, 0)]), [[1, 0]])


def test_an_action_never_tried_is_never_taken():
    env = TransformReward(chain(4), lambda reward: reward - 2)
    with pytest.warns(RuntimeWarning, match=r"No sample takes the actions \[0\]"):
        policy = spe.lspi(env, lambda _: 1, steps=300, seed=0).policy
    assert np.isfinite(policy.weights).all()
    assert [policy(state) for state in range(4)] == policy.actions(range(4)).tolist() == [1] * 4


def test_a_run_that_does_not_converge_returns_its_best_policy():
    options = {"gamma": 0.99, "steps": 3_000, "max_iterations": 4, "horizon": 60, "seed": 3}
    result = spe.lspi(gym.make("CartPole-v1"), features="polynomial", n_rollouts=3, **options)
    assert result.status == "stopped"
    assert result.returns[result.policies.index(result.policy)] == max(result.returns)
    assert result.returns[-1] < max(result.returns)
    assert result.rollout_steps == pytest.approx(3 * result.returns.sum())
    untested = spe.lspi(gym.make("CartPole-v1"), features="polynomial", n_rollouts=0, **options)
    assert untested.rollout_steps == 0
    assert_array_equal(untested.policy.weights, result.policies[-1].weights)


@pytest.mark.parametrize("system", [{}, CART, CART | {"sigma": 1e-4}, CART | {"sigma": 0}])
def test_lqr_reaches_the_riccati_optimum(system):
    env = lqr(**system)
    result = spe.lspi(env, seed=0)
    assert result.status == "converged"
    assert -1e-9 < excess_cost(env, result.policy) < 0.005
    start = np.zeros((1, len(env.unwrapped.A)))
    assert result.returns[-1] == spe.true_values(env, result.policy, states=start).values[0]


def test_exploring_lqr_is_the_same_compiled_or_stepped():
    env = lqr(**CART)
    compiled, stepped = (
        gather(each, exploring(env.unwrapped, 1_500, 0), 1_500, 0, lambda _: None)
        for each in (env, gym.Wrapper(env))
    )
    assert_allclose(compiled.actions, stepped.actions, atol=1e-3)
    noise = compiled.actions - compiled.observations[compiled.source] @ env.unwrapped.gain.T
    assert 0.1 * noise.std() == pytest.approx(1, abs=0.06)


def test_a_gain_that_loses_stability_stops_the_loop_with_the_one_before():
    env = lqr()
    results = [spe.lspi(env, steps=60, seed=seed) for seed in range(30)]
    lost = [each for each in results if "lost stability" in each.reason]
    assert any("does not stabilise" in each.reason for each in lost)
    assert {bool(each.policies) for each in lost} == {False, True}
    for each in lost:
        assert each.status == "stopped"
        before = each.policies[-1].gain if each.policies else env.unwrapped.gain
        assert_array_equal(each.policy.gain, before)
        assert np.isfinite(excess_cost(env, each.policy))


def test_lqr_samples_with_no_exploration_leave_the_gain_alone():
    policy = spe.LinearPolicy(-0.5 * np.eye(3))
    result = spe.lspi(lqr(), policy, steps=500, seed=0)
    assert (result.status, "Add noise" in result.reason) == ("stopped", True)
    assert_array_equal(result.policy.gain, policy.gain)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agent": "td"}, "Unknown least-squares agent 'td'"),
        ({"agent_kwargs": {"lambda_": 0.5}}, "LSPI has no traces"),
        ({"agent_kwargs": {"k": 5}}, "Unknown lstd option 'k'"),
        ({"agent_kwargs": {"xi": 0}}, "xi must be"),
        ({"agent_kwargs": 3}, "agent_kwargs must be a dict"),
        ({"agent": "lstd-l", "agent_kwargs": {"sketch": np.eye(5)}}, "sketch has shape"),
        ({"features": "tyles"}, "Did you mean 'tiles'"),
        ({"gamma": 2}, "gamma must be"),
        ({"steps": 0}, "steps must be"),
        ({"steps": 1e13}, "Use fewer steps"),
        ({"max_iterations": 0}, "max_iterations must be"),
        ({"n_rollouts": -1}, "n_rollouts must be"),
        ({"horizon": 0}, "horizon must be"),
        ({"initial_policy": 3}, "A policy is a function"),
        ({"features": spe.RBF(Discrete(20), centres=10**5), "steps": 9}, "lstd-krylov or lstd-l"),
    ],
)
def test_bad_options_are_refused_before_any_step(options, message, monkeypatch):
    monkeypatch.setenv("SKETCH_PE_MAX_GIB", "4")
    with pytest.raises(ValueError, match=message):
        spe.lspi(Untouchable(chain()), **options)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (lambda: gym.make("Pendulum-v1"), {"gamma": 0.9}, "needs Discrete actions"),
        (lambda: TransformReward(lqr(), abs), {}, "no wrapper that changes it"),
        (lambda: gym.make("CartPole-v1"), {}, "Pass gamma"),
        (lambda: gym.make_vec("CartPole-v1", 2), {"gamma": 0.9}, "one Gymnasium env"),
        (lambda: spe.FeatureObservation(chain(), spe.OneHot(Discrete(20))), {}, "encodes states"),
        (chain, {"initial_policy": lambda _: 2, "steps": 9}, "policy's action at step 0 is 2"),
        (lqr, {"features": "rbf"}, "leave out features"),
        (lqr, {"gamma": 1}, "gamma below 1"),
        (lqr, {"initial_policy": abs}, "must be a LinearPolicy"),
        (lqr, {"initial_policy": spe.LinearPolicy(np.eye(3))}, "does not stabilise"),
        (lqr, {"policy": spe.LinearPolicy(np.eye(2))}, "shape|vectors of 2"),
    ],
)
def test_unsuitable_envs_and_policies_are_refused(env, options, message):
    with pytest.raises(ValueError, match=message):
        spe.lspi(env(), **options)


class Trap(gym.Env):
    """Every step of a corridor costs 1. Action 1 moves on, and is all that is tried in state 0."""

    observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return 0, {}

    def step(self, action):
        self.state += int(action)
        return self.state, -1.0, self.state == 2, False, {}


def in_the_trap(**options):
    rng = np.random.default_rng(0)
    options |= {"gamma": 0.9, "steps": 500, "horizon": 50, "seed": 0}
    return spe.lspi(Trap(), lambda state: 1 if state == 0 else int(rng.integers(2)), **options)


def test_an_untried_pair_does_not_lure_the_default_table():
    result = in_the_trap()
    assert (result.problem, result.policy.actions([0, 1]).tolist()) == (None, [1, 1])
    assert result.policy.q_values([0]).max() == pytest.approx(-1.9, abs=1e-3)


def test_a_q_that_the_policy_does_not_earn_is_a_problem():
    # The plain table leaves the untried pair at 0, and taking it forever earns −(1 − 0.9⁵⁰)/0.1.
    with pytest.warns(RuntimeWarning, match="Q predicts 0 .* earned -9.948"):
        result = in_the_trap(features="one-hot")
    assert result.status == "converged"
    assert result.problem in repr(result)
