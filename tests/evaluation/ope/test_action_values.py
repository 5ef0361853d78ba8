"""Scoring policies from a log, against values that are known exactly."""

import warnings
from pathlib import Path

import gymnasium as gym
import joblib
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from numpy.testing import assert_allclose

import sketch_pe as spe
from sketch_pe.evaluation.ope import parts
from tests.evaluation.ope.support import bandit, scored
from tests.support.lake import GAMMA, STATES, Table, exact_values, lake, nearly_best

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
FIXTURE = Path(__file__).parents[2] / "fixtures" / "logged-2" / "log-estimate.npz"


class Mdp:
    """Random, with 4 states and 3 actions. Episodes start in state 0, and are cut after 8 steps."""

    def __init__(self):
        rng = np.random.default_rng(0)
        self.moves, self.rewards = rng.dirichlet([0.5] * 4, (4, 3)), rng.normal(size=(4, 3))
        self.logger, self.target = (Table(rng.dirichlet([c] * 3, 4)) for c in (9, 1))

    def columns(self, episodes, seed):
        rng, state, rows = np.random.default_rng(seed), np.zeros(episodes, int), []
        for _ in range(8):
            action = (rng.random((episodes, 1)) > self.logger.table[state].cumsum(1)).sum(1)
            reached = (rng.random((episodes, 1)) > self.moves[state, action].cumsum(1)).sum(1)
            reward = self.rewards[state, action] + rng.normal(size=episodes)
            rows.append((state, action, reward, reached, self.logger.table[state, action]))
            state = reached
        names = ("observations", "actions", "rewards", "next_observations", "probabilities")
        columns = dict(zip(names, map(np.concatenate, zip(*rows, strict=True)), strict=True))
        return columns | {"episodes": np.tile(np.arange(episodes), 8)}

    def q(self, policy, moves=None, rewards=None):
        moves, rewards = (self.moves, self.rewards) if moves is None else (moves, rewards)
        onward = (moves[..., None] * policy.table).reshape(12, 12)
        return np.linalg.solve(np.eye(12) - GAMMA * onward, rewards.ravel()).reshape(4, 3)

    def value(self, policy):
        return self.q(policy)[0] @ policy.table[0]


MDP = Mdp()


def without(columns, name):
    return {key: value for key, value in columns.items() if key != name}


def test_on_a_table_the_values_are_those_of_the_logs_own_model():
    rows = without(MDP.columns(500, 0), "probabilities")
    result = spe.evaluate(spe.Log(**rows), MDP.target, gamma=GAMMA, seed=0)
    moves, rewards, pairs = (
        np.zeros((4, 3, 4)),
        np.zeros((4, 3)),
        (rows["observations"], rows["actions"]),
    )
    np.add.at(moves, (*pairs, rows["next_observations"]), 1)
    np.add.at(rewards, pairs, rows["rewards"])
    q = MDP.q(MDP.target, moves / moves.sum(2, keepdims=True), rewards / moves.sum(2))
    values = (q * MDP.target.table).sum(1)
    assert_allclose([[result.action_value(s, a) for a in range(3)] for s in range(4)], q, atol=0.03)
    assert_allclose(result.predict(range(4)), values, atol=0.03)
    assert result.start_value == pytest.approx(result.value(0), abs=1e-4)
    assert list(result.estimators) == ["lstd-q"]
    assert_allclose(result.features(range(4)) @ result.agent.weights, result.predict(range(4)))


def test_intervals_hold_the_truth_and_are_no_wider_than_they_must_be():
    policies, found = {"a": MDP.target, "b": MDP.logger}, []
    for seed in range(60):
        with warnings.catch_warnings(action="ignore"):
            results = spe.compare(spe.Log(**MDP.columns(100, seed)), policies, gamma=GAMMA, seed=0)
        found.append([(results["a"].value, *results["a"].interval), results.difference("a", "b")])
    truth = MDP.value(MDP.target) - np.array([0, MDP.value(MDP.logger)])
    value, low, high = np.moveaxis(found, 2, 0)
    assert (((low < truth) & (truth < high)).mean(axis=0) >= 0.88).all()
    assert ((high - low).mean(axis=0) < 1.4 * 2 * 1.96 * value.std(axis=0)).all()


