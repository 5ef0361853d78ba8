"""Training models by an algorithm's name, for the command line."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import torch
from gymnasium.spaces import Box, Dict
from gymnasium.wrappers import TimeLimit
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sketch_pe.core.checks import canonical_name
from sketch_pe.core.files import atomic_write
from sketch_pe.core.progress import progress_bar
from sketch_pe.core.seeds import derive_seed
from sketch_pe.envs import builtin
from sketch_pe.envs.base import Env
from sketch_pe.envs.puddle_world import PuddleWorld
from sketch_pe.sources.policies.sb3.inputs import is_image

ALGORITHMS: dict[str, Any] = {
    each.__name__.lower(): each for each in (PPO, A2C, DQN, SAC, TD3, DDPG)
}
# SB3's algorithms need some discount, even where the values to be reported have none.
TRAINING_GAMMA = 0.99
# In long episodes PPO learns to shun the puddles and never finds the goal. Restarts land near it.
PUDDLE_WORLD_EPISODE = 100


def algorithm_name(name: str) -> str:
    return canonical_name("algorithm", name, ALGORITHMS)


def training_env(env: Env) -> Env:
    return TimeLimit(env, PUDDLE_WORLD_EPISODE) if isinstance(builtin(env), PuddleWorld) else env


def untrained(name: str, make_env: Callable[[], Env], gamma: float, seed: int) -> BaseAlgorithm:
    """A model with SB3's default settings, under VecNormalize, since raw scales can stall it."""
    # Networks this small are slowed by more threads.
    torch.set_num_threads(1)
    env = DummyVecEnv([lambda: training_env(make_env())])
    gamma = gamma if gamma < 1 else TRAINING_GAMMA
    space = env.observation_space
    network = "MultiInput" if isinstance(space, Dict) else "Cnn" if is_image(space) else "Mlp"
    scaled = isinstance(space, Box) and not is_image(space)
    try:
        normaliser = VecNormalize(env, norm_obs=scaled, gamma=gamma)
        options = {"gamma": gamma, "seed": derive_seed(seed, "training") % 2**32, "device": "cpu"}
        model: BaseAlgorithm = ALGORITHMS[name](f"{network}Policy", normaliser, **options)
    except (AssertionError, NotImplementedError) as error:
        core = env.envs[0].unwrapped
        called = core.spec.id if core.spec else type(core).__name__
        raise ValueError(
            f"{name} cannot be trained on {called}: {error}. Choose another algorithm."
        ) from error
    return model


def train(model: BaseAlgorithm, steps: int, out: Path | None) -> list[Path]:
    """Train the model, and return the files under `out` that then hold it and its statistics."""
    name = type(model).__name__.lower()
    with progress_bar(f"Training {name}", steps) as advance:
        # Training stops if a callback's result is false.
        model.learn(steps, callback=lambda *_: cast(Any, advance)(1) or True)
    if out is None:
        return []
    paths = [out / f"{name}.zip", out / f"{name}-vec-normalize.pkl"]
    with atomic_write(paths[0]) as file:
        model.save(cast(Any, file))
    with atomic_write(paths[1]) as file:
        cast(VecNormalize, model.get_vec_normalize_env()).save(file.name)
    return paths
