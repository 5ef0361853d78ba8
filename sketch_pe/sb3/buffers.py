"""The steps in a replay buffer, as a `Log`."""

import warnings
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sketch_pe.core.arrays import Indices
from sketch_pe.core.spaces import Space
from sketch_pe.sources.logs.log import Log, log_of_arrays
from sketch_pe.sources.normalisers import moving_normalisers


def log(source: OffPolicyAlgorithm | ReplayBuffer, /) -> Log:
    """A copy of the steps in a replay buffer, in raw units, from which to score any policy.

    Args:
        source: A DQN, SAC, TD3 or DDPG model, or its replay buffer. It is not changed. A
            buffer alone is taken to hold raw steps, since only a model shows its env's wrappers.

    Returns:
        The log. An episode whose beginning has been overwritten gives no start state.

    Example:
        >>> from stable_baselines3 import DQN
        >>> from sketch_pe import sb3
        >>> sb3.log(DQN("MlpPolicy", "CartPole-v1", buffer_size=50).learn(80)).steps
        50
    """
    buffer: Any = getattr(source, "replay_buffer", source)
    if not isinstance(buffer, ReplayBuffer):
        raise ValueError(
            f"log takes a replay buffer, or a model that has one, not {type(source).__name__}. "
            "To log the steps of PPO or A2C, use sketch_pe.record."
        )
    if names := " and ".join(moving_normalisers(getattr(source, "env", None))):
        raise ValueError(
            f"The buffer was filled under Gymnasium's {names}, whose scale moved as it filled, so "
            "the raw steps are lost. Train under VecNormalize, whose buffer is raw, or log the "
            "env with sketch_pe.record. To take the steps as they are, pass model.replay_buffer."
        )
    size, packed = buffer.buffer_size, buffer.optimize_memory_usage
    # A packed buffer keeps the latest next observation in the oldest step's place.
    rows = np.arange(buffer.pos + packed, buffer.pos + size) % size
    rows = rows if buffer.full else np.arange(buffer.pos)
    if not len(rows):
        raise ValueError(
            "The replay buffer is empty. A model's file does not hold it: use load_replay_buffer."
        )

    def column(stored: Any, at: Indices = rows) -> Any:
        """One env's steps after another's."""
        if isinstance(stored, dict):
            return {key: column(each, at) for key, each in stored.items()}
        return stored[at].swapaxes(0, 1).reshape(-1, *stored.shape[2:])

    done, cut = column(buffer.dones) != 0, column(buffer.timeouts) != 0
    if not buffer.handle_timeout_termination and done.any():
        warnings.warn(
            "This buffer has handle_timeout_termination=False, so any time-out in it counts as a "
            "termination.",
            RuntimeWarning,
            stacklevel=2,
        )
    place = np.tile(np.arange(len(rows)), buffer.n_envs)
    reached = (buffer.observations, (rows + 1) % size) if packed else (buffer.next_observations,)
    columns = {
        "observations": column(buffer.observations),
        "actions": _unscaled(buffer.action_space, column(buffer.actions)),
        "rewards": column(buffer.rewards),
        "terminations": done & ~cut,
        "truncations": cut | (~done & (place == len(rows) - 1)),
        "next_observations": column(*reached),
        "resumed": (place == 0) & buffer.full,
    }
    return log_of_arrays(columns, buffer.observation_space, buffer.action_space)


def _unscaled(space: Space, actions: NDArray[Any]) -> NDArray[Any]:
    """SB3 stores continuous actions on a scale of −1 to 1. Any beyond that were added by hand."""
    if not isinstance(space, Box) or not space.is_bounded() or abs(actions).max() > 1 + 1e-6:
        return actions
    return np.asarray(space.low.ravel() + (actions + 1) / 2 * (space.high - space.low).ravel())
