"""`compare` on discounted values."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from matplotlib.image import imread
from numpy.testing import assert_array_equal
from scipy import stats

import sketch_pe as spe
from sketch_pe import compare
from sketch_pe.evaluation.comparison.discounted import matching_steps, rolled_mean
from tests.support.episodic_envs import Luck, Recall, Remembering, always
from tests.support.models import env_for, lake_values, model
from tests.support.small_envs import Corridor

SMALL = {"steps": 300, "agent": "lstd-l", "n_states": 3, "n_rollouts": 2, "horizon": 20, "seed": 0}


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
        assert result.monte_carlo == pytest.approx(value)
        # Ten rollouts that are all alike leave room for one in 3/10 that is not.
        assert result.monte_carlo_interval == pytest.approx((1.3 * value, 0.7 * value), rel=1e-3)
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

    with pytest.warns(RuntimeWarning, match="walk: The learned value is far"):
        result = compare(Optional(5), {"walk": walk}, gamma=1, steps=2000, features=blind)["walk"]
    assert (result.value, result.monte_carlo) == (pytest.approx(-3, abs=1.5), -5)


def test_the_monte_carlo_interval_includes_the_spread_of_the_start_states():
    values = np.array([1.0, 2, 4, 6, 7])
    truth = spe.TrueValues(range(5), values, np.zeros(5), method="copy", n_rollouts=6)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert rolled_mean(truth).interval() == pytest.approx(tuple(expected))


class Lottery(Optional):
    def step(self, action):
        position, reward, *rest = super().step(action)
        return position, reward + 100 * (self.np_random.random() < 1e-9), *rest


def slipping(observation, rng=np.random.default_rng(0)):  # noqa: B008
    return int(rng.uniform() > 1e-9)


@pytest.mark.parametrize(
    ("env", "policy"), [(Lottery(3), walk), (Optional(3), slipping), (Optional(3), walk)]
)
def test_identical_rollouts_leave_room_for_a_rare_outcome(env, policy):
    result = compare(env, {"p": policy}, gamma=0.5, **SMALL | {"n_states": 50})["p"]
    assert result.monte_carlo_interval == pytest.approx((-1.75 * 1.03, -1.75 * 0.97), rel=1e-3)


def test_from_one_start_the_rollouts_own_noise_is_not_taken_to_cancel():
    class Noisy(Optional):
        def step(self, action):
            return self.length, 5 + self.np_random.normal(size=2)[action], True, False, {}

    options = SMALL | {"n_states": 1, "n_rollouts": 200, "agent": "lstd"}
    _, low, high = compare(Noisy(3), {"a": wait, "b": walk}, gamma=0.5, **options).difference(
        "a", "b"
    )
    assert (high - low) / 2 == pytest.approx(1.96 * np.sqrt(2 / 200), rel=0.15)


def test_the_table_says_nothing_of_a_sketch():
    results = compare(Luck(), {"one": always(1)}, gamma=0.5, **SMALL | {"agent": "lstd"})
    assert "Learned" in str(results)
    assert "sketch" not in str(results).lower()


def test_rollouts_are_paired_by_start_state():
    options = SMALL | {"n_states": 20, "agent": "lstd"}
    results = compare(Luck(), {"none": always(0), "two": always(2)}, gamma=0.5, **options)
    value, low, high = results.difference("two", "none")
    assert np.ptp(results["two"].monte_carlo_interval) > 50
    assert (results.best, 2.5 < low < 3.5 < high < 4.5) == ("two", True)
    assert value == results["two"].monte_carlo - results["none"].monte_carlo


def test_the_cost_at_equal_precision_is_that_of_single_rollouts():
    returns = np.random.default_rng(0).normal(size=(2000, 4)) + np.tile([[-2], [2]], (1000, 1))
    moments = returns.mean(axis=1), stats.sem(returns, axis=1)
    truth = spe.TrueValues(range(2000), *moments, method="copy", n_rollouts=4, steps=80_000)
    # A return's variance is 4 + 1, and it takes 10 steps.
    assert matching_steps(truth, (-0.196, 0.196)) == pytest.approx(5 / 0.1**2 * 10, rel=0.03)


def test_a_named_learner_is_checked_against_the_rollouts():
    options = SMALL | {"agent": "td", "agent_kwargs": {"alpha": 1e-4}}
    with pytest.warns(RuntimeWarning, match="walk: The learned value is far"):
        result = compare(Optional(3), {"walk": walk}, gamma=0.9, **options | {"n_states": 50})[
            "walk"
        ]
    assert result.estimate.problem in result.problem


def test_a_policy_with_memory_gets_the_rollouts_value_alone():
    with pytest.warns(RuntimeWarning, match="own: This policy has memory"):
        result = compare(Recall(), {"own": Remembering()}, gamma=0.5, **SMALL)["own"]
    assert (result.value, result.monte_carlo) == (None, 0.5)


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
    assert str(results).splitlines()[4].startswith(r"'two\nlines'")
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
