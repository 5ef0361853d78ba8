"""Episodes as SB3's Monitor sees them, whatever the wrappers above it do to rewards and ends."""

import math
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from sketch_pe.envs.base import Env
from sketch_pe.sources.env_kinds import is_instance, layers

if TYPE_CHECKING:
    from stable_baselines3.common.monitor import Monitor

# While this is False, the wrappers that end an episode at each lost life do not reset the game.
GAME_OVER = "was_real_done"


def as_monitored(env: Env) -> Env:
    """`env` itself, unless there are wrappers above its outermost Monitor."""
    for layer in layers(env):
        if is_instance(layer, "stable_baselines3.common.monitor", "Monitor"):
            return env if layer is env else Monitored(env, layer)
    return env


class Monitored(gym.Wrapper[Any, Any, Any, Any]):
    """Pays the Monitor's rewards, and plays on past an end after which the Monitor is not reset.

    Attributes:
        length: Of the episode so far, in the Monitor's steps, which include skipped frames.
    """

    def __init__(self, env: Env, monitor: "Monitor[Any, Any]") -> None:
        super().__init__(env)
        self._monitor, self._rewards, self.length = monitor, monitor.rewards, 0

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        # The last game may have been cut short, and the next player must not inherit it.
        self.env.set_wrapper_attr(GAME_OVER, True, force=False)
        before = self._monitor.rewards
        start = self.env.reset(**options)
        if self._monitor.rewards is before:
            self._monitor.reset(**options)
            start = self.env.reset(**options)
        self._rewards, self.length = self._monitor.rewards, 0
        return start

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, _, terminated, truncated, info = self.env.step(action)
        if terminated and not (truncated or self._monitor.needs_reset):
            revived, _ = self.env.reset()
            # A Monitor starts a new list when it is reset.
            if self._monitor.rewards is self._rewards:
                observation, terminated = revived, False
        reward, self.length = math.fsum(self._rewards[self.length :]), len(self._rewards)
        return observation, reward, terminated, truncated, info
