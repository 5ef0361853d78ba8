"""Experience from Gymnasium's vector envs and SB3's VecEnvs, one sub-environment at a time."""

import sys
from collections.abc import Iterable
from itertools import repeat
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from sketch_pe.collect import Recorder
from sketch_pe.envs import ENVS
from sketch_pe.experience import Experience
from sketch_pe.spaces import ARRAY_SPACES, Space

# A trace is cut at the start of each segment. By this many steps it has long since decayed.
SEGMENT_STEPS = 256


def is_vec_env(env: Any) -> bool:
    """Whether `env` is an SB3 VecEnv, told without importing SB3."""
    module = sys.modules.get("stable_baselines3.common.vec_env")
    return module is not None and isinstance(env, module.VecEnv)


def is_vector(env: Any) -> bool:
    return isinstance(env, VectorEnv) or is_vec_env(env)


def single_space(env: Any) -> Space:
    if not (isinstance(env, gym.Env) or is_vector(env)):
        raise ValueError(
            f"env must be a Gymnasium env, vector env or SB3 VecEnv, but is {env!r}. "
            "Make one with gymnasium.make(id)."
        )
    return env.single_observation_space if isinstance(env, VectorEnv) else env.observation_space


def one_of(env: Any) -> Any:
    """A single env that shows what `env` is made of, where one can be had; otherwise `env`."""
    if not is_vector(env):
        return env
    if inner := getattr(env.unwrapped, "envs", None):
        return inner[0]
    spec = getattr(env.unwrapped, "spec", None) if isinstance(env, VectorEnv) else None
    if spec is not None and {spec.id, f"sketch_pe/{spec.id}"} & set(ENVS):
        own = str(spec.entry_point).startswith("sketch_pe.")
        return gym.make(spec.id) if own else env
    return env


def normaliser_of(env: Any) -> Any:
    """The VecNormalize among the wrappers of a VecEnv, if there is one."""
    if not is_vec_env(env):
        return None
    return sys.modules["stable_baselines3.common.vec_env"].unwrap_vec_normalize(env)


def autoreset_mode(env: Any) -> AutoresetMode:
    # The attribute first: vector envs of one class can share one metadata dict.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    return AutoresetMode(mode or AutoresetMode.NEXT_STEP)


class VectorRecorder:
    """A recorder for each sub-environment, drained in segments that are each marked `first`."""

    def __init__(self, env: Any, space: Space) -> None:
        self._recorders = [Recorder(space) for _ in range(env.num_envs)]
        self._layout = None if isinstance(space, ARRAY_SPACES) else batch_space(space, env.num_envs)
        self._same_step = not is_vec_env(env) and autoreset_mode(env) is AutoresetMode.SAME_STEP
        self._rounds = 0

    @property
    def steps(self) -> int:
        return sum(recorder.steps for recorder in self._recorders)

    @property
    def full(self) -> bool:
        return self._rounds >= SEGMENT_STEPS

    def each(self, observations: Any) -> Any:
        """A batch in Gymnasium's layout, in `Experience`'s."""
        return observations if self._layout is None else list(iterate(self._layout, observations))

    def begin(self, observations: Any, mask: Any = None) -> None:
        chosen = repeat(True) if mask is None else mask
        rows = zip(self._recorders, self.each(observations), chosen, strict=False)
        _for_all((recorder.begin, observation) for recorder, observation, on in rows if on)

    def add(self, step: tuple[Any, ...], actions: Any = None) -> None:
        """Record what a vector env's or a VecEnv's `step` returned.

        The filler step of NEXT_STEP mode needs no care: a recorder takes it as a `begin`.
        """
        observations = self.each(step[0])
        if len(step) == 4:
            _, rewards, done, infos = step
            truncated = np.array([info.get("TimeLimit.truncated", False) for info in infos]) & done
            terminated = done & ~truncated
            final = {i: infos[i]["terminal_observation"] for i in np.flatnonzero(done)}
        else:
            _, rewards, terminated, truncated, infos = step
            ended = np.flatnonzero(np.logical_or(terminated, truncated)) if self._same_step else ()
            final = {i: infos["final_obs"][i] for i in ended}
        reached = list(observations)
        restarts = [(self._recorders[i].begin, reached[i]) for i in final]
        for index, observation in final.items():
            reached[index] = observation
        columns = [np.asarray(each).tolist() for each in (rewards, terminated, truncated)]
        adds = [recorder.add for recorder in self._recorders]
        taken = repeat(None) if actions is None else actions
        self._rounds += 1
        _for_all([*zip(adds, reached, *columns, taken, strict=False), *restarts])

    def drain(self) -> list[Experience]:
        segments = [recorder.drain() for recorder in self._recorders if recorder.steps]
        for segment in segments:
            segment.first[0] = True
        self._rounds = 0
        return segments


def _for_all(calls: Iterable[tuple[Any, ...]]) -> None:
    """Make every call before raising, so that one bad sub-environment costs the others nothing."""
    failure = None
    for call in calls:
        try:
            call[0](*call[1:])
        except ValueError as error:
            failure = failure or error
    if failure is not None:
        raise failure
