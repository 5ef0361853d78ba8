"""Scoring one policy from the steps of another."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_allclose
from scipy import sparse

import sketch_pe as spe
from sketch_pe.agents import make_agent
from tests.support.lake import BEST, GAMMA, STATES, Table, exact_values, lake, nearly_best

BAIRD = np.column_stack([np.diag([2.0] * 6 + [1]), [1] * 6 + [2]])
BAIRD_START = [1, 1, 1, 1, 1, 1, 10, 1]


def baird(steps, reward=0.0, layout=np.array):
    """The target always goes to the last state. The behaviour goes to any, so ρ is 7 or 0."""
    states = np.random.default_rng(0).integers(7, size=steps + 1)
    rows = layout(BAIRD[states])
    return spe.Transitions(rows[:-1], reward, 0.99, rows[1:], rho=7.0 * (states[1:] == 6))


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_on_bairds_counterexample_td_diverges_and_says_so(layout):
    agent = spe.TD(8, alpha=0.01, lambda_=0, initial_weights=BAIRD_START)
    with pytest.raises(spe.DivergenceError, match=r"diverged.*Off-policy.*tdc"):
        agent.update(baird(10_000, layout=layout))
    with pytest.raises(spe.DivergenceError):
        agent.predict(BAIRD)


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
@pytest.mark.parametrize("sizes", [{"alpha": 0.005, "beta": 0.05}, {}], ids=["given", "default"])
def test_on_bairds_counterexample_tdc_stays_bounded(sizes, layout):
    agent = spe.TDC(8, lambda_=0, initial_weights=BAIRD_START, **sizes)
    agent.update(baird(50_000, layout=layout))
    # The true values are 0, and the first estimates are 3 and 12.
    assert abs(agent.predict(BAIRD)).max() < 3


def test_on_bairds_counterexample_with_rewards_lstd_finds_the_values():
    agent = spe.LSTD(8, lambda_=0, xi=1e6)
    agent.update(baird(2_000, reward=1.0))
    assert_allclose(agent.predict(BAIRD), 100, rtol=1e-4)


@pytest.mark.parametrize("agent", ["lstd", "atd-l"])
def test_estimates_approach_the_targets_exact_values_on_frozen_lake(agent):
    target = nearly_best(0)

    def error(steps):
        options = {"gamma": GAMMA, "steps": steps, "agent": agent, "seed": 0}
        result = spe.evaluate(lake(), target, behaviour=nearly_best(0.5), **options)
        return np.linalg.norm(result.predict(STATES) - exact_values(target))

    gap = np.linalg.norm(exact_values(target) - exact_values(nearly_best(0.5)))
    assert error(40_000) < min(gap / 4, error(1_000) / 2)


class Bandit(gym.Env):
    """One step, whose reward is the action: −1, 0 or 1."""

    observation_space, action_space = Discrete(1), Discrete(3, start=-1)

    def __init__(self):
        self.taken = []

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.taken.append(int(action) + 1)
        return 0, float(action), True, False, {}


class Pulls(Table):
    def __init__(self, *probabilities):
        super().__init__([probabilities])

    def __call__(self, state):
        return super().__call__(state) - 1


def pulled(target, behaviour, env=None, **options):
    options = {"gamma": 0.9, "steps": 1000, "agent": "lstd"} | options
    return spe.evaluate(env or Bandit(), target, behaviour=behaviour, **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_value_and_effective_size_are_those_of_weighted_importance_sampling(mode, tmp_path):
    bandit, target, behaviour = Bandit(), Pulls(0.1, 0.2, 0.7), Pulls(0.5, 0.3, 0.2)
    env = bandit if mode is None else SyncVectorEnv([lambda: bandit] * 2, autoreset_mode=mode)
    result = pulled(target, behaviour, env, agent_kwargs={"xi": 1e12})
    taken = np.array(bandit.taken)
    rho = target.table[0, taken] / behaviour.table[0, taken]
    assert result.value(0) == pytest.approx(np.average(taken - 1, weights=rho))
    assert result.effective_sample_size == pytest.approx(rho.sum() ** 2 / (rho @ rho))
    spe.save(tmp_path / "result.npz", result)
    assert spe.load(tmp_path / "result.npz").effective_sample_size == result.effective_sample_size


@pytest.mark.filterwarnings("error")
def test_a_target_with_no_probabilities_is_asked_for_its_actions():
    options = {"behaviour": nearly_best(0.5), "gamma": GAMMA, "steps": 1500, "seed": 0}
    told = spe.evaluate(lake(), nearly_best(0), **options)
    asked = spe.evaluate(lake(), lambda s: BEST[s], **options | {"behaviour": nearly_best(0.5)})
    assert told.agent.weights.any()
    assert_allclose(asked.agent.weights, told.agent.weights)
    random = Table([[0.1, 0.2, 0.7]], seed=1)
    value = pulled(lambda state: random(state) - 1, Pulls(0.3, 0.3, 0.4), steps=4000).value(0)
    assert value == pytest.approx(0.6, abs=0.07)


@pytest.mark.filterwarnings("ignore:These steps fix")
def test_on_a_policys_own_steps_every_step_counts_and_traces_stay_on():
    own = pulled(Pulls(0.5, 0.3, 0.2), None, steps=20)
    assert (own.effective_sample_size, own.agent.lambda_) == (20, spe.LSTD(1).lambda_)


def test_traces_are_off_unless_asked_for():
    policies = Pulls(0.1, 0.2, 0.7), Pulls(0.3, 0.3, 0.4)
    for agent in ("ATD_L", "tdc", "brm"):
        assert pulled(*policies, agent=agent, steps=300).agent.lambda_ == 0
    assert pulled(*policies, agent_kwargs={"lambda_": 0.5}, steps=300).agent.lambda_ == 0.5


@pytest.mark.parametrize("agent", ["td", "tdc", "atd-l"])
def test_default_step_sizes_allow_for_large_ratios(agent):
    learner = make_agent(agent, 1, lambda_=0)
    rho = np.tile([500.0] + [0.0] * 499, 200)
    learner.update(
        spe.Transitions(np.ones((len(rho), 1)), 1.0, 0.0, np.ones((len(rho), 1)), rho=rho)
    )
    assert learner.weights[0] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("behaviour", "steps", "message"),
    [
        (Pulls(0.3, 0.3, 0.4), 100, "effective sample size is only"),
        (Pulls(0.49, 0.48, 0.03), 5000, r"effective sample size is only 1\d\d, from 5,000"),
        (Pulls(0.5, 0.5, 0.0), 200, "effective sample size is only 0,"),
    ],
)
def test_a_small_effective_sample_is_warned_of(behaviour, steps, message):
    with pytest.warns(RuntimeWarning, match=message):
        pulled(Pulls(0, 0, 1), behaviour, steps=steps)


def test_actions_that_the_behaviour_never_takes_are_warned_of():
    with pytest.warns(RuntimeWarning, match="about 40% of the policy's actions"):
        result = pulled(Pulls(0.3, 0.3, 0.4), Pulls(0.5, 0.5, 0))
    assert result.effective_sample_size == pytest.approx(1000)


def claiming(*probabilities):
    """Always takes the last action, whatever it says."""
    policy = Pulls(0, 0, 1)
    policy.table = np.array([probabilities])
    return policy


@pytest.mark.parametrize(
    ("target", "behaviour", "message"),
    [
        (Pulls(0, 0, 1), claiming(0.5, 0.5, 0), "probability of the action at step 0 is 0.0"),
        (Pulls(0, 0, 1), claiming(0.5, 0.5, 1e-320), "at step 0 is 1e-320"),
        (claiming(1, 0.5, -0.5), Pulls(0, 0, 1), "target probabilities at step 0"),
        (claiming(0, 0, np.nan), Pulls(0, 0, 1), "target probabilities at step 0 is .*nan"),
        (claiming(1, 1, 1), Pulls(0, 0, 1), "sum to 1"),
        (claiming(0.5, 0.5), Pulls(0, 0, 1), r"shape \(1000, 2\), not \(1000, 3\)"),
        (lambda _: 2, Pulls(0, 0, 1), "target's action at step 0 is 2"),
        (42, Pulls(0, 0, 1), "A policy is a function"),
    ],
)
def test_a_bad_policy_is_named_and_the_agent_learns_nothing(target, behaviour, message):
    agent = spe.LSTD(1)
    with pytest.raises(ValueError, match=message):
        pulled(target, behaviour, agent=agent)
    assert agent.weights == 0


@pytest.mark.parametrize("rho", [-0.1, np.nan, np.inf])
def test_a_bad_ratio_is_named_by_its_row(rho):
    with pytest.raises(ValueError, match=f"rho .*{rho} in row 2"):
        spe.Transitions(np.eye(3), 0.0, 0.9, np.eye(3), rho=[1, 0, rho])


def test_a_built_in_policy_cannot_weigh_changed_observations():
    env = gym.wrappers.RescaleObservation(gym.make("PuddleWorld-v0"), np.float32(-1), np.float32(1))
    with pytest.raises(ValueError, match="raw observations"):
        spe.evaluate(env, lambda _: 0, behaviour=spe.behaviour_policy(env), agent="lstd")
