import math
import random
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe
from sketch_pe.oracle import start_values
from sketch_pe.oracle.truth import NeverEnded
from tests.small_envs import (
    Corridor,
    LockedCorridor,
    NoisyCorridor,
    NumpyCorridor,
    Overwriter,
    RemoteCorridor,
)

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
        monkeypatch.delattr("sketch_pe.oracle.compiled.rollout_kernel")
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


def test_values_ignore_a_time_limit():
    truth = spe.true_values(TimeLimit(Corridor(), 5), stay, gamma=0.9, n_states=2, n_rollouts=2)
    assert_allclose(truth.values + truth.horizon_error, 10)
    assert truth.horizon_error < 1e-3


@pytest.mark.parametrize("env", [TimeLimit(Corridor(3), 3), NumpyCorridor(3), Overwriter()])
def test_a_corridor_has_its_closed_form(env):
    truth = spe.true_values(env, stay, gamma=0.9, n_states=20, n_rollouts=2, seed=0)
    positions = truth.observations.ravel().astype(int)
    assert set(positions) == {0, 1, 2}
    assert_allclose(truth.values, np.array([2.71, 1.9, 1])[positions])
    assert truth.steps == 2 * (3 - positions).sum()


def test_slippery_frozen_lake_agrees_with_its_bellman_equation():
    env, gamma = gym.make("FrozenLake-v1"), 0.9
    moves = [0, 3, 0, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0]
    system, reward = np.eye(16), np.zeros(16)
    for state, action in enumerate(moves):
        for chance, reached, paid, ended in env.unwrapped.P[state][action]:
            reward[state] += chance * paid
            system[state, reached] -= 0 if ended else gamma * chance
    truth = spe.true_values(env, moves.__getitem__, gamma=gamma, n_states=8, n_rollouts=120, seed=0)
    assert_agree(truth, np.linalg.solve(system, reward)[truth.observations])
    assert truth.stderr.min() > 0


@pytest.mark.parametrize(
    ("env_id", "method"),
    [
        *[(name, "setter") for name in ("CartPole-v1", "Acrobot-v1", "Pendulum-v1")],
        *[(name, "setter") for name in ("MountainCar-v0", "MountainCarContinuous-v0")],
        *[(name, "setter") for name in ("Blackjack-v1", "CliffWalking-v1", "FrozenLake-v1")],
        (max(name for name in gym.registry if name.startswith("Taxi-")), "setter"),
        ("LunarLander-v3", "replay"),
        ("BipedalWalker-v3", "replay"),
        ("Ant-v5", "setter"),
    ],
)
def test_real_envs_repeat_with_a_seed_and_are_left_untouched(env_id, method):
    env, twin = gym.make(env_id), gym.make(env_id)
    for each in env, twin:
        each.reset(seed=1)
        each.action_space.seed(1)
    streams = np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002
    options = {"gamma": 0.9, "n_states": 2, "n_rollouts": 2, "horizon": 6, "seed": 0}
    first, second = (
        spe.true_values(env, lambda _: env.action_space.sample(), **options) for _ in "12"
    )
    assert first.method == method
    assert_array_equal(first.values, second.values)
    assert streams == (np.random.get_state()[1].tolist(), random.getstate())  # noqa: NPY002
    np.testing.assert_equal(*(each.step(each.action_space.sample())[:3] for each in (env, twin)))


def returns_along_episodes(env, policy, gamma, horizon):
    """The returns of a deterministic run, by the observation that each starts from."""
    observation, _ = env.reset()
    seen, rewards, ended = [], [], False
    while not ended and len(seen) < 150 + horizon:
        seen.append(observation)
        observation, reward, ended, _, _ = env.step(policy(observation))
        rewards.append(reward)
    weights = gamma ** np.arange(horizon)
    padded = np.append(rewards, np.zeros(horizon))
    return np.array(seen), np.array([weights @ padded[t : t + horizon] for t in range(len(seen))])


class SameStart(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=0)


