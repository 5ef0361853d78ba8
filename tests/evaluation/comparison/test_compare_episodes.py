"""`compare(episodic=True)`, and how a comparison is shown and saved."""

import json
from html.parser import HTMLParser
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from matplotlib import pyplot
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import sketch_pe as spe
from sketch_pe import compare, sb3
from tests.support.episodic_envs import Luck, Masked, Recall, Remembering, ShortOrLong, always
from tests.support.models import model

THREE = {"none": always(0), "one": always(1), "two": always(2)}
FIXTURE = Path(__file__).parents[2] / "fixtures" / "comparison-1" / "episodic.npz"


def test_the_return_is_the_one_that_evaluate_policy_reports():
    class SameStart(gym.Wrapper):
        def reset(self, **options):
            return self.env.reset(seed=3)

    env, ppo = SameStart(gym.make("Pendulum-v1")), model("ppo-box")
    policies = {"ppo": sb3.policy(ppo, deterministic=True)}
    result = compare(env, policies, episodic=True, n_rollouts=2)["ppo"]
    expected, _ = evaluate_policy(ppo, Monitor(env), 1)
    assert (result.value, result.monte_carlo) == pytest.approx([expected] * 2, rel=1e-3)
    assert (result.episodes, result.steps) == (2, 400)


def test_shared_seeds_tell_apart_policies_whose_own_intervals_overlap():
    env = Luck()
    results = compare(env, THREE, episodic=True, steps=100, seed=0)
    assert results["two"].interval[0] < results["none"].value < results["two"].interval[1]
    value, low, high = results.difference("two", "none")
    assert (results.best, value) == ("two", pytest.approx(6))
    assert 5 < low < value < high < 7
    assert results.difference("none", "two") == (-value, -high, -low)
    assert "Best: two, which beats every other" in str(results)
    assert [each.steps for each in results.values()] == [100] * 3
    assert (env.steps, results["one"].episodes) == (300, 33)


def test_equal_policies_are_said_to_be_tied():
    results = compare(Luck(), THREE | {"copy": always(2)}, episodic=True, steps=100, seed=0)
    _, low, high = results.difference("copy", "two")
    assert low < 0 < high
    assert "cannot be told apart from copy (at 95%, allowing for 4 policies)" in str(results)
    assert [row["may_be_best"] for row in results.records()] == [False, False, True, True]


def test_beaten_policies_stop_and_every_step_is_counted():
    env = Luck()
    results = compare(env, THREE, episodic=True, early_stop=True, steps=900, seed=0)
    assert [each.stopped for each in results.values()] == [True, True, False]
    assert results["one"].steps < 100 < results["two"].steps == 900
    assert sum(each.steps for each in results.values()) == env.steps
    # The luck of their few seeds is taken out, so they are still in order.
    assert np.diff([each.value for each in results.values()]) == pytest.approx([3, 3])
    assert results.difference("two", "one")[1] > 0


def test_the_episode_that_the_budget_cuts_causes_no_bias():
    options = {"episodic": True, "steps": 45}
    values = [
        compare(ShortOrLong(), {"p": always(0)}, seed=seed, **options)["p"].value
        for seed in range(400)
    ]
    # Finishing that episode would give about 11.3.
    assert np.mean(values) == pytest.approx(10, abs=0.6)


def test_a_discount_and_a_horizon_are_used_as_given():
    cliff = gym.make("CliffWalking-v1")
    assert (
        compare(cliff, {"up": always(0)}, episodic=True, gamma=0.5, horizon=3, steps=9)["up"].value
        == -1.75
    )
    endless = compare(cliff, {"up": always(0)}, episodic=True, gamma=0.5, steps=50)["up"]
    assert endless.value == pytest.approx(-2, rel=1e-3)


def test_a_policy_that_may_never_end_gets_no_value():
    class Trap(ShortOrLong):
        def step(self, action):
            return 1, -1.0, self.left == 1 or action == 1, False, {}

    with pytest.warns(RuntimeWarning, match="stuck: An episode had not ended"):
        results = compare(Trap(), {"stuck": always(0), "out": always(1)}, episodic=True, steps=20)
    assert (results["stuck"].value, results.best) == (None, "out")
    with pytest.raises(ValueError, match="'stuck' has no value"):
        results.difference("out", "stuck")
    with pytest.raises(ValueError, match="Did you mean 'out'"):
        results.difference("oot", "out")


