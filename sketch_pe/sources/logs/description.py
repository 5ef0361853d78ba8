"""What a dataset says of itself: the version of what we add to it, its env and its spaces."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from sketch_pe.core.spaces import Space, leaves, limits
from sketch_pe.envs import ENVS, make_env
from sketch_pe.envs.base import Env
from sketch_pe.features.base import Features
from sketch_pe.features.custom import CustomFeatures

if TYPE_CHECKING:
    from minari import MinariDataset

# The entry of an episode's infos that holds μ(a|s). Minari gives the reset an entry too.
PROBABILITY = "action_probability"
# Where `record` splits a long episode: one entry is true at the end of each piece that goes on,
# and the other holds each observation's steps since the reset, in each piece after the first.
GOES_ON, AGE = "goes_on", "steps_since_reset"
# The entry of a dataset's metadata that says how to read these. Version 1, which is also that of a
# dataset without it, has no split episodes, and probabilities only for Discrete actions.
VERSION_KEY, VERSION = "sketch_pe_format", 2


def require_version(dataset: "MinariDataset") -> None:
    version = dataset.storage.metadata.get(VERSION_KEY, 1)
    if type(version) is not int or not 1 <= version <= VERSION:
        raise ValueError(
            f"The dataset {dataset.id!r} has {VERSION_KEY} {version!r}, but this release reads "
            f"only up to {VERSION}. Upgrade sketch_pe."
        )


def require_fit(dataset: "MinariDataset", features: object) -> None:
    """Refuse a built-in map that was made for another env, even one with as many dimensions."""
    if not isinstance(features, Features) or isinstance(features, CustomFeatures):
        return
    made_for, actual = features.space, dataset.observation_space
    shapes = [[leaf.shape for leaf in leaves(space)] for space in (made_for, actual)]
    if shapes[0] != shapes[1] or not np.allclose(limits(made_for), limits(actual)):
        raise ValueError(
            f"The features were made for {made_for}, but the dataset {dataset.id!r} observes "
            f"{actual}. Build them from dataset.observation_space."
        )


class Spaces(gym.Env[Any, Any]):
    """Stands for an env of which only the spaces are known."""

    def __init__(self, observation_space: Space, action_space: Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space


def stand_in(dataset: "MinariDataset") -> Env:
    """The built-in env, for its γ and presets, if one made the data. No other env is ever made."""
    spaces, spec = (dataset.observation_space, dataset.action_space), dataset.env_spec
    for env_id, entry in ENVS.items():
        if spec is not None and spec.entry_point == f"sketch_pe.envs.{entry.where}":
            # The data is still good if its env's options are not.
            with suppress(TypeError, ValueError):
                env = make_env(env_id, **spec.kwargs)
                if (env.observation_space, env.action_space) == spaces:
                    return env
    return Spaces(*spaces)
