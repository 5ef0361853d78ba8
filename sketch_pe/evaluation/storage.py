"""One `.npz` file: a JSON header, and the arrays that it names. Nothing in it is ever run."""

import json
import os
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from sketch_pe.agents import rebuild_agent
from sketch_pe.agents.base import Learner
from sketch_pe.core.checks import choose, require_memory
from sketch_pe.core.files import atomic_write
from sketch_pe.core.state import Saved, State
from sketch_pe.core.types import FeaturesLike
from sketch_pe.evaluation.comparison.results import Comparison
from sketch_pe.evaluation.episodic.estimate import EpisodicEstimate
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.fit import Fit, LearnedFit, same_features
from sketch_pe.evaluation.old_files import upgraded
from sketch_pe.evaluation.ope.result import LogEstimate
from sketch_pe.evaluation.tuning.result import TunedEstimate, TunedFit
from sketch_pe.features import rebuild_features
from sketch_pe.features.base import Features
from sketch_pe.sources.logs.policy import LogPolicy
from sketch_pe.sources.logs.schema import Schema
from sketch_pe.sources.policies.fitted import GreedyPolicy, LinearPolicy

FORMAT = "sketch_pe"
VERSION = 4
ARRAY = "$array"
# Whichever kind the file holds, which no type checker can know.
Loaded: TypeAlias = "Estimate | Learner | Features | GreedyPolicy | LinearPolicy | Any"


class SavedKind(NamedTuple):
    """A class with an `export` method, and how to rebuild one given a user's own features."""

    holds: type
    rebuild: Callable[[Saved, Any], Loaded]


def _rebuild_gammas(saved: Saved, features: FeaturesLike | list[FeaturesLike] | None) -> Estimate:
    listed = saved.part("parts")
    fits: list[Fit] = []
    for at in range(max(len(saved.value("parts", dict)), 1)):
        state = listed.part(str(at))
        own = features[at] if isinstance(features, list | tuple) else features
        fits.append((TunedFit if state.has("choice") else LearnedFit).rebuild(state, own))
        first, values = fits[0].values, fits[at].values
        if fits[at].signal_shape != fits[0].signal_shape or (
            values.features.space != first.features.space
        ):
            raise listed.error(str(at), "has other signals or observations than the first")
        if own is features and same_features(first, values):
            values.features = first.features
    return Estimate(fits)


# A subclass is listed after its parent.
KINDS = {
    "gamma-estimates": SavedKind(Estimate, _rebuild_gammas),
    "estimate": SavedKind(Estimate, lambda *saved: Estimate(LearnedFit.rebuild(*saved))),
    "tuned-estimate": SavedKind(
        TunedEstimate, lambda *saved: TunedEstimate(TunedFit.rebuild(*saved))
    ),
    "episodic-estimate": SavedKind(EpisodicEstimate, EpisodicEstimate.rebuild),
    "comparison": SavedKind(Comparison, Comparison.rebuild),
    "log-estimate": SavedKind(LogEstimate, LogEstimate.rebuild),
    "agent": SavedKind(Learner, lambda saved, features: rebuild_agent(saved)),
    "features": SavedKind(Features, rebuild_features),
    "greedy-policy": SavedKind(GreedyPolicy, GreedyPolicy.rebuild),
    "linear-policy": SavedKind(LinearPolicy, LinearPolicy.rebuild),
    "log-policy": SavedKind(LogPolicy, LogPolicy.rebuild),
}


def save(path: str | os.PathLike[str], item: object, /) -> None:
    """Write an estimate, a learner, a feature map or an LSPI policy: whole, or not at all.

    Args:
        path: The file, under exactly this name.
        item: What to save. An evaluator stands for its estimate, an `LSPIResult` for its policy.

    Example:
        >>> spe.save("learner.npz", spe.TD(3))
    """
    if hasattr(item, "saved_as"):
        item = item.saved_as()
    kinds = [name for name, kind in KINDS.items() if isinstance(item, kind.holds)]
    if isinstance(item, Estimate) and isinstance(item.gamma, list):
        kinds = ["gamma-estimates"]
    if not kinds:
        raise ValueError(
            "save(path, item) takes a result, an evaluator, a built-in learner, a feature map or "
            f"an LSPI policy, not {type(item).__name__}."
        )
    arrays: dict[str, Any] = {}
    state = cast(Any, item).export()
    if isinstance(item, Estimate) and item.schema:
        state["schema"] = item.schema.export()
    state = _without_arrays(state, "state", arrays)
    header = {"format": FORMAT, "version": VERSION, "kind": kinds[-1], "state": state}
    arrays["header"] = np.array(json.dumps(header, default=np.generic.item))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        np.savez(file, **arrays)


