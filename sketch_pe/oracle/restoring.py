"""The ways to put a twin back at a moment of an earlier episode."""

import copy
import sys
from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sketch_pe.core.private_names import SPACE_GENERATOR
from sketch_pe.envs.base import BuiltinEnv, Env
from sketch_pe.oracle import atari
from sketch_pe.oracle.copies import Frozen
from sketch_pe.oracle.episodes import Moment, Twin, same
from sketch_pe.oracle.objects import (
    Follow,
    Kind,
    Place,
    children,
    kind_of,
    reach,
    set_attributes,
    size_of,
)
from sketch_pe.oracle.saving import Saved
from sketch_pe.oracle.workshop import Workshop

# Gymnasium's own envs in these families keep their state in flat attributes.
FLAT_FAMILIES = tuple(
    f"gymnasium.envs.{name}." for name in ("classic_control", "toy_text", "mujoco")
)
# Each twin keeps its own. An env's generator has the same name as a space's.
NOT_STATE = (SPACE_GENERATOR, "mujoco_renderer")
# A longer list in a closure is a log, and what it holds is not saved with each state.
LONGEST_STATE_LIST = 100


class Snapshot(NamedTuple):
    moment: Moment
    core: Any
    frozen: Frozen | None
    in_place: Saved
    size: int


@dataclass(frozen=True)
class Restorer:
    """One way to restore a twin.

    Attributes:
        method: Its name, for `TrueValues.method`.
        layers: How many layers, from the outermost, are restored attribute by attribute.
        get, put: How the state of the unwrapped env is read and written, if it is.
    """

    shop: Workshop
    method: str
    layers: int
    get: Callable[[Any], Any] | None = None
    put: Callable[[Any, Any], object] | None = None

    def snapshot(self, twin: Twin, moment: Moment) -> Snapshot:
        frozen, parts = None, self._closures(twin)
        twin.find_generators()
        if twin.borrowed:
            roots = twin.roots[: self.layers]
            under = [part for root in roots for part in children(root)]
            parts += [*roots, *reach(under, Follow.FUNCTIONS, twin.around.searched)]
        elif self.layers:
            frozen = self.shop.copier.freeze(twin.layers, self.layers)
        core = self._kept(self.get(twin.core)) if self.get else None
        moment = moment._replace(observation=copy.deepcopy(moment.observation))
        held = reach([Place("", (core, moment.observation))], skip=self.shop.copier.shared)
        size = size_of([*held, *parts]) + (frozen.size if frozen else 0)
        size += 8 * getattr(moment.observation, "size", 0)  # A batch of them is in float64.
        return Snapshot(moment, core, frozen, Saved(parts), size + sys.getsizeof(moment.actions))

    def restore(self, twin: Twin, snapshot: Snapshot) -> int:
        """Return the env steps that it took."""
        moment, steps = snapshot.moment, 0
        twin.attend()
        if self.method in ("replay", "snapshot"):
            # For a user's pair, this clears what it may not know of, such as an "ended" flag.
            twin.begin(moment.seed, moment.options)
        if self.method == "replay":
            steps = self._replay(twin.env, moment)
        if self.put:
            self.put(twin.core, self._kept(snapshot.core))
        if snapshot.frozen:
            self.shop.copier.thaw(snapshot.frozen, twin.layers)
        snapshot.in_place.put_back()
        return steps

    def _closures(self, twin: Twin) -> list[Place]:
        """What has been seen to change among the things that the env's functions refer to."""
        found, skip = [], {*map(id, twin.layers), *map(id, self.shop.layers)}
        for place in reach(self.shop.moving, skip=skip):
            found.append(place)
            if isinstance(place.value, list) and len(place.value) > LONGEST_STATE_LIST:
                skip.add(id(place.value))
        return found

    def _replay(self, env: Env, moment: Moment) -> int:
        observation = moment.observation
        for action in moment.actions[: moment.age]:
            observation = env.step(copy.copy(action))[0]
        # A wrapper may remember earlier episodes, and is then put right afterwards.
        if not self.shop.wrapped(self.layers) and not same(observation, moment.observation):
            raise ValueError(
                f"The oracle cannot restore {env}: replaying {moment.age} actions led to "
                f"{observation}, not {moment.observation}. Pass snapshot= and restore= functions."
            )
        return moment.age

    def _kept(self, state: Any) -> Any:
        return kept(state) if self.method == "snapshot" else state


def kept(state: Any) -> Any:
    """A user's function may return the env's own array."""
    try:
        return copy.deepcopy(state)
    except TypeError:
        return state  # An opaque handle, which only the user's own functions can read.


def restorers(shop: Workshop, twin: Twin) -> list[Restorer]:
    """The ways that may work on `twin`, cheapest first."""
    every, way = len(twin.layers), partial(Restorer, shop)
    if twin.borrowed:
        # A replay would pass even if the state were in a simulator, which could not be put back.
        return [way("borrow", every)]
    if _wrappers_hold_state_of_core(shop, twin):
        return [way("copy", every), way("replay", 0)]
    ways = [way("copy", every), way("replay", every - 1)]
    if shop.wrapped(every - 1):
        ways.append(way("replay", 0))
    kind, shared = type(twin.core), shop.copier.shared
    if kind.step is BuiltinEnv.step:
        ways.insert(0, way("setter", every - 1, lambda core: core.state.copy(), _put_state))
    elif kind.__module__.startswith(FLAT_FAMILIES):
        get, put = partial(_get_flat, shared), partial(_put_flat, shared)
        ways.insert(0, way("setter", every - 1, get, put))
    elif atari.is_atari(twin.core):
        ways.insert(0, way("setter", every - 1, atari.get_state, atari.put_state))
    return ways


def _wrappers_hold_state_of_core(shop: Workshop, twin: Twin) -> bool:
    """If so, the two cannot be restored apart."""
    shared = shop.copier.shared
    of_core = {id(place.value) for place in reach(twin.roots[-1:], skip=shared)}
    of_wrappers = reach(twin.roots[:-1], skip=ChainMap(shared, {id(twin.core): None}))
    return any(
        id(place.value) in of_core and kind_of(place.value) is not Kind.CODE
        for place in of_wrappers
        if not isinstance(place.value, tuple)
    )


def _put_state(core: BuiltinEnv, state: Any) -> None:
    core.state = state.copy()


def _get_flat(shared: dict[int, Any], core: Env) -> dict[str, Any]:
    return _flat_copy(shared, {k: v for k, v in vars(core).items() if k not in NOT_STATE})


def _put_flat(shared: dict[int, Any], core: Env, state: dict[str, Any]) -> None:
    own = {name: vars(core)[name] for name in NOT_STATE if name in vars(core)}
    set_attributes(core, _flat_copy(shared, state) | own)


def _flat_copy(shared: dict[int, Any], state: dict[str, Any]) -> dict[str, Any]:
    """MuJoCo's whole `data` is copied: some rewards read parts that `set_state` would recompute."""
    return {
        name: copy.copy(value)
        if (name == "data" or isinstance(value, list | np.ndarray)) and id(value) not in shared
        else value
        for name, value in state.items()
    }
