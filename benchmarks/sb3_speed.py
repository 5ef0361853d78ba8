"""Each algorithm's episodes beside `evaluate_policy`, and `EvalCallback` beside SB3's own."""

import tempfile
from collections.abc import Iterator

import gymnasium as gym
import torch
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecNormalize

import sketch_pe as spe
from benchmarks.harness import Figure, best_times
from sketch_pe import sb3

POLE, PENDULUM = "CartPole-v1", "Pendulum-v1"
SMALL, GSDE = {"buffer_size": 8}, {"use_sde": True}
# Each with its default network, untrained.
MODELS = {
    "PPO": (PPO, "MlpPolicy", PENDULUM, {}),
    "PPO, gSDE": (PPO, "MlpPolicy", PENDULUM, GSDE),
    "A2C": (A2C, "MlpPolicy", POLE, {}),
    "A2C, gSDE": (A2C, "MlpPolicy", PENDULUM, GSDE),
    "TRPO": (TRPO, "MlpPolicy", PENDULUM, {}),
    "MaskablePPO": (MaskablePPO, "MlpPolicy", POLE, {}),
    "DQN": (DQN, "MlpPolicy", POLE, SMALL),
    "QRDQN": (QRDQN, "MlpPolicy", POLE, SMALL),
    "SAC": (SAC, "MlpPolicy", PENDULUM, SMALL),
    "SAC, gSDE": (SAC, "MlpPolicy", PENDULUM, SMALL | GSDE),
    "TQC": (TQC, "MlpPolicy", PENDULUM, SMALL),
    "TQC, gSDE": (TQC, "MlpPolicy", PENDULUM, SMALL | GSDE),
    "CrossQ": (CrossQ, "MlpPolicy", PENDULUM, SMALL),
    "TD3": (TD3, "MlpPolicy", PENDULUM, SMALL),
    "DDPG": (DDPG, "MlpPolicy", PENDULUM, SMALL),
    "ARS": (ARS, "MlpPolicy", PENDULUM, {"zero_policy": False}),
    "ARS, linear": (ARS, "LinearPolicy", PENDULUM, {"zero_policy": False}),
    "RecurrentPPO": (RecurrentPPO, "MlpLstmPolicy", PENDULUM, {}),
}
# An untrained policy may drop the pole in ten steps, so it gets more episodes.
EPISODES = {POLE: 50, PENDULUM: 10}


def episodes_figure(name: str) -> Figure:
    """The same number of episodes from the model itself, so our copy's making is timed too."""
    algorithm, network, env_id, options = MODELS[name]
    env, n = gym.make(env_id), EPISODES[env_id]
    if algorithm is MaskablePPO:
        env = ActionMasker(env, lambda _: [True, True])
    model = algorithm(network, env := Monitor(env), seed=0, device="cpu", **options)

    def ours() -> None:
        policy = sb3.policy(model, deterministic=True)
        spe.compare(env, {name: policy}, episodic=True, n_rollouts=n, seed=0)

    theirs, mine = best_times(lambda: evaluate_policy(model, env, n), ours, repeats=1)
    target, detail = (
        1 if algorithm is RecurrentPPO else 4,
        f"{1e3 * mine:.0f} ms, not {1e3 * theirs:.0f}",
    )
    return Figure(f"{name} on {env_id}", theirs / mine, "× `evaluate_policy`", target, None, detail)


def callback_figure(env_id: str, normalised: bool) -> Figure:
    """One evaluation with the default five episodes, its log and its file, after brief training."""

    def env() -> object:
        made = make_vec_env(env_id, seed=0)
        return VecNormalize(made) if normalised else made

    model = PPO("MlpPolicy", env(), n_steps=512, seed=0, device="cpu").learn(1024)
    with tempfile.TemporaryDirectory() as folder:
        options = {"eval_freq": 1, "log_path": folder, "verbose": 0}
        both = [kind(env(), **options) for kind in (EvalCallback, sb3.EvalCallback)]
        for callback in both:
            callback.init_callback(model)
        theirs, mine = best_times(*(callback.on_step for callback in both))
    steps = sum(both[1].evaluations_length[0])
    work = f"`EvalCallback`, PPO on {env_id}{' under VecNormalize' * normalised}"
    detail = f"{1e3 * mine:.0f} ms for {steps:,} steps, not {1e3 * theirs:.0f}"
    return Figure(work, theirs / mine, "× SB3's", 5, None, detail)


def figures() -> Iterator[Figure]:
    torch.set_num_threads(1)
    yield from map(episodes_figure, MODELS)
    for env_id in POLE, PENDULUM, "Acrobot-v1", "MountainCar-v0":
        yield callback_figure(env_id, normalised=False)
    yield callback_figure(PENDULUM, normalised=True)
