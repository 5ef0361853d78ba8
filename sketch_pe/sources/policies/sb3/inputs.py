"""From an env's raw observations to what a model's networks were trained on."""

import copy
import warnings
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict
from numpy.typing import NDArray
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecNormalize

from sketch_pe.core.private_names import last_observations, raw_observations
from sketch_pe.core.problems import Problem
from sketch_pe.core.spaces import NO_BOUND, Space, as_batch
from sketch_pe.core.types import EnvLike
from sketch_pe.envs import time_limit
from sketch_pe.sources.env_kinds import normaliser_of, single_action_space, single_space
from sketch_pe.sources.normalisers import has_blank_normaliser, normalises_observations
from sketch_pe.sources.policies.base import Batch
from sketch_pe.sources.policies.normalised import Statistics, Unnormalised

STATISTICS_MISSING = (
    "This model seems to have been trained under VecNormalize, whose statistics are not in its "
    "file. Give them with --vec-normalize, or as in sb3.load(path, vec_normalize='stats.pkl'). If "
    "it was trained on raw observations, pass vec_normalize=False (--vec-normalize none)."
)
WRAPPER_MISSING = (
    "This model needs the statistics of the NormalizeObservation that it was trained under, and "
    "this env has none. Wrap the env in one, and give that the trained one's obs_rms."
)

# Statistics that move an observation less than this are not told from a step of the env.
LEAST_GAP = 0.1
# Scales are about 1 if their logarithms have a root mean square under the first. On classic control
# that is 0.04 to 0.35 under VecNormalize, and over 0.5 without.
UNIT_SCALE, CONSTANT = 0.4, 1e-3

# A batch as SB3 lays it out.
Prepared = NDArray[Any] | dict[str, NDArray[Any]]


class Inputs:
    """A model's observation space, and a frozen copy of the statistics it was trained under.

    Attributes:
        statistics: What normalises its observations, if anything does.
        reward_scale: What one of the critic's units is worth in raw reward.
        env_kwargs: What its env is known to have been made with.
    """

    def __init__(self, model: BaseAlgorithm, vec_normalize: object) -> None:
        if not isinstance(model, BaseAlgorithm):
            raise ValueError(
                f"model must be a Stable-Baselines3 model, such as PPO.load(path), not {model!r}."
            )
        self.space: Any = model.observation_space
        self.statistics: Statistics | None = None
        self.env_kwargs: dict[str, object] = {}
        self.reward_scale, self._action_space = 1.0, model.action_space
        self._needs_wrapper = normalises_observations(model.env)
        self._is_trained = model.num_timesteps > 0
        normaliser = model.get_vec_normalize_env() if vec_normalize is None else vec_normalize
        self._lacks_statistics = normaliser is None and bool(was_normalised(model))
        if self._lacks_statistics:
            warnings.warn(STATISTICS_MISSING, UserWarning, stacklevel=1)
        if normaliser is None or normaliser is False:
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
        """A log may have been scaled by hand, and its bounds say little, so it is let off those."""
        observes, acts = self.space, self._action_space
        shown, takes = single_space(env), single_action_space(env)
        if not is_live(env):
            fits = isinstance(observes, Box | Dict) or observes == shown
        elif (self._needs_wrapper and self.problems_in(env)) or (
            self._is_trained and has_blank_normaliser(env)
        ):
            raise ValueError(WRAPPER_MISSING)
        else:
            rescaled = self._lacks_statistics and normalises_observations(env)
            fits = same_space(observes, shown, exactly=not rescaled)
        if not (fits and same_space(acts, takes, exactly=is_live(env))):
            raise ValueError(
                f"The model observes {observes} and acts in {acts}, but the env has {shown} and "
                f"{takes}. Use the env, and the wrappers, that it was trained with. For a "
                "VecFrameStack, give `evaluate` the whole VecEnv."
            )
        if is_live(env) and self.problems_in(env):
            raise Unnormalised(STATISTICS_MISSING)
        if self.env_kwargs and isinstance(env, gym.Env) and (spec := env.unwrapped.spec):
            made = spec.kwargs | {"max_episode_steps": time_limit(env)}
            if others := {k: v for k, v in self.env_kwargs.items() if made.get(k) != v}:
                message = f"The model's env was made with {others}, unlike this one (--env-kwargs)."
                warnings.warn(message, UserWarning, stacklevel=1)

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


