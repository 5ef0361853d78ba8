"""PPO models for the benchmarks, and their true values. Each is made once, and then cached."""

import hashlib
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import sketch_pe as spe
from sketch_pe import sb3
from sketch_pe.core.files import atomic_write, cache_folder
from sketch_pe.sb3.training import training_env

QUICK = {"n_envs": 8, "n_steps": 256, "batch_size": 256, "learning_rate": 1e-3}
# What is not given here is SB3's default. Every policy is valued at the γ that it was trained for.
SETTINGS = {
    "CartPole-v1": {"steps": 30_000, "gamma": 0.95},
    "Pendulum-v1": {"steps": 150_000, "gamma": 0.95, "normalise": True, **QUICK},
    "Acrobot-v1": {"steps": 100_000, "gamma": 0.99, "normalise": True, **QUICK},
    "LunarLander-v3": {"steps": 100_000, "gamma": 0.99, "normalise": True, **QUICK},
    "Hopper-v5": {"steps": 60_000, "gamma": 0.99, "normalise": True, **QUICK},
    "PuddleWorld-v0": {"steps": 50_000, "gamma": 0.99, "normalise": True, **QUICK},
}
# States and rollouts from each, such that the oracle's own error is well below the spread.
ORACLE = {
    "CartPole-v1": (200, 32),
    "Pendulum-v1": (200, 12),
    "Acrobot-v1": (300, 12),
    "LunarLander-v3": (100, 6),
    "Hopper-v5": (100, 6),
}


def trained(env_id: str) -> tuple[PPO, VecNormalize | None]:
    """The model, and the statistics that it was trained under if it has any."""
    path = _path(env_id, "model.zip")
    if not path.exists():
        _train(env_id, **SETTINGS[env_id])
    normaliser = None
    if SETTINGS[env_id].get("normalise"):
        normaliser = VecNormalize.load(str(_path(env_id, "statistics.pkl")), make_vec_env(env_id))
    return PPO.load(path, device="cpu"), normaliser


def truth(env_id: str) -> spe.TrueValues:
    """The stochastic policy's values at `model.gamma`, on states that it visits."""
    n_states, n_rollouts = ORACLE[env_id]
    path = _path(env_id, f"truth-{n_states}-{n_rollouts}.npz")
    if not path.exists():
        model, normaliser = trained(env_id)
        options = {"gamma": model.gamma, "n_states": n_states, "n_rollouts": n_rollouts}
        policy = sb3.policy(model, vec_normalize=normaliser)
        found = spe.true_values(gym.make(env_id), policy, seed=0, **options)
        with atomic_write(path) as file:
            np.savez(file, found.observations, found.values, found.stderr, method=found.method)
    with np.load(path) as saved:
        arrays = [saved[f"arr_{index}"] for index in range(3)]
        return spe.TrueValues(*arrays, method=str(saved["method"]), n_rollouts=n_rollouts)


def _train(env_id: str, steps: int, n_envs: int = 1, normalise: bool = False, **options) -> None:
    torch.set_num_threads(1)
    env = make_vec_env(lambda: training_env(env_id), n_envs, seed=0)
    if normalise:
        env = VecNormalize(env, gamma=options["gamma"])
    model = PPO("MlpPolicy", env, seed=0, device="cpu", **options).learn(steps)
    if normalise:
        env.save(str(_path(env_id, "statistics.pkl")))
    with atomic_write(_path(env_id, "model.zip")) as file:
        model.save(file)


def _path(env_id: str, name: str) -> Path:
    digest = hashlib.sha256(repr(SETTINGS[env_id]).encode()).hexdigest()[:8]
    folder = cache_folder("benchmarks", f"{env_id}-{digest}")
    if folder is None:
        raise OSError("The benchmarks need a writable cache folder. Set SKETCH_PE_CACHE.")
    return folder / name
