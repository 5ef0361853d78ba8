"""Evaluating from Minari datasets, sound and unsound."""

import gc
import tracemalloc
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe
from sketch_pe.sources.opening import reader_of
from tests.support.lake import Table
from tests.support.logs import dataset_of, episode

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FIXTURES = Path(__file__).parents[2] / "fixtures" / "logged-1"
EXACT = {"gamma": 0.9, "agent": "lstd", "agent_kwargs": {"xi": 1e12, "lambda_": 0.5}}
SECOND = Table([[0, 1]] * 3)


def chances(*values):
    return {"action_probability": np.array(values)}


def two_ways(infos):
    """Episodes of one step, where action 0 earns 0 and action 1 earns 1."""
    return dataset_of(
        [episode(1, actions=[a], rewards=[float(a)], infos=infos(a)) for a in (0, 0, 0, 1)]
    )


@pytest.mark.parametrize("padding", [[], [1.0], [np.nan]], ids=["steps", "reset", "nan reset"])
def test_logged_probabilities_reweight_the_steps(padding):
    dataset = two_ways(lambda action: chances(*padding, [0.75, 0.25][action]))
    result = spe.evaluate(dataset, Table([[0.4, 0.6]] * 3), **EXACT)
    assert result.value(0) == pytest.approx(0.6)
    rho = np.array([0.4 / 0.75] * 3 + [0.6 / 0.25])
    assert result.effective_sample_size == pytest.approx(rho.sum() ** 2 / (rho @ rho))
    assert spe.evaluate(dataset, **EXACT).value(0) == pytest.approx(0.25)


def test_without_probabilities_the_policy_given_is_still_the_one_scored():
    dataset = two_ways(lambda action: None)
    assert spe.evaluate(dataset, SECOND, **EXACT).value(0) == pytest.approx(1, abs=1e-3)
    of_pairs = spe.LSTD(12, xi=1e9)
    result = spe.evaluate(dataset, SECOND, gamma=0.9, agent=of_pairs)
    assert result.agent is of_pairs
    assert result.value(0) == pytest.approx(1, abs=1e-3)
    with pytest.raises(ValueError, match="takes 3 features, but states and actions have 12"):
        spe.evaluate(dataset, SECOND, gamma=0.9, agent=spe.LSTD(3))


def test_a_behaviour_policy_stands_in_for_missing_probabilities():
    dataset, behaviour = two_ways(lambda action: {}), Table([[0.75, 0.25]] * 3)
    result = spe.evaluate(dataset, Table([[0.4, 0.6]] * 3), behaviour=behaviour, **EXACT)
    assert result.value(0) == pytest.approx(0.6)
    with pytest.raises(ValueError, match="needs a policy to score"):
        spe.evaluate(dataset, behaviour=behaviour, **EXACT)


@pytest.mark.parametrize(
    ("terminated", "truncated", "values"),
    [
        (True, False, [2.71, 1.9, 1]),
        (True, True, [2.71, 1.9, 1]),
        (False, True, [10] * 3),
        (False, False, [10] * 3),
    ],
)
def test_only_termination_ends_the_return(terminated, truncated, values):
    ends = {"terminations": [False, False, terminated], "truncations": [False, False, truncated]}
    result = spe.evaluate(dataset_of([episode(**ends)] * 2), **EXACT)
    assert_allclose(result.predict([0, 1, 2]), values)


def test_no_trace_crosses_from_one_episode_to_the_next():
    cut = episode(1, rewards=[0.0], terminations=[False])
    agent = spe.TD(3, alpha=0.1, lambda_=1)
    spe.evaluate(dataset_of([cut, episode(1, observations=[2, 0])]), gamma=0.9, agent=agent)
    assert_allclose(agent.weights, [0, 0, 0.1])


