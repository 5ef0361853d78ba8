"""The wrappers on single envs."""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import RecordEpisodeStatistics, TransformObservation, TransformReward
from numpy.testing import assert_allclose, assert_array_equal
from stable_baselines3.common.env_checker import check_env as check_sb3_env

import sketch_pe as spe
from sketch_pe import FeatureObservation, SketchedEvaluator
from sketch_pe.evaluation.trainer import WARM_UP_STEPS
from tests.support.toy_envs import Drift, Spy, counter, drive

EXACT = {"agent": "lstd", "agent_kwargs": {"xi": 1e10}}
PROBES = np.random.default_rng(0).random((20, 2))


def puddle():
    return gym.make("PuddleWorld-v0")


def walked(env, steps=300):
    return drive(env, steps, spe.behaviour_policy(env, seed=0))


def test_a_time_out_bootstraps():
    env = drive(SketchedEvaluator(counter(5, size=1), gamma=0.9, **EXACT), 50)
    assert env.value(0) == pytest.approx(10)


def test_termination_wins_when_both_flags_are_set():
    env = drive(SketchedEvaluator(counter(3, end=3), gamma=0.9, **EXACT), 30)
    assert_allclose(env.predict([0, 1, 2]), [2.71, 1.9, 1])


@pytest.mark.parametrize("limit", [3, 99], ids=["time-out", "reset in mid-episode"])
def test_no_trace_crosses_a_reset(limit):
    env = SketchedEvaluator(counter(limit), gamma=0.9, agent=spe.TD(8, alpha=0.1, lambda_=0.8))
    before = drive(env, 3).agent.weights
    assert np.flatnonzero(drive(env, 1).agent.weights != before).tolist() == [0]


def test_one_episode_of_td_1_spreads_the_last_reward_back():
    bare = counter(9, end=3)
    env = TransformReward(bare, lambda reward: float(bare.unwrapped.count == 3))
    env = SketchedEvaluator(env, gamma=0.9, agent="td", agent_kwargs={"alpha": 0.1, "lambda_": 1})
    assert_allclose(drive(env, 3).agent.weights[:3], [0.081, 0.09, 0.1])


def test_an_autoreset_wrapper_beneath_adds_no_step():
    env = SketchedEvaluator(gym.wrappers.Autoreset(counter(3)), gamma=0.9, agent=Spy())
    env.reset()
    for _ in range(8):
        env.step(0)
    assert [step[:2] for step in env.agent.steps] == [(0, 1), (1, 2), (2, 3)] * 2


@pytest.mark.parametrize("steps", [100, WARM_UP_STEPS + 200])
def test_reading_changes_nothing_during_or_after_the_warm_up(steps):
    quiet, read = (SketchedEvaluator(Drift(), gamma=0.9, seed=0) for _ in range(2))
    assert read.value([0, 0]) == 0
    drive(quiet, steps)
    drive(read, steps, after_step=lambda t, seen: (t < 20 or t % 97 == 0) and read.value(seen))
    assert read.estimate.steps == steps
    assert_allclose(read.predict(PROBES), quiet.predict(PROBES), atol=1e-6)


@pytest.mark.parametrize("features", ["tiles", "rbf"])
def test_online_values_are_those_of_the_weights_and_end_as_a_quiet_run_does(features):
    quiet, read = (SketchedEvaluator(puddle(), features=features, seed=0) for _ in range(2))

    def check(step, reached):
        for observation in (reached, reached / 2):
            value = read.value(observation)
            assert value == pytest.approx((read.features([observation]) @ read.agent.weights)[0])

    drive(read, 300, spe.behaviour_policy(read, seed=0), after_step=check)
    assert_allclose(read.agent.weights, walked(quiet).agent.weights, atol=1e-6)


def test_an_instance_learns_each_step_once_even_if_read_during_the_warm_up():
    agent = spe.TD(1024, alpha=0.01)
    read = SketchedEvaluator(Drift(), gamma=0.9, agent=agent, seed=0)
    drive(read, 100, after_step=lambda t, seen: t == 50 and read.value(seen)).close()
    quiet = SketchedEvaluator(Drift(), gamma=0.9, agent="td", agent_kwargs={"alpha": 0.01}, seed=0)
    drive(quiet, 100).close()
    assert agent.weights.any()
    assert_allclose(agent.weights, quiet.agent.weights, atol=1e-12)