@pytest.mark.parametrize("env_id", ["Hopper-v5", "LunarLander-v3", "CartPole-v1"])
def test_mid_episode_values_are_those_of_the_real_episode_with_its_edits(env_id):
    env = SameStart(gym.make(env_id))
    env.action_space.seed(0)
    action = env.action_space.sample() if env_id == "Hopper-v5" else 0
    if env_id == "Hopper-v5":
        env.unwrapped.model.opt.gravity[2] = -4.0
    else:
        env.unwrapped.gravity = -4.0
    seen, returns = returns_along_episodes(env, lambda _: action, 0.9, 20)
    options = {"gamma": 0.9, "n_states": 3, "n_rollouts": 2, "horizon": 20, "seed": 0}
    truth = spe.true_values(env, lambda _: action, **options)
    times = [np.flatnonzero((seen == each).all(axis=1))[0] for each in truth.observations]
    assert max(times) > 0
    assert_allclose(truth.values, returns[times], rtol=1e-9)


def test_a_wrappers_own_state_is_restored():
    env = gym.wrappers.FrameStackObservation(Overwriter(), 2)
    env = gym.wrappers.TimeAwareObservation(TimeLimit(gym.wrappers.FlattenObservation(env), 9))
    shown = set()
    truth = spe.true_values(env, lambda x: shown.add(x[-1]) or 0, gamma=1, n_states=9, n_rollouts=2)
    assert shown == {0, 1, 2}
    assert_array_equal(truth.values, 3 - truth.observations[:, -1])


@pytest.mark.parametrize(
    "rng", [np.random.default_rng(0), np.random.RandomState(0), random.Random(0), None]
)
def test_every_rollout_is_reseeded_whatever_the_generator(rng):
    env = NoisyCorridor(1, rng)
    truth = spe.true_values(env, stay, gamma=1, n_states=1, n_rollouts=300, seed=0)
    assert_agree(truth, 0.5)
    assert truth.stderr[0] == pytest.approx(math.sqrt(1 / 12 / 300), rel=0.15)


@pytest.mark.parametrize("make", [LockedCorridor, RemoteCorridor])
def test_an_env_that_cannot_be_copied_is_refused_or_borrowed_and_put_back(make):
    env, options = make(4), {"gamma": 1, "n_states": 5, "n_rollouts": 40, "seed": 0}
    env.reset(seed=0)
    with pytest.raises(ValueError, match="snapshot= and restore="):
        spe.true_values(env, stay, **options)
    env.reset(seed=0)
    env.position = 1
    truth = spe.true_values(env, stay, **options, **PAIR)
    mean_reward = 0.5 if make is LockedCorridor else 1
    assert_agree(truth, mean_reward * (4 - truth.observations))
    assert (truth.method, env.position) == ("snapshot", 1)
    assert env.np_random.random() == np.random.default_rng(0).random()
    assert env.reward() == make(4).reward()


def test_a_users_pair_is_proved_before_it_is_trusted():
    env, options = (
        gym.make("CartPole-v1"),
        {"gamma": 0.9, "n_states": 4, "n_rollouts": 2, "seed": 0},
    )
    options["snapshot"] = lambda env: env.state
    truth = spe.true_values(env, stay, restore=lambda env, s: setattr(env, "state", s), **options)
    with pytest.raises(ValueError, match="did not go on as it had before"):
        spe.true_values(env, stay, restore=lambda env, state: None, **options)
    del options["snapshot"]
    assert_array_equal(truth.values, spe.true_values(env, stay, **options).values)


class Counting:
    def __init__(self):
        self.batches = []

    def __call__(self, observation):
        return self.actions([observation])[0]

    def actions(self, observations):
        self.batches.append(len(observations))
        return [int(angle + 0.1 * spin > 0) for _, _, angle, spin in observations]


def test_a_policy_that_takes_batches_is_given_them():
    env, policy = gym.make("CartPole-v1"), Counting()
    options = {"gamma": 0.9, "n_states": 4, "n_rollouts": 20, "seed": 0}
    batched = spe.true_values(env, policy, **options)
    assert max(policy.batches) == 64
    assert len(policy.batches) < batched.steps / 5
    assert_allclose(batched.values, spe.true_values(env, policy.__call__, **options).values)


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
    compiled, stepped = (start_values(puddles(), policy, **options) for policy in (None, stay))
    assert_array_equal(compiled.observations, stepped.observations)
    assert len(np.unique(compiled.observations, axis=0)) == 6
    assert stepped.steps == 6 * 2 * stepped.horizon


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
