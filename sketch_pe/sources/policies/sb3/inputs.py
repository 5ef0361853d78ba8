"""From an env's raw observations to what a model's networks were trained on."""

import warnings
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecNormalize

from sketch_pe.core.private_names import kept_raw_observations
from sketch_pe.core.spaces import Space, as_batch

STATISTICS_MISSING = (
    "This model was trained under VecNormalize, whose statistics are not in its file, and without "
    "them it may act and value wrongly. Pass them as vec_normalize= (or --vec-normalize)."
)


class Inputs:
    """A model's observation space, and a frozen copy of the statistics it was trained under.

    Attributes:
        moments: The mean and deviation of each normalised part, by its key, or None for the whole.
        reward_scale: What one of the critic's units is worth in raw reward.
    """

    def __init__(self, model: Any, vec_normalize: Any) -> None:
        if not isinstance(model, BaseAlgorithm):
            raise ValueError(
                f"model must be a Stable-Baselines3 model, such as PPO.load(path), not {model!r}."
            )
        self.space: Any = model.observation_space
        self.moments: dict[str | None, tuple[Any, Any]] = {}
        self.clip, self.reward_scale = np.inf, 1.0
        normaliser = model.get_vec_normalize_env() if vec_normalize is None else vec_normalize
        if normaliser is not None:
            self._copy_statistics(normaliser)
        # Off-policy models keep this with or without VecNormalize, so for them it tells nothing.
        elif isinstance(model, OnPolicyAlgorithm) and kept_raw_observations(model):
            warnings.warn(STATISTICS_MISSING, UserWarning, stacklevel=1)

    def _copy_statistics(self, normaliser: Any) -> None:
        if not isinstance(normaliser, VecNormalize):
            raise ValueError(
                "vec_normalize must be a VecNormalize, such as VecNormalize.load(path, venv), "
                f"not {normaliser!r}."
            )
        if not same_shape(self.space, normaliser.observation_space):
            raise ValueError(
                f"vec_normalize has statistics for {normaliser.observation_space}, but the model "
                f"observes {self.space}. Pass the VecNormalize that it was trained under."
            )
        if normaliser.norm_reward:
            self.reward_scale = float(np.sqrt(normaliser.ret_rms.var + normaliser.epsilon))
        if normaliser.norm_obs:
            running: Any = normaliser.obs_rms
            self.clip = normaliser.clip_obs
            for key, each in (running if isinstance(running, dict) else {None: running}).items():
                self.moments[key] = each.mean.copy(), np.sqrt(each.var + normaliser.epsilon)

    def prepare(self, observations: Any) -> Any:
        """Check and normalise a batch, and stack it as SB3 does: an array, or a dict of them."""
        if not isinstance(self.space, Dict):
            return self._part(None, observations)
        try:
            if not isinstance(observations, dict):
                observations = {key: [each[key] for each in observations] for key in self.space}
            return {key: self._part(key, observations[key]) for key in self.space}
        except (TypeError, LookupError) as error:
            raise ValueError(f"The model observes {self.space}: {error!r}.") from error

    def _part(self, key: str | None, observations: Any) -> Any:
        space = self.space if key is None else self.space[key]
        if is_image(space) and np.shape(observations)[1:] == _channels_last(space) != space.shape:
            observations = np.transpose(observations, (0, 3, 1, 2))
        try:
            batch = as_batch(space, observations)
        except ValueError as error:
            raise ValueError(f"The model observes {space}. {error}") from error
        if key not in self.moments:
            return batch
        mean, deviation = self.moments[key]
        return np.clip((batch - mean) / deviation, -self.clip, self.clip)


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
