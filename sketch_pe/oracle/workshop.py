"""Where the oracle steps an env: in copies or, failing that, in the user's own, put back after."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium as gym

from sketch_pe.core.checks import memory_limit
from sketch_pe.envs import wrappers_of
from sketch_pe.envs.base import Env
from sketch_pe.oracle.copies import Copier, Unfit, roots_of
from sketch_pe.oracle.episodes import Surroundings, Twin, limits_of
from sketch_pe.oracle.forwarding import FORWARDING, forwarded
from sketch_pe.oracle.objects import (
    MISSING,
    Follow,
    Kind,
    Place,
    attributes,
    distinct,
    kind_of,
    reach,
    size_of,
)
from sketch_pe.oracle.recorders import LOCKS, is_bystander, stand_in
from sketch_pe.oracle.saving import Saved, can_save
from sketch_pe.oracle.streams import generators, reseed, seed_shared_streams, streams_put_back
from sketch_pe.oracle.tables import Watch, find_tables, is_read_only, owner_of

# Two twins, a snapshot, the copy of it that is being restored, and the user's env as it was.
COPIES_IN_A_TRIAL = 5
# An array outside the env that is larger than this is taken for data, and is not looked after.
LARGEST_OUTSIDE_ARRAY = 2**24


class Changed(Exception):
    """Something that was taken to be constant is not, so the work must start again."""

    def __init__(self, paths: set[str]) -> None:
        self.paths = paths


class Workshop:
    """The user's env, taken apart into what must be copied, shared, muted and put back.

    Args:
        env: As the user gave it.
        layers: Those of its layers that are to be stepped.
        policy: What may refer to parts of it.
        changing: The paths of objects that have been seen to change.
        paired: Whether the user's own functions look after the unwrapped env.
    """

    def __init__(
        self, env: Env, layers: list[Env], policy: object, changing: set[str], *, paired: bool
    ) -> None:
        self.layers, self.changing, self.paired = layers, changing, paired
        self.space, self.copier, self._watch = env.action_space, Copier(), Watch([])
        self._roots, self._bypassed = roots_of(layers), _bypassed(env, layers)
        self._inside = list(reach(self._roots, skip=self._bypassed))
        self._ends = {*map(id, layers), *self._bypassed}
        self._wrappers = list(reach(self._roots[:-1], skip={id(layers[-1]), *self._bypassed}))
        self._muted = [each for each in self._inside if stand_in(each) is not MISSING]
        self._locks = [each for each in self._wrappers if isinstance(each.value, LOCKS)]
        self._look_outside(policy)
        self._look_inside()

    def _look_outside(self, policy: object) -> None:
        """Find what the env's functions and classes, and the policy, can reach."""
        own, ends = _by_id(self._inside), self._ends
        by_functions = _beyond(self._inside, Follow.FUNCTIONS, ends)
        by_all = _beyond(self._inside, Follow.CLASSES, ends)
        by_policy = list(reach([Place(".policy", policy)], Follow.CLASSES, ends))
        self._generators = generators([*self._inside, *by_all])
        self.policy_generators = generators(by_policy)
        self.policy_parts = [each for each in by_policy if _is_outside(each, own)]

        # Whatever holds one of these parts would go on seeing the user's, and not a copy's.
        held = {id(owner_of(each.value)) for each in (*by_all, *by_policy)}
        self._held = [p for p in own.values() if id(owner_of(p.value)) in held and _has_state(p)]

        put_back = _beyond(self._wrappers, Follow.CLASSES, ends) if self.paired else by_all
        self._outside = [each for each in (*by_functions, *put_back) if _is_outside(each, own)]
        self._closures = {each.path for each in by_functions if _is_outside(each, own)}
        # These are part of every snapshot.
        self.moving = distinct(each for each in self._outside if each.path in self.changing)

        known = [each for each in by_all if _is_code(each) or id(each.value) not in own]
        searched = _by_id([*self._roots, *known]) | self._bypassed
        self.around = Surroundings([], searched, limits_of(self.layers))

    def _look_inside(self) -> None:
        """Tell the env's tables from its state, and weigh both."""
        skip = {*self._bypassed, *_by_id(self._muted)}
        self.tables = find_tables(self._roots, skip, _by_id(self._held), self.changing)
        self.has_large_tables = not all(isinstance(each.value, gym.Space) for each in self.tables)
        self._constant = _by_id(reach(self.tables))
        self._note_searched(self.tables)

        # A part of the user's env that could not be put back if it were stepped.
        state = list(reach(self._roots, skip={*skip, *self._constant, *_by_id(self._locks)}))
        self.hidden_part = next((each for each in state if not can_save(each.value)), None)

        self.state_size = size_of(state)
        tables = size_of(each for each in self._constant.values() if not is_read_only(each.value))
        # The bytes that are left for snapshots and further twins.
        self.room = memory_limit() - tables - COPIES_IN_A_TRIAL * self.state_size

    @contextmanager
    def open(self, seed: int) -> Iterator[None]:
        """Afterwards every generator, and all that the env's functions can reach, is as before."""
        with streams_put_back(self._generators, self.space), _muting(self._outside):
            self.find_generators_outside()
            reseed(self.around.generators, seed)
            seed_shared_streams(self.space, seed)
            self.outside = Saved(self._outside)
            try:
                yield
            finally:
                self.outside.put_back()

    def find_generators_outside(self) -> None:
        """Again after a reset, which may have made some."""
        self.around.generators = generators(_beyond(self._inside, Follow.CLASSES, self._ends))

    def check(self) -> None:
        """Raise `Changed` if a table has changed, or something in a closure that never had."""
        changed = self._watch.changed() | (self.outside.changed() & self._closures)
        if paths := changed - self.changing:
            raise Changed(paths)

    def wrapped(self, count: int) -> bool:
        """Whether any of the first `count` layers is more than a bystander."""
        return not all(map(is_bystander, self.layers[:count]))

    def shared_state(self) -> list[str]:
        """What has changed in the classes and modules that the env's copies share with it."""
        return sorted(Place(path, None).name for path in self.outside.changed() - self._closures)

    @contextmanager
    def copies(self) -> Iterator[list[Twin]]:
        """Two copies of the env."""
        if loose := [each for each in self._held if id(each.value) not in self._constant]:
            raise Unfit(
                f"the policy or one of the env's functions holds its part {loose[0].name}, and "
                "would not see a copy's (read that part from the env on each call)"
            )
        self.copier.share_stand_ins(self._muted)
        for lock in self._locks:
            self.copier.share(lock.value, lock.value)
        tables = self.copier.share_copies(self.tables)
        self._note_searched(tables)
        first = self._prepared(self.copier.clone(self.layers, self._bypassed))
        twins, self._watch = [first, self.another(first)], Watch(tables)
        shared = self.copier.shared
        spaces = {
            id(shared[key]): each.value
            for key, each in self._constant.items()
            if key in shared and isinstance(each.value, gym.Space)
        }
        with forwarded(self.layers, spaces):
            yield twins

    def another(self, twin: Twin) -> Twin:
        return Twin(self.copier.clone(twin.layers), self.around)

    @contextmanager
    def borrowed(self, *, briefly: bool = False) -> Iterator[list[Twin]]:
        """The user's own env. Only `briefly` if its tables are known to stay as they are."""
        hidden, FORWARDING.layers = self.hidden_part, []
        if hidden and not self.paired:
            kind = type(hidden.value).__name__
            raise Unfit(f"it cannot be borrowed, since its {kind} {hidden.name} cannot be put back")
        skip = {*self._bypassed, *(self._constant if briefly else ())}
        # Under a simulator's client may be a connection, which must not be wound back.
        skip |= {id(self.layers[-1])} if hidden else set()
        parts = reach(self._roots, skip=skip)
        spaces = [each for each in self._constant.values() if isinstance(each.value, gym.Space)]
        with ExitStack() as stack:
            stack.callback(Saved([*self._roots, *parts, *spaces]).put_back)
            stack.enter_context(streams_put_back(self._generators, self.space))
            stack.enter_context(_muting(self._muted))
            for wrapper, beneath in zip(self.layers, self.layers[1:], strict=False):
                vars(wrapper)["env"] = beneath
            twin = self._prepared(self.layers, borrowed=True)
            if not briefly:
                self._watch = Watch(self.tables)
            yield [twin]

    def _prepared(self, layers: list[Env], *, borrowed: bool = False) -> Twin:
        twin = Twin(layers, self.around, borrowed=borrowed)
        if attributes(twin.core).get("render_mode") == "human":
            twin.core.render_mode = None
        for layer in layers:
            if "allow_early_resets" in attributes(layer):  # SB3's Monitor.
                vars(layer)["allow_early_resets"] = True
        twin.find_generators()
        return twin

    def _note_searched(self, tables: list[Place]) -> None:
        for table in tables:
            self.around.in_tables[id(table.value)] = generators(reach([table]))
            if not self.around.in_tables[id(table.value)]:
                self.around.searched[id(table.value)] = table


