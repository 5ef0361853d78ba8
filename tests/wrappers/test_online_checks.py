"""Reading after every step still warns, and refuses bad input."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sketch_pe as spe
from sketch_pe.sources import recorder
from tests.support.reading import COSINES, TILES, reader
from tests.support.toy_envs import Drift, counter, drive

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_the_checks_of_a_held_estimate_have_every_step(monkeypatch, tmp_path):
    monkeypatch.setattr(recorder, "FULL_OF_SHORT", 150)
    env, read = reader()
    held, quiet = env.estimate, drive(reader()[0], 400).estimate
    drive(env, 400, after_step=read)
    spe.save(tmp_path / "held.npz", held)
    for each in held, spe.load(tmp_path / "held.npz"):
        assert (each.steps, each.problem) == (400, quiet.problem)
        assert_allclose([each.start_value, *each.interval], [quiet.start_value, *quiet.interval])


def test_the_checks_warn_as_the_steps_double():
    env, warned = reader(counter(5), gamma=1, agent="td", features=None)[0], []
    with pytest.warns(RuntimeWarning, match="No episode has terminated") as caught:
        drive(env, 2001, after_step=lambda t, seen: (env.value(seen), warned.append(len(caught))))
    assert (warned.index(1) + 1, warned.index(2) + 1) == (1000, 2000)


@pytest.mark.parametrize(
    "bad", [np.array([0, np.nan]), np.zeros(3), np.zeros((2, 2)), [np.zeros(2)] * 2, "up", None]
)
def test_a_bad_read_is_refused_and_loses_no_step(bad):
    env, read = reader()
    drive(env, 10, after_step=read).step(0)
    with pytest.raises(ValueError, match=r"(?i)observation"):
        env.value(bad)
    assert_allclose(env.agent.weights, drive(reader()[0], 11).agent.weights)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda seen, reward: (seen, float("nan")),
        lambda seen, reward: (seen + np.inf, reward),
        lambda seen, reward: (seen + 1j, reward),
        lambda seen, reward: (seen[:1], reward),
        lambda seen, reward: (np.array(["a", "b"]), reward),
    ],
)
def test_a_bad_step_between_reads_is_refused_and_left_out(spoil):
    class Spoiled(Drift):
        count = 0

        def step(self, action):
            (seen, reward, *_), self.count = super().step(action), self.count + 1
            return *(spoil(seen, reward) if self.count == 6 else (seen, reward)), False, False, {}

    def weights(reads):
        env, read = reader(Spoiled())
        drive(env, 5, after_step=read if reads else lambda *_: None)
        with pytest.raises(ValueError, match=r"(?i)observation|reward"):
            env.step(0)
        for _ in range(5):
            seen = env.step(0)[0]
            if reads:
                env.value(seen)
        assert env.estimate.steps in (9, 10)
        return env.agent.weights

    assert_allclose(weights(reads=True), weights(reads=False))


@pytest.mark.parametrize("features", [TILES, COSINES], ids=["sparse", "dense"])
def test_divergence_is_raised_by_the_read_and_by_all_later_ones(features):
    env, read = reader(features=features, agent_kwargs={"eta": 50.0})
    with pytest.raises(spe.DivergenceError, match="smaller eta"):
        drive(env, 500, after_step=read)
    with pytest.raises(spe.DivergenceError):
        drive(env, 1, after_step=read)
