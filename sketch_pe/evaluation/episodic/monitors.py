"""Episodes as SB3's Monitor sees them, whatever the wrappers above it do to rewards and ends."""

import math
from typing import TYPE_CHECKING, Any, cast

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

from sketch_pe.envs.base import Env
from sketch_pe.sources.env_kinds import (
    AnyVectorEnv,
    ask_each,
    autoreset_mode,
    is_instance,
    is_vec_env,
    layers,
)
from sketch_pe.sources.vector import last_info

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


def vector_as_monitored(env: AnyVectorEnv) -> AnyVectorEnv:
    """`env` itself, unless there are wrappers above the Monitors of its sub-environments."""
    if is_vec_env(env):
        from sketch_pe.evaluation.episodic.vec_monitors import vec_as_monitored

        return vec_as_monitored(env)
    if not isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
        return env
    if not all(ask_each(env, "has_wrapper_attr", "get_episode_rewards")):
        return env
    is_outermost = env is env.unwrapped and {*ask_each(env, "class_name")} == {"Monitor"}
    return env if is_outermost else VectorMonitored(cast(Any, env))


class Game:
    """How much of a Monitor's episode has been paid out, where only its copies can be seen."""

    length, paid = 0, 0.0

    def pay(self, rewards: list[float], info: dict[str, Any]) -> float:
        """What is due, by the Monitor's `rewards` so far, or by its total in a last `info`."""
        is_over = "episode" in info
        due = info["episode"]["r"] - self.paid if is_over else math.fsum(rewards[self.length :])
        self.length, self.paid = len(rewards), self.paid + due
        return float(due)


class VectorMonitored(VectorWrapper):
    """What `Monitored` does, for a Gymnasium vector env, whose Monitors may be in workers."""

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        if "reset_mask" not in (options or {}):
            cast(Any, self.unwrapped).call("set_wrapper_attr", GAME_OVER, True, force=False)
            self._games, self._resetting = [Game() for _ in range(self.num_envs)], set[int]()
            # The length of each Monitor's episode, just after a wrapper has ended it early.
            self._left_at = [0] * self.num_envs
            self._has_lives = ask_each(self, "has_wrapper_attr", GAME_OVER)
        return self.env.reset(seed=seed, options=options)

    def step(self, actions: Any) -> Any:
        observations, given, terminated, truncated, infos = self.env.step(actions)
        rewards, revived = np.array(given, float), np.zeros(self.num_envs, bool)
        mode, resetting, self._resetting = autoreset_mode(self), self._resetting, set()
        for at, so_far in enumerate(ask_each(self, "rewards")):
            if at in resetting:
                continue
            game, ended = self._games[at], terminated[at] or truncated[at]
            info = last_info(infos, at) if ended else {}
            is_running = len(so_far) > game.length
            if 0 < self._left_at[at] < len(so_far):
                raise ValueError(
                    "A wrapper ended an episode, and the Monitor beneath it was not reset, so the "
                    "Monitor's episodes cannot be followed. Use a single env or an SB3 VecEnv."
                )
            self._left_at[at] = 0
            if is_running or "episode" in info:
                rewards[at] = game.pay(so_far, info)
            # Until the env is reset, only its wrappers tell whether the Monitor will be.
            goes_on = is_running if mode is AutoresetMode.SAME_STEP else self._has_lives[at]
            revived[at] = ended and goes_on and not (truncated[at] or "episode" in info)
            if ended and not revived[at]:
                self._games[at] = Game()
                self._left_at[at] = 0 if "episode" in info else game.length
                self._resetting |= {at} if mode is AutoresetMode.NEXT_STEP else set()
        if mode is AutoresetMode.DISABLED and revived.any():
            observations, _ = self.env.reset(options={"reset_mask": revived})
        return observations, rewards, terminated & ~revived, truncated, infos
