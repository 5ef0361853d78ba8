"""Shards that split at episode ends add up to one stream."""

import copy
import functools
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe
from sketch_pe.agents import AGENTS, make_agent
from tests.support import textbook
from tests.support.lake import GAMMA, lake, nearly_best
from tests.support.streams import explicit_options, learned, part, random_stream

SUMMING = [name for name, kind in AGENTS.items() if hasattr(kind, "merge")]


def shards(stream):
    cuts = [0, *np.flatnonzero(stream.first)[[1, 4]], len(stream)]
    return [part(stream, *cuts[index : index + 2]) for index in range(3)]


def explicit(name):
    return make_agent(name, 13, **explicit_options(name, 13))


def test_the_least_squares_learners_merge():
    assert set(SUMMING) >= {"lstd", "lstd-l", "lstd-p", "brm"}


@pytest.mark.parametrize("layout", ["dense", "sparse"])
@pytest.mark.parametrize("name", SUMMING)
def test_merged_shards_give_the_textbook_weights_in_any_order(name, layout):
    stream = random_stream(layout, off_policy=True)
    expected = textbook.weights(name, stream, explicit_options(name, 13))
    for order in ([0, 1, 2], [2, 0, 1]):
        agents = [learned(explicit(name), shards(stream)[index]) for index in order]
        # A read leaves a solution behind, which merging must not keep.
        before = [agent.weights for agent in agents]
        merged = functools.reduce(type(agents[0]).merge, agents)
        assert merged is agents[0]
        assert_allclose(merged.weights, expected, rtol=1e-6, atol=1e-9)
        assert_array_equal(agents[1].weights, before[1])


