"""`compare`, and `sketch-pe compare`."""

import csv
import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from matplotlib.image import imread
from numpy.testing import assert_array_equal
from scipy import stats

import sketch_pe as spe
from sketch_pe import compare, sb3
from sketch_pe.cli import main
from sketch_pe.control.run import lspi
from sketch_pe.evaluation.comparison.run import monte_carlo_interval
from sketch_pe.sb3 import training
from tests.support.models import env_for, lake_values, model
from tests.support.small_envs import Corridor

SMALL = {"steps": 300, "agent": "lstd-l", "n_states": 3, "n_rollouts": 2, "horizon": 20, "seed": 0}
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()]


class Optional(Corridor):
    """Action 1 walks on and action 0 waits. Each step costs 1."""

    def step(self, action):
        self.position += action
        return self.position, -1.0, self.position == self.length, False, {}


def walk(observation):
    return 1


def wait(observation):
    return 0


def test_both_values_and_their_costs_are_those_of_the_closed_form():
    env, options = TimeLimit(Optional(3), 10), {"n_states": 5, "n_rollouts": 2, "horizon": 40}
    results = compare(env, {"walk": walk, "wait": wait}, gamma=0.5, steps=300, **options)
    assert list(results) == ["walk", "wait"]
    for name, value, length in ("walk", -1.75, 3), ("wait", -2, 40):
        result = results[name]
        assert result.value == pytest.approx(value, rel=0.01)
        assert result.monte_carlo_interval == pytest.approx((value, value))
        assert (result.steps, result.monte_carlo_steps) == (300, 5 * 2 * length)


def test_both_intervals_hold_the_exact_value_of_an_sb3_policy():
    env = gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), lambda reward: reward - 1)
    results = compare(env, {"ppo": model("ppo-lake")}, gamma=0.9, steps=5000, seed=0)
    exact, result = lake_values(model("ppo-lake"), 0.9, cost=1)[0], results["ppo"]
    for low, high in result.interval, result.monte_carlo_interval:
        assert low < exact < high < low + 0.2 * abs(exact)
    assert str(results).count("95% interval") == 2
    assert results.records()[0]["low"] == result.interval[0]


def test_start_states_are_learned_though_the_policy_never_comes_back_to_them():
    class Pit(Corridor):
        """Starts at 1 or 2, is paid ten times that, and then sits at 0 for ever."""

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.position = int(self.np_random.integers(1, 3))
            return self.position, {}

        def step(self, action):
            reward, self.position = 10.0 * self.position, 0
            return 0, reward, False, False, {}

    result = compare(Pit(2), {"sit": wait}, gamma=0.5, steps=1000, seed=0)["sit"]
    assert result.estimate.predict([1, 2]) == pytest.approx([10, 20], rel=0.02)
    assert result.problem is None


def test_values_that_disagree_are_flagged():
    def blind(observations):
        return np.ones((len(observations), 1))

    with pytest.warns(RuntimeWarning, match="walk: The sketched value is far"):
        result = compare(Optional(5), {"walk": walk}, gamma=1, steps=2000, features=blind)["walk"]
    assert result.interval[0] > result.monte_carlo == -5


def test_the_monte_carlo_interval_is_welchs():
    first, second = np.random.default_rng(0).normal(scale=[[1], [5]], size=(2, 6))
    returns = np.array([first, second])
    truth = spe.TrueValues(
        [0, 1], returns.mean(axis=1), stats.sem(returns, axis=1), method="copy", n_rollouts=6
    )
    expected = stats.ttest_ind(first / 2, -second / 2, equal_var=False).confidence_interval()
    assert monte_carlo_interval(truth) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("seed", [0, None])
def test_policies_share_start_states(seed):
    policies = {"behaviour": None, "left": wait}
    options = SMALL | {"seed": seed, "gamma": 0.9, "features": "tiles"}
    first, second = compare(gym.make("PuddleWorld-v0"), policies, **options).values()
    assert (first.truth.method, len(np.unique(first.truth.observations))) == ("compiled", 6)
    assert_array_equal(first.truth.observations, second.truth.observations)


def test_a_policys_row_does_not_depend_on_the_others():
    def row(**policies):
        agent = spe.LeftSketchedLSTD(1024, seed=0)
        results = compare(env_for("ppo"), policies, gamma=0.9, **SMALL | {"agent": agent})
        assert not agent.weights.any()
        return results.records()[-1]

    assert row(ppo=model("ppo")) == row(dqn=model("dqn"), a2c=model("a2c"), ppo=model("ppo"))


def test_a_policy_that_never_ends_is_named_and_the_others_are_still_valued(tmp_path):
    policies = {"wait": wait, "walk": walk}
    with pytest.warns(RuntimeWarning, match="wait: A rollout had not ended") as warned:
        results = compare(TimeLimit(Optional(3), 10), policies, gamma=1, steps=300)
    assert len(warned) == 1
    assert (results["wait"].value, results["walk"].monte_carlo) == (None, -3)
    assert str(results).splitlines()[2].split() == ["wait", "none", "none"]
    assert "no value" in [text.get_text() for text in results.plot().axes[0].texts]


def test_a_learner_that_diverges_leaves_the_monte_carlo_value():
    options = SMALL | {"agent": "td", "agent_kwargs": {"alpha": 1e6}}
    with pytest.warns(RuntimeWarning, match="walk: .*diverged"):
        result = compare(Optional(3), {"walk": walk}, gamma=0.5, **options)["walk"]
    assert (result.value, result.monte_carlo) == (None, -1.75)


