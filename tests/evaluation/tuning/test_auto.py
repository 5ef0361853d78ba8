"""agent="auto", as users meet it."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TransformObservation, TransformReward
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe
from sketch_pe.cli import main
from sketch_pe.evaluation.tuning.result import TunedEstimate
from tests.support.lake import GAMMA, STATES, exact_values, lake, nearly_best
from tests.support.toy_envs import counter, drive, stay

FIXTURE = Path(__file__).parents[2] / "fixtures" / "saved-1" / "tuned-estimate.npz"


def auto(env, policy=None, *, max_gib=4, seed=0, **options):
    limit = {"max_gib": max_gib}
    return spe.evaluate(env, policy, agent="auto", agent_kwargs=limit, seed=seed, **options)


class Wave(gym.Env):
    """Episodes of one step from a uniform state, whose value is sin(frequency · state)."""

    observation_space, action_space = Box(-1, 1, (1,), np.float64), Discrete(1)

    def __init__(self, frequency):
        self.frequency = frequency

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 1)
        return self.state, {}

    def step(self, action):
        reward = np.sin(self.frequency * self.state[0]) + 0.3 * self.np_random.normal()
        return self.state, reward, True, False, {}


def test_the_length_scale_follows_the_values_and_the_error_shows_the_noise():
    states, scales = np.linspace(-0.95, 0.95, 200)[:, None], []
    for frequency in (1, 25):
        result = auto(Wave(frequency), stay, gamma=1, steps=500)
        assert np.std(result.predict(states) - np.sin(frequency * states[:, 0])) < 0.1
        assert result.held_out_error == pytest.approx(0.3, rel=0.15)
        scales.append(result.choice.length_scale)
    assert scales[0] > scales[1]


@pytest.fixture(scope="module")
def puddle():
    env = gym.make("PuddleWorld-v0")
    return env, spe.true_values(env, n_states=200, n_rollouts=50, seed=0)


def scattered(batch):
    """Dense features with no strong directions: 64 × 64 cells."""
    cells = np.minimum(batch * 64, 63).astype(int) @ [1, 64]
    return (cells[:, None] == np.arange(4096)).astype(float)


@pytest.mark.parametrize(
    ("kind", "options", "max_gib", "agent"),
    [
        (spe.RBF, {"centres": 16}, 4, "lstd"),
        (spe.TileCoder, {"tilings": 4, "tiles": 8}, 4, "lstd"),
        (spe.RBF, {"centres": 24, "width": 0.08}, 0.004, "lstd-p"),
        (spe.TileCoder, {"tilings": 10, "tiles": 10}, 4, "lstd-krylov"),
        (spe.TileCoder, {"tilings": 10, "tiles": 10}, 0.002, "atd-l"),
        (spe.TileCoder, {"tilings": 10, "tiles": 10}, 0.0002, "td"),
    ],
)
def test_the_learner_suits_the_problem_and_the_choice_is_what_ran(
    puddle, kind, options, max_gib, agent
):
    env, truth = puddle
    common = {"features": kind(env.observation_space, **options), "steps": 3000, "seed": 0}
    result = auto(env, max_gib=max_gib, **common)
    assert result.choice.agent == result.agent.name == agent
    assert result.steps == 3000
    assert truth.rmse(result) < 0.3 * truth.values.std()
    assert (result.interval_at(truth.observations) is None) == (agent in ("atd-l", "td"))
    chosen = result.choice.agent_kwargs | result.agent._sketches()
    again = spe.evaluate(env, agent=agent, agent_kwargs=chosen, **common)
    assert_allclose(again.agent.weights, result.agent.weights, atol=1e-6)


def test_many_dense_features_are_projected_only_if_that_loses_little(puddle):
    env, _ = puddle
    smooth = spe.RBF(env.observation_space, centres=48, width=0.1)
    assert auto(env, features=smooth, steps=200).choice.agent == "lstd-p"
    assert auto(env, features=scattered, steps=1500, max_gib=0.4).choice.agent == "lstd-krylov"


def test_a_deterministic_chain_is_solved_with_no_error_to_report():
    result = auto(counter(9, end=6), stay, gamma=0.9, steps=600)
    exact = (1 - 0.9 ** np.arange(6, 0, -1)) / 0.1
    assert_allclose(result.predict(range(6)), exact, atol=1e-3)
    assert result.held_out_error < 1e-3
    assert result.start_value == pytest.approx(exact[0], abs=1e-3)
    # By the rule of three, from 100 episodes and 500 other steps that each count for 1 − γ.
    assert_allclose(result.interval, exact[0] * (1 + np.array([-3, 3]) / 150), atol=1e-3)


def test_intervals_hold_the_exact_value_and_are_no_wider_than_they_need_be():
    exact = exact_values(nearly_best(0.1))
    runs = [
        auto(lake(), nearly_best(0.1, seed), gamma=GAMMA, steps=3000, seed=seed)
        for seed in range(30)
    ]
    for truth, intervals in [
        (exact[0], [each.interval for each in runs]),
        (exact[[9, 14]].mean(), [each.interval_at([9, 14]) for each in runs]),
    ]:
        low, high = np.transpose(intervals)
        assert np.mean((low <= truth) & (truth <= high)) >= 0.85
        assert np.median(high - low) < 7 * np.std((low + high) / 2)


def test_the_start_interval_counts_that_the_starts_are_a_sample():
    result = auto(Wave(2), stay, gamma=1, steps=500, features="rbf")
    low, high = result.interval
    stderr = np.sqrt((0.5 - np.sin(4) / 8 + 0.3**2) / 500)
    assert low < 0 < high
    assert high - low == pytest.approx(2 * 2.365 * stderr, rel=0.25)


def test_the_segments_of_a_vector_env_are_not_taken_for_starts():
    env = gym.vector.SyncVectorEnv([lambda: counter(9, end=7)] * 3)
    result = auto(env, stay, gamma=0.9, steps=3000)
    assert result.start_value == pytest.approx(result.value(0), rel=1e-12)


@pytest.mark.parametrize("steps", [1, 63, 64])
def test_too_few_steps_to_tune_on_are_still_learned_from(steps):
    result = auto(Wave(1), stay, gamma=1, steps=steps)
    assert result.steps == steps
    assert (result.held_out_error is None) == (steps < 64)


@pytest.mark.parametrize("features", ["rbf", "tiles"])
@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_the_answer_follows_the_scale_of_the_rewards(puddle, features, factor):
    plain = auto(puddle[0], features=features, steps=200)
    env = TransformReward(gym.make("PuddleWorld-v0"), lambda reward: factor * reward)
    scaled = auto(env, features=features, steps=200)
    found, expected = ([each.held_out_error, *each.interval] for each in (scaled, plain))
    assert_allclose(found, factor * np.array(expected), rtol=1e-2)


@pytest.mark.parametrize("d", [3, 200, 3000])
def test_features_that_are_all_zero_give_zero(d):
    result = auto(Wave(1), stay, gamma=1, steps=100, features=lambda x: np.zeros((len(x), d)))
    assert result.start_value == 0
    assert result.interval[0] < 0 < result.interval[1]


def test_takes_nested_observations():
    space = gym.spaces.Dict(at=Wave.observation_space, side=Discrete(2))
    env = TransformObservation(Wave(1), lambda at: {"at": at, "side": int(at[0] > 0)}, space)
    low, high = auto(env, stay, gamma=1, steps=200).interval_at([{"at": [0.5], "side": 1}])
    assert low < np.sin(0.5) < high


def test_an_evaluator_tunes_as_it_is_read_and_ends_where_evaluate_does():
    def wrapped():
        return spe.SketchedEvaluator(counter(9, end=6), gamma=0.9, agent="auto", seed=0)

    read, unread = wrapped(), wrapped()
    drive(read, 300, after_step=lambda step, observation: read.value(observation))
    drive(unread, 300)
    assert (read.estimate.choice, read.estimate.steps) == (unread.estimate.choice, 300)
    assert_allclose(read.agent.weights, unread.agent.weights)
    read.close()
    whole = auto(counter(9, end=6), stay, gamma=0.9, steps=300)
    assert read.estimate.held_out_error == pytest.approx(whole.held_out_error)


def test_learns_from_features_as_observations(puddle):
    features = spe.TileCoder(puddle[0].observation_space, tilings=4, tiles=8)
    stacked = auto(spe.FeatureObservation(gym.make("PuddleWorld-v0"), features), steps=500)
    plain = auto(puddle[0], features=features, steps=500)
    assert stacked.interval == pytest.approx(plain.interval)
    assert stacked.value([0.5, 0.5]) == pytest.approx(plain.value([0.5, 0.5]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agent_kwargs": {"k": 5}}, "auto option 'k'.*name the learner"),
        ({"agent_kwargs": {"max_gib": 0}}, "max_gib.*but is 0"),
    ],
)
def test_refusals_give_the_remedy(options, message):
    with pytest.raises(ValueError, match=message):
        spe.evaluate(lake(), nearly_best(0.1), gamma=GAMMA, agent="auto", **options)


def test_results_do_not_merge_and_an_empty_batch_has_no_interval():
    result = auto(counter(9, end=6), stay, gamma=0.9, steps=100)
    with pytest.raises(ValueError, match="own settings"):
        result.merge(result)
    with pytest.raises(ValueError, match="empty"):
        result.interval_at([])


@pytest.mark.parametrize("max_gib", [4, 0.002])
def test_saves_and_loads_whole(tmp_path, puddle, max_gib):
    env, truth = puddle
    result = auto(env, features="tiles", steps=500, max_gib=max_gib)
    spe.save(tmp_path / "auto.npz", result)
    loaded = spe.load(tmp_path / "auto.npz")
    assert (repr(loaded), loaded.held_out_error) == (repr(result), result.held_out_error)
    assert loaded.interval == pytest.approx(result.interval)
    states = truth.observations[:5]
    assert loaded.interval_at(states) == pytest.approx(result.interval_at(states))


def test_a_version_1_file_gives_the_interval_that_its_arrays_define():
    """It holds 2,000 steps of nearly_best(0.1) on FrozenLake."""
    result, exact = spe.load(FIXTURE), exact_values(nearly_best(0.1))
    assert type(result) is TunedEstimate
    assert (result.choice.agent, result.steps) == ("lstd", 2000)
    assert result.choice.agent_kwargs["lambda_"] == result.agent.lambda_
    assert_array_equal(result.predict(STATES), result.agent.weights)
    with np.load(FIXTURE) as file:
        values = file["state.evidence.replicates"][:, 0]
    half_width = 2.364624 * np.sqrt(7 / 8 * np.sum((values - values.mean()) ** 2))
    assert_allclose(result.interval, values.mean() + np.array([-half_width, half_width]), rtol=1e-5)
    assert result.interval[0] < exact[0] < result.interval[1]


def test_the_command_reports_what_evaluate_does(capsys, puddle):
    sizes = ["--steps", "600", "--n-states", "20", "--n-rollouts", "5", "--features", "tiles"]
    agents = ["--agent", "AUTO", "--agent", "atd-l", "--k", "9"]
    with pytest.raises(SystemExit) as stop:
        main(["evaluate", "PuddleWorld-v0", *agents, *sizes, "--json"])
    reported, other = json.loads(capsys.readouterr().out)["results"]
    result = auto(puddle[0], features="tiles", steps=600)
    assert stop.value.code == 0
    assert reported["choice"] == result.choice._asdict()
    assert reported["interval"] == pytest.approx(result.interval)
    assert "choice" not in other
