"""Known recorders are bypassed, and what the user's own wrappers hold is put back."""

import csv
import io
import json
import logging
import sys
import threading

import gymnasium as gym
import pytest
from numpy.testing import assert_array_equal

import sketch_pe as spe
from tests.oracle.test_oracle import stay
from tests.support.small_envs import Corridor

MODULE_LOG = []
LOGGER = logging.getLogger(__name__)


class Logged(gym.Wrapper):
    """Doubles each reward, so it cannot simply be left out, and gives it to `write(held, r)`."""

    def __init__(self, held, write):
        super().__init__(Corridor(4))
        self.held, self.write, self.lock = held, write, threading.Lock()

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        with self.lock:
            self.write(self.held, reward)
        return observation, 2 * reward, *rest


def value_between_steps(env, paid=2):
    """The user takes a step, asks the oracle, and takes another."""
    env.reset(seed=0)
    env.step(0)
    truth = spe.true_values(env, stay, gamma=1, n_states=4, n_rollouts=2, seed=0)
    assert_array_equal(truth.values, paid * (4 - truth.observations))
    assert env.step(0)[0] == 2


@pytest.mark.parametrize("how", ["attribute", "closure", "method", "buffer"])
def test_lists(how):
    log, buffer = [], io.StringIO()
    held, write = {
        "attribute": (log, list.append),
        "closure": (None, lambda _, reward: log.append(reward)),
        "method": (log.append, lambda append, reward: append(reward)),
        "buffer": (None, lambda _, reward: buffer.write("1")),
    }[how]
    value_between_steps(Logged(held, write))
    assert len(log) + len(buffer.getvalue()) == 2


def append_to(path, reward):
    with path.open("a") as file:
        print(reward, file=file)


@pytest.mark.parametrize("how", ["handle", "closure", "method", "csv", "path", "logger", "module"])
def test_a_wrapper_may_write_outside_itself(how, tmp_path):
    path = tmp_path / "log"
    with path.open("w", newline="") as file:
        held, write = {
            "handle": (file, lambda held, reward: print(reward, file=held, flush=True)),
            "closure": (None, lambda _, reward: print(reward, file=file)),
            "method": (file.write, lambda write, reward: write(f"{reward}\n")),
            "csv": (csv.writer(file), lambda writer, reward: writer.writerow([reward])),
            "path": (path, append_to),
            "logger": (LOGGER, lambda logger, reward: logger.debug("paid %s", reward)),
            "module": (sys.stdout, lambda out, reward: MODULE_LOG.append(reward)),
        }[how]
        value_between_steps(Logged(held, write))


def test_a_wrapper_that_reads_back_what_it_wrote(tmp_path):
    path = tmp_path / "exchange"
    path.write_text("-100")

    def through_the_file(reward):
        path.write_text(str(3 * reward))
        return float(path.read_text())

    value_between_steps(gym.wrappers.TransformReward(Corridor(4), through_the_file), paid=3)


def test_the_policys_own_files_are_still_written(tmp_path):
    path = tmp_path / "seen"
    spe.true_values(
        Corridor(1), lambda x: path.write_text(json.dumps(x)) * 0, gamma=1, n_states=1, n_rollouts=1
    )
    assert path.read_text() == "0"


def test_monitor_and_a_wrapper_that_reads_its_totals(tmp_path):
    monitor = pytest.importorskip("stable_baselines3.common.monitor")

    class Bonus(gym.Wrapper):
        def step(self, action):
            observation, reward, terminated, truncated, info = self.env.step(action)
            return (
                observation,
                reward + info.get("episode", {"r": 0})["r"],
                terminated,
                truncated,
                info,
            )

    inner = monitor.Monitor(Corridor(4), str(tmp_path), allow_early_resets=False)
    truth = spe.true_values(Bonus(inner), stay, gamma=1, n_states=4, n_rollouts=2, seed=0)
    assert_array_equal(truth.values, 8 - truth.observations)
    value_between_steps(inner, paid=1)
    assert (inner.total_steps, len(monitor.load_results(str(tmp_path)))) == (2, 0)


def test_minaris_collector(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    minari = pytest.importorskip("minari")
    pytest.importorskip("jax")
    env = minari.DataCollector(Corridor(4))
    value_between_steps(env, paid=1)
    assert env.create_dataset("own/log-v0").total_steps == 2


def test_videos(tmp_path):
    pytest.importorskip("moviepy")
    lake = gym.make("FrozenLake-v1", render_mode="rgb_array")
    env = gym.wrappers.RecordVideo(lake, str(tmp_path / "videos"), lambda episode: True)
    env.reset(seed=0)
    spe.true_values(env, stay, gamma=0.1, n_states=2, n_rollouts=2, seed=0)
    assert (len(env.recorded_frames), list(tmp_path.glob("videos/*"))) == (1, [])
    env.close()


def test_collected_frames():
    env = gym.make("CliffWalking-v1", render_mode="rgb_array_list")
    env.reset(seed=0)
    spe.true_values(env, stay, gamma=0.1, n_states=2, n_rollouts=2, seed=0)
    assert len(env.render()) == 1
