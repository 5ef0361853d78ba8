"""Which VecNormalize file belongs to a saved model. Files that merely lie nearby run no code."""

import base64
import io
import json
import pickle
import re
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from sketch_pe.core.private_names import last_observations, raw_observations
from sketch_pe.sources.policies.normalised import Statistics
from sketch_pe.sources.policies.sb3.inputs import STATISTICS_MISSING, Prepared, parts_of

ALLOWED = {
    "stable_baselines3.common.vec_env.vec_normalize": ["VecNormalize"],
    "stable_baselines3.common.running_mean_std": ["RunningMeanStd"],
    "numpy": ["dtype", "ndarray"],
    "numpy._core.multiarray": ["_reconstruct", "scalar"],
    "numpy._core.numeric": ["_frombuffer"],
    "collections": ["OrderedDict"],
}
SPACES = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict")
VEC_NORMALIZE = re.compile(r"vec[-_]?norm(ali[sz]e)?", re.IGNORECASE)
# Statistics are a model's if they explain what it last saw so many times better than their
# absence does, and to within so many deviations, by which they may have moved since.
CLEARLY, DRIFT = 2, 0.3


class Ignored:
    """Stands in for a space's random generator, and for the functions that would rebuild it."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class DataUnpickler(pickle.Unpickler):
    """Builds only arrays, spaces and running statistics."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if module.startswith("numpy.random."):
            return Ignored
        if module.startswith(("gymnasium.spaces.", "gym.spaces.")) and name in SPACES:
            return getattr(spaces, name)
        if name not in ALLOWED.get(module, ()):
            raise pickle.UnpicklingError(f"it holds {module}.{name}")
        return super().find_class(module, name)


def read_statistics(path: Path, *, trusted: bool) -> VecNormalize:
    with path.open("rb") as file:
        try:
            found = (pickle.Unpickler if trusted else DataUnpickler)(file).load()
            if isinstance(found, VecNormalize):
                return found
            raise TypeError(f"it holds a {type(found).__name__}")
        # Unpickling can raise anything.
        except Exception as error:
            remedy = "Give" if trusted else "If you trust it, name it with --vec-normalize. Or give"
            raise ValueError(
                f"{path} cannot be loaded: {error!r}. {remedy} a file that VecNormalize.save wrote."
            ) from error


def saved_data(path: Path) -> dict[str, Any]:
    """A model's attributes, of which those that JSON cannot hold are still pickled."""
    with zipfile.ZipFile(path) as archive:
        return dict(json.loads(archive.read("data")))


class SavedStep(NamedTuple):
    """What a model's file shows of its training.

    Attributes:
        run: The same for all that one call of `learn` saves.
        normalised: True only for an on-policy model that was trained under VecNormalize.
    """

    run: object
    steps: int = 0
    seen: Prepared | None = None
    normalised: bool = False

    @classmethod
    def of(cls, path: Path) -> Self:
        # Another model's file may be damaged in any way.
        with suppress(Exception):
            data = saved_data(path)
            pickled = io.BytesIO(base64.b64decode(data["_last_obs"][":serialized:"]))
            normalised = bool(data["_last_original_obs"]) and "train_freq" not in data
            seen = DataUnpickler(pickled).load()
            return cls(data["start_time"], data["num_timesteps"], seen, normalised)
        return cls(path)


