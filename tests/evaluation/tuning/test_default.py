"""`evaluate` with no options is right on problems whose values are known."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from gymnasium.wrappers import TimeLimit, TransformObservation
from numpy.testing import assert_allclose

import sketch_pe as spe
from sketch_pe.evaluation import trainer
from sketch_pe.evaluation.tuning import fitting
from sketch_pe.sources.collect import collect
from tests.support.ring import Ring
from tests.support.toy_envs import stay

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def error_over_spread(result, ring):
    observations, states = zip(*[(ring.step(0)[0], ring.state) for _ in range(200)], strict=True)
    values = ring.values(result.gamma)[list(states)]
    return np.sqrt(np.mean((result.predict(observations) - values) ** 2)) / values.std()


@pytest.mark.parametrize("most_dense", [1024, 4])
def test_a_small_space_gets_the_values_of_the_chain_that_its_counts_describe(
    most_dense, monkeypatch
):
    monkeypatch.setattr(fitting, "MOST_DENSE_STATES", most_dense)
    result = spe.evaluate(Ring(offset=3), stay, gamma=0.99, steps=4000, seed=0)
    (run,) = collect(Ring(offset=3), stay, steps=4000, seed=0)
    counts = np.zeros((8, 8))
    np.add.at(counts, (run.origins(), run.observations[run.source + 1]), 1)
    moves = counts / counts.sum(axis=1, keepdims=True)
    exact = np.linalg.solve(np.eye(8) - 0.99 * moves, Ring(offset=3).rewards)
    assert_allclose(result.predict(range(8)), exact, atol=1e-3)


def test_a_state_never_seen_takes_the_others_mean_in_a_space_of_any_size():
    for size in 9, 10**6:
        env = TransformObservation(Ring(offset=50), lambda state: state, Discrete(size))
        result = spe.evaluate(env, stay, gamma=0.9, steps=1000, seed=0)
        assert result.value(size - 1) == pytest.approx(500, abs=1)


SENSORS = {
    "a wild reading": lambda ring: [1e9, -1e9, 0] if ring.clock == 50 else [*ring.position, 0],
    "quiet, then loud": lambda ring: [
        *ring.position,
        ring.np_random.normal() * (1e-4 if ring.clock < 2200 else 1),
    ],
    "squares that overflow": lambda ring: [1e200 * each for each in (*ring.position, 0)],
    "a clock": lambda ring: [*ring.position, ring.clock],
    "odd units": lambda ring: [1e-6 * ring.position[0], 1e7 + 1e4 * ring.position[1], 5],
}


@pytest.mark.parametrize("name", SENSORS)
def test_features_are_fitted_to_awkward_readings(name):
    ring = Ring(offset=1000, sensor=SENSORS[name])
    result = spe.evaluate(ring, stay, gamma=0.8, steps=3000, seed=0)
    assert error_over_spread(result, ring) < 0.2


def test_one_wild_reading_does_not_spoil_a_named_learners_features():
    ring = Ring(sensor=SENSORS["a wild reading"])
    result = spe.evaluate(ring, stay, gamma=0.8, steps=3000, agent="lstd-l", seed=0)
    assert error_over_spread(result, ring) < 0.3


def test_a_small_image_needs_no_features():
    def picture(ring):
        return (np.arange(400) == 37 * ring.state).reshape(10, 10, 4)

    ring = Ring(sensor=picture, shape=(10, 10, 4))
    assert error_over_spread(spe.evaluate(ring, stay, gamma=0.8, steps=2000, seed=0), ring) < 0.15


@pytest.mark.parametrize("sensor", [None, SENSORS["odd units"]])
def test_it_goes_on_learning_past_the_steps_that_it_tunes_on(sensor, monkeypatch):
    monkeypatch.setattr(trainer, "TUNING_STEPS", 200)
    ring = Ring(offset=1, sensor=sensor)
    result = spe.evaluate(TimeLimit(ring, 50), stay, gamma=0.8, steps=12_000, seed=0)
    low, high = result.interval
    assert result.steps == 12_000
    assert low < ring.values(0.8)[0] < high < low + 0.4
    assert error_over_spread(result, ring) < 0.05


@pytest.mark.parametrize("sensor", [None, SENSORS["odd units"]])
def test_the_result_saves_and_its_learner_goes_on(sensor, tmp_path):
    ring, options = Ring(offset=1, ending=0.1, sensor=sensor), {"gamma": 0.9, "steps": 1500}
    result = spe.evaluate(ring, stay, seed=0, **options)
    spe.save(tmp_path / "result.npz", result)
    loaded, start = spe.load(tmp_path / "result.npz"), ring.reset()[0]
    assert loaded.value(start) == pytest.approx(result.start_value)
    assert (loaded.interval, loaded.problem) == (result.interval, None)
    with np.load(tmp_path / "result.npz") as file:
        assert_allclose(file["state.agent.state.weights"], result.agent.weights)
    more = spe.evaluate(ring, stay, agent=loaded.agent, features=loaded.features, seed=1, **options)
    assert more.start_value == pytest.approx(ring.values(0.9)[0], rel=0.1)


def test_a_learners_options_need_its_name():
    with pytest.raises(ValueError, match=r"'k'.*agent='atd-l'"):
        spe.evaluate(gym.make("PuddleWorld-v0"), agent_kwargs={"k": 70}, seed=0)


def test_long_episodes_are_not_valued_low():
    exact = Ring(offset=1, ending=0.002).values(1)[0]
    with pytest.warns(RuntimeWarning, match="only to within"):
        runs = [
            spe.evaluate(Ring(offset=1, ending=0.002), stay, gamma=1, steps=5000, seed=seed)
            for seed in range(20)
        ]
    assert np.median([each.start_value for each in runs]) == pytest.approx(exact, rel=0.2)
    assert sum(each.interval[0] < exact < each.interval[1] for each in runs) >= 17