def test_the_plot_shows_the_numbers_and_names_stay_text(tmp_path):
    names = [r"$\oops{$", "_hidden", "two\nlines"]
    results = compare(Optional(3), dict.fromkeys(names, walk), gamma=0.5, **SMALL)
    values, steps = results.plot(tmp_path / "new" / "plot.png").axes
    points = [
        line.get_xdata()[0]
        for line in values.lines
        if line.get_marker() == "o" and len(line.get_xdata())
    ]
    assert points == 3 * [results["_hidden"].value, -1.75]
    assert [bar.get_width() for bar in steps.patches] == 3 * [300, 18]
    assert len(str(results).splitlines()) == 5
    assert imread(tmp_path / "new" / "plot.png").std() > 0.05


def never_called(observation):
    raise AssertionError("A step was taken before the options were checked.")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"policies": [walk]}, "dict from names"),
        ({"policies": {}}, "dict from names"),
        ({"policies": {"fine": never_called, "file": "ppo.zip"}}, "While valuing 'file'"),
        ({"gamma": None}, "gamma"),
        ({"n_rollouts": 1}, "n_rollouts must be a whole number, 2 or more"),
        ({"horizon": 0}, "horizon"),
        ({"agent": "lstdd"}, "Did you mean 'lstd'"),
        ({"env": gym.make_vec("CartPole-v1", 2)}, "one Gymnasium env"),
    ],
)
def test_mistakes_are_refused_before_any_step(mistake, message):
    given = {"env": Optional(3), "policies": {"fine": never_called}, "gamma": 0.5}
    with pytest.raises(ValueError, match=message):
        compare(**given | mistake)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["compare", *FLAGS, *arguments])
        return stop.value.code, *capsys.readouterr()

    return run


def test_the_command_trains_saves_and_loads_again(run, tmp_path):
    common = ["PuddleWorld-v0", "--gamma=0.9", "--features=tiles", "--json"]
    code, out, _ = run(*common, "--train=A2C", "--train-steps=50", "--out=out")
    behaviour, trained = json.loads(out)["results"]
    rows = list(csv.DictReader((tmp_path / "out/comparison.csv").read_text().splitlines()))
    assert (code, behaviour["policy"], trained["policy"]) == (0, "behaviour", "a2c")
    assert [float(row["value"]) for row in rows] == [behaviour["value"], trained["value"]]
    assert imread(tmp_path / "out/comparison.png").std() > 0.05

    _, out, _ = run(*common, "--model=out/a2c.zip", "--vec-normalize=out/a2c-vec-normalize.pkl")
    assert json.loads(out)["results"] == [behaviour, trained | {"policy": "out/a2c.zip"}]
    _, _, err = run(*common, "--model=out/a2c.zip")
    assert "--vec-normalize" in err


@pytest.mark.parametrize("name", ["ppo", "a2c", "dqn", "sac", "td3", "ddpg", "cnn", "elu"])
def test_a_files_algorithm_is_recognised(name, tmp_path):
    model(name).save(tmp_path / "model.zip")
    loaded = training.load_model(tmp_path / "model.zip")
    assert isinstance(model(name), type(loaded))
    assert_array_equal(*(each.policy.parameters_to_vector() for each in (loaded, model(name))))


def test_the_command_agrees_with_the_library(run):
    model("dqn").save("dqn.zip")
    code, out, _ = run("CartPole-v1", "--gamma=0.9", "--model=dqn.zip", "--deterministic")
    policies = {"dqn.zip": sb3.policy(model("dqn"), deterministic=True)}
    expected = str(compare(gym.make("CartPole-v1"), policies, gamma=0.9, **SMALL)).splitlines()
    _, _, random, last = out.splitlines()
    assert (code, random.split()[0], last.split()) == (0, "random", expected[-1].split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("CartPole-v1", "--gamma 0.99"),
        ("PuddleWorld-v0 --train=sac", "sac cannot be trained on PuddleWorld-v0"),
        ("PuddleWorld-v0 --train=pop", "Did you mean 'ppo'"),
        ("PuddleWorld-v0 --train=ppo --train-steps=0", "--train-steps must be"),
        ("PuddleWorld-v0 --train=ppo --agent=nope", "Unknown agent"),
        ("PuddleWorld-v0 --model=absent.zip", "absent.zip"),
        ("PuddleWorld-v0 --model=values.npz", "values.npz cannot be loaded"),
        ("PuddleWorld-v0 --model=ppo.zip", "that it was trained with"),
        ("PuddleWorld-v0 --model=ppo.zip --vec-normalize=ppo.zip", "VecNormalize.save"),
        ("PuddleWorld-v0 --vec-normalize=a.pkl", "has no --model"),
        ("PuddleWorld-v0 --policy=values.npz", "not a policy"),
        ("CartPole-v1 --gamma=0.9 --model=ppo.zip --model=ppo.zip", "Two policies"),
    ],
)
def test_the_command_names_a_mistake_in_one_line(run, arguments, message):
    model("ppo").save("ppo.zip")
    spe.save("values.npz", spe.TD(3))
    code, out, err = run(*arguments.split())
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert message in err


def test_the_help_says_that_loading_runs_pickle(run):
    assert " ".join(run("--help")[1].split()).count("Loading runs pickle") == 2


def test_a_saved_lspi_policy_joins_the_comparison(run):
    env = gym.make("sketch_pe/ChainWalk-v0")
    policy = lspi(env, steps=2000, seed=0).policy
    spe.save("lspi.npz", policy)
    code, out, _ = run("sketch_pe/ChainWalk-v0", "--policy=lspi.npz", "--json")
    behaviour, learned = json.loads(out)["results"]
    assert (code, [learned]) == (0, compare(env, {"lspi.npz": policy}, **SMALL).records())
    assert learned["monte_carlo"] > behaviour["monte_carlo"]
    code, _, err = run("PuddleWorld-v0", "--policy=lspi.npz")
    assert code == 1
    assert "While valuing 'lspi.npz'" in err