def test_an_env_that_overwrites_its_observation_teaches_the_same():
    pair = [drive(SketchedEvaluator(Drift(each), gamma=0.9, seed=0), 200) for each in (True, False)]
    assert_array_equal(pair[0].agent.weights, pair[1].agent.weights)


@pytest.mark.parametrize("form", [np.float32, lambda value: np.array([value])])
def test_numpy_rewards_and_flags_are_accepted(form):
    class Numpy(gym.Wrapper):
        def step(self, action):
            observation, reward, terminated, truncated, info = self.env.step(action)
            return observation, form(reward), np.array([terminated]), np.bool_(truncated), info

    env = drive(SketchedEvaluator(Numpy(counter(9, end=3)), gamma=0.9, **EXACT), 9)
    assert env.value(0) == pytest.approx(2.71)


@pytest.mark.parametrize(
    ("spoil", "message", "kept"),
    [
        (
            lambda env: TransformReward(env, lambda r: np.nan if env.unwrapped.count == 2 else r),
            "nan",
            [0, 2, 3],
        ),
        (
            lambda env: TransformObservation(env, lambda o: 9 if o == 2 else o, None),
            "holds 9",
            [0, 3],
        ),
    ],
)
def test_a_bad_step_raises_at_once_and_is_left_out(spoil, message, kept):
    env = drive(SketchedEvaluator(spoil(counter(9)), gamma=0.9, agent=Spy()), 1)
    with pytest.raises(ValueError, match=message):
        env.step(0)
    env.step(0)
    env.step(0)
    assert [step[0] for step in env.agent.steps] == kept
    assert env.agent.steps[1][3], "no trace may cross the gap"


@pytest.mark.parametrize(
    ("features", "dense"), [("tiles", False), ("tiles", True), ("rbf", False), ("spline", False)]
)
def test_on_feature_observations_it_learns_the_same_without_encoding_again(features, dense):
    stream = FeatureObservation(puddle(), features, dense=dense)
    raw = walked(SketchedEvaluator(puddle(), features=stream.features, seed=0))
    encode, encoded = stream.features.encode, []
    expected = raw.predict(PROBES)
    stream.features.encode = lambda batch: encoded.append(len(batch)) or encode(batch)
    stacked = walked(SketchedEvaluator(RecordEpisodeStatistics(stream), seed=0))
    assert stacked.estimate.steps == 300
    assert set(encoded) <= {1}, "the evaluator would have encoded a whole block"
    assert_allclose(stacked.predict(PROBES), expected, rtol=1e-6, atol=1e-6)


def test_feature_observations_are_the_features():
    coder = spe.TileCoder(puddle().observation_space, size=16)
    row = coder([puddle().reset(seed=0)[0]]).toarray()[0]
    indices, _ = FeatureObservation(puddle(), coder).reset(seed=0)
    assert_array_equal(np.bincount(indices, minlength=16), row)
    assert_array_equal(FeatureObservation(puddle(), coder, dense=True).reset(seed=0)[0], row)


@pytest.mark.parametrize("size", [None, 500, 16], ids=["distinct", "table", "hash"])
def test_one_observation_gets_the_tiles_that_it_gets_in_a_batch(size):
    coder = spe.TileCoder(puddle().observation_space, size=size, wrap=[1])
    encode, points = FeatureObservation(puddle(), coder).observation, 3 * PROBES - 1
    for form in (
        np.asfortranarray(points),
        points.astype("f4"),
        points.astype(int),
        points.tolist(),
    ):
        assert_array_equal(np.ravel([encode(point) for point in form]), coder(form).indices)
    for bad, message in ((np.array([0, np.inf]), "inf"), (np.zeros(3), r"shape \(2,\)")):
        with pytest.raises(ValueError, match=message):
            encode(bad)


