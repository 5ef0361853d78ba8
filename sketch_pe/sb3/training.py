"""Training models by an algorithm's name, and loading saved ones, for the command line."""

import glob
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import torch
from gymnasium.spaces import Box, Dict
from gymnasium.wrappers import TimeLimit
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sketch_pe.core.checks import canonical_name
from sketch_pe.core.files import atomic_write
from sketch_pe.core.progress import progress_bar
from sketch_pe.core.seeds import derive_seed
from sketch_pe.envs import builtin
from sketch_pe.envs.base import Env
from sketch_pe.envs.puddle_world import PuddleWorld
from sketch_pe.sources.policies.sb3.inputs import is_image, was_normalised

ALGORITHMS: dict[str, Any] = {
    each.__name__.lower(): each for each in (PPO, A2C, DQN, SAC, TD3, DDPG)
}
CONTRIB_ALGORITHMS = ("RecurrentPPO", "MaskablePPO", "TQC", "QRDQN", "CrossQ", "ARS")
# After a model's own name: as `train` writes it, and as people commonly do.
STATISTICS_ENDINGS = ("-vec-normalize.pkl", "_vecnormalize.pkl", "_vec_normalize.pkl")
CHECKPOINT = re.compile(r"(.*)_(\d+_steps)")
LIKE_STATISTICS = re.compile("norm|stat|env", re.IGNORECASE)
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
        raise ValueError(f"{name} cannot be trained on {called}: {error}") from error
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


def load_model(path: Path) -> BaseAlgorithm:
    with path.open("rb") as file:
        try:
            algorithm = _algorithm_of(load_from_zip_file(cast(Any, file), device="cpu")[0])
            # The replay buffer, which is allocated on loading, will not be used.
            model: BaseAlgorithm = algorithm.load(file, device="cpu", buffer_size=1)
        # Unpickling can raise anything.
        except Exception as error:
            raise ValueError(
                f"{path} cannot be loaded: {error!r}. Give a file that `save` wrote for a model of "
                f"one of: {', '.join(ALGORITHMS)}; or of sb3-contrib, which must then be installed."
            ) from error
    return model


def _algorithm_of(saved: Any) -> type[BaseAlgorithm]:
    """A file names its policy's class but not its algorithm. TD3 reads DDPG's files too."""
    algorithms: list[type[BaseAlgorithm]] = [PPO if "clip_range" in saved else A2C, DQN, SAC, TD3]
    # Reading the policy's class has loaded sb3-contrib, if the model is one of its own.
    if contrib := sys.modules.get("sb3_contrib"):
        # First, since a recurrent policy is also one of PPO's.
        algorithms[:0] = [getattr(contrib, name) for name in CONTRIB_ALGORITHMS]
    for algorithm in algorithms:
        if issubclass(saved["policy_class"], tuple(algorithm.policy_aliases.values())):
            return algorithm
    raise TypeError(f"its policy is a {saved['policy_class'].__name__}")


def statistics_for(model: BaseAlgorithm, path: Path) -> Path | None:
    """The VecNormalize file of a model that was loaded from `path`. It warns of a likely miss."""
    if was_normalised(model) is False:  # A file for the whole folder is some other model's.
        return next(filter(Path.is_file, _own_statistics(path)), None)
    if found := find_statistics(path):
        return found
    claimed = {each for other in path.parent.glob("*.zip") for each in _own_statistics(other)}
    files = sorted(set(path.parent.glob("*.pkl")) - claimed)
    if unused := [str(each) for each in files if LIKE_STATISTICS.search(each.stem)]:
        warnings.warn(
            f"{path} is run without statistics, though it lies beside {', '.join(unused)}. "
            "If it was trained under VecNormalize, name its file with --vec-normalize.",
            UserWarning,
            stacklevel=1,
        )
    return None


def _own_statistics(path: Path) -> list[Path]:
    """The files that would be this model's and no other's, the likeliest first."""
    names = [f"{path.stem}{ending}" for ending in STATISTICS_ENDINGS]
    if checkpoint := CHECKPOINT.fullmatch(path.stem):
        names.insert(0, "{}_vecnormalize_{}.pkl".format(*checkpoint.groups()))
    return [path.with_name(name) for name in names]


def find_statistics(path: Path) -> Path | None:
    """The VecNormalize file that was saved with a model, if there is one."""
    folder, checkpoint, own = path.parent, CHECKPOINT.fullmatch(path.stem), _own_statistics(path)
    if found := next(filter(Path.is_file, own), None):
        return found
    # The RL Zoo keeps one for the run, in a folder named after the env.
    shared = [*folder.glob("vecnormalize.pkl"), *folder.glob("*/vecnormalize.pkl")]
    shared = [
        each for each in shared if each.parent == folder or not any(each.parent.glob("*.zip"))
    ]
    if len(shared) > 1:
        raise ValueError(
            f"{path} may go with any of {', '.join(map(str, sorted(shared)))}. "
            "Name one with --vec-normalize."
        )
    if (
        checkpoint
        and not shared
        and any(folder.glob(f"{glob.escape(checkpoint[1])}_vecnormalize_*.pkl"))
    ):
        raise ValueError(
            f"The checkpoints beside {path} have VecNormalize files, but {own[0].name} is missing. "
            "Leave this one out, or name its file with --vec-normalize."
        )
    # The last is the name in SB3's own examples.
    return next(iter([*shared, *folder.glob("vec_normalize.pkl")]), None)


def load_statistics(path: Path, env: Env) -> VecNormalize:
    try:
        return VecNormalize.load(str(path), DummyVecEnv([lambda: env]))
    except OSError:
        raise
    except Exception as error:
        raise ValueError(
            f"{path} cannot be loaded: {error!r}. Give a file that VecNormalize.save wrote for "
            "this env."
        ) from error
