"""`evaluate` with an SB3 model against a `predict` loop, and what the callback adds to training."""

import time
from collections.abc import Iterator
from functools import partial

import gymnasium as gym
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import sketch_pe as spe
from benchmarks.harness import Figure, best_times
from benchmarks.trained import QUICK, trained
from sketch_pe import sb3

STEPS, LOOP_STEPS = 20_000, 1_500


def predict_loop(env: gym.Env, model: PPO) -> None:
    """It only acts, and learns nothing."""
    observation, _ = env.reset(seed=0)
    for _ in range(LOOP_STEPS):
        observation, _, terminated, truncated, _ = env.step(model.predict(observation)[0])
        if terminated or truncated:
            observation, _ = env.reset()


def evaluation_figure(env_id: str, target: float | None) -> Figure:
    env, (model, normaliser) = gym.make(env_id), trained(env_id)
    policy = sb3.policy(model, vec_normalize=normaliser)
    loop, ours = best_times(
        partial(predict_loop, env, model),
        partial(spe.evaluate, env, policy, gamma=model.gamma, steps=STEPS, agent="atd-l", seed=0),
        repeats=2,
    )
    theirs, mine = LOOP_STEPS / loop, STEPS / ours
    detail = f"{mine:,.0f} steps a second against {theirs:,.0f}"
    work = f"`evaluate` with ATD-L and PPO on {env_id}"
    return Figure(work, mine / theirs, "× a `predict` loop", at_least=target, detail=detail)


class Timed(sb3.SketchedValueCallback):
    """Adds up its own time. Two whole runs differ by more than the callback costs."""

    seconds = clock_seconds = 0.0

    def _timed(self, method, *arguments):
        start = time.process_time()
        result = method(*arguments)
        self.seconds += time.process_time() - start
        return result

    def _time_nothing(self):
        """Reading the clock can cost more than a step's work, so it is measured and taken off."""
        start = time.process_time()
        self.clock_seconds += time.process_time() - start

    def on_training_start(self, locals_, globals_):
        self._timed(super().on_training_start, locals_, globals_)

    def on_step(self):
        self._time_nothing()
        return self._timed(super().on_step)

    def on_rollout_end(self):
        self._timed(super().on_rollout_end)


def callback_figure(work: str, steps: int, target: float | None, n_envs: int = 1, **options):
    model = PPO("MlpPolicy", make_vec_env("CartPole-v1", n_envs), seed=0, device="cpu", **options)
    # Kernels load in the first window.
    model.learn(2048, sb3.SketchedValueCallback(seed=0))
    callback, start = Timed(seed=0), time.process_time()
    model.learn(steps, callback)
    own = callback.seconds - callback.clock_seconds
    # Each timing reads the clock twice, and only one reading's cost falls inside it.
    rest = time.process_time() - start - own - 4 * callback.clock_seconds
    detail = f"{1e6 * own / steps:.0f} µs a step on top of {1e6 * rest / steps:.0f}"
    return Figure(work, 100 * own / rest, "% more time", at_most=target, detail=detail)


def figures() -> Iterator[Figure]:
    torch.set_num_threads(1)
    yield evaluation_figure("CartPole-v1", 10)
    yield evaluation_figure("PuddleWorld-v0", 10)
    yield callback_figure("The callback, PPO's defaults on CartPole-v1", 4096, 5)
    yield callback_figure("The same, 8 envs and batches of 256", 8192, None, **QUICK)
