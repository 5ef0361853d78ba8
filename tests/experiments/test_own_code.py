"""Sweeps of a user's own env, policies, features and learner."""

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sketch_pe as spe
from tests.support.studies import BOYAN, read_csv, sweep, write_own_study

pytestmark = pytest.mark.usefixtures("own_folder", "no_plots")


def test_the_users_td_gives_what_ours_does(tmp_path):
    mine, ours = sweep(write_own_study(tmp_path)).summary
    assert (mine["label"], mine["agent"], mine["env"]) == ("MyTD", "mine:MyTD", "mine:Walk(size=5)")
    assert mine["stepSize"] == ours["alpha"]
    assert_allclose(mine["mean_rmse"], ours["mean_rmse"], rtol=1e-6)
    assert mine["final_rmse"] < mine["mean_rmse"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_row_in_a_foreign_env_is_what_evaluate_gives(tmp_path):
    def stick_on_18(observation):
        return int(observation[0] < 18)

    env, sizes = gym.make("Blackjack-v1", sab=False), {"n_states": 6, "n_rollouts": 2}
    study = {"policy": stick_on_18, "gamma": 1, "runs": 1, "steps": 200, "checkpoints": 1} | sizes
    study["agent"] = ["lstd", "auto"]
    sweep(study | {"env": "Blackjack-v1", "env_kwargs": {"sab": False}}, "id")
    sweep(study | {"env": env, "agent": "lstd"}, "object")
    truth = spe.true_values(env, stick_on_18, gamma=1, seed=0, **sizes)
    rows = read_csv(tmp_path / "id/study.csv") + read_csv(tmp_path / "object/study.csv")
    assert len(rows) == 3
    for row in rows:
        options = {"gamma": 1, "steps": 200, "agent": row["agent"], "seed": int(row["seed"])}
        wanted = truth.rmse(spe.evaluate(env, stick_on_18, **options))
        assert_allclose(float(row["final_rmse"]), wanted, rtol=1e-5)


def test_a_built_learner_and_feature_map_start_each_run_afresh():
    features, learner = spe.OneHot(gym.spaces.Discrete(13)), spe.TD(13, alpha=0.1)
    agents = [learner, {"name": spe.TD, "alpha": 0.1}]
    built, named = sweep(BOYAN | {"runs": 3, "features": features, "agent": agents}).summary
    assert_allclose(built["mean_rmse"], named["mean_rmse"], rtol=1e-6)
    assert not learner.weights.any()


def test_a_policys_own_generator_differs_between_runs_and_is_left_alone():
    class Coin:
        def __init__(self):
            self.rng = np.random.default_rng(0)

        def __call__(self, _):
            return int(self.rng.integers(4))

    # The cliff is deterministic, so only the policy's draws can tell runs apart.
    coin, cliff = Coin(), {"env": "CliffWalking-v1", "gamma": 0.5, "n_states": 3, "n_rollouts": 2}
    (row,) = sweep(BOYAN | cliff | {"policy": coin, "runs": 3}).summary
    assert row["mean_rmse_stderr"] > 0
    assert coin.rng.random() == np.random.default_rng(0).random()


SHARED = np.random.default_rng(0)


class Payer(gym.Env):
    """Pays what `draw` gives, and ends."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.draw(), True, False, {}


class OwnNoise(Payer):
    def __init__(self):
        self.draw = np.random.default_rng(0).normal


class ModulesNoise(Payer):
    def draw(self):
        return SHARED.normal()


class DrawnOnce(Payer):
    def __init__(self):
        self.pay = SHARED.normal()

    def draw(self):
        return self.pay


PAYING = BOYAN | {"policy": "random", "gamma": 0.5, "n_states": 1, "agent": "lstd", "steps": 100}


@pytest.mark.parametrize("env", [OwnNoise, ModulesNoise])
def test_an_envs_own_generator_gives_independent_runs_that_the_seed_repeats(env):
    study = PAYING | {"env": env, "runs": 30, "n_rollouts": 2000, "checkpoints": 1}
    (row,), (again,) = (sweep(study, out).summary for out in ("one", "other"))
    # The error is |z|/√100, whose deviation is √(1 − 2/π)/10.
    expected = np.sqrt(1 - 2 / np.pi) / 10 / np.sqrt(30)
    assert row["final_rmse_stderr"] == pytest.approx(expected, rel=0.4)
    assert again["final_rmse"] == row["final_rmse"]


def test_an_env_that_is_made_anew_as_another_problem_is_refused():
    with pytest.raises(ValueError, match="different problem each time"):
        sweep(PAYING | {"env": DrawnOnce, "n_rollouts": 2})
    (row,) = sweep(PAYING | {"env": (made := DrawnOnce()), "n_rollouts": 2}).summary
    assert row["final_rmse"] < abs(made.pay) / 50


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("env_id", ["LunarLander-v3", "Hopper-v5"])
def test_a_simulator_gives_the_same_by_its_id_as_when_it_is_made(env_id):
    study = PAYING | {"agent": "td", "n_states": 2, "n_rollouts": 2, "steps": 50}
    (named,), (made,) = (sweep(study | {"env": env}).summary for env in (env_id, gym.make(env_id)))
    assert made["final_rmse"] == pytest.approx(named["final_rmse"])


def test_a_random_behaviour_teaches_a_deterministic_policys_values():
    lake = {"env": "FrozenLake-v1", "env_kwargs": {"desc": ["SFG"], "is_slippery": False}}
    study = {"policy": lambda _: 2, "behaviour": "random", "gamma": 0.5, "steps": 500}
    study["agent"] = {"name": "lstd", "xi": 1e6}
    assert sweep(BOYAN | lake | study).summary[0]["final_rmse"] < 1e-4


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("exact", [True, False], ids=["exact", "sampled"])
def test_the_projected_bellman_error_follows_its_definition(tmp_path, exact):
    def baird():
        env = gym.make("sketch_pe/Baird-v0")
        return env if exact else gym.Wrapper(env)

    options = {"alpha": 0.01, "initial_weights": [1, 1, 1, 1, 1, 1, 10, 1]}
    study = {"env": baird, "policy": "target", "behaviour": "behaviour", "score": "rmspbe"}
    (summary,) = sweep(BOYAN | study | {"agent": {"name": "td"} | options}).summary
    (row,), env = read_csv(tmp_path / "out/study.csv"), baird()
    result = spe.evaluate(
        *(env, env.unwrapped.target_policy),
        behaviour=spe.behaviour_policy(env),
        agent="td",
        agent_kwargs=options,
        steps=60,
        seed=int(row["seed"]),
    )
    # The features span every function of the state, so the projection does nothing.
    values = result.predict(range(7))
    wanted = np.sqrt(np.mean((0.99 * values[6] - values) ** 2))
    assert_allclose(summary["final_rmspbe"], wanted, rtol=1e-5 if exact else 0.05)


def test_collision_has_its_published_ordering():
    """Ghiassian and Sutton (2021): at λ = 0 emphatic TD is far ahead; at λ = 1 all are alike."""
    names = ["td", "tdc", "gtd2", "tdrc", "emphatic-td"]
    agents = [{"name": name, "lambda_": 0} for name in names]
    agents.append({"name": "td", "label": "td(1)", "lambda_": 1})
    study = {"env": "sketch_pe/Collision-v0", "policy": "target", "behaviour": "behaviour"}
    study |= {"agent": agents, "runs": 10, "checkpoints": 4, "n_states": 500}
    study["agent_kwargs"] = {"alpha": [0.001, 0.004, 0.016], "beta": 0.01}
    *others, emphatic, monte_carlo = (row["final_rmse"] for row in sweep(study).summary)
    assert monte_carlo < emphatic < 0.7 * min(others)


def test_the_projected_bellman_error_vanishes_where_the_error_does_not():
    study = {"env": "sketch_pe/RandomMDP-v0", "env_kwargs": {"n_states": 12}, "steps": 100_000}
    study |= {"agent": {"name": "lstd", "lambda_": 0, "xi": 1e6}}
    study |= {"features": {"kind": "tiles", "tilings": 1, "tiles": 3}}
    bellman, value = (sweep(BOYAN | study | {"score": s}).summary[0] for s in ("rmspbe", "rmse"))
    assert bellman["final_rmspbe"] < 0.005
    assert value["final_rmse"] > 0.05


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"env": "CartPole-v1"}, "no policy of its own"),
        ({"env": "CartPole-v1", "policy": "random"}, "Add, say, gamma"),
        ({"env_kwargs": {"colour": 1}}, "cannot be made.*colour"),
        ({"env": lambda: 3}, "must make a single Gymnasium env"),
        ({"env": "PuddleWorld-v0", "policy": "target"}, "no target_policy"),
        ({"behaviour": lambda _: 0}, "does not say how likely"),
        ({"agent": "absent:Learner"}, "Cannot get 'absent:Learner'"),
        ({"agent": lambda n: [n]}, "has no n_features or update"),
        ({"agent": lambda n, rate: spe.TD(n)}, "missing a required argument: 'rate'"),
        ({"agent": spe.TD(5)}, "takes 5 features, but there are 4"),
        ({"agent": "auto", "score": "rmspbe"}, "chooses its own features"),
        ({"score": "rmspbe", "n_states": 30}, "Raise n_states to 40"),
    ],
)
def test_a_mistake_is_named_before_any_work(tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        sweep(BOYAN | change)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("n_rollouts", "noted"), [(2, True), (20, False)])
def test_noisy_true_values_are_pointed_out(n_rollouts, noted):
    study = {"env": Coin, "policy": "random", "gamma": 0.5, "features": "one-hot", "runs": 1}
    study |= {"agent": {"name": "td", "alpha": 1e-6}, "steps": 10, "checkpoints": 1}
    result = sweep(study | {"n_states": 60, "n_rollouts": n_rollouts})
    for text in str(result), (result.folder / "summary.md").read_text():
        assert ("Raise n_rollouts" in text) == noted


def test_the_oracles_problem_is_told_again_when_a_sweep_resumes():
    class Brief(Coin):
        def step(self, action):
            return *super().step(action)[:3], True, {}

    study = BOYAN | {"env": Brief, "policy": "random", "gamma": 0.9, "n_states": 3, "n_rollouts": 2}
    for computed in 2, 0:
        with pytest.warns(RuntimeWarning, match="truncated"):
            result = sweep(study)
        assert result.computed == computed
        assert "truncated" in (result.folder / "summary.md").read_text("utf-8")


class Coin(gym.Env):
    """At γ = 0.5 each state is worth 2, which is an idle learner's error. Returns vary by 2.3."""

    observation_space, action_space = gym.spaces.Discrete(50), gym.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._state(), {}

    def _state(self):
        return int(self.np_random.integers(50))

    def step(self, action):
        return self._state(), self.np_random.normal(1, 2), False, False, {}