def find_statistics(model: BaseAlgorithm, path: Path, needed: bool | None) -> Path | None:
    """The file of a model that was loaded from `path`. `needed` is None where that is not known."""
    if needed is False:
        return None
    folder, models = path.parent, {path, *path.parent.glob("*.zip")}
    # The RL Zoo keeps a run's in a folder named after the env.
    inner = [
        each for each in folder.glob("*/vecnormalize.pkl") if not any(each.parent.glob("*.zip"))
    ]
    namesakes = _namesakes(sorted([*folder.glob("*.pkl"), *inner]), models)
    for file, namesake in namesakes.items():
        # NAME.pkl may as well be a replay buffer.
        if namesake == path and (file.stem != path.stem or _fitting(file, model)):
            return file
    candidates = {file: found for file in namesakes if (found := _fitting(file, model))}
    checkpoints = {each: SavedStep.of(each) for each in (models if candidates else [path])}
    owners = {
        file: [
            each
            for name, each in checkpoints.items()
            if name == namesakes[file] or (not namesakes[file] and _saved_with(found, each.seen))
        ]
        for file, found in candidates.items()
    }
    own = checkpoints[path]
    settled = {own.run, *(each.run for found in owners.values() for each in found)}
    has_rival = any(each.normalised and each.run not in settled for each in checkpoints.values())
    likely: list[Path] = []
    possible: list[Path] = []
    for file, theirs in owners.items():
        if any((each.run, each.steps) == (own.run, own.steps) for each in theirs):
            return file
        if any(each.run == own.run for each in theirs):
            # The whole run's will do, as in the RL Zoo, but not another checkpoint's own.
            (possible if namesakes[file] else likely).append(file)
        elif not theirs:
            gain = _gain(candidates[file], model)
            if gain > CLEARLY or (needed and VEC_NORMALIZE.fullmatch(file.stem) and not has_rival):
                likely.append(file)
            elif needed or gain > 1:
                possible.append(file)
    if len(likely) == 1:
        return likely[0]
    if unsure := ", ".join(each.name for each in (likely + possible)[:3]):
        raise ValueError(
            f"{path} has no VecNormalize file that is known to be its own, though it lies beside "
            f"{unsure}. Name one with vec_normalize= (--vec-normalize), or pass False (none)."
        )
    if needed:
        raise ValueError(f"{path} has no statistics beside it. {STATISTICS_MISSING}")
    return None


def _namesakes(files: list[Path], models: set[Path]) -> dict[Path, Path | None]:
    """For each file, any model that has its name, with or without a "vecnormalize" in it."""
    by_words = {_words(each.stem): each for each in models}

    def namesake(stem: str) -> Path | None:
        cuts = (f"{stem[: at.start()]}_{stem[at.end() :]}" for at in VEC_NORMALIZE.finditer(stem))
        return next(filter(None, (by_words.get(_words(each)) for each in (stem, *cuts))), None)

    return {file: namesake(file.stem) for file in files}


def _words(stem: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^-_.]+", stem))


def _fitting(file: Path, model: BaseAlgorithm) -> VecNormalize | None:
    with suppress(ValueError, OSError, AttributeError):
        found = read_statistics(file, trusted=False)
        if found.norm_obs:
            Statistics(found, model.observation_space)
        return found
    return None


def _saved_with(statistics: VecNormalize, seen: Prepared | None) -> bool:
    """Whether the last thing that it gave is the last that a model saw, in any layout."""
    if seen is None or getattr(statistics, "old_obs", None) is None:
        return False
    given, parts = parts_of(statistics.normalize_obs(statistics.old_obs)), parts_of(seen)
    return given.keys() == parts.keys() and all(np.isin(given[k], parts[k]).all() for k in given)


def _gain(statistics: VecNormalize, model: BaseAlgorithm) -> float:
    """How much nearer they bring an off-policy model's last raw observation to the last it saw.

    Under them the two are one observation. With none, they are a step apart.
    """
    raw, seen = raw_observations(model), parts_of(last_observations(model))
    if not isinstance(model, OffPolicyAlgorithm) or raw is None or not seen:
        return 0.0
    scaled = parts_of(statistics.normalize_obs(raw))
    if any(scaled[key].shape != seen[key].shape for key in seen):
        return 0.0
    before, after = (
        max(float(abs(parts[key] - seen[key].astype(float)).max()) for key in seen)
        for parts in (parts_of(raw), scaled)
    )
    return min(before / max(after, 1e-12), np.inf if after < DRIFT else CLEARLY)
