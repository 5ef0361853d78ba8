"""A policy that was trained under VecNormalize, on raw observations."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Dict

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.checks import finite_array
from sketch_pe.core.problems import Problem
from sketch_pe.core.spaces import Space
from sketch_pe.core.types import Action, EnvLike, Observation
from sketch_pe.sources.policies.base import Actor, Batch, Envs, count_envs

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecNormalize


class Unnormalised(ValueError):
    """A model that was trained under VecNormalize would be shown raw observations."""


class Statistics:
    """A frozen copy of what a VecNormalize does to observations, under any VecFrameStack.

    Attributes:
        moments: The mean and deviation of each normalised part, by its key, or None for the whole.
        lags: For a part that is stacked: how many steps old each of its entries is.
    """

    def __init__(self, normaliser: "VecNormalize", space: Space) -> None:
        """`space` is what the policy observes."""
        self.clip = normaliser.clip_obs
        self.moments: dict[str | None, tuple[Any, Any]] = {}
        self.lags: dict[str | None, Any] = {}
        running, own = normaliser.obs_rms, normaliser.observation_space
        for key, each in (running if isinstance(running, dict) else {None: running}).items():
            stacking = _stacking(_part(own, key), _part(space, key))
            if stacking is None:
                raise ValueError(
                    f"The VecNormalize has statistics for {own}, but the policy observes {space}. "
                    "Pass the one that it was trained under. If wrappers above that one change "
                    "the observations, give `evaluate` the model itself and its whole VecEnv."
                )
            frames, axis = stacking
            moments = each.mean, np.sqrt(each.var + normaliser.epsilon)
            mean, deviation = (np.concatenate([part] * frames, axis) for part in moments)
            self.moments[key] = mean, deviation
            if frames > 1:
                lags = [np.full(each.mean.shape, lag) for lag in reversed(range(frames))]
                self.lags[key] = np.concatenate(lags, axis)

    def normalise(self, observations: Batch, ages: Indices | int = 0) -> Any:
        """A batch. `ages` counts the steps since each one's reset, and may be too low."""
        if None in self.moments:
            return self.normalise_part(None, observations, ages)
        columns = {
            key: self.normalise_part(key, [each[key] for each in observations], ages)
            for key in self.moments
        }
        rows = enumerate(observations)
        return [each | {key: columns[key][row] for key in columns} for row, each in rows]

    def normalise_part(self, key: str | None, observations: Batch, ages: Indices | int = 0) -> Any:
        (mean, deviation), raw = self.moments[key], finite_array("observations", observations)
        if raw.shape[1:] != mean.shape:
            raise ValueError(
                f"The model observes arrays of {mean.shape}, not {raw.shape[1:]}. Use the env, and "
                "the wrappers, that it was trained with."
            )
        batch = np.clip((raw - mean) / deviation, -self.clip, self.clip).astype(np.float32)
        return np.where(self._padding(key, raw, ages), 0, batch) if key in self.lags else batch

    def restore(self, batch: Any) -> Any:
        """Undo `normalise`, but for its clipping, on an array or a dict of them, batched or not."""
        parts = dict(batch) if isinstance(batch, dict) else {None: batch}
        for key, (mean, deviation) in self.moments.items():
            padding = key in self.lags and self._padding(key, parts[key], 0)
            parts[key] = np.where(padding, 0, parts[key] * deviation + mean)
        return parts.get(None, parts)

    def _padding(self, key: str | None, batch: Any, ages: Indices | int) -> Any:
        """VecFrameStack fills the time before a reset with zeros, which nothing normalises."""
        lags = self.lags[key]
        oldest = ((batch != 0) * lags).max(axis=tuple(range(-lags.ndim, 0)), keepdims=True)
        return lags > np.maximum(oldest, np.reshape(ages, np.shape(ages) + (1,) * lags.ndim))


def _part(space: Space, key: str | None) -> Any:
    return space if key is None else space.get(key) if isinstance(space, Dict) else None


def _stacking(frame: Any, stack: Any) -> tuple[int, int] | None:
    """How many frames make the stack, and along which axis. None if they do not make it."""
    if not getattr(stack, "shape", None):
        return None
    if stack.shape == frame.shape:
        return 1, 0
    for axis in -1, 0:
        frames = stack.shape[axis] // frame.shape[axis]
        if np.array_equal(np.repeat(frame.high, frames, axis), getattr(stack, "high", ())):
            return frames, axis
    return None


class Normalised(Actor):
    """Shows `policy` each observation as the statistics would have it."""

    def __init__(self, policy: Actor, statistics: Statistics) -> None:
        self._policy, self._statistics = policy, statistics
        self.has_memory, self.first_action = policy.has_memory, policy.first_action
        self._streams = policy.drawing()

    def reset(self) -> None:
        """Forget the episode so far, where the policy is called directly."""
        getattr(self._policy, "reset", lambda: None)()

    def __call__(self, observation: Observation) -> Action:
        return self._policy(self._statistics.normalise([observation])[0])

    def actions(self, observations: Batch) -> Batch:
        return self._policy.actions(self._statistics.normalise(observations))

    def probabilities(self, observations: Batch) -> Matrix:
        return self._policy.probabilities(self._statistics.normalise(observations))

    def log_prob(self, observations: Batch, actions: Batch) -> Vector | None:
        return self._policy.log_prob(self._statistics.normalise(observations), actions)

    @property
    def _uses_slots(self) -> bool:
        return True

    def open_slots(self, envs: Envs) -> None:
        # The steps of each episode so far tell a frame that is zero from a stack's padding.
        self._policy, self._ages = self._policy.playing_in(envs), np.zeros(count_envs(envs), int)

    def begin(self, slot: int = 0) -> None:
        self._ages[slot] = 0
        self._policy.begin(slot)

    def _act(self, observations: Batch, slots: Sequence[int]) -> Batch:
        seen = self._statistics.normalise(observations, self._ages[list(slots)])
        self._ages[list(slots)] += 1
        return self._policy.act(seen, slots)

    def reseed(self, seed: int | None) -> None:
        assert seed is not None
        self._policy = self._policy.seeded(seed)
        self._streams = self._policy.drawing()

    def check_fits(self, env: EnvLike) -> None:
        with suppress(Unnormalised):
            self._policy.check_fits(env)

    def problems_in(self, env: object) -> list[Problem]:
        return self._policy.problems_in(env)

    def as_trained(self) -> Actor:
        return self._policy

    @property
    def declares_memory(self) -> bool:
        return self._policy.declares_memory

    @property
    def batched(self) -> bool:
        return self._policy.batched

    @property
    def gives_probabilities(self) -> bool:
        return self._policy.gives_probabilities