@pytest.mark.parametrize("name", SUMMING)
def test_defaults_empty_shards_and_later_steps_all_act_as_in_one_stream(name):
    stream = random_stream("dense", off_policy=True)
    cut = np.flatnonzero(stream.first)[2]
    stop = (
        cut
        + 1
        + np.argmax(~stream.first[cut + 1 :] & (stream.discount * stream.rho)[cut:-1].astype(bool))
    )

    def fresh():
        return make_agent(name, 13, seed=0)

    merged = fresh()
    for shard in (
        learned(fresh(), part(stream, 0, cut)),
        learned(fresh(), part(stream, cut, stop)),
    ):
        merged.merge(shard).merge(fresh())
    merged.update(part(stream, stop, len(stream)))
    assert_allclose(merged.weights, learned(fresh(), stream).weights, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("sketch", ["gaussian", "count", "combined", "hadamard"])
def test_a_shard_from_a_file_merges_only_with_its_own_sketch(sketch, tmp_path):
    stream = random_stream("sparse")
    first, *rest = shards(stream)

    def fresh(seed=0):
        return spe.LeftSketchedLSTD(13, k=4, sketch=sketch, seed=seed)

    spe.save(tmp_path / "shard.npz", learned(fresh(), *rest))
    merged = learned(fresh(), first).merge(spe.load(tmp_path / "shard.npz"))
    assert_allclose(merged.weights, learned(fresh(), stream).weights, rtol=1e-6, atol=1e-9)
    with pytest.raises(ValueError, match="sketch differs"):
        fresh(seed=1).merge(spe.load(tmp_path / "shard.npz"))


@pytest.mark.parametrize(
    ("name", "other", "message"),
    [
        ("lstd-l", {"seed": 1}, "sketch differs"),
        ("lstd-l", {"seed": None}, "sketch differs"),
        ("lstd-l", {"k": 6}, "sketch differs"),
        ("lstd-l", {"sketch": "count"}, "sketch differs"),
        ("lstd-l", {"lambda_": 0.5}, "lambda_=1.0 and lambda_=0.5"),
        ("lstd-l", {"xi": 2.0}, "xi=None and xi=2.0"),
        ("lstd-l", {"n_features": 14}, "n_features=13 and n_features=14"),
        ("lstd-l", {"name": "lstd-p"}, "ProjectedLSTD into a LeftSketchedLSTD"),
        ("lstd-p", {"seed": 1}, "sketch differs"),
        ("lstd-p", {"right_sketch": "count"}, "sketch differs"),
    ],
)
def test_a_mismatch_is_named_and_changes_nothing(name, other, message):
    options = {"name": name, "n_features": 13, "k": 5, "seed": 0}
    mine, theirs = (
        learned(make_agent(**each), random_stream("dense", d=each["n_features"]))
        for each in (options, options | other)
    )
    clone, more = copy.deepcopy(mine), random_stream("dense", seed=1)
    with pytest.raises(ValueError, match=message):
        mine.merge(theirs)
    with pytest.raises(ValueError, match="Cannot merge"):
        theirs.merge(mine)
    assert_array_equal(learned(mine, more).weights, learned(clone, more).weights)


def test_merged_results_count_every_step_and_ratio():
    options = {"gamma": GAMMA, "steps": 300, "agent": "lstd", "agent_kwargs": {"lambda_": 0}}
    plain = spe.evaluate(lake(), nearly_best(0), seed=0, **options)
    weighted = spe.evaluate(lake(), nearly_best(0), behaviour=nearly_best(0.4), seed=1, **options)
    # Each of the second's ratios is 0 or 1/0.7, so its effective size counts the latter.
    n = weighted.effective_sample_size
    assert plain.merge(weighted).steps == 600
    assert plain.effective_sample_size == pytest.approx((300 + n / 0.7) ** 2 / (300 + n / 0.49))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("other", "message"),
    [({"gamma": 0.5}, "gamma=0.9 and gamma=0.5"), ({"seed": 1}, "features differ")],
)
def test_results_with_another_gamma_or_features_fitted_to_other_data_do_not_merge(other, message):
    options = {"gamma": 0.9, "steps": 40, "agent": "lstd-l", "agent_kwargs": {"seed": 0}, "seed": 0}
    mine, theirs = (
        spe.evaluate(gym.make("CartPole-v1"), lambda _: 0, **each)
        for each in (options, options | other)
    )
    before = mine.agent.weights
    with pytest.raises(ValueError, match=message):
        mine.merge(theirs)
    with pytest.raises(ValueError, match="another result of evaluate"):
        mine.merge(theirs.agent)
    assert mine.steps == 40
    assert_array_equal(mine.agent.weights, before)


def test_results_of_an_iterative_learner_do_not_merge():
    result = spe.evaluate(lake(), nearly_best(0), gamma=GAMMA, steps=20, agent="td")
    with pytest.raises(ValueError, match=r"TD cannot be merged.*lstd-l"):
        result.merge(copy.deepcopy(result))


def test_the_example_merges_what_separate_workers_learned(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "shards.py"
    output = subprocess.check_output([sys.executable, example], cwd=tmp_path, text=True)
    each, total, difference = (line.split(": ")[1] for line in output.splitlines())
    sizes = [int(size) for size in each.split()]
    assert min(sizes) > 1000
    assert sum(sizes) == int(total) == 3000
    assert float(difference) < 1e-8


def test_an_agent_does_not_merge_with_itself():
    agent = learned(explicit("lstd"), random_stream("dense"))
    with pytest.raises(ValueError, match="with itself"):
        agent.merge(agent)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "kind",
    ["tiles", "rbf", "spline", "tiled-rbf", "fourier", "polynomial", "quadratic", "random-fourier"],
)
def test_a_loaded_result_merges_with_a_new_one_on_the_same_features(kind, tmp_path):
    env = gym.make("MountainCar-v0")
    features = spe.FeatureObservation(env, kind).features
    options = {"gamma": 0.9, "steps": 20, "agent": "lstd-l", "agent_kwargs": {"k": 2}, "seed": 0}
    first, second = (spe.evaluate(env, lambda _: 0, features=features, **options) for _ in "ab")
    spe.save(tmp_path / "first.npz", first)
    assert spe.load(tmp_path / "first.npz").merge(second).steps == 40
