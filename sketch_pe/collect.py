"""Running a policy in an env, and checking each step on its way into an `Experience`."""

import copy
from collections.abc import Callable, Iterator
from math import isfinite
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from sketch_pe.checks import count, require_memory
from sketch_pe.envs import builtin, time_limit
from sketch_pe.envs.base import Env, as_members
from sketch_pe.envs.simulation import Model, walk_kernel
from sketch_pe.experience import Experience
from sketch_pe.policies import BehaviourPolicy, Policy, as_policy, compiled_model
from sketch_pe.seeds import derive_seed
from sketch_pe.spaces import ARRAY_SPACES, as_batch, limits

# Up to this many entries, an observation is checked and copied fastest as a Python list.
SHORT = 64


class Recorder:
    """A buffer of checked steps: `begin` after each reset, `add` after each step, then `drain`.

    A bad step raises ValueError and is left out. The steps before it are kept, and no trace will
    cross the gap. A step with no known origin, as after an episode's end, serves as a `begin`.
    """

    def __init__(self, space: gym.Space[Any]) -> None:
        self.space, self.steps = space, 0
        self._checked_copy, self._dtype = _copier(space)
        self._current: Any = None
        self._first = True
        self._observations: list[Any] = []
        self._source: list[int] = []
        self._reward: list[float] = []
        self._terminated: list[bool] = []
        self._firsts: list[bool] = []
        self._actions: list[Any] = []

    def __getstate__(self) -> dict[str, Any]:
        """A closure cannot be pickled, and envs are sent between processes."""
        return vars(self) | {"_checked_copy": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _checked_copy=_copier(state["space"])[0])

    def begin(self, observation: Any) -> None:
        self._current, self._first = None, True
        self._current = self._checked_copy(observation)

    def add(
        self, observation: Any, reward: Any, terminated: Any, truncated: Any, action: Any = None
    ) -> None:
        """Record a step. Give `action`, which is not copied, on every step or on none."""
        origin, first = self._current, self._first
        # Whichever check fails, the next step starts afresh from what is still known.
        self._current, self._first = None, True
        reached = self._checked_copy(observation)
        if type(terminated) is not bool:
            terminated = as_flag("terminated", terminated)
        if type(truncated) is not bool:
            truncated = as_flag("truncated", truncated)
        if not (terminated or truncated):
            self._current = reached
        if not (isinstance(reward, float) and isfinite(reward)):
            reward = as_reward(reward)
        if origin is None:
            return
        observations = self._observations
        if first or not observations:
            observations.append(origin)
        self._source.append(len(observations) - 1)
        observations.append(reached)
        self._reward.append(reward)
        self._terminated.append(terminated)
        self._firsts.append(first)
        if action is not None:
            self._actions.append(action)
        self._first = terminated or truncated
        self.steps += 1

    def drain(self) -> Experience:
        """Hand over the steps so far. The next step follows on from the last of them."""
        dtype, array = self._dtype, np.array
        experience = Experience(
            self._observations if dtype is None else array(self._observations, dtype),
            array(self._source, np.int64),
            array(self._reward, np.float64),
            array(self._terminated, np.bool_),
            array(self._firsts, np.bool_),
            array(self._actions) if self._actions else None,
        )
        self._observations, self._source, self._reward = [], [], []
        self._terminated, self._firsts, self._actions, self.steps = [], [], [], 0
        return experience


def as_reward(reward: Any) -> float:
    """A reward given as any real number or a one-element array."""
    value = reward if type(reward) is int else _only_entry(reward)
    if not (isinstance(value, int | float) and abs(value) < 1e308):
        raise ValueError(f"The reward must be one finite number, but the env gave {reward!r}.")
    return float(value)


def as_flag(name: str, flag: Any) -> bool:
    value = flag if isinstance(flag, bool | np.bool_) else _only_entry(flag)
    if value not in (False, True):
        raise ValueError(f"{name} must be True or False, but the env gave {flag!r}.")
    return bool(value)


def _only_entry(value: Any) -> Any:
    try:
        return np.asarray(value).item()
    except ValueError:
        return None


