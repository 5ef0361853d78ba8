"""Values from pixels and words, with no features given."""

import tracemalloc
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sketch_pe as spe
from tests.support.pictures import VIEWS, Gallery, N, values

GAMMA = 0.8
TRUE = values(GAMMA)


def wrapped(view, steps, reads=False, **options):
    env = spe.SketchedEvaluator(Gallery(*VIEWS[view]), **{"gamma": GAMMA, "seed": 0} | options)
    env.reset()
    read = [env.value(step[0]) if reads else None for step in (env.step(0) for _ in range(steps))]
    return env, read


@pytest.mark.parametrize("view", VIEWS)
def test_the_wrapper_learns_the_values(view):
    assert_allclose(wrapped(view, 2500)[0].predict(VIEWS[view][1]), TRUE, atol=0.03)


@pytest.mark.parametrize(
    ("view", "options"),
    [("colour", {}), ("grey", {"agent": "td"}), ("dict", {}), ("text", {"gamma": [0.5, GAMMA]})],
)
def test_a_read_at_every_step_is_current_and_changes_nothing(view, options):
    (env, read), (unread, _) = (wrapped(view, 2100, reads, **options) for reads in (True, False))
    observations = VIEWS[view][1]
    expected = unread.predict(observations)
    assert_allclose(read[-1], expected[2100 % N], rtol=1e-6)
    assert_allclose(env.predict(observations), expected, rtol=1e-6)
    assert_allclose(env.estimate.start_value, unread.estimate.start_value, rtol=1e-6)
    env.step(0)
    assert_allclose(env.value(observations[0]), env.predict(observations)[0])


def lake_values(draw, **options):
    """Of the states that are no end, from seeded random steps that are shown by `draw`."""
    space = gym.spaces.Box(0, 255, (64, 64), np.uint8) if draw else None
    lake = gym.wrappers.TransformObservation(gym.make("FrozenLake-v1"), draw or int, space)
    env = spe.SketchedEvaluator(lake, gamma=0.9, seed=0, **options)
    env.reset(seed=0)
    for action in np.random.default_rng(0).integers(1, 3, size=3000):
        if any(env.step(action)[2:4]):
            env.reset()
    return env, env.predict([(draw or int)(state) for state in (0, 1, 2, 4, 6, 8, 9, 10, 13, 14)])


def lake_frame(state):
    return np.kron(255 * np.eye(16)[state].reshape(4, 4), np.ones((16, 16))).astype(np.uint8)


def test_frames_that_recur_are_valued_as_by_lstd_on_a_table():
    _, expected = lake_values(None, agent="lstd", agent_kwargs={"xi": 1e4})
    assert_allclose(lake_values(lake_frame)[1], expected, atol=0.002)


def test_frames_that_do_not_recur_stay_with_atd_l():
    rng = np.random.default_rng(0)

    def speckled(state):
        frame = lake_frame(state)
        frame[rng.integers(64, size=4), rng.integers(64, size=4)] = 128
        return frame

    env, found = lake_values(speckled)
    assert env.agent.name == "atd-l"
    assert_allclose(found, lake_values(None, agent="lstd")[1], atol=0.15)


def test_a_frame_that_the_env_draws_over_is_kept_as_it_was():
    screen = np.zeros_like(VIEWS["grey"][1][0])

    def draw(frame):
        screen[:] = frame
        return screen

    env = gym.wrappers.TransformObservation(Gallery(*VIEWS["grey"]), draw, None)
    result = spe.evaluate(env, lambda _: 0, gamma=GAMMA, steps=800, agent="atd-l", seed=0)
    assert_allclose(result.predict(VIEWS["grey"][1]), TRUE, atol=0.05)


def test_a_vector_env_is_learned_from_and_a_loaded_result_goes_on(tmp_path):
    space, observations = VIEWS["dict"]
    envs = gym.vector.SyncVectorEnv([partial(Gallery, space, observations)] * 3)
    env = spe.SketchedEvaluator(envs, gamma=GAMMA, seed=0)
    env.reset()
    for _ in range(30):
        env.step([0, 0, 0])
    spe.save(tmp_path / "result.npz", env)
    loaded = spe.load(tmp_path / "result.npz")
    assert_allclose(loaded.predict(observations), env.predict(observations))
    learner = {"agent": loaded.agent, "features": loaded.features}
    more = spe.evaluate(envs, lambda _: 0, gamma=GAMMA, steps=3000, seed=0, **learner)
    assert_allclose(more.predict(observations), TRUE, atol=0.03)


@pytest.mark.parametrize("view", ["colour", "moving camera", "tuple"])
def test_evaluate_tunes_a_learner_for_them(view):
    result = spe.evaluate(Gallery(*VIEWS[view]), lambda _: 0, gamma=GAMMA, steps=400, seed=0)
    assert_allclose(result.predict(VIEWS[view][1]), TRUE, atol=0.03)


def test_compare_learns_from_them():
    policies = {"a": lambda _: 0, "b": lambda _: 0}
    options = {"gamma": GAMMA, "steps": 600, "n_states": 2, "n_rollouts": 2, "seed": 0}
    result = spe.compare(Gallery(*VIEWS["stacked"]), policies, **options)["a"]
    assert_allclose([result.value, result.monte_carlo], TRUE[0], atol=0.02)


@pytest.mark.parametrize("view", ["colour", "tuple"])
def test_episodic_values_count_the_steps_that_are_left(view, tmp_path):
    env, observations = gym.wrappers.TimeLimit(Gallery(*VIEWS[view]), 3), VIEWS[view][1]
    result = spe.evaluate(env, lambda _: 0, episodic=True, steps=90, seed=0)
    spe.save(tmp_path / "result.npz", result)
    for each in result, spe.load(tmp_path / "result.npz"):
        found = [
            each.value(observations[state], step=step)
            for state, step in [(0, 0), (1, 1), (2, 2), (0, 2)]
        ]
        assert_allclose(found, [1, 1, 0, 0], atol=0.05)


def test_minigrid_is_taken_as_it_comes():
    pytest.importorskip("minigrid")
    env = spe.SketchedEvaluator(gym.make("MiniGrid-Empty-5x5-v0"), gamma=0.9, seed=0)
    for _ in range(150):
        start, _ = env.reset(seed=0)
        for action in 2, 2, 1, 2, 2:
            env.step(action)
    # The goal pays 1 less 0.9 of the share of its 100 steps that were taken.
    assert env.value(start) == pytest.approx(0.9**4 * (1 - 0.9 * 5 / 100), abs=0.02)


def test_memory_is_flat_after_the_warm_up():
    env, _ = wrapped("colour", 3000, reads=True)
    tracemalloc.start()
    held = []
    for _ in range(2):
        for _ in range(4096):
            env.value(env.step(0)[0])
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    # Keeping even the codes of those steps would take 31 MB.
    assert held[1] - held[0] < 4e6
