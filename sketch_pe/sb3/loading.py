"""`load`: a saved model as a policy, with all that it was trained under."""

import json
import os
import sys
from pathlib import Path
from typing import Any, Literal

from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import json_to_data
from stable_baselines3.common.vec_env import VecNormalize

from sketch_pe.core.seeds import seeded
from sketch_pe.sb3.saved_statistics import find_statistics, read_statistics, saved_data
from sketch_pe.sb3.zoo import ZooRun
from sketch_pe.sb3.zoo_policy import ZooPolicy
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.policies.sb3.acting import policy_of
from sketch_pe.sources.policies.sb3.inputs import Inputs, was_normalised

CONTRIB_ALGORITHMS = ("RecurrentPPO", "MaskablePPO", "TQC", "QRDQN", "CrossQ", "ARS")
# Only training uses these, and as pickled functions they may not load in another Python.
SCHEDULES = dict.fromkeys(["learning_rate", "lr_schedule", "clip_range", "clip_range_vf"], 1.0)


def load(
    path: str | os.PathLike[str],
    *,
    deterministic: bool = False,
    vec_normalize: str | os.PathLike[str] | VecNormalize | Literal[False] | None = None,
    seed: int | None = None,
    verbose: bool = False,
) -> Actor:
    """The policy of a saved model of SB3 or sb3-contrib, for the raw env.

    The model's file and any statistics that you name run pickle, so load only what you trust.

    Args:
        path: A model's file, whose .zip may be left off. Or the folder of an RL Zoo run, which
            means its final model. Any model of a Zoo run brings the run's wrappers and frame stack.
        deterministic, seed: As in `policy`.
        vec_normalize: The statistics that it was trained under, or their file. False means none.
            By default they are looked for beside the model.
        verbose: Say on stderr which statistics were found.

    Returns:
        A callable from observation to action, as `policy` gives.

    Raises:
        ValueError: If the file is damaged, or the model needs statistics and none are its own.

    Notes:
        **Which statistics a model gets.** None, if its file shows that its observations were not
        normalised. Otherwise it gets the first of these in its folder:

        - A file with the model's name, with or without a word such as "vecnormalize" in it, as
          `CheckpointCallback` writes.
        - A file that was saved together with the model, as the last observation in both shows.
        - A file that was saved with another model of the same run and is not named after it. As in
          the RL Zoo, these statistics are later than an early checkpoint's own.
        - A file that belongs to no model there. For DQN, SAC and their kin it must fit the model's
          last observation. For the others it must be called vecnormalize.pkl or vec_normalize.pkl,
          and no model of another run may need it.

        A model that needs statistics and has none is refused. The file of DQN, SAC and their kin
        does not say whether it needs them. It is taken to if its last observation lies outside its
        space, or if its optimiser shows that all its inputs were of unit scale.

        A file that you did not name is read by an unpickler that builds only arrays, spaces and
        running statistics.

        **RL Zoo runs.** config.yml gives the run's `env_wrapper` and `frame_stack`, and a download
        from the Hugging Face Hub is read in the same way. With episodic=True the policy brings
        those wrappers to the raw env. For discounted values or a vector env, wrap the env yourself.
        The wrappers' modules are imported, but no other code in the settings is run. A
        `vec_env_wrapper` that changes observations is refused, unless it is `VecFrameStack`. There
        is a warning if your env lacks the run's `env_kwargs`.

    Example:
        >>> import stable_baselines3, tempfile
        >>> folder = tempfile.TemporaryDirectory()
        >>> stable_baselines3.PPO("MlpPolicy", "CartPole-v1").save(f"{folder.name}/ppo")
        >>> spe.sb3.load(f"{folder.name}/ppo.zip").probabilities([[0, 0, 0, 0]])
        array([[0.5, 0.5]])
        >>> folder.cleanup()
    """
    file = _model_file(Path(path).expanduser())
    model, run = _read_model(file), ZooRun.of(file.parent)
    statistics: Any = vec_normalize
    if vec_normalize is None:
        needed = run.normalises if run else None
        found = find_statistics(model, file, was_normalised(model) if needed is None else needed)
        statistics = read_statistics(found, trusted=False) if found else False
        if found and verbose:
            print(f"{file}: using {found}", file=sys.stderr)
    elif isinstance(vec_normalize, str | os.PathLike):
        statistics = read_statistics(Path(vec_normalize).expanduser(), trusted=True)
    try:
        inputs, wrappers = Inputs(model, statistics), run.wrappers() if run else []
        inputs.env_kwargs = run.env_kwargs if run else {}
        actor = policy_of(model, deterministic, inputs, seed)
    except ValueError as error:
        raise ValueError(f"{file} cannot be used. {error}") from error
    return ZooPolicy(actor, wrappers) if wrappers else actor


def _model_file(path: Path) -> Path:
    if not path.is_file() and Path(f"{path}.zip").is_file():
        return Path(f"{path}.zip")
    if not path.is_dir():
        return path
    files, run = sorted(path.glob("*.zip")), ZooRun.of(path)
    if run and (final := path / f"{run.settings.name}.zip") in files:
        return final
    if len(files) != 1:
        names = ", ".join(each.name for each in files) or "none"
        raise ValueError(f"{path} must hold one model, but holds {names}. Name a model's file.")
    return files[0]


def _read_model(path: Path) -> BaseAlgorithm:
    # Building a network draws from the global generators.
    with path.open("rb") as file, seeded(0):
        try:
            algorithm: Any = _algorithm_of(saved_data(path))
            # No buffer is needed, and HER's could not be made without an env.
            unused = {"replay_buffer": False, "n_steps": 1, "seed": None}
            model: BaseAlgorithm = algorithm.load(file, None, "cpu", SCHEDULES, **unused)
        # Unpickling can raise anything.
        except Exception as error:
            raise ValueError(
                f"{path} cannot be loaded: {error!r}. Give a file that `save` wrote for a model of "
                "SB3, or of sb3-contrib, which must then be installed."
            ) from error
    return model


def _algorithm_of(data: dict[str, Any]) -> type[BaseAlgorithm]:
    """A file names its policy's class but not its algorithm. A2C reads TRPO's, and TD3 DDPG's."""
    kind = json_to_data(json.dumps({"policy": data["policy_class"]}))["policy"]
    algorithms: list[type[BaseAlgorithm]] = [PPO if "clip_range" in data else A2C, DQN, SAC, TD3]
    # Reading the policy's class has loaded sb3-contrib, if the model is one of its own.
    if contrib := sys.modules.get("sb3_contrib"):
        # First, since a recurrent policy is also one of PPO's.
        algorithms[:0] = [getattr(contrib, name) for name in CONTRIB_ALGORITHMS]
    for algorithm in algorithms:
        if issubclass(kind, tuple(algorithm.policy_aliases.values())):
            return algorithm
    raise TypeError(f"its policy is a {kind.__name__}")