def _copier(space: gym.Space[Any]) -> tuple[Callable[[Any], Any], Any]:
    """A function that checks and copies one observation, and the type of a batch of them.

    The quick tests only ever accept. Anything else goes to `as_batch`, which has the last word.
    """
    shape, ndarray = space.shape or (), np.ndarray

    def any_observation(observation: Any) -> Any:
        checked = as_batch(space, [observation])[0]
        # Stacking has already copied the members of an array space.
        return checked if isinstance(space, ARRAY_SPACES) else copy.deepcopy(checked)

    def short_box(observation: Any) -> Any:
        if type(observation) is ndarray and observation.shape == shape:
            entries = observation.tolist()
            if observation.dtype.kind in "fiu" and isfinite(sum(entries)):
                return entries
        return any_observation(observation)

    def short_indices(observation: Any) -> Any:
        if type(observation) is ndarray and observation.shape == shape:
            entries = observation.tolist()
            if observation.dtype.kind in "iu" and least <= min(entries) and max(entries) <= most:
                return entries
        return any_observation(observation)

    def index(observation: Any) -> Any:
        if isinstance(observation, (int, np.integer)) and least <= observation <= most:
            return observation
        return any_observation(observation)

    if not isinstance(space, ARRAY_SPACES):
        return any_observation, None
    short = len(shape) == 1 and 0 < shape[0] <= SHORT
    if isinstance(space, Box):
        return short_box if short else any_observation, np.float64
    low, high = limits(space)
    least, most = low.max().item(), high.min().item()
    if isinstance(space, Discrete):
        return index, space.dtype
    return short_indices if short else any_observation, space.dtype


def collect(
    env: Env, policy: Any = None, *, steps: int, seed: int | None = None, chunk_steps: int = 4096
) -> Iterator[Experience]:
    """Reset `env` and follow `policy` for `steps` steps, yielding `chunk_steps` at a time.

    The trajectory depends on `seed` alone, and is the same whether or not it is compiled.
    """
    steps, chunk_steps = count("steps", steps), count("chunk_steps", chunk_steps)
    actor = as_policy(policy, env, seed)
    env.action_space.seed(derive_seed(seed, "action space"))
    observation, _ = env.reset(seed=derive_seed(seed, "env"))
    sizes = (min(chunk_steps, steps - done) for done in range(0, steps, chunk_steps))
    model = compiled_model(env, actor)
    if model is None:
        return _stepped(env, actor, observation, sizes)
    assert isinstance(actor, BehaviourPolicy)
    return _compiled(env, model, actor.rng, sizes)


def _stepped(
    env: Env, policy: Policy, observation: Any, sizes: Iterator[int]
) -> Iterator[Experience]:
    recorder = Recorder(env.observation_space)
    recorder.begin(observation)
    step, add, act = env.step, recorder.add, policy.__call__
    discrete = isinstance(env.action_space, Discrete)
    for size in sizes:
        for _ in range(size):
            action = act(observation)
            kept = action if discrete else copy.copy(action)
            observation, reward, terminated, truncated, _ = step(action)
            add(observation, reward, terminated, truncated, kept)
            if terminated or truncated:
                observation, _ = env.reset()
                recorder.begin(observation)
        yield recorder.drain()


def _compiled(
    env: Env, model: Model, policy_rng: np.random.Generator, sizes: Iterator[int]
) -> Iterator[Experience]:
    core, limit, age = builtin(env), time_limit(env) or 0, 0
    assert core is not None
    (action_size,) = core.action_space.shape or (1,)
    for size in sizes:
        n_bytes = 8 * size * (3 * len(core.state) + action_size + 3)
        require_memory(n_bytes, f"{size:,} steps at once", "Ask for fewer.")
        states, actions = np.empty((2 * size, len(core.state))), np.empty((size, action_size))
        reward, terminated, first = np.empty(size), np.empty(size, bool), np.empty(size, bool)
        position = (core.start, core.np_random, policy_rng, core.state, age, limit)
        filled, age = walk_kernel()(*model, *position, states, actions, reward, terminated, first)
        # Each new episode puts one more observation in the list.
        source = np.arange(size) + np.cumsum(first) - first[0]
        space = core.observation_space
        observations = as_batch(space, as_members(space, states[:filled]))
        taken = as_members(core.action_space, actions)
        yield Experience(observations, source, reward, terminated, first, taken)
