"""States that recur are a table, however they are written."""

import tracemalloc

import numpy as np
import pytest
from gymnasium.spaces import Discrete

import sketch_pe as spe
from sketch_pe.evaluation.ope import systems
from tests.evaluation.ope.support import bandit, scored


def wandering(n_states, steps, leads=None):
    """States, actions and rewards of one run, in which an action leads to either of two states."""
    rng = np.random.default_rng(0)
    leads = rng.integers(n_states, size=(n_states, 2, 2)) if leads is None else leads
    pays, (actions, coins), states = (
        rng.normal(size=(n_states, 2)),
        rng.integers(2, size=(2, steps)),
        [0],
    )
    for action, coin in zip(actions[:-1], coins, strict=False):
        states.append(leads[states[-1], action, coin])
    return np.array(states), actions, pays[states, actions]


@pytest.mark.parametrize("kind", ["large codes", "fractions", "vectors", "float32"])
def test_how_states_are_written_makes_no_difference(kind, tmp_path):
    (states, actions, rewards), rng = wandering(150, 8000), np.random.default_rng(1)
    names = {
        "large codes": rng.choice(10**12, 150, replace=False),
        "fractions": rng.random(150),
        "vectors": rng.normal(size=(150, 9)),
        "float32": rng.normal(size=(150, 2)),
    }[kind]
    written = names.astype("f") if kind == "float32" else names
    plain, named = (
        scored(spe.Log(observations=seen, actions=actions, rewards=rewards), lambda _: 1, 0.9)
        for seen in (states, written[states])
    )
    spe.save(tmp_path / "result.npz", named)
    seen = np.unique(states)
    found = spe.load(tmp_path / "result.npz").predict(names[seen])
    assert found == pytest.approx(plain.predict(seen), abs=1e-3)
    assert named.interval == pytest.approx(plain.interval, abs=0.02)


def test_an_amount_that_the_table_lacks_is_like_those_near_it():
    rng = np.random.default_rng(0)
    age = rng.integers(100, size=6000) / 10 + 0.01
    rewards = 3 * age + rng.normal(0, 0.3, 100)[(10 * age).astype(int)]
    log = spe.Log(observations=age, actions=[0] * 6000, rewards=rewards, terminations=[1] * 6000)
    result = scored(log, lambda _: 0)
    assert result.predict(age[:50]) == pytest.approx(rewards[:50], abs=0.01)
    assert result.predict([1.234, 8.765]) == pytest.approx([3.7, 26.3], abs=1)


def test_what_only_stays_the_same_within_an_episode_does_not_recur():
    rng = np.random.default_rng(0)
    patients, actions = np.repeat(rng.normal(size=(60, 2)), 50, axis=0), rng.integers(2, size=3000)
    rewards = patients[:, 0] + np.repeat(rng.normal(0, 0.05, 60), 50)
    log = spe.Log(
        observations=patients, actions=actions, rewards=rewards, episodes=np.arange(3000) // 50
    )
    assert "Recurring" not in repr(scored(log, lambda _: 0, 0.5).features)


@pytest.mark.parametrize("asked", [{"gamma": 0.99}, {"gamma": None, "average": True}])
@pytest.mark.parametrize("is_ring", [False, True], ids=["mixes fast", "mixes slowly"])
def test_a_large_table_has_the_values_that_factors_give(asked, is_ring, monkeypatch):
    ring = (np.arange(600)[:, None, None] + [[1, 2], [0, 1]]) % 600
    states, actions, rewards = wandering(600, 20_000, ring if is_ring else None)
    log = spe.Log(observations=states, actions=actions, rewards=rewards)
    iterated = scored(log, lambda _: 1, **asked)
    monkeypatch.setattr(systems, "MOST_FACTORED_STATES", 1000)
    assert iterated.interval == pytest.approx(scored(log, lambda _: 1, **asked).interval, abs=1e-3)


def test_many_actions_keep_to_the_memory_limit(monkeypatch):
    actions = np.random.default_rng(0).integers(500, size=10_000)
    log = bandit(actions, actions % 2, action_space=Discrete(500))
    monkeypatch.setenv("SKETCH_PE_MAX_GIB", "0.1")
    tracemalloc.start()
    value = scored(log, lambda _: 1).start_value
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (value, peak < 0.1 * 2**30) == (pytest.approx(1, abs=0.01), True)
    monkeypatch.setenv("SKETCH_PE_MAX_GIB", "0.02")
    with pytest.raises(ValueError, match="SKETCH_PE_MAX_GIB"):
        scored(log, lambda _: 1)
