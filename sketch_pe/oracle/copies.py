"""Deep copies of an env's layers that share its tables, and leave out its files and windows."""

import copy
from collections import ChainMap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.utils import EzPickle

from sketch_pe.core.private_names import CONSTRUCTOR_RECORDS
from sketch_pe.envs.base import Env
from sketch_pe.oracle import atari
from sketch_pe.oracle.objects import (
    MISSING,
    Kind,
    Place,
    attributes,
    children,
    distinct,
    kind_of,
    reach,
    set_attributes,
    size_of,
)
from sketch_pe.oracle.recorders import is_bystander, stand_in
from sketch_pe.oracle.tables import is_read_only

COPYING_HOOKS = ("__deepcopy__", "__getstate__", "__reduce__", "__reduce_ex__")


class Unfit(ValueError):
    """One way of working with an env will not do, for the cause that this names."""


class Frozen(NamedTuple):
    """Copies of the first few of an env's layers, never to be stepped."""

    layers: list[Env]
    n_copied: int
    # The envs that those hold, other than each other.
    nested: list[Any]
    size: int
    # Whether they are wrappers that hold only numbers and the like, as a time limit does.
    is_flat: bool


def roots_of(layers: list[Env]) -> list[Place]:
    """A layer's path is the number of layers above it that are not bystanders."""
    places, depth = [], 0
    for layer in layers:
        watches = layer is not layers[-1] and is_bystander(layer)
        places.append(Place(f"{depth}{'+' * watches}", layer))
        depth += not watches
    return places