def test_the_seed_covers_torch_and_leaves_its_stream_alone():
    def sampling(observation):
        return torch.randint(3, ())

    before = torch.get_rng_state()
    first, again, other = (
        compare(Luck(), {"p": sampling}, episodic=True, steps=30, seed=seed).records()
        for seed in (0, 0, 1)
    )
    assert first == again != other
    assert torch.equal(before, torch.get_rng_state())


def test_memory_is_cleared_for_each_episode_and_masks_are_obeyed():
    contrib = pytest.importorskip("sb3_contrib")
    recurrent = contrib.RecurrentPPO(
        "MlpLstmPolicy", Recall(), policy_kwargs={"lstm_hidden_size": 4}, seed=0
    )
    results = compare(
        Recall(), {"own": Remembering(), "lstm": recurrent}, episodic=True, steps=100, seed=0
    )
    assert (results["own"].value, results["own"].problem, results.best) == (1, None, "own")
    assert results["lstm"].interval[0] < 0.5 < results["lstm"].interval[1]
    masked = {"ppo": contrib.MaskablePPO("MlpPolicy", Masked(), seed=0)}
    assert compare(Masked(), masked, episodic=True, steps=60)["ppo"].value == 3


def test_a_named_learner_values_the_states_of_the_same_episodes():
    env = gym.wrappers.TimeLimit(ShortOrLong(), 5)
    result = compare(env, {"p": always(0)}, episodic=True, steps=300, agent="lstd", seed=0)["p"]
    assert result.estimate.start_value == result.value
    assert result.estimate.value(17, step=2) == pytest.approx(3, abs=0.2)


def test_early_stopping_needs_episodes():
    with pytest.raises(ValueError, match="needs episodic=True"):
        compare(Luck(), THREE, gamma=0.9, early_stop=True)


def test_names_stay_text_in_html():
    class Reader(HTMLParser):
        tags, text = (), ""

        def handle_starttag(self, tag, attributes):
            self.tags += (tag,)

        def handle_data(self, data):
            self.text += data

    name, reader = "<script>alert('&amp;')</script> $x$", Reader()
    reader.feed(compare(Luck(), THREE | {name: always(2)}, episodic=True, steps=30)._repr_html_())
    assert "script" not in reader.tags
    assert reader.tags.count("tr") == 5
    assert name in reader.text


def test_a_plot_goes_to_pyplot_to_a_file_or_to_given_axes(tmp_path):
    results = compare(Luck(), THREE, episodic=True, steps=30, seed=0)
    pyplot.close("all")
    results.plot(tmp_path / "plot.svg")
    assert (pyplot.get_fignums(), (tmp_path / "plot.svg").exists()) == ([], True)
    assert results.plot() is pyplot.gcf()
    assert pyplot.gcf()._repr_mimebundle_()["image/png"].startswith(b"\x89PNG")
    figure, (_, ax) = pyplot.subplots(1, 2)
    assert (results.plot(ax=ax), len(figure.axes)) == (figure, 2)
    assert tuple(ax.lines[1].get_xdata()) == results["none"].interval
    pyplot.close("all")


def test_a_comparison_is_saved_small_and_whole(tmp_path):
    policies = THREE | {"$array": always(1)}
    results = compare(Luck(), policies, episodic=True, early_stop=True, steps=3000, seed=0)
    spe.save(tmp_path / "results.npz", results)
    loaded = spe.load(tmp_path / "results.npz")
    episodes = sum(each.episodes for each in results.values())
    assert (tmp_path / "results.npz").stat().st_size < 20_000 + 16 * episodes
    assert (repr(loaded), loaded.records()) == (repr(results), results.records())
    assert loaded.difference("two", "one") == results.difference("two", "one")
    assert loaded["two"].interval == results["two"].interval
    json.dumps(loaded.records(), allow_nan=False)


def test_the_first_saved_comparison_still_opens():
    """It compared THREE in `Luck`, where each is worth 3 more than the last."""
    loaded = spe.load(FIXTURE)
    assert (loaded.best, loaded.gamma, loaded["none"].stopped) == ("two", 1, True)
    assert loaded.difference("two", "none")[0] == pytest.approx(6)
    assert (loaded["two"].steps, loaded["two"].episodes) == (900, 300)
