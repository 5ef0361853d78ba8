"""`sb3.EvalCallback`, side by side with Stable-Baselines3's own."""

import inspect

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import NormalizeObservation, TransformReward
from numpy.testing import assert_allclose, assert_array_equal
from sb3_contrib import RecurrentPPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common import callbacks
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecMonitor, VecNormalize

import sketch_pe as spe
from sketch_pe import sb3
from tests.support.models import global_streams

pytestmark = pytest.mark.filterwarnings("ignore:Training and eval env are not of the same type")


class Swing(gym.Wrapper):
    """A short pendulum that always starts alike, so that both callbacks meet the same episodes."""

    def __init__(self, start=0):
        super().__init__(gym.make("Pendulum-v1", max_episode_steps=9 + start))
        self.start = start

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=self.start)

    def step(self, action):
        *step, _ = self.env.step(action)
        return *step, {"is_success": self.start == 0}


class Rows(KVWriter):
    def __init__(self):
        self.rows = []

    def write(self, key_values, key_excluded, step=0):
        self.rows.append({key: key_values[key] for key in key_values if "train/" not in key})


def watched(model, callback, steps=24):
    model.set_logger(Logger(None, [log := Rows()]))
    model.learn(steps, callback, log_interval=None)
    return log.rows


def trainee(env, algorithm=PPO):
    network = "MlpPolicy" if algorithm is PPO else "MlpLstmPolicy"
    return algorithm(network, env, n_steps=8, batch_size=8, learning_rate=0.01, seed=0)


ENVS = {
    "single": lambda: Monitor(Swing()),
    "scaled above the monitor": lambda: TransformReward(Monitor(Swing()), np.sign),
    "several": lambda: VecMonitor(DummyVecEnv([Swing, lambda: Swing(1)])),
    "normalised": lambda: VecNormalize(make_vec_env(Swing)),
    "stacked": lambda: VecFrameStack(VecNormalize(make_vec_env(Swing)), 2),
    "gathering statistics": lambda: NormalizeObservation(Monitor(Swing())),
}


@pytest.mark.parametrize(
    ("name", "algorithm"),
    [*((name, PPO) for name in ENVS), ("single", RecurrentPPO), ("stacked", RecurrentPPO)],
)
def test_it_writes_logs_and_prints_what_sb3s_does(name, algorithm, tmp_path, capsys):
    def outcome(kind, folder):
        env = ENVS[name]()
        if name in ("normalised", "stacked"):
            (env if name == "normalised" else env.venv).training = False
        callback = kind(env, None, None, 3, 4, folder, folder)
        rows = watched(trainee(ENVS[name](), algorithm), callback)
        words = [word for word in capsys.readouterr().out.split() if word.isalpha()]
        best = algorithm.load(folder / "best_model").policy.parameters_to_vector()
        return callback, rows, dict(np.load(folder / "evaluations.npz")), words, best

    theirs = outcome(callbacks.EvalCallback, tmp_path / "theirs")
    ours, rows, arrays, words, best = outcome(sb3.EvalCallback, tmp_path / "ours")
    assert ours.best_mean_reward == pytest.approx(theirs[0].best_mean_reward, rel=1e-4)
    assert ours.last_mean_reward == pytest.approx(theirs[0].last_mean_reward, rel=1e-4)
    for row, expected in zip(rows, theirs[1], strict=True):
        low, high = row.pop("eval/mean_reward_low"), row.pop("eval/mean_reward_high")
        assert low <= row["eval/mean_reward"] <= high
        assert row == pytest.approx(expected, rel=1e-4)
    assert arrays.keys() == theirs[2].keys()
    for key, expected in theirs[2].items():
        assert arrays[key].dtype.kind == expected.dtype.kind
        assert_allclose(np.sort(arrays[key]), np.sort(expected), rtol=1e-4)
    assert words == theirs[3]
    assert_array_equal(best, theirs[4])


def test_it_takes_sb3s_arguments():
    assert inspect.signature(sb3.EvalCallback) == inspect.signature(callbacks.EvalCallback)


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize("frames", [1, 2])
def test_each_evaluation_has_the_same_seeds_and_leaves_trainings_alone(
    frames, deterministic, tmp_path
):
    def env():
        single = make_vec_env("CartPole-v1", seed=0)
        return VecFrameStack(single, frames) if frames > 1 else single

    def streams_after(callback):
        A2C("MlpPolicy", env(), learning_rate=0, seed=0).learn(10, callback)
        return global_streams()

    callback = sb3.EvalCallback(env(), None, None, 20, 5, tmp_path, None, deterministic, verbose=0)
    assert streams_after(callback) == streams_after(None)
    first, second = callback.evaluations_results
    assert first == second
    assert len(set(first)) > 1


def test_the_best_model_loads_with_the_statistics_of_its_own_time(tmp_path):
    options = {"eval_freq": 8, "best_model_save_path": tmp_path, "verbose": 0}
    for name in "normalised", "single":
        callback = sb3.EvalCallback(Monitor(Swing()), **options)
        trainee(ENVS[name]()).learn(40, callback)
        best = {"best": sb3.load(tmp_path, deterministic=True)}
        score = spe.compare(Swing(), best, episodic=True, n_rollouts=2)["best"].value
        assert score == pytest.approx(callback.best_mean_reward)
        assert (tmp_path / "best_model_vecnormalize.pkl").exists() == (name == "normalised")


@pytest.mark.parametrize(
    "child",
    [
        lambda: {"callback_on_new_best": callbacks.StopTrainingOnRewardThreshold(-1e9)},
        lambda: {"callback_after_eval": callbacks.StopTrainingOnNoModelImprovement(1, 1)},
    ],
    ids=["on a new best", "after each"],
)
def test_a_child_callback_stops_training_at_the_same_step(child):
    steps = [
        trainee(Swing()).learn(99, kind(Monitor(Swing()), eval_freq=2, **child())).num_timesteps
        for kind in (callbacks.EvalCallback, sb3.EvalCallback)
    ]
    assert steps[0] == steps[1] < 99


def test_an_env_with_no_monitor_is_warned_of_unless_warn_is_off(recwarn):
    for warn in False, True:
        trainee(Swing()).learn(8, sb3.EvalCallback(Swing(), None, None, 1, 8, warn=warn))
        assert any("Monitor" in str(each.message) for each in recwarn) == warn
