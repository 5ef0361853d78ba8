import math
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe
from sketch_pe.oracle.truth import NeverEnded
from tests.support.small_envs import Corridor

SPOTS = [(0.5, 0.6), (0.8, 0.8)]
PAIR = {
    "snapshot": lambda env: env.position,
    "restore": lambda env, position: setattr(env, "position", position),
}


def stay(observation):
    return 0


def puddles():
    return gym.make("PuddleWorld-v0")


def assert_agree(truth, values, stderr=0.0):
    allowed = 4 * np.hypot(truth.stderr, stderr) + truth.horizon_error + 1e-9
    assert (abs(truth.values - values) <= allowed).all()


def test_compiled_values_do_not_depend_on_the_number_of_threads(monkeypatch):
    results = []
    for threads in 1, 5:
        monkeypatch.setattr("joblib.cpu_count", lambda threads=threads: threads)
        results.append(spe.true_values(puddles(), n_states=131, n_rollouts=20, seed=0))
    assert_array_equal(results[0].values, results[1].values)
    assert results[0].values.shape == (131,)


def test_standard_errors_match_the_spread_of_repeats():
    truth = spe.true_values(puddles(), states=[SPOTS[0]] * 200, n_rollouts=100, seed=0)
    assert truth.values.std() == pytest.approx(truth.stderr.mean(), rel=0.2)


def test_rollouts_carry_on_across_the_kernels_pauses(monkeypatch):
    whole = spe.true_values(puddles(), states=SPOTS, n_rollouts=30, seed=0)
    monkeypatch.setattr("sketch_pe.oracle.compiled.PAUSE_AFTER", 50)
    paused = spe.true_values(puddles(), states=SPOTS, n_rollouts=30, seed=0)
    assert (paused.values.tolist(), paused.steps) == (whole.values.tolist(), whole.steps)


def test_a_horizon_is_counted_and_its_error_bounded():
    env, options = gym.make("sketch_pe/MountainCar-v0"), {"states": [(-0.5, 0)], "horizon": 10}
    cut = spe.true_values(env, n_rollouts=7, **options)
    assert (cut.values[0], cut.hit_horizon, cut.steps, cut.horizon_error) == (-10, 7, 70, math.inf)
    cut = spe.true_values(env, gamma=0.5, **options)
    assert cut.values[0] - cut.horizon_error == pytest.approx(-2)


def test_stepping_agrees_with_compiled_rollouts_and_counts_reward_wrappers():
    env, options = puddles(), {"states": SPOTS, "n_rollouts": 150, "seed": 0}
    compiled = spe.true_values(gym.wrappers.RecordEpisodeStatistics(env), **options)
    policy = spe.behaviour_policy(env, seed=0)
    own = spe.true_values(env, lambda observation: policy(observation), **options)
    doubled = spe.true_values(gym.wrappers.TransformReward(env, lambda r: 2 * r), **options)
    flipped = gym.wrappers.TransformObservation(env, np.flip, None)
    seen_through = spe.true_values(flipped, **options)
    assert [each.method for each in (compiled, own, doubled)] == ["compiled", "setter", "setter"]
    assert_agree(own, compiled.values, compiled.stderr)
    assert_agree(doubled, 2 * compiled.values, 2 * compiled.stderr)
    assert_agree(seen_through, compiled.values, compiled.stderr)
    assert_allclose(seen_through.observations, np.fliplr(SPOTS))


def test_our_own_wrappers_are_looked_through():
    stream = spe.FeatureObservation(puddles(), "tiles")
    env, options = (
        spe.SketchedEvaluator(stream, seed=0),
        {"n_states": 5, "n_rollouts": 3, "seed": 0},
    )
    truth = spe.true_values(env, **options)
    assert_array_equal(truth.values, spe.true_values(puddles(), **options).values)
    shapes = set()
    truth = spe.true_values(env, lambda x: shapes.add(x.shape) or 1, horizon=5, **options)
    assert (shapes, truth.observations.shape) == ({(10,)}, (5, 2))
    assert not env.agent.weights.any()


class TestCache:
    @pytest.fixture(autouse=True)
    def folder(self, tmp_path, monkeypatch):
        spe.true_values(puddles(), n_states=1, n_rollouts=1)  # Kernels keep their usual cache.
        monkeypatch.setenv("SKETCH_PE_CACHE", str(tmp_path))
        monkeypatch.setattr("sketch_pe.oracle.compiled.WORTH_CACHING", 0)
        self.files = lambda: list(tmp_path.glob("truth/*"))

    def run(self, env=None, **options):
        options = {"states": SPOTS, "n_rollouts": 9, "seed": 0} | options
        truth = spe.true_values(env or puddles(), **options)
        return truth.values.tolist(), truth.stderr.tolist(), truth.steps, truth.hit_horizon

    def test_a_second_call_runs_no_rollouts(self, monkeypatch):
        first = self.run()
        monkeypatch.delattr("sketch_pe.oracle.compiled.roll")
        assert self.run() == first

    def test_everything_that_matters_is_in_the_key(self):
        eager = puddles()
        eager.unwrapped.epsilon = 0.0
        changes = [{}, {"seed": 1}, {"gamma": 0.9}, {"horizon": 4}, {"n_rollouts": 8}]
        for change in *changes, {"states": SPOTS[:1]}, {"env": eager}:
            self.run(**change)
        self.run(seed=None)
        assert len(self.files()) == 7

    def test_damaged_files_are_recomputed(self):
        expected = self.run()
        (path,) = self.files()
        whole = path.read_bytes()
        value = whole.index(np.float64(expected[0][0]).tobytes())
        for damaged in b"", whole[:-30], whole[:value] + bytes(8) + whole[value + 8 :]:
            path.write_bytes(damaged)
            assert self.run() == expected
            assert path.read_bytes() != damaged

    def test_racing_writers_leave_one_whole_file(self):
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda _: self.run(), range(4)))
        assert results == [self.run()] * 4
        assert len(self.files()) == 1