def test_steps_and_filters_choose_what_is_read():
    dataset = dataset_of([episode(), episode(5, rewards=np.full(5, np.nan)), episode(4)])
    sound = dataset.filter_episodes(lambda each: each.id != 1)
    assert [spe.evaluate(sound, steps=n, **EXACT).steps for n in (None, 5, 99)] == [7, 5, 7]
    assert spe.evaluate(dataset, steps=3, **EXACT).steps == 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"infos": chances(1, 0.5, 0, 0.5)}, "at step 1 of episode 1 of 'made-v0' is 0.0"),
        ({"infos": chances(1, 0.5, 0.5, -0.5)}, "at step 2 of episode 1 .* is -0.5"),
        ({"infos": chances(1, np.nan, 0.5, 0.5)}, "at step 0 of episode 1 .* is nan"),
        ({"infos": chances(1, np.inf, 0.5, 0.5)}, "at step 0 of episode 1 .* is inf"),
        ({"infos": chances(1, 1.5, 0.5, 0.5)}, "at step 0 of episode 1 .* is 1.5"),
        ({"infos": chances(1, 0.5)}, r"Episode 1 .* shape \(2,\), but there are 3 steps"),
        ({"infos": {}}, "Episode 1 .*action_probability.*filter_episodes"),
        ({"actions": [1, 2, 1]}, r"at step 1 of episode 1 .* is 2.0.*Discrete\(2\)"),
        ({"rewards": [1, 1, np.inf]}, "Episode 1 .* rewards holds inf in row 2"),
        ({"observations": [0, 1, 3, 0]}, "Episode 1 .* row 2 holds 3"),
        ({"observations": [0, 1, 2]}, "Episode 1 .* 3 observations for 3 steps"),
    ],
)
def test_a_bad_row_is_named_and_the_agent_learns_nothing(changes, message):
    # The first episode is long enough to be learned from before the second is read.
    dataset, agent = dataset_of([episode(1100), episode(**changes)]), spe.LSTD(3)
    with pytest.raises(ValueError, match=message):
        spe.evaluate(dataset, SECOND, gamma=0.9, agent=agent)
    assert_array_equal(agent.weights, 0)


def test_probabilities_that_only_later_episodes_have_are_not_passed_over():
    dataset = dataset_of([episode(infos={}), episode()])
    with pytest.raises(ValueError, match="filter_episodes"):
        spe.evaluate(dataset, SECOND, **EXACT)


@pytest.mark.parametrize("space", [Discrete(2), Discrete(9), Discrete(3, start=1), Box(0, 2, (2,))])
def test_features_for_another_space_are_refused(space):
    features = spe.RBF(space, centres=3) if isinstance(space, Box) else spe.OneHot(space)
    agent = spe.LSTD(features.n_features)
    with pytest.raises(ValueError, match=r"features were made for .*Discrete\(3\)"):
        spe.evaluate(dataset_of([episode()]), gamma=0.9, agent=agent, features=features)
    assert_array_equal(agent.weights, 0)


def test_features_for_another_env_of_the_same_shape_are_refused():
    dataset = spe.record(gym.make("PuddleWorld-v0"), dataset_id="puddle-v0", steps=50, seed=0)
    features = spe.TileCoder(gym.make("sketch_pe/MountainCar-v0").observation_space)
    with pytest.raises(ValueError, match=r"dataset\.observation_space"):
        spe.evaluate(dataset, features=features)
    assert spe.evaluate(dataset, features=spe.TileCoder(Box(0, 1, (2,), float))).steps == 50


def test_continuous_actions_serve_any_policy():
    dataset = dataset_of([episode(actions=np.zeros((3, 1)))], action_space=Box(-1, 1))
    assert spe.evaluate(dataset, **EXACT).value(2) == pytest.approx(1)
    with pytest.warns(RuntimeWarning):
        assert spe.evaluate(dataset, lambda _: 0.0, **EXACT).value(0) == pytest.approx(2.71)


def test_empty_damaged_and_newer_datasets_are_refused(datasets_folder):
    with pytest.raises(ValueError, match="no episodes"):
        spe.evaluate(dataset_of([], "empty-v0"), gamma=0.9)
    dataset = dataset_of([episode()])
    with pytest.raises(ValueError, match="Pass gamma"):
        spe.evaluate(dataset)
    file = datasets_folder / "made-v0" / "data" / "main_data.hdf5"
    file.write_bytes(file.read_bytes()[:2000])
    with pytest.raises(ValueError, match="'made-v0' cannot be read"):
        spe.evaluate(dataset, gamma=0.9)
    dataset.storage.update_metadata({"sketch_pe_format": 3})
    with pytest.raises(ValueError, match=r"sketch_pe_format 3.*Upgrade"):
        spe.evaluate(dataset, gamma=0.9)