def is_live(env: object) -> bool:
    """Whether it can be stepped. A log's env has only spaces."""
    return getattr(type(env), "step", gym.Env.step) is not gym.Env.step


def was_normalised(model: BaseAlgorithm) -> bool | None:
    """Whether VecNormalize scaled a model's observations. None if its file does not show."""
    seen, raw = parts_of(last_observations(model)), parts_of(raw_observations(model))
    # VecNormalize gives float32, and pays no heed to the space's bounds.
    scalable = [key for key, part in seen.items() if part.dtype == np.float32]
    if seen and not scalable:
        return False
    if not isinstance(model, OffPolicyAlgorithm):
        return bool(raw) if seen or raw else None
    # These keep raw observations in any case, so only the last that they saw can tell.
    if not (seen and raw):
        return None
    spaces: Any = model.observation_space
    for key in scalable:
        space, pair = spaces if key is None else spaces[key], (seen[key], raw[key])
        if raw[key].shape != seen[key].shape or raw[key].dtype != np.float32:
            return True
        if [((part < space.low) | (part > space.high)).any() for part in pair] == [True, False]:
            return True
    # With no VecNormalize the two are a step apart. With one, they are one observation.
    gap = max(abs(seen[key] - raw[key]).max() for key in scalable)
    are_whole = not any((seen[key] % 1).any() for key in scalable)
    may_be = model.env is None and gap > LEAST_GAP and not are_whole
    return (may_be and _learned_on_unit_scale(model.policy)) or None


def _learned_on_unit_scale(policy: Any) -> bool:
    """Whether all the inputs that it learned from had a root mean square of about 1.

    A weight's gradient is its unit's bias's times its input, and Adam keeps their mean squares.
    """
    optimiser = getattr(policy, "actor", policy).optimizer
    firsts = optimiser.param_groups[0]["params"][:2]
    squares = [optimiser.state.get(each, {}).get("exp_avg_sq") for each in firsts]
    if [getattr(each, "ndim", 0) for each in squares] != [2, 1]:
        return False
    weights, biases = (each.cpu().numpy() for each in squares)
    if len(weights) != len(biases) or not (used := biases > 0).any():
        return False
    scales = np.sqrt(np.median(weights[used] / biases[used, None], axis=0))
    # An input that never changes is normalised to nearly 0.
    errors = np.log(scales[scales > CONSTANT])
    return bool(len(errors) and np.sqrt(np.mean(errors**2)) < UNIT_SCALE)


def parts_of(batch: Prepared | None) -> dict[str | None, NDArray[Any]]:
    """Its arrays by key. An observation that is no dict has the key None."""
    return (
        {} if batch is None else dict(batch.items()) if isinstance(batch, dict) else {None: batch}
    )


def is_image(space: Space) -> bool:
    return isinstance(space, Box) and is_image_space(space)


def _channels_last(space: Any) -> tuple[int, ...]:
    """SB3 moves an image's channels to the front, so the env's own shape may be this one."""
    return (*space.shape[1:], space.shape[0])


def same_space(own: Space, given: Space, exactly: bool) -> bool:
    """Whether a model that was trained in `own` can take members of `given`.

    `exactly` asks for the same bounds and type too, since others point to another scale.
    """
    if isinstance(own, Dict) and isinstance(given, Dict):
        return own.keys() == given.keys() and all(
            same_space(own[k], given[k], exactly) for k in own
        )
    if not (isinstance(own, Box) and isinstance(given, Box)):
        return own == given
    if given.shape != own.shape:
        return is_image(own) and given.shape == _channels_last(own)
    # VecNormalize gives an image bounds of its own, about zero.
    if not exactly or (is_image(given) and np.array_equal(own.low, -own.high)):
        return True
    # Gymnasium has written "no bound" both as infinity and as float32's largest number.
    ends = [np.clip(np.array([e.low, e.high], float), -NO_BOUND, NO_BOUND) for e in (own, given)]
    return own.dtype == given.dtype and np.allclose(ends[0], ends[1])
