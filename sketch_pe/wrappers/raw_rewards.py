"""The rewards that entered Gymnasium's NormalizeReward, for a wrapper that is above it."""

from collections.abc import Callable
from typing import Any, SupportsFloat

import numpy as np
from gymnasium import wrappers
from gymnasium.wrappers import vector

from sketch_pe.core.arrays import Vector
from sketch_pe.sources.env_kinds import ask_each, in_workers, is_vector, layers

NORMALISERS = (wrappers.NormalizeReward, vector.NormalizeReward)
# What `step` returns, for any kind of env.
Stepped = tuple[Any, ...]


class RewardTap:
    """Stands in for the env beneath a normaliser during one step, and adds up what that pays."""

    def __init__(self, env: Any) -> None:
        self.beneath = env
        self.paid: SupportsFloat | Vector | None = None

    def step(self, action: object) -> Stepped:
        result: Stepped = self.beneath.step(action)
        self.paid = result[1] if self.paid is None else self.paid + result[1]
        return result

    def __getattr__(self, name: str) -> object:
        return getattr(self.beneath, name)


class RawRewards:
    """Steps an env, and finds what it paid before any normaliser or any wrapper above one.

    Attributes:
        names: Those of the normalisers' classes. It is empty if the env's rewards are raw already.
    """

    def __init__(self, env: object) -> None:
        *_, core = layers(env)
        parts = getattr(core, "envs", ()) if is_vector(core) else ()
        # The innermost normaliser of the env as a whole, under None, and then of each part.
        self._normalisers: dict[int | None, Any] = {
            index: found[-1]
            for index, each in [(None, env), *enumerate(parts)]
            if (found := [layer for layer in layers(each) if isinstance(layer, NORMALISERS)])
        }
        is_remote = in_workers(core) and all(ask_each(core, "has_wrapper_attr", "return_rms"))
        self._workers = core if is_remote else None
        self.names = {type(each).__name__ for each in self._normalisers.values()}
        if is_remote:
            self.names.add(wrappers.NormalizeReward.__name__)
            self._gammas, self._sums = self._asked("gamma"), self._asked("discounted_reward")

    def _asked(self, name: str) -> Vector:
        return np.ravel(ask_each(self._workers, "get_wrapper_attr", name)).astype(float)

    def step(self, take: Callable[[], Stepped]) -> tuple[Stepped, Stepped]:
        """What `take` returns, and the same with the raw reward."""
        taps = {index: RewardTap(each.env) for index, each in self._normalisers.items()}
        try:
            for index, each in self._normalisers.items():
                each.env = taps[index]
            result = take()
        finally:
            for index, each in self._normalisers.items():
                each.env = taps[index].beneath
        whole = taps.pop(None, None)
        reward = result[1] if whole is None or whole.paid is None else whole.paid
        if self._workers is not None:
            reward = self._of_workers(result)
        elif taps:
            reward = np.array(reward, float)
            for index, tap in taps.items():
                # A sub-environment that was only reset has been paid nothing.
                reward[index] = 0.0 if tap.paid is None else tap.paid
        return result, (result[0], reward, *result[2:])

    def _of_workers(self, result: Stepped) -> Vector:
        """Out of reach of a tap, it is what the normaliser's discounted sum has gained."""
        terminated = np.array(result[2], bool)
        if len(result) == 4:
            terminated &= [not info.get("TimeLimit.truncated", False) for info in result[3]]
        before, self._sums = self._sums, self._asked("discounted_reward")
        return np.asarray(self._sums - before * self._gammas * ~terminated)