class Copier:
    """Copies go attribute by attribute: `deepcopy` of many an env builds a new one instead."""

    def __init__(self) -> None:
        # A memo for `deepcopy`. It takes what is shared, and its original, to the one shared copy.
        self.shared: dict[int, Any] = {}
        self._originals: list[Any] = []

    def share(self, original: Any, substitute: Any) -> None:
        self._originals.append(original)  # So that its id is not used again.
        self.shared[id(original)] = self.shared[id(substitute)] = substitute

    def share_stand_ins(self, places: Iterable[Place]) -> None:
        for place in places:
            if id(place.value) not in self.shared and (spare := stand_in(place)) is not MISSING:
                self.share(place.value, spare)

    def share_copies(self, tables: list[Place]) -> list[Place]:
        """One copy of each, so that the user's own are safe if one proves to change after all."""
        for table in tables:
            if is_read_only(table.value):
                self.share(table.value, table.value)
        with self._memo({}) as memo:
            copies = [table._replace(value=_copied(table, memo)) for table in tables]
            made = dict(memo)
        for part in reach(tables):
            if id(part.value) in made:
                self.share(part.value, made[id(part.value)])
        return copies

    def clone(self, layers: list[Env], aliases: dict[int, Env] | None = None) -> list[Env]:
        """New layers. What refers to an id in `aliases` will refer to that layer's copy."""
        envs = [*layers, *self._nested(layers, aliases or {})]
        try:
            return self._clones(envs, {}, aliases or {})[: len(layers)]
        except Unfit as failure:
            # Simulators such as Box2D cannot be copied, but their envs can be built again.
            try:
                rebuilt = {id(each): self._rebuilt(each) for each in envs if _rebuilds(each)}
            except Exception:
                raise failure from failure.__cause__
            if not rebuilt:
                raise
            return self._clones(envs, rebuilt, aliases or {})[: len(layers)]

    def freeze(self, layers: list[Env], count: int) -> Frozen:
        """A copy of the first `count` layers as they are now."""
        rest = {id(layer): layer for layer in layers[count:]}
        places = list(reach(roots_of(layers), skip=ChainMap(self.shared, rest)))
        self.share_stand_ins(places)
        envs = [*layers[:count], *_envs_among(places, layers)]
        shells = [object.__new__(type(each)) for each in envs]
        self._transfer(envs, shells, rest)
        parts = (part for root in roots_of(layers)[:count] for part in children(root))
        flat = bool(rest) and all(part.key == "env" for part in parts)
        copied = [*shells[:count], *layers[count:]]
        return Frozen(copied, count, shells[count:], size_of(places), flat)

    def thaw(self, frozen: Frozen, layers: list[Env]) -> None:
        if frozen.is_flat:
            for source, target in zip(frozen.layers[: frozen.n_copied], layers, strict=False):
                set_attributes(target, attributes(source) | {"env": vars(target)["env"]})
            return
        count, shells = frozen.n_copied, [object.__new__(type(each)) for each in frozen.nested]
        rest = dict(zip(map(id, frozen.layers[count:]), layers[count:], strict=True))
        self._transfer([*frozen.layers[:count], *frozen.nested], [*layers[:count], *shells], rest)

    def _nested(self, layers: list[Env], aliases: dict[int, Env]) -> list[Any]:
        places = list(reach(roots_of(layers), skip=ChainMap(self.shared, aliases)))
        self.share_stand_ins(places)
        return _envs_among(places, layers)

    def _clones(
        self, envs: list[Any], rebuilt: dict[int, Any], aliases: dict[int, Env]
    ) -> list[Any]:
        twins = {id(each): rebuilt.get(id(each)) or object.__new__(type(each)) for each in envs}
        links = twins | {alias: twins[id(layer)] for alias, layer in aliases.items()}
        for each in envs:
            # A wrapper may hold the simulator too.
            for name, part in attributes(rebuilt[id(each)]).items() if id(each) in rebuilt else ():
                old = attributes(each).get(name)
                if kind_of(old) is not Kind.ATOM and id(old) not in self.shared:
                    links[id(old)] = part
        rest = [each for each in envs if id(each) not in rebuilt]
        self._transfer(rest, [twins[id(each)] for each in rest], links)
        return list(twins.values())

    def _rebuilt(self, env: Any) -> Any:
        """The env as it copies itself, with those of its attributes that are plain data."""
        twin = copy.deepcopy(env)
        settings = {
            name: value
            for name, value in attributes(env).items()
            if not any(
                kind_of(place.value) in (Kind.OPAQUE, Kind.CODE, Kind.BOUND)
                for place in reach([Place(name, value)], skip=self.shared)
            )
        }
        with self._memo({id(env): twin}) as memo:
            set_attributes(twin, attributes(twin) | _copied_attributes(settings, memo))
        if atari.is_atari(twin):
            atari.take_over_chance(twin, env)
        return twin

    def _transfer(self, sources: list[Any], targets: list[Any], links: dict[int, Any]) -> None:
        with self._memo(links | dict(zip(map(id, sources), targets, strict=True))) as memo:
            for source, target in zip(sources, targets, strict=True):
                set_attributes(target, _copied_attributes(attributes(source), memo))

    @contextmanager
    def _memo(self, links: dict[int, Any]) -> Iterator[dict[int, Any]]:
        """`shared` itself, as it may be too large to copy for each rollout, and cut back after."""
        size = len(self.shared)
        self.shared.update(links)
        try:
            yield self.shared
        finally:
            while len(self.shared) > size:
                self.shared.popitem()


def _envs_among(places: list[Place], layers: list[Env]) -> list[Any]:
    known = set(map(id, layers))
    things = (place.value for place in distinct(places) if id(place.value) not in known)
    return [each for each in things if isinstance(each, gym.Env | EzPickle)]


def _rebuilds(env: object) -> bool:
    hooks = (
        (getattr(type(env), name, None), getattr(object, name, None)) for name in COPYING_HOOKS
    )
    return any(own is not default for own, default in hooks)


def _copied_attributes(values: dict[str, Any], memo: dict[int, Any]) -> dict[str, Any]:
    return {
        name: value
        if kind_of(value) is Kind.ATOM or name in CONSTRUCTOR_RECORDS
        else _copied(Place(f".{name}", value), memo)
        for name, value in values.items()
    }


def _copied(place: Place, memo: dict[int, Any]) -> Any:
    try:
        return copy.deepcopy(place.value, memo)
    except Exception as error:
        raise Unfit(f"its attribute {place.name} cannot be copied ({error})") from error