def _by_id(places: Iterable[Place]) -> dict[int, Place]:
    return {id(place.value): place for place in distinct(places)}


def _bypassed(env: Env, layers: list[Env]) -> dict[int, Env]:
    """The id of each wrapper that is left out, and the layer that takes its place."""
    kept, beneath, found = set(map(id, layers)), layers[-1], {}
    for wrapper in reversed(list(wrappers_of(env))):
        if id(wrapper) in kept:
            beneath = wrapper
        else:
            found[id(wrapper)] = beneath
    return found


def _is_code(place: Place) -> bool:
    return kind_of(place.value) is Kind.CODE


def _beyond(inside: list[Place], follow: Follow, ends: set[int]) -> list[Place]:
    """What the functions among `inside` can reach, and their classes if those are followed."""
    doors = [place for place in inside if _is_code(place)]
    if follow is Follow.CLASSES:
        classes = (type(p.value) for p in inside if kind_of(p.value) is Kind.PLAIN)
        doors += [Place(f".{cls.__name__}", cls) for cls in dict.fromkeys(classes)]
    return list(reach(doors, follow, ends))


def _is_outside(place: Place, own: dict[int, Place]) -> bool:
    if kind_of(place.value) is Kind.ARRAY and place.value.nbytes > LARGEST_OUTSIDE_ARRAY:
        return False
    return _is_code(place) or id(place.value) not in own


def _has_state(place: Place) -> bool:
    thing: Any = place.value
    passive = isinstance(thing, (tuple, frozenset, *LOCKS)) or stand_in(place) is not MISSING
    kinds = (Kind.ARRAY, Kind.CONTAINER, Kind.PLAIN, Kind.OPAQUE)
    return kind_of(thing) in kinds and not passive


@contextmanager
def _muting(places: list[Place]) -> Iterator[None]:
    with ExitStack() as stack:
        for place in places:
            if (spare := stand_in(place)) is not MISSING:
                stack.callback(place.put, place.value)
                place.put(spare)
        yield
