"""From an env's raw observations to what a model's networks were trained on."""

import copy
import warnings
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box, Dict
from numpy.typing import NDArray
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecNormalize

from sketch_pe.core.private_names import last_observations, raw_observations
from sketch_pe.core.problems import Problem
from sketch_pe.core.spaces import Space, as_batch
from sketch_pe.core.types import EnvLike
from sketch_pe.sources.env_kinds import normaliser_of, single_action_space, single_space
from sketch_pe.sources.normalisers import normalises_observations
from sketch_pe.sources.policies.base import Batch
from sketch_pe.sources.policies.normalised import Statistics

STATISTICS_MISSING = (
    "This model was trained under VecNormalize, whose statistics are not in its file, and without "
    "them it may act and value wrongly. Give them with --vec-normalize, or as in "
    "sb3.policy(model, vec_normalize=VecNormalize.load(path, venv))."
)
WRAPPER_MISSING = (
    "This model's own env has Gymnasium's NormalizeObservation, and this env has none, so the "
    "model is shown raw observations. Wrap the env in it, and give that the trained one's obs_rms."
)
# For `vec_normalize`, where the observations that will be given are normalised already.
NO_STATISTICS = object()

# A batch as SB3 lays it out.
Prepared = NDArray[Any] | dict[str, NDArray[Any]]


class Inputs:
    """A model's observation space, and a frozen copy of the statistics it was trained under.

    Attributes:
        statistics: What normalises its observations, if anything does.
        reward_scale: What one of the critic's units is worth in raw reward.
    """

    def __init__(self, model: BaseAlgorithm, vec_normalize: object) -> None:
        if not isinstance(model, BaseAlgorithm):
            raise ValueError(
                f"model must be a Stable-Baselines3 model, such as PPO.load(path), not {model!r}."
            )
        self.space: Any = model.observation_space
        self.statistics: Statistics | None = None
        self.reward_scale, self._action_space = 1.0, model.action_space
        self._needs_wrapper = normalises_observations(model.env)
        normaliser = model.get_vec_normalize_env() if vec_normalize is None else vec_normalize
        self._lacks_statistics = normaliser is None and bool(was_normalised(model))
        if self._lacks_statistics:
            warnings.warn(STATISTICS_MISSING, UserWarning, stacklevel=1)
        if normaliser is None or normaliser is NO_STATISTICS:
            return
        if not isinstance(normaliser, VecNormalize):
            raise ValueError(
                "vec_normalize must be a VecNormalize, such as VecNormalize.load(path, venv), "
                f"not {normaliser!r}."
            )
        if normaliser.norm_reward:
            self.reward_scale = float(np.sqrt(normaliser.ret_rms.var + normaliser.epsilon))
        if normaliser.norm_obs:
            self.statistics = Statistics(normaliser, self.space)

    def require_fit(self, env: EnvLike) -> None:
        """Arrays are checked as they come, since a vector env's wrappers may reshape them."""
        observes, acts = self.space, self._action_space
        shown, takes = single_space(env), single_action_space(env)
        if not (
            same_shape(acts, takes) and (isinstance(observes, Box | Dict) or observes == shown)
        ):
            raise ValueError(
                f"The model observes {observes} and acts in {acts}, but the env has {shown} and "
                f"{takes}. Use the env, and the wrappers, that it was trained with."
            )
        if self._needs_wrapper and self.problems_in(env):
            warnings.warn(WRAPPER_MISSING, UserWarning, stacklevel=1)

    def problems_in(self, env: object) -> list[Problem]:
        """Why this env or log may show the model observations on another scale than its own."""
        wanted = self._needs_wrapper or self._lacks_statistics
        if not wanted or normaliser_of(env) or normalises_observations(env) is not False:
            return []
        message = WRAPPER_MISSING if self._needs_wrapper else STATISTICS_MISSING
        return [Problem("unnormalised", message)]

    def without_statistics(self) -> Self:
        other = copy.copy(self)
        other.statistics = None
        return other

    def prepare(self, observations: Batch) -> Prepared:
        """Check and normalise a batch, and stack it as SB3 does: an array, or a dict of them."""
        if not isinstance(self.space, Dict):
            return self._part(None, observations)
        try:
            if not isinstance(observations, dict):
                observations = {key: [each[key] for each in observations] for key in self.space}
            return {key: self._part(key, observations[key]) for key in self.space}
        except (TypeError, LookupError) as error:
            raise ValueError(f"The model observes {self.space}: {error!r}.") from error

    def _part(self, key: str | None, observations: Batch) -> NDArray[Any]:
        space = self.space if key is None else self.space[key]
        if is_image(space) and np.shape(observations)[1:] == _channels_last(space) != space.shape:
            observations = np.transpose(observations, (0, 3, 1, 2))
        try:
            batch = as_batch(space, observations)
        except ValueError as error:
            raise ValueError(f"The model observes {space}. {error}") from error
        if self.statistics and key in self.statistics.moments:
            batch = self.statistics.normalise_part(key, batch)
        return np.asarray(batch)


def was_normalised(model: BaseAlgorithm) -> bool | None:
    """Whether a model was trained under VecNormalize. None if its file does not show."""
    space, seen, raw = model.observation_space, last_observations(model), raw_observations(model)
    if isinstance(model, OnPolicyAlgorithm):
        return None if seen is None and raw is None else raw is not None
    # The others keep raw observations in any case, so only the last that they saw can tell.
    if not (isinstance(space, Box) and isinstance(seen, np.ndarray)) or raw is None:
        return None
    # VecNormalize gives float32, and pays no heed to the space's bounds.
    if raw.shape != seen.shape:
        return True
    outside = [bool(((each < space.low) | (each > space.high)).any()) for each in (seen, raw)]
    return seen.dtype != raw.dtype or outside == [True, False] or None


def is_image(space: Space) -> bool:
    return isinstance(space, Box) and is_image_space(space)


def _channels_last(space: Any) -> tuple[int, ...]:
    """SB3 moves an image's channels to the front, so the env's own shape may be this one."""
    return (*space.shape[1:], space.shape[0])


def same_shape(seen: Space, given: Space) -> bool:
    """Whether a model that observes `seen` can take members of `given`. Bounds may differ."""
    if isinstance(seen, Dict) and isinstance(given, Dict):
        return seen.keys() == given.keys() and all(same_shape(seen[k], given[k]) for k in seen)
    if isinstance(seen, Box) and isinstance(given, Box):
        return given.shape == seen.shape or (is_image(seen) and given.shape == _channels_last(seen))
    return seen == given
