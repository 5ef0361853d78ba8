"""Recording a run into Minari."""

import signal
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe
from sketch_pe.core.experience import Experience
from sketch_pe.sources.logs import recording
from sketch_pe.sources.logs.interrupts import interrupt_held
from sketch_pe.sources.source import Source
from tests.support.lake import GAMMA, Table, lake, nearly_best

pytestmark = pytest.mark.filterwarnings("ignore:The effective sample size")


class Coin:
    """Takes action 1 with chance 0.7, whatever it sees."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __call__(self, observation):
        return int(self.rng.random() < 0.7)

    def probabilities(self, observations):
        return np.tile([0.3, 0.7], (len(observations), 1))


class Endless(gym.Env):
    def __init__(self, observation_space, fail_at=None, error=KeyboardInterrupt):
        self.observation_space, self.action_space = observation_space, spaces.Discrete(2)
        self.fail_at, self.error, self.shown = fail_at, error, []

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(0)
        return self.step(0)[0], {}

    def step(self, action):
        if len(self.shown) == self.fail_at:
            raise self.error
        self.shown.append(self.observation_space.sample())
        return self.shown[-1], float(action), False, False, {}


def test_minari_reads_back_every_step_that_the_env_took():
    steps = []

    class Watched(gym.Wrapper):
        def step(self, action):
            state, result = self.unwrapped.s, super().step(action)
            steps.append((state, action, *result[:4]))
            return result

    policy, env = nearly_best(0.2), Watched(lake(max_episode_steps=40))
    spe.record(env, policy, dataset_id="lakes/near-v0", steps=1300, seed=0)
    dataset = minari.load_dataset("lakes/near-v0")
    assert (dataset.total_steps, dataset.storage.metadata["sketch_pe_format"]) == (1300, 1)
    expected = np.array(steps)
    # The end of the run cuts the last episode, and termination wins over a time limit.
    expected[-1, 5] = 1
    expected[:, 5] *= 1 - expected[:, 4]
    found = []
    for each in dataset:
        left, reached = each.observations[:-1], each.observations[1:]
        found += zip(
            left,
            each.actions,
            reached,
            each.rewards,
            each.terminations,
            each.truncations,
            strict=True,
        )
        assert_allclose(each.infos["action_probability"], [1, *policy.table[left, each.actions]])
    assert_array_equal(found, expected)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Blackjack-v1"])
def test_the_log_scores_a_policy_as_the_live_env_does(env_id):
    options = {"gamma": GAMMA, "steps": 150, "seed": 3, "agent": "lstd-l"}
    dataset = spe.record(gym.make(env_id), Coin(), dataset_id="run-v0", steps=150, seed=3)
    live = spe.evaluate(gym.make(env_id), lambda _: 1, behaviour=Coin(), **options)
    logged = spe.evaluate(dataset, lambda _: 1, **options)
    assert live.agent.weights.any()
    assert_allclose(logged.agent.weights, live.agent.weights, atol=1e-8)
    assert logged.effective_sample_size == pytest.approx(live.effective_sample_size)


def test_a_built_in_env_gives_its_log_probabilities_gamma_and_features():
    env = gym.make("PuddleWorld-v0")
    dataset = spe.record(env, dataset_id="puddle-v0", steps=300, seed=0)
    for each in dataset:
        x, y = each.observations[:-1].T
        usual = each.actions == np.where(x < y, 1, 3)
        assert_allclose(each.infos["action_probability"][1:], np.where(usual, 0.925, 0.025))
    live = spe.evaluate(env, steps=300, seed=0)
    assert_allclose(spe.evaluate(dataset, seed=0).agent.weights, live.agent.weights, atol=1e-8)
    assert spe.evaluate(dataset, spe.behaviour_policy(env)).effective_sample_size == pytest.approx(
        300
    )
    assert dataset.recover_environment().spec.id == "PuddleWorld-v0"


def test_combined_datasets_keep_each_policys_probabilities():
    parts = [
        spe.record(lake(), nearly_best(epsilon), dataset_id=f"lake-v{index}", steps=60, seed=0)
        for index, epsilon in enumerate([0.2, 0.8])
    ]
    options = {"gamma": GAMMA, "agent": "lstd"}
    one, two = (spe.evaluate(each, nearly_best(0), **options) for each in parts)
    both = spe.evaluate(minari.combine_datasets(parts, "both-v0"), nearly_best(0), **options)
    assert both.effective_sample_size == pytest.approx(one.merge(two).effective_sample_size)


def test_images_are_kept_exactly_and_an_endless_episode_is_cut():
    env = Endless(spaces.Box(0, 255, (64, 64, 3), np.uint8))
    first, second = spe.record(env, Coin(), dataset_id="film-v0", steps=140)
    assert (first.truncations[-1], first.terminations.any()) == (True, False)
    assert_array_equal(first.observations[-1], second.observations[0])
    assert_array_equal([*first.observations, *second.observations[1:]], env.shown)


def test_nested_observations_come_back_as_they_were():
    pair = spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary(2)])
    env = Endless(spaces.Dict(at=spaces.Box(0, 1, (2,)), pair=pair))
    dataset = spe.record(env, Coin(), dataset_id="nested-v0", steps=20)
    assert_array_equal(dataset[0].observations["at"], [each["at"] for each in env.shown])
    assert_array_equal(dataset[0].observations["pair"][1], [each["pair"][1] for each in env.shown])
    options = {"features": lambda batch: np.ones((len(batch), 1)), "agent_kwargs": {"xi": 1e9}}
    result = spe.evaluate(dataset, lambda _: 1, gamma=0.5, agent="lstd", **options)
    assert result.value(env.shown[0]) == pytest.approx(2)


def test_an_interrupted_run_leaves_its_episodes_readable():
    env = gym.wrappers.TimeLimit(Endless(spaces.Discrete(2), fail_at=1500), 500)
    with pytest.raises(KeyboardInterrupt):
        spe.record(env, Coin(), dataset_id="cut-v0", steps=5000)
    assert spe.evaluate(minari.load_dataset("cut-v0"), gamma=0.5).steps == 1497


def test_a_policy_with_no_probabilities_is_recorded_without():
    with pytest.warns(RuntimeWarning, match="none are logged"):
        discrete = spe.record(lake(), lambda _: 1, dataset_id="down-v0", steps=5)
    env = gym.wrappers.TransformReward(gym.make("Pendulum-v1"), lambda reward: 2 * reward)
    continuous = spe.record(env, lambda _: np.float32([0.5]), dataset_id="push-v0", steps=5)
    assert not discrete[0].infos
    assert not continuous[0].infos
    assert_array_equal(continuous[0].actions, np.full((5, 1), 0.5))


def test_bad_input_writes_nothing(datasets_folder):
    good = {"env": lake(), "policy": nearly_best(0.5), "dataset_id": "new-v0", "steps": 9}
    spe.record(**good | {"dataset_id": "old-v0"})
    liar = Table([[1, 0, 0, 0]] * 16)
    liar.table = liar.table[:, ::-1]
    for change, message in [
        ({"dataset_id": "old-v0"}, "already exists"),
        ({"dataset_id": "new"}, "must look like 'name-v0'"),
        ({"dataset_id": "../new-v0"}, "must look like"),
        ({"dataset_id": None}, "must look like"),
        ({"steps": 0}, "steps must be"),
        ({"env": "FrozenLake-v1"}, "one Gymnasium env"),
        ({"env": Endless(spaces.Text(5))}, "observations that are numbers"),
        ({"policy": None}, "no behaviour policy"),
        ({"policy": liar}, "at step 0 is 0.0"),
    ]:
        with pytest.raises(ValueError, match=message):
            spe.record(**good | change)
    assert [path.name for path in datasets_folder.iterdir()] == ["old-v0"]
    assert minari.load_dataset("old-v0").total_steps == 9


def test_a_relative_folder_is_refused_before_minari_trips_on_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", "logs")
    with pytest.raises(ValueError, match="MINARI_DATASETS_PATH to an absolute"):
        spe.record(lake(), nearly_best(0.5), dataset_id="new-v0")
    assert not list(tmp_path.glob("logs/*"))


def test_ctrl_c_that_lands_in_a_finaliser_is_not_lost():
    class Handle:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), interrupt_held():
            Handle()
    finally:
        assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def test_logs_can_be_written_and_read_off_the_main_thread():
    with ThreadPoolExecutor(1) as pool:
        log = pool.submit(spe.record, lake(), nearly_best(0.5), dataset_id="a-v0", steps=9).result()
        assert pool.submit(spe.evaluate, log, gamma=GAMMA).result().steps == 9


@pytest.mark.parametrize("limit", [None, 70])
def test_an_envs_error_loses_no_step(limit):
    env = Endless(spaces.Discrete(2), fail_at=1500, error=RuntimeError("died"))
    limited = gym.wrappers.TimeLimit(env, limit) if limit else env
    with pytest.raises(RuntimeError, match="died") as caught:
        spe.record(limited, Coin(), dataset_id="cut-v0", steps=5000)
    dataset = minari.load_dataset("cut-v0")
    assert_array_equal(np.concatenate([each.observations for each in dataset]), env.shown)
    assert f"keeps the first {dataset.total_steps:,} steps" in caught.value.__notes__[0]


@pytest.mark.parametrize("limit", [None, 50])
def test_a_file_that_can_grow_no_more_keeps_what_fits(limit, datasets_folder):
    resource = pytest.importorskip("resource")
    env, most = Endless(spaces.Box(0, 1, (200,))), 2**20
    limited = gym.wrappers.TimeLimit(env, limit) if limit else env
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (most, before[1]))
    try:
        with pytest.raises(OSError, match=r"no room .*'full-v0': File too large"):
            spe.record(limited, Coin(), dataset_id="full-v0", steps=1500)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    kept = np.concatenate([each.observations for each in minari.load_dataset("full-v0")])
    assert_array_equal(kept, env.shown[: len(kept)])
    assert (datasets_folder / "full-v0/data/main_data.hdf5").stat().st_size > most / 2


def test_a_long_episode_that_was_split_is_read_as_one(monkeypatch):
    monkeypatch.setattr(recording, "EPISODE_ENTRIES", 1)
    env = gym.wrappers.TimeLimit(Endless(spaces.Discrete(2)), 400)
    dataset = spe.record(env, Coin(), dataset_id="long-v0", steps=500)
    assert (dataset.total_episodes, dataset.storage.metadata["sketch_pe_format"]) == (5, 2)
    steps = Experience.concatenate(list(Source(dataset)))
    assert_array_equal(steps.age, np.arange(500) % 400)
    assert_array_equal(np.flatnonzero(steps.truncated), [399, 499])
    assert len(set(steps.episode)) == 2
