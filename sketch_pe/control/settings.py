"""The features and the ridge that LSPI uses when it is given none."""

from typing import Any

from sketch_pe.features import Features, OneHot, RandomFourier, make_features
from sketch_pe.features.random_fourier import default_length_scale

# A small basis or a table needs a ridge only against singularity, and more of one biases it.
FEW_FEATURES, NEARLY_EXACT = 100, 1e6
N_RANDOM_FEATURES = 128
# (length scale as a multiple of the default, ξ). No one pair suits most envs, so each is tried.
RANDOM_SETTINGS = ((1.4, 5.0), (0.6, 0.5), (2.5, 3.0))

Setting = tuple[Features, float | None]


def settings(features: Features, sample: Any, *, named: bool, seed: int) -> list[Setting]:
    """Each (features, ξ) that is worth a run. A ξ of None is the learner's own default."""
    if named or not isinstance(features, RandomFourier):
        exact = features.n_features <= FEW_FEATURES or isinstance(features, OneHot)
        return [(features, NEARLY_EXACT if exact else None)]
    kind, space, length = features.kind, features.space, default_length_scale(features.space)
    shared: dict[str, Any] = {"seed": seed, "sample": sample, "n_features": N_RANDOM_FEATURES}
    return [
        (make_features(kind, space, length_scale=multiple * length, **shared), xi)
        for multiple, xi in RANDOM_SETTINGS
    ]
