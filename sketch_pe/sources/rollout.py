"""The loops that step an env: one env, several abreast, or a vector env.

They neither seed nor hold normalisers. `collect` and `episodes` do that around them.
"""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import concatenate, create_empty_array

from sketch_pe.core.arrays import Vector
from sketch_pe.core.spaces import ARRAY_SPACES, Space, as_batch
from sketch_pe.envs.base import Env
from sketch_pe.sources.env_kinds import autoreset_mode, is_vec_env, single_action_space
from sketch_pe.sources.policies.base import Actor, Batch
from sketch_pe.sources.recorder import as_reward
from sketch_pe.sources.vector import VectorRecorder

# Members of a user's spaces, which may be anything.
Observation: TypeAlias = Any
Action: TypeAlias = Any
Reward: TypeAlias = float | Vector
# Is told (observation, reward, terminated, truncated, action, info), as `Recorder.add` is.
Watcher: TypeAlias = Callable[[Observation, Any, bool, bool, Action, dict[str, Any]], object]


@dataclass(slots=True)
class Rollout:
    """An episode, or as much of one as was played. `observation` and `info` are its last."""

    observation: Observation
    rewards: list[Any]
    length: int = 0
    terminated: bool = False
    truncated: bool = False
    info: dict[str, Any] | None = None

    @property
    def ended(self) -> bool:
        return self.terminated or self.truncated

    def discounted(self, gamma: float = 1.0) -> Any:
        """The return: a float, or an array where each reward is one."""
        rewards = self.rewards
        if rewards and not isinstance(rewards[0], float):
            return gamma ** np.arange(len(rewards)) @ np.array(rewards)
        if gamma != 1 and len(rewards) > 1:
            rewards = (gamma ** np.arange(len(rewards)) * rewards).tolist()
        return math.fsum(rewards)


def rollout(
    env: Env,
    act: Callable[[Observation], Action],
    observation: Observation,
    steps: float = math.inf,
    *,
    watch: Watcher | None = None,
    check: Callable[[Any], Reward] | None = as_reward,
) -> Rollout:
    """Go on from where `env` is, which shows `observation`, to the episode's end or for `steps`.

    `check` checks and copies each reward. Without it they are not kept.
    """
    step, is_plain = env.step, check is as_reward
    rewards: list[Any] = []
    length, terminated, truncated, info = 0, False, False, None
    while length < steps:
        length += 1
        action = act(observation)
        if watch is None:
            observation, reward, terminated, truncated, info = step(action)
        else:
            # The env may change its action in place.
            kept = action if type(action) is int else _copied(action)
            observation, reward, terminated, truncated, info = step(action)
            watch(observation, reward, terminated, truncated, kept, info)
        if check is not None:
            is_checked = is_plain and isinstance(reward, float) and math.isfinite(reward)
            rewards.append(reward if is_checked else check(reward))
        if terminated or truncated:
            return Rollout(observation, rewards, length, bool(terminated), bool(truncated), info)
    return Rollout(observation, rewards, length, False, False, info)


def replay(
    env: Env,
    actions: Sequence[Action],
    *,
    watch: Watcher | None = None,
    check: Callable[[Any], Reward] | None = as_reward,
) -> Rollout:
    """Take copies of `actions` in turn, or as many as come before the episode's end."""
    left = iter(actions)
    return rollout(env, lambda _: _copied(next(left)), None, len(actions), watch=watch, check=check)