def test_importance_sampling_stops_at_the_cut_and_the_others_go_on():
    near = Table((MDP.target.table + MDP.logger.table) / 2)
    found = spe.evaluate(spe.Log(**MDP.columns(3000, 1)), near, gamma=GAMMA).estimators
    step = GAMMA * np.einsum("sa,sat->st", near.table, MDP.moves)
    cut = sum(np.linalg.matrix_power(step, t) for t in range(8)) @ (near.table * MDP.rewards).sum(1)
    truths = {"lstd-q": MDP.value(near), "importance-sampling": cut[0]}
    for name, truth in (truths | {"doubly-robust": MDP.value(near)}).items():
        _, low, high = found[name]
        assert low < truth < high < low + 1


def test_a_random_policy_need_not_give_its_probabilities():
    log, target = spe.Log(**MDP.columns(300, 2)), Table(MDP.target.table)
    told, asked = (spe.evaluate(log, p, gamma=GAMMA) for p in (target, lambda s: target(s)))
    assert asked.start_value == pytest.approx(told.start_value, abs=0.1)


def test_a_live_env_takes_the_same_road():
    options = {"gamma": GAMMA, "steps": 20_000, "seed": 0}
    result = spe.evaluate(lake(), nearly_best(0), behaviour=nearly_best(0.5), **options)
    exact, (low, high) = exact_values(nearly_best(0)), result.interval
    assert low < exact[0] < high
    assert len(result.estimators) == 3
    seen = np.setdiff1d(STATES, [5, 7, 11, 12, 15])
    assert_allclose(result.predict(seen), exact[seen], atol=0.08)


