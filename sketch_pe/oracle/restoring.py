"""The ways to put a copy of an env back at a moment of an earlier episode."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from sketch_pe.core.private_names import ENV_BOOKKEEPING, renew_box2d_world
from sketch_pe.envs.base import BuiltinEnv, Env
from sketch_pe.oracle.copies import layers, package_of, reseed

# Gymnasium's own envs in these families keep their state in flat attributes.
FLAT_FAMILIES = tuple(
    f"gymnasium.envs.{name}." for name in ("classic_control", "toy_text", "mujoco")
)
# Attributes that are not state. A rollout reseeds the generator that its env already has.
FIXED = {"env", "spec", *ENV_BOOKKEEPING}


class Moment(NamedTuple):
    """A point in an episode: the first `age` of `actions`, after a reset with this seed."""

    observation: Any
    seed: int
    options: dict[str, Any] | None
    actions: list[Any]
    age: int


class Snapshot(NamedTuple):
    moment: Moment
    core: Any
    # The attributes of each copied layer, and the layers that they may point to.
    attributes: list[dict[str, Any]]
    source: list[Env]


def begin_episode(env: Env, seed: int, options: dict[str, Any] | None = None) -> Moment:
    core: Any = env.unwrapped
    if (package_of(core), type(core).__name__) == ("gymnasium", "BipedalWalker"):
        # Its reset keeps the Box2D world, whose past changes the order in which contacts resolve.
        renew_box2d_world(core)
    reseed(env, seed)
    observation, _ = env.reset(seed=seed, options=options)
    return Moment(observation, seed, options, [], 0)


@dataclass(frozen=True)
class Restorer:
    """One way to restore the unwrapped env. Wrappers always have their attributes copied."""

    method: str
    get: Callable[[Any], Any] | None = None
    put: Callable[[Any, Any], object] | None = None

    def snapshot(self, env: Env, moment: Moment) -> Snapshot:
        source = layers(env)
        state = [_attributes(layer) for layer in (source if self.method == "copy" else source[:-1])]
        return Snapshot(
            moment._replace(observation=copy.deepcopy(moment.observation)),
            # A user's function may return the env's own array.
            _kept(self.get(env.unwrapped), self.method) if self.get else None,
            _moved(state, source, source),
            source,
        )

    def restore(self, env: Env, snapshot: Snapshot) -> int:
        """Return the env steps that it took."""
        moment, steps = snapshot.moment, 0
        if self.method in ("replay", "snapshot"):
            # For a user's pair, this clears what it may not know of, such as an "ended" flag.
            begin_episode(env, moment.seed, moment.options)
        if self.method == "replay":
            steps = _replay(env, moment)
        if self.put:
            self.put(env.unwrapped, _kept(snapshot.core, self.method))
        target = layers(env)
        state = _moved(snapshot.attributes, snapshot.source, target)
        for layer, attributes in zip(target, state, strict=False):
            _replace_attributes(layer, attributes)
        return steps


def restorers(env: Env) -> list[Restorer]:
    """The ways that may work on `env`, cheapest first."""
    general, kind = [Restorer("copy"), Restorer("replay")], type(env.unwrapped)
    if kind.step is BuiltinEnv.step:
        put = lambda core, state: setattr(core, "state", state.copy())  # noqa: E731
        return [Restorer("setter", lambda core: core.state.copy(), put), *general]
    if kind.__module__.startswith(FLAT_FAMILIES):
        return [Restorer("setter", lambda core: _flat_copy(_attributes(core)), _set_flat), *general]
    return general


def _replay(env: Env, moment: Moment) -> int:
    observation = moment.observation
    for action in moment.actions[: moment.age]:
        observation = env.step(copy.copy(action))[0]
    # A wrapper may remember earlier episodes, and is put right afterwards.
    if env is env.unwrapped and not data_equivalence(observation, moment.observation):
        raise ValueError(
            f"The oracle cannot restore {env}: replaying {moment.age} actions led to "
            f"{observation}, not {moment.observation}. Pass snapshot= and restore= functions."
        )
    return moment.age


def _kept(state: Any, method: str) -> Any:
    if method != "snapshot":
        return state
    try:
        return copy.deepcopy(state)
    except TypeError:
        return state  # An opaque handle, which only the user's own functions can read.


def _set_flat(core: Env, attributes: dict[str, Any]) -> None:
    _replace_attributes(core, _flat_copy(attributes))


def _flat_copy(attributes: dict[str, Any]) -> dict[str, Any]:
    """MuJoCo's whole `data` is copied: some rewards read parts that `set_state` would recompute."""
    return {
        name: copy.copy(value) if name == "data" or isinstance(value, (list, np.ndarray)) else value
        for name, value in attributes.items()
    }


def _attributes(layer: Env) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(layer).items()
        if name not in FIXED and not isinstance(value, gym.Space)
    }


def _replace_attributes(layer: Env, attributes: dict[str, Any]) -> None:
    for name in _attributes(layer).keys() - attributes.keys():
        delattr(layer, name)
    vars(layer).update(attributes)


def _moved(state: list[dict[str, Any]], source: list[Env], target: list[Env]) -> list[Any]:
    """A deep copy of `state`, in which whatever pointed at a layer points at its counterpart."""
    memo = {id(old): new for old, new in zip(source, target, strict=True)}
    return copy.deepcopy(state, memo) if state else []