@pytest.mark.filterwarnings("ignore:.*(unwrapped version|infinity|Box observation)")
@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: FeatureObservation(env, "tiles"),
        lambda env: FeatureObservation(env, "tiles", dense=True),
        lambda env: FeatureObservation(env, "random-fourier"),
        lambda env: FeatureObservation(env, np.square),
        SketchedEvaluator,
        lambda env: SketchedEvaluator(FeatureObservation(env, "tiles"), agent=spe.TD(1024)),
    ],
)
def test_both_checkers_pass(wrap):
    check_env(wrap(puddle()))
    check_sb3_env(wrap(puddle()))


@pytest.mark.parametrize("make_agent", [lambda: "atd-l", lambda: spe.LeftSketchedATD(1024)])
def test_a_rebuilt_wrapper_has_the_same_features_and_sketch_and_its_own_learner(make_agent):
    env = walked(SketchedEvaluator(puddle(), features="tiles", agent=make_agent()))
    learned = env.predict(PROBES)
    first, second = gym.make(env.spec), gym.make(env.spec)
    assert_array_equal(walked(first).predict(PROBES), learned)
    assert learned.any()
    assert not second.predict(PROBES).any()
    assert_array_equal(env.predict(PROBES), learned)


@pytest.mark.parametrize("agent", ["atd-l", "lstd-l"])
@pytest.mark.parametrize("held", [False, True], ids=["wrapper", "held estimate"])
def test_reading_from_a_second_thread_changes_nothing(agent, held):
    quiet, env = (SketchedEvaluator(puddle(), features="tiles", agent=agent, seed=0) for _ in "ab")
    reader, interval, reads = env.estimate if held else env, sys.getswitchinterval(), 0
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(1) as pool:
            stepping = pool.submit(walked, env, 2000)
            while not stepping.done():
                reads += np.isfinite(reader.value([0.5, 0.5]) + reader.agent.weights.sum())
    finally:
        sys.setswitchinterval(interval)
    assert reads > 1
    assert stepping.result().estimate.steps == 2000
    assert_allclose(env.predict(PROBES), walked(quiet, 2000).predict(PROBES), rtol=1e-3, atol=1e-3)


def test_it_can_be_sent_to_another_process():
    env = drive(SketchedEvaluator(counter(3, end=3), gamma=0.9, agent="td"), 4)
    assert drive(pickle.loads(pickle.dumps(env)), 5).estimate.steps == 9


def test_a_copy_goes_on_by_itself():
    env = drive(SketchedEvaluator(counter(3, end=3), gamma=0.9, agent="td"), 4)
    clone = drive(copy.deepcopy(env), 5)
    assert (env.estimate.steps, clone.estimate.steps) == (4, 9)
    assert_array_equal(drive(env, 5).agent.weights, clone.agent.weights)


def test_a_long_run_that_never_ends_at_gamma_one_warns():
    env = drive(SketchedEvaluator(counter(5), gamma=1, agent="td"), 1000)
    with pytest.warns(RuntimeWarning, match="No episode has terminated"):
        env.value(0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Pass gamma"),
        ({"gamma": 1.5}, "1.5"),
        ({"gamma": 0.9, "agent": "atdl"}, "Did you mean 'atd-l'"),
        ({"gamma": 0.9, "agent": spe.TD}, "agent must be"),
        ({"gamma": 0.9, "agent": spe.TD(3)}, "takes 3 features.*1,024"),
        ({"gamma": 0.9, "agent": spe.TD(1024), "agent_kwargs": {"alpha": 1}}, "already built"),
        ({"gamma": 0.9, "agent_kwargs": {"lambda_": 2}}, "lambda_"),
        ({"gamma": 0.9, "features": "tile"}, "Did you mean 'tiles'"),
        ({"gamma": 0.9, "features": spe.RBF(gym.spaces.Box(0, 1, (1,)))}, "for 1 dim.*has 2"),
        ({"gamma": 0.9, "seed": -1}, "seed"),
    ],
)
def test_bad_options_fail_at_construction(options, message):
    with pytest.raises(ValueError, match=message):
        SketchedEvaluator(Drift(), **options)