def linear_log(steps=4000, gain=-0.5, noise=0.5):
    """x′ = 0.9x + u + w and r = −x² − u², under u = gain·x + noise. Every episode starts at 1."""
    rng, x, rows = np.random.default_rng(0), np.ones(steps // 10), []
    for _ in range(10):
        u = gain * x + noise * rng.normal(size=len(x))
        rows.append((x, u, -(x**2) - u**2, x := 0.9 * x + u + 0.1 * rng.normal(size=len(x))))
    x, u, reward, reached = (np.ravel(each, "F")[:, None] for each in zip(*rows, strict=True))
    return spe.Log(observations=x, actions=u, rewards=reward, next_observations=reached)


def linear_value(gain, noise=0.0):
    cost = (1 + gain**2) / (1 - GAMMA * (0.9 + gain) ** 2)
    return -cost - (noise**2 + GAMMA * cost * (0.01 + noise**2)) / (1 - GAMMA)


@pytest.mark.parametrize("noise", [0, 0.3])
def test_continuous_actions_of_a_fixed_or_a_random_policy(noise):
    def policy(x):
        return -0.7 * x + noise * np.random.normal()  # noqa: NPY002

    result = spe.evaluate(linear_log(), policy, gamma=GAMMA, seed=0)
    truth, (low, high) = linear_value(-0.7, noise), result.interval
    assert low < truth < high < low + 0.6
    assert result.value([1.0]) == pytest.approx(truth, rel=0.05)


def test_given_features_that_hold_q_give_the_exact_value():
    def powers(x):
        return 1000 * np.hstack([x**0, x, x**2])

    result = spe.evaluate(linear_log(), lambda x: -0.7 * x, gamma=GAMMA, features=powers)
    assert result.start_value == pytest.approx(linear_value(-0.7), rel=0.03)
    assert result.features(np.ones((1, 1))) @ result.agent.weights == pytest.approx(
        result.value([1])
    )


@pytest.mark.parametrize(
    ("log", "gain"), [({}, 0.6), ({"noise": 0}, -0.2)], ids=["unstable", "no exploration"]
)
def test_a_policy_that_the_log_cannot_answer_for_has_a_problem(log, gain):
    with pytest.warns(RuntimeWarning):
        assert spe.evaluate(linear_log(**log), lambda x: gain * x, gamma=GAMMA, seed=0).problem


def test_given_features_that_cannot_hold_q_have_a_problem():
    with pytest.warns(RuntimeWarning, match="These features give"):
        spe.evaluate(linear_log(), lambda x: -0.7 * x, gamma=GAMMA, features=np.tanh, seed=0)


def test_the_dimensions_of_a_multi_discrete_action_may_interact():
    actions = np.random.default_rng(0).integers(2, size=(400, 2))
    log = bandit(actions, actions[:, 0] ^ actions[:, 1])
    found = [spe.evaluate(log, lambda _, a=a: a, gamma=1).start_value for a in ([1, 1], [0, 1])]
    assert found == pytest.approx([0, 1], abs=0.01)


def test_a_reward_need_not_be_quadratic_in_the_action():
    actions = np.random.default_rng(0).uniform(-2, 2, 2000)
    result = spe.evaluate(bandit(actions, np.sin(2 * actions)), lambda _: 0.8, gamma=1)
    assert result.start_value == pytest.approx(np.sin(1.6), abs=0.1)


def test_a_policy_may_give_a_label():
    log = bandit(["wait", "act"] * 50, [1, 3] * 50)
    for action, value in ("wait", 1), ("act", 3):
        result = spe.evaluate(log, lambda _, a=action: a, gamma=1)
        assert result.start_value == pytest.approx(value, abs=0.01)
        assert result.interval[0] < value < result.interval[1]
    with pytest.raises(ValueError, match=r"one of \['act', 'wait'\], not 'flee'"):
        result.action_value(0, "flee")


@pytest.mark.parametrize(
    ("actions", "spaces", "policy", "share"),
    [
        (["a"], {}, lambda _: "b", "100%"),
        ([0], {}, lambda _: 1, "100%"),
        ([0], {}, Table([[0.96, 0.04]]), "4%"),
        ([0], {"action_space": Discrete(2)}, Table([[0.995, 0.005]]), "0.5%"),
    ],
)
def test_an_action_that_was_never_tried_is_a_problem(actions, spaces, policy, share):
    with pytest.warns(RuntimeWarning, match=f"{share} of the policy's steps .* log never does"):
        spe.evaluate(bandit(actions * 100, np.ones(100), **spaces), policy, gamma=0.9)


def test_an_action_that_was_tried_only_elsewhere_is_a_problem():
    states = np.arange(200) % 2
    log = spe.Log(observations=states, actions=states, rewards=states)
    with pytest.warns(RuntimeWarning, match="hardly holds at that state"):
        spe.evaluate(log, lambda _: 0, gamma=0.5)


def test_where_states_look_alike_the_estimators_disagree():
    """The first action is paid ±1 two steps later, through states that cannot be told apart."""
    actions = np.random.default_rng(0).integers(2, size=(2000, 3))
    rewards, states = np.outer(2 * actions[:, 0] - 1, [0, 0, 1]), np.tile([0, 1, 2], 2000)
    rows = {"observations": states, "actions": actions.ravel(), "rewards": rewards.ravel()}
    log = spe.Log(**rows, terminations=states == 2, probabilities=np.full(6000, 0.5), history=0)
    with pytest.warns(RuntimeWarning, match="estimators disagree"):
        found = spe.evaluate(log, Table([[0.1, 0.9]] * 3), gamma=1).estimators
    assert found["lstd-q"][0] == pytest.approx(0, abs=0.1)
    assert found["doubly-robust"][0] == pytest.approx(0.8, abs=0.05)


def test_an_episodic_return_stops_at_the_time_limit():
    options = {"episodic": True, "gamma": None}
    assert scored(bandit([0] * 99, [2] * 99), lambda _: 0, **options).gamma == 1
    assert scored(spe.Log(**MDP.columns(9, 0)), MDP.target, **options).horizon == 8
    env, policy = lake(max_episode_steps=20), nearly_best(0)
    played = spe.compare(env, {"": policy}, episodic=True, steps=20_000, seed=0)[""]
    result = scored(env, policy, behaviour=nearly_best(0.5), steps=20_000, **options)
    assert result.start_value == pytest.approx(played.value, abs=0.05)


@pytest.mark.parametrize("agent", ["lstd", "lstd-l", "atd-l"])
def test_a_named_learner_runs_on_states_and_actions(agent):
    log = spe.Log(**without(MDP.columns(3000, 0), "probabilities"))
    result = scored(log, MDP.target, GAMMA, agent=agent)
    assert (result.agent.name, list(result.estimators)) == (agent, [agent, "lstd-q"])
    assert result.start_value == pytest.approx(MDP.value(MDP.target), rel=0.15)
    assert result.interval[0] < MDP.value(MDP.target) < result.interval[1]
    assert result.value(0) == pytest.approx(result.start_value, abs=1e-4)


def test_an_instance_must_take_the_features_of_states_and_actions():
    log = bandit([0, 1] * 50, [1, 3] * 50)
    with pytest.raises(ValueError, match="takes 1 features, but states and actions have 6"):
        spe.evaluate(log, lambda _: 1, gamma=1, agent=spe.LSTD(1))
    result = spe.evaluate(
        log, lambda _: 1, gamma=1, agent=(agent := spe.LSTD(6, xi=1000, lambda_=0))
    )
    assert (result.agent, result.start_value) == (agent, pytest.approx(3, abs=0.01))


def test_a_learner_that_is_far_from_the_exact_solution_has_a_problem():
    log = bandit([0, 1] * 50, [1, 3] * 50)
    with pytest.warns(RuntimeWarning, match="td gives .* exact solution is 3"):
        spe.evaluate(log, lambda _: 1, gamma=1, agent="td", agent_kwargs={"alpha": 1e-4})


@pytest.mark.parametrize("backend", ["threading", "dask"])
def test_workers_give_the_result_of_one_pass(backend, monkeypatch):
    def result():
        return spe.evaluate(linear_log(1000), lambda x: -0.6 * x, gamma=GAMMA, seed=0)

    whole = result()
    monkeypatch.setattr(parts, "PART_STEPS", 100)
    if backend == "threading":
        with joblib.parallel_config(backend, n_jobs=2):
            spread = result()
    else:
        from distributed import Client, get_task_stream

        cluster = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
        with Client(host="127.0.0.1", **cluster), get_task_stream() as tasks:  # noqa: SIM117
            with joblib.parallel_config(backend):
                spread = result()
        assert len(tasks.data) >= 20
        assert len({task["worker"] for task in tasks.data}) == 2
    assert spread.start_value == pytest.approx(whole.start_value, rel=1e-3)
    assert spread.interval == pytest.approx(whole.interval, rel=1e-2)


@pytest.mark.parametrize("agent", [None, "lstd-l"])
def test_a_result_is_saved_whole_and_drawn(agent, tmp_path):
    env, options = gym.make("PuddleWorld-v0"), {"agent": agent, "steps": 500, "seed": 0}
    with pytest.warns(RuntimeWarning, match="hardly holds"):
        result = spe.evaluate(
            env, lambda _: 1, behaviour=lambda at: int(at[0] * 999) % 4, **options
        )
    spe.save(tmp_path / "result.npz", result)
    loaded, at = spe.load(tmp_path / "result.npz"), [0.2, 0.4]
    for name in (
        "start_value",
        "interval",
        "problem",
        "estimators",
        "effective_sample_size",
        "steps",
    ):
        assert getattr(loaded, name) == getattr(result, name)
    assert (loaded.value(at), loaded.action_value(at, 2)) == (
        result.value(at),
        result.action_value(at, 2),
    )
    assert_allclose(loaded.agent.weights, result.agent.weights)
    shown, kept = (len(one.plot().axes[1].collections[0].get_offsets()) for one in (result, loaded))
    assert shown == 500 > kept > 10


def test_a_version_1_result_opens():
    """It scored "act", from 50 pulls each of "wait", which pays 1, and "act", which pays 3."""
    result = spe.load(FIXTURE)
    values = [result.start_value, result.value(0), result.action_value(0, "wait")]
    assert values == pytest.approx([3, 3, 1], abs=0.01)
    assert (result.problem, len(result.estimators)) == (None, 3)