def rollouts_abreast(
    envs: Sequence[Env],
    playing: Actor,
    start: Callable[[int, int], Observation],
    indices: Iterable[int],
    steps: float = math.inf,
    *,
    check: Callable[[Any], Reward] = as_reward,
    view: Callable[[Env, Observation], Observation] | None = None,
    space: Space | None = None,
) -> Iterator[tuple[int, Rollout]]:
    """A rollout for each of `indices`, one in each env at a time, so that the policy gets batches.

    `start(index, slot)` puts `envs[slot]` in place, and returns its observation. Each rollout is
    yielded with its index as it ends, before its env is used again. With a `view`, the policy is
    shown `view(env, observation)`, which is a member of `space`.
    """
    waiting, idle = iter(indices), list(reversed(range(len(envs))))
    if len(envs) == 1:
        (env,), act = envs, playing.act_one
        shown = (lambda seen: act(view(env, seen))) if view else act
        for index in waiting:
            observation = start(index, 0)
            playing.begin(0)
            yield index, rollout(env, shown, observation, steps, check=check)
        return
    space = envs[0].observation_space if space is None else space
    running: dict[int, tuple[int, Rollout]] = {}
    while True:
        while idle and (following := next(waiting, None)) is not None:
            slot = idle.pop()
            running[slot] = following, Rollout(start(following, slot), [])
            playing.begin(slot)
        if not running:
            return
        slots, runs = list(running), [run for _, run in running.values()]
        n_idle = len(idle)
        while len(idle) == n_idle:
            seen = [run.observation for run in runs]
            if view:
                seen = [view(envs[slot], each) for slot, each in zip(slots, seen, strict=True)]
            actions = playing.act(as_batch(space, seen), slots)
            if len(actions) != len(seen):
                raise ValueError(
                    f"The policy gave {len(actions)} actions for {len(seen)} observations. "
                    "It must return one for each."
                )
            for slot, run, action in zip(slots, runs, actions, strict=True):
                run.observation, reward, terminated, truncated, info = envs[slot].step(action)
                run.rewards.append(check(reward))
                run.length += 1
                if terminated or truncated or run.length >= steps:
                    run.terminated, run.truncated = bool(terminated), bool(truncated)
                    run.info = info
                    idle.append(slot)
                    yield running.pop(slot)


def vector_rollout(
    env: Any, playing: Actor, recorder: VectorRecorder, seed: int
) -> Iterator[tuple[Any, ...]]:
    """Reset a vector env or a VecEnv, and step it for ever, whatever its autoreset mode.

    Yields what each `step` returned, once `recorder` has it.
    """
    action_space, n = single_action_space(env), env.num_envs
    if is_vec_env(env):
        env.seed(seed)
        mode, observations = AutoresetMode.SAME_STEP, env.reset()
    else:
        mode, (observations, _) = autoreset_mode(env), env.reset(seed=seed)
    recorder.begin(observations)
    starting: list[int] = list(range(n))
    ending: list[int] = []
    while True:
        for slot in starting:
            playing.begin(slot)
        actions = _stacked(action_space, playing.act(recorder.each(observations)), n)
        kept = _copied(actions)
        step = env.step(actions)
        recorder.add(step, kept)
        observations = step[0]
        ended = np.logical_or(step[2], step[3]) if len(step) == 5 else np.asarray(step[2])
        had_ended, ending = ending, ended.nonzero()[0].tolist()
        starting = had_ended if mode is AutoresetMode.NEXT_STEP else ending
        if ending and mode is AutoresetMode.DISABLED:
            observations, _ = env.reset(options={"reset_mask": ended})
            recorder.begin(observations, ended)
        yield step


def _copied(action: Action) -> Action:
    if type(action) is np.ndarray:
        return action.copy()
    return action if isinstance(action, int | np.generic) else copy.deepcopy(action)


def _stacked(space: Space, actions: Batch, n: int) -> Batch:
    if not isinstance(space, ARRAY_SPACES):
        empty: Any = create_empty_array(space, n)
        return concatenate(space, actions, empty)
    stacked, shape = np.array(actions), (n, *(space.shape or ()))
    if stacked.size != math.prod(shape):
        raise ValueError(
            f"The policy gave actions of shape {stacked.shape} for {n} observations, not {shape}. "
            "Even in a vector env, a policy takes one observation and returns one action."
        )
    return stacked.reshape(shape)