def test_the_default_number_of_rollouts_keeps_to_a_budget(monkeypatch):
    monkeypatch.setattr("sketch_pe.oracle.stepping.STEP_BUDGET", 5_000)
    truth = spe.true_values(Corridor(), stay, gamma=0.9, n_states=3)
    assert 3_500 < truth.steps <= 5_000
    assert truth.steps == 3 * truth.n_rollouts * truth.horizon


@pytest.mark.parametrize(
    ("env", "policy"), [(Corridor(), stay), (gym.make("EnergyAllocation-v0"), None)]
)
def test_a_policy_that_never_ends_is_refused_at_gamma_one(env, policy):
    with pytest.raises(NeverEnded, match=r"had not ended.*smaller gamma"):
        spe.true_values(env, policy, gamma=1)


def test_policies_share_start_states():
    options = {"n_states": 6, "n_rollouts": 2, "gamma": 0.5, "seed": 0}
    compiled, stepped = (
        spe.compare(puddles(), {"one": policy}, steps=200, **options)["one"].truth
        for policy in (spe.behaviour_policy(puddles()), stay)
    )
    assert_array_equal(compiled.observations, stepped.observations)
    assert len(np.unique(compiled.observations, axis=0)) == 6
    assert stepped.steps == 6 * 2 * stepped.horizon


@pytest.mark.parametrize("features", ["tiles", "rbf"])
def test_rmse_scores_an_agent_that_learned_from_the_wrappers_observations(features):
    env, options = spe.FeatureObservation(puddles(), features), {"n_states": 20, "seed": 0}
    agent, policy = spe.TD(env.features.n_features), spe.behaviour_policy(env, seed=0)
    x, _ = env.reset(seed=0)
    for _ in range(20):
        x_next, reward, *_ = env.step(policy(x))
        agent.update(spe.Transitions(x, reward, 1.0, x_next))
        x = x_next
    truth, bare = (spe.true_values(each, n_rollouts=5, **options) for each in (env, puddles()))
    predicted = agent.predict(np.array([env.observation(each) for each in truth.observations]))
    assert predicted.any()
    expected = pytest.approx(np.sqrt(np.mean((predicted - truth.values) ** 2)))
    assert truth.rmse(agent) == expected
    assert bare.rmse(agent, features=env.features) == expected
    with pytest.raises(ValueError, match="features must be the feature map"):
        bare.rmse(agent, features=features)
    doubled = gym.wrappers.TransformReward(env, lambda reward: 2 * reward)
    truth = spe.true_values(doubled, n_states=3, n_rollouts=1, horizon=3, seed=0)
    assert truth.rmse(spe.TD(agent.n_features)) == pytest.approx(np.sqrt(np.mean(truth.values**2)))


def test_rmse_takes_anything_that_predicts():
    truth = spe.true_values(Corridor(3), stay, gamma=1, n_states=5, n_rollouts=2)
    assert truth.rmse(SimpleNamespace(predict=lambda x: (5 - x)[:, None])) == 2
    with pytest.raises(ValueError, match="one value for each"):
        truth.rmse(SimpleNamespace(predict=lambda x: 0.0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gamma": 1.5}, "gamma must"),
        ({"n_states": 0}, "n_states must"),
        ({"n_states": 10**12}, "GiB"),
        ({"n_rollouts": 10**13}, "GiB"),
        ({"horizon": 10**9}, "at most"),
        ({"seed": -1}, "seed must"),
        ({"states": []}, "one or more"),
        ({"states": [(2, 0)]}, "must lie in"),
        ({"snapshot": stay}, "Give both"),
        ({"env": Corridor(3), "policy": stay}, "Pass gamma"),
        ({"env": Corridor(3), "policy": stay, "gamma": 1, "states": [0]}, "needs a sketch_pe env"),
        ({"env": gym.make_vec("CartPole-v1", 2)}, "single Gymnasium env"),
        ({"env": gym.wrappers.TransformReward(puddles(), lambda r: math.nan)}, "reward must"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        spe.true_values(**{"env": puddles()} | options)
