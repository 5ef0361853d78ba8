"""Features for an env that brings none."""

from gymnasium.spaces import Discrete

from sketch_pe.core.spaces import Batch, Space, n_states
from sketch_pe.features.base import Features
from sketch_pe.features.compression import has_images_or_text, require_encodable
from sketch_pe.features.image_text import ImageTextFeatures
from sketch_pe.features.inputs import moments
from sketch_pe.features.one_hot import OneHot
from sketch_pe.features.random_fourier import RandomFourier

MAX_TABLE_STATES = 4096
# ATD-L's options on the features of images and text, unless they are given. They were chosen on
# eight Atari games, none of which is in the benchmark.
IMAGE_TEXT_ATD = {"k": 64, "lambda_": 0.92, "xi": 0.1}


def needs_sample(space: Space) -> bool:
    """Whether the default features are fitted to a sample. Refuses a space that has none."""
    require_encodable(space)
    if has_images_or_text(space):
        return True
    return not (isinstance(space, Discrete) or n_states(space) <= MAX_TABLE_STATES)


def default_features(space: Space, sample: Batch | None, *, seed: int | None) -> Features:
    """One-hot on a small space, and otherwise features that suit the batch `sample`."""
    if not needs_sample(space):
        return OneHot(space)
    if not has_images_or_text(space):
        return RandomFourier(space, seed=seed, **moments(space, sample))
    if sample is None:
        raise ValueError("The default features of images and text need a sample of observations.")
    return ImageTextFeatures(space, sample, seed)