@pytest.mark.parametrize("agent", ["atd-l", "lstd-l"])
def test_memory_does_not_grow_with_the_dataset(agent):
    dataset = dataset_of([episode(1100)] * 40)

    def peak(steps):
        tracemalloc.start()
        spe.evaluate(dataset, Table([[0.5, 0.5]] * 3), gamma=0.9, agent=agent, steps=steps, seed=0)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    # Other tests' objects would put off full collections, and other threads may allocate too.
    gc.freeze()
    gc.collect()
    _, few, many = peak(1100), peak(11_000), min(peak(44_000) for _ in range(2))
    gc.unfreeze()
    # Keeping one number for each extra step would take 264 kB.
    assert many - few < 200_000


def test_a_version_1_dataset_gives_the_values_of_its_own_rows():
    dataset = minari.MinariDataset(FIXTURES / "lake-v0" / "data")
    assert dataset.storage.metadata["sketch_pe_format"] == 1
    target, a, b = np.array([0.1, 0.4, 0.4, 0.1]), np.eye(4), np.zeros(4)
    for each in dataset:
        rho = target[each.actions] / each.infos["action_probability"][1:]
        x = np.eye(4)[each.observations]
        a += (rho * x[:-1].T) @ (x[:-1] - 0.9 * ~each.terminations[:, None] * x[1:])
        b += (rho * x[:-1].T) @ each.rewards
    options = {"agent": "lstd", "agent_kwargs": {"xi": 1, "lambda_": 0}}
    result = spe.evaluate(dataset, Table([target] * 4), gamma=0.9, **options)
    assert b.any()
    assert_allclose(result.predict(range(4)), np.linalg.solve(a, b))


def test_a_version_1_tdc_carries_on_as_one_that_was_never_saved():
    options = {"alpha": 0.1, "beta": 0.2, "lambda_": 0.5}
    dataset = minari.MinariDataset(FIXTURES / "lake-v0" / "data")
    target = Table([[0.1, 0.4, 0.4, 0.1]] * 4)
    fresh = spe.evaluate(dataset, target, gamma=0.9, agent="tdc", agent_kwargs=options)
    saved = spe.load(FIXTURES / "tdc.npz")
    assert saved.effective_sample_size == pytest.approx(fresh.effective_sample_size)
    assert saved.effective_sample_size < saved.steps == fresh.steps
    more = spe.Transitions(np.eye(4)[[0, 1, 2]], 1.0, 0.9, np.eye(4)[[1, 2, 0]], rho=1.5)
    for result in (saved, fresh):
        result.agent.update(more)
    assert_allclose(saved.agent.weights, fresh.agent.weights)


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_a_long_episode_is_read_whole_in_every_format(data_format):
    n, space = 40_000, Dict(at=Box(0, 9e4, (2,)), side=Discrete(3))
    counts = np.arange(n + 1)
    seen = {"at": np.float32(np.outer(counts, [1, 2])), "side": counts % 3}
    long = episode(n, observations=seen, rewards=counts[1:] * 1.0, infos=chances(*1 / (counts + 1)))
    short = episode(3, observations={key: each[:4] for key, each in seen.items()})
    dataset = dataset_of([long, short], observation_space=space, data_format=data_format)
    first, second = reader_of(dataset).read(actions=True, probabilities=True)
    assert_array_equal(first.reward, counts[1:])
    assert_array_equal(first.probability, 1 / (counts[1:] + 1))
    assert_array_equal(first.observations[-1]["at"], [n, 2 * n])
    assert (first.terminated.argmax(), second.steps) == (n - 1, 3)


def test_fewer_steps_than_the_dataset_should_hold_are_refused():
    dataset = dataset_of([episode(), episode()], data_format="arrow")
    dataset.storage.update_episode_metadata([{"total_steps": 5}], [1])
    with pytest.raises(ValueError, match="episode 1 should hold 5 steps"):
        spe.evaluate(dataset, **EXACT)


def test_a_version_2_dataset_has_one_start_state():
    """One run round a ring of 3, which pays the state that it leaves, stored in three pieces."""
    dataset = minari.MinariDataset(FIXTURES.with_name("logged-2") / "ring-v0" / "data")
    assert (dataset.total_episodes, dataset.storage.metadata["sketch_pe_format"]) == (3, 2)
    result = spe.evaluate(dataset, lambda _: 0, gamma=0.5)
    assert result.start_value == pytest.approx((0.5 + 2 * 0.25) / (1 - 0.5**3), abs=1e-3)
