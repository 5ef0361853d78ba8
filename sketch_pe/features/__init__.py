"""Feature maps: a batch of observations in, dense or sparse rows out."""

from collections import ChainMap
from collections.abc import Callable
from typing import cast

from sketch_pe.core.checks import choose, keyword_options, known_options
from sketch_pe.core.spaces import Batch, Space, n_dimensions, points
from sketch_pe.core.state import Saved
from sketch_pe.features.base import Features
from sketch_pe.features.columns import ColumnFeatures
from sketch_pe.features.custom import CustomFeatures
from sketch_pe.features.fourier import Fourier
from sketch_pe.features.image_text import ImageTextFeatures
from sketch_pe.features.inputs import moments
from sketch_pe.features.landmarks import Landmarks
from sketch_pe.features.one_hot import OneHot
from sketch_pe.features.polynomial import Polynomial
from sketch_pe.features.quadratic import Quadratic
from sketch_pe.features.random_fourier import RandomFourier
from sketch_pe.features.rbf import RBF
from sketch_pe.features.recurring import RecurringStates
from sketch_pe.features.scaling import fitted_bounds, unbounded_dimensions
from sketch_pe.features.spline import Spline
from sketch_pe.features.state_table import StateTable
from sketch_pe.features.table import Lookup
from sketch_pe.features.tiled_rbf import TiledRBF
from sketch_pe.features.tiles import TileCoder

_MAPS = (RBF, Spline, TileCoder, TiledRBF, Fourier, OneHot, RandomFourier, Polynomial, Quadratic)
FEATURES: dict[str, type[Features]] = {each.kind: each for each in _MAPS}
# These are made only from data, so a file may name them but a user may not.
FITTED: dict[str, type[Features]] = {
    each.kind: each
    for each in (ColumnFeatures, ImageTextFeatures, Landmarks, RecurringStates, StateTable)
}
# A table suits only the small envs, whose presets name it.
BUILDABLE = ChainMap[str, type[Features]](FEATURES, {Lookup.kind: Lookup})


def make_features(
    kind: str,
    space: Space,
    *,
    seed: int | None = None,
    sample: Batch | None = None,
    **options: object,
) -> Features:
    """The map called `kind`. A batch in `sample` supplies the bounds or scales that it lacks."""
    build = choose("kind of features", kind, BUILDABLE)
    known_options(build.kind, build, options)
    takes = keyword_options(build)
    implied: dict[str, object] = {"seed": seed} if "seed" in takes else {}
    if sample is not None and "scale" in takes:
        implied |= moments(space, sample)
    if sample is not None and "bounds" in takes:
        implied["bounds"] = fitted_bounds(space, points(space, sample))
    return cast(Callable[..., Features], build)(space, **implied | options)


def kind_needs_sample(kind: str, space: Space) -> bool:
    takes = keyword_options(choose("kind of features", kind, BUILDABLE))
    return "scale" in takes or ("bounds" in takes and bool(unbounded_dimensions(space)))


def as_features(features: object, space: Space) -> Features:
    """A built-in map, checked against `space`, or any callable on a batch."""
    if isinstance(features, type) or not callable(features):
        raise ValueError(
            "features must be a name, a feature map such as RBF(env.observation_space), or a "
            f"function on a batch of observations, but is {features!r}."
        )
    if not isinstance(features, Features):
        return CustomFeatures(space, features)
    if isinstance(features, ImageTextFeatures):
        if not features.fits(space):
            raise ValueError(f"The features were made for {features.space}, not {space}.")
    elif features.space != space and not isinstance(features, CustomFeatures):
        made_for, actual = n_dimensions(features.space), n_dimensions(space)
        if made_for != actual or features.space.shape != space.shape:
            raise ValueError(
                f"The features were made for {made_for} dimensions ({features.space}), but the env "
                f"has {actual} ({space}). Build them from env.observation_space."
            )
    return features


def rebuild_features(saved: Saved, function: object = None) -> Features:
    """The saved map. A user's own is code, which no file holds, so it comes as `function`."""
    kind = saved.value("kind", str)
    if kind != CustomFeatures.kind:
        if function is not None:
            raise ValueError(f"The file holds its own features ({kind}). Leave features= out.")
        return choose("kind of features", kind, BUILDABLE | FITTED).rebuild(saved)
    if not callable(function):
        raise ValueError("It was saved with your own features. Pass them again, as features=.")
    custom = CustomFeatures.rebuild(saved)
    custom.function = function
    return custom