def load(path: str | os.PathLike[str], /, *, features: FeaturesLike | None = None) -> Loaded:
    """Read what `save` wrote.

    Args:
        path: The file.
        features: Your own feature function again, if what was saved used one.

    Returns:
        The estimate, learner, feature map or policy.

    Example:
        >>> spe.save("learner.npz", spe.TD(2, initial_weights=[1, 2]))
        >>> spe.load("learner.npz").weights
        array([1., 2.])
    """
    with Path(path).open("rb") as file:
        try:
            arrays = _read_arrays(file)
            header = _header(arrays)
            kind = choose("kind of saved object", header.get("kind"), KINDS)
            state = Saved(_with_arrays(header, arrays)).value("state", dict)
            saved = Saved(upgraded(state, header["version"]), "state.")
            item = kind.rebuild(saved, features)
            if isinstance(item, Estimate) and saved.has("schema"):
                item.schema = Schema.rebuild(saved.part("schema"))
            return item
        except ValueError as error:
            raise ValueError(f"Cannot load {os.fspath(path)!r}. {error}") from error
        except (TypeError, LookupError, ArithmeticError, AttributeError, RecursionError) as error:
            raise ValueError(
                f"Cannot load {os.fspath(path)!r}. It has been changed since it was saved, and an "
                f"entry is not of the form that it had: {error}."
            ) from error


def _without_arrays(value: object, name: str, arrays: dict[str, NDArray[Any]]) -> object:
    """`value` as JSON, with each array moved into `arrays` under its path."""
    if isinstance(value, np.ndarray):
        arrays[name] = value
        return {ARRAY: name}
    if isinstance(value, dict):
        return {key: _without_arrays(each, f"{name}.{key}", arrays) for key, each in value.items()}
    return value


def _with_arrays(value: object, arrays: dict[str, NDArray[Any]]) -> Any:
    if not isinstance(value, dict):
        return value
    if ARRAY not in value:
        return {key: _with_arrays(each, arrays) for key, each in value.items()}
    if value[ARRAY] not in arrays:
        raise ValueError(f"The array {value[ARRAY]!r} is missing.")
    return arrays[value[ARRAY]]


def _read_arrays(file: BinaryIO) -> dict[str, NDArray[Any]]:
    try:
        with zipfile.ZipFile(file) as archive:
            size = sum(each.file_size for each in archive.infolist())
            require_memory(size, "It", "Raise the limit.")
            # NumPy reads no further than a shape says, and so may never reach a checksum.
            if name := archive.testzip():
                raise zipfile.BadZipFile(f"{name!r} fails its checksum")
        file.seek(0)
        with np.load(file, allow_pickle=False) as arrays:
            return {name: _array(arrays, name) for name in arrays}
    except ValueError:
        raise
    # Damage shows as a dozen kinds of error, from zipfile, its codecs and NumPy's header parser.
    except Exception as error:
        raise ValueError(f"It is truncated, damaged or not an .npz file: {error}.") from error


def _array(arrays: Mapping[str, NDArray[Any]], name: str) -> NDArray[Any]:
    try:
        array = arrays[name]
    except ValueError as error:
        raise ValueError(f"{name!r} is not a plain array: {error}.") from error
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _header(arrays: dict[str, NDArray[Any]]) -> State:
    try:
        # NumPy would make a string even of numbers that are no characters.
        header = json.loads(arrays["header"].tobytes().decode("utf-32", "surrogatepass"))
    except (KeyError, ValueError, TypeError):
        header = None
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise ValueError("It has no sketch_pe header, so sketch_pe.save did not write it.")
    version = header.get("version")
    if type(version) is not int or version < 1:
        raise ValueError(f"Its format version, {version!r}, is not valid.")
    if version > VERSION:
        raise ValueError(
            f"Its format version is {version}, newer than this release reads ({VERSION}). "
            "Upgrade sketch_pe."
        )
    return header
