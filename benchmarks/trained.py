"""PPO models for the benchmarks, and their true values. Each is made once, and then cached."""

import hashlib
import math
from collections.abc import Callable
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import sketch_pe as spe
from benchmarks.ppo_settings import QUICK, SETTINGS
from sketch_pe import sb3
from sketch_pe.core.files import atomic_write, cache_folder
from sketch_pe.sb3.training import training_env

__all__ = [
    "CHECKPOINTS",
    "ORACLE",
    "QUICK",
    "SETTINGS",
    "checkpoints",
    "files",
    "policy",
    "trained",
    "truth",
]

# The numbers of updates after which a run is kept, from poor to good. They may go past "steps".
CHECKPOINTS = {
    "CartPole-v1": (0, 1, 2, 3, 4, 5, 7, 14),
    "Pendulum-v1": (0, 6, 8, 10, 12, 16, 24, 44),
    "LunarLander-v3": (0, 2, 3, 4, 6, 8, 16, 200),
    "Hopper-v5": (0, 3, 6, 8, 15, 40, 80, 120),
    "HalfCheetah-v5": (0, 8, 20, 32, 48, 88, 112, 168),
}
# States and rollouts from each, such that the oracle's own error is well below the spread.
ORACLE = {
    "CartPole-v1": (200, 32),
    "Pendulum-v1": (200, 12),
    "Acrobot-v1": (300, 12),
    "LunarLander-v3": (100, 6),
    "Hopper-v5": (100, 6),
}


def files(env_id: str, update: int | None = None, run: int = 0) -> tuple[Path, Path | None]:
    """The files of the model and of its statistics: the main ones, or one of CHECKPOINTS.

    `run` seeds the training. Another kind of processor trains another model from the same seed.
    """
    model, statistics = _files(env_id, update, run)
    if not model.exists():
        if update is not None and update not in CHECKPOINTS.get(env_id, ()):
            raise ValueError(f"{env_id} has no checkpoint after {update} updates.")
        _train(env_id, run, **SETTINGS[env_id])
    return model, statistics if SETTINGS[env_id].get("normalise") else None


def trained(
    env_id: str, update: int | None = None, run: int = 0
) -> tuple[PPO, VecNormalize | None]:
    """The model, and the statistics that it was trained under if it has any."""
    model, statistics = files(env_id, update, run)
    normaliser = statistics and VecNormalize.load(str(statistics), make_vec_env(env_id))
    return PPO.load(model, device="cpu"), normaliser


def policy(env_id: str, update: int | None = None, seed: int | None = None) -> Callable:
    """The stochastic policy, on raw observations."""
    model, normaliser = trained(env_id, update)
    return sb3.policy(model, vec_normalize=normaliser, seed=seed)


def checkpoints(env_id: str) -> list[Callable]:
    """The policies of one run, from poor to good."""
    return [policy(env_id, update) for update in CHECKPOINTS[env_id]]


def truth(env_id: str) -> spe.TrueValues:
    """The stochastic policy's values at `model.gamma`, on states that it visits."""
    n_states, n_rollouts = ORACLE[env_id]
    path = _path(env_id, f"truth-{n_states}-{n_rollouts}.npz")
    if not path.exists():
        gamma = SETTINGS[env_id]["gamma"]
        options = {"gamma": gamma, "n_states": n_states, "n_rollouts": n_rollouts}
        found = spe.true_values(gym.make(env_id), policy(env_id), seed=0, **options)
        with atomic_write(path) as file:
            np.savez(file, found.observations, found.values, found.stderr, method=found.method)
    with np.load(path) as saved:
        arrays = [saved[f"arr_{index}"] for index in range(3)]
        return spe.TrueValues(*arrays, method=str(saved["method"]), n_rollouts=n_rollouts)


def _train(
    env_id: str, run: int, steps: int, n_envs: int = 1, normalise: bool = False, **options
) -> None:
    torch.set_num_threads(1)
    env = make_vec_env(lambda: training_env(gym.make(env_id)), n_envs, seed=run)
    if normalise:
        env = VecNormalize(env, gamma=options["gamma"])
    model = PPO("MlpPolicy", env, seed=run, device="cpu", **options)
    kept, main = CHECKPOINTS.get(env_id, ()), math.ceil(steps / (n_envs * model.n_steps))
    for update in range(max([main, *kept]) + 1):
        if update:
            model.learn(n_envs * model.n_steps, reset_num_timesteps=False)
        if update in kept:
            _save(model, *_files(env_id, update, run))
        if update == main:
            _save(model, *_files(env_id, None, run))


def _save(model: PPO, path: Path, statistics: Path) -> None:
    if normaliser := model.get_vec_normalize_env():
        normaliser.save(str(statistics))
    with atomic_write(path) as file:
        model.save(file)


def _files(env_id: str, update: int | None, run: int) -> tuple[Path, Path]:
    tag = "" if update is None else f"-{update}"
    return _path(env_id, f"model{tag}.zip", run), _path(env_id, f"statistics{tag}.pkl", run)


def _path(env_id: str, name: str, run: int = 0) -> Path:
    digest = hashlib.sha256(repr(SETTINGS[env_id]).encode()).hexdigest()[:8]
    digest += f"-{run}" if run else ""
    folder = cache_folder("benchmarks", f"{env_id.replace('/', '-')}-{digest}")
    if folder is None:
        raise OSError("The benchmarks need a writable cache folder. Set SKETCH_PE_CACHE.")
    return folder / name
