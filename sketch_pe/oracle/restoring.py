"""The ways to return to an earlier moment: in a copy, by writing the state back, or by replay."""

import copy
import io
from collections.abc import Callable
from typing import Any, NamedTuple

from sketch_pe.core.pickling import CannotCopy, Pickled, Reduction, checksum
from sketch_pe.core.types import Action
from sketch_pe.envs.base import Env
from sketch_pe.oracle.checkpoint import Checkpoint, is_whole, set_slots, slot_values
from sketch_pe.oracle.sharing import PolicyParts, either
from sketch_pe.oracle.simulation import (
    Episode,
    Moment,
    PolicyDiffers,
    Simulation,
    Unfit,
    recorded,
    same,
    same_rewards,
)
from sketch_pe.oracle.simulators import is_well_known, setter_of
from sketch_pe.sources.rollout import Rollout, replay, rollout


class Pair(NamedTuple):
    """The user's own way to restore an unwrapped env."""

    snapshot: Callable[[Any], Any]
    restore: Callable[[Any, Any], object]


class Snapshot(NamedTuple):
    """`memory` is the policy's, where that goes with the state."""

    moment: Moment
    state: Any
    memory: Checkpoint | None
    n_bytes: int


class Restorer:
    """One way to return to moments of `own`, the user's env.

    Attributes:
        method: Its name, for `TrueValues.method`.
        isolated: Whether the episodes that it begins are.
        keeps_memory: Whether a snapshot holds the policy's memory.
        slots: Where it restores states.
    """

    method: str
    # Whether `restore` steps the env.
    replays = False
    # Whether snapshots rely on the env's tables to stay as they are.
    shares_tables = True

    def __init__(
        self, own: Simulation, policy: PolicyParts, *, isolated: bool, keeps_memory: bool
    ) -> None:
        self.own, self.slots, self.isolated, self.keeps_memory = own, [own], isolated, keeps_memory
        self._policy, self._shared = policy, own.common.shared

    @property
    def checks_policy(self) -> bool:
        """Whether a restored policy might not act as the user's would."""
        return self.keeps_memory

    def begin(self, seed: int, options: dict[str, Any] | None = None) -> Moment:
        return self.own.reset(Episode(seed, options, self.isolated))

    def snapshot(self, moment: Moment) -> Snapshot:
        """Of `own`, which is at that moment."""
        state, n_bytes = self._save(moment)
        memory = None
        if self.keeps_memory:
            memory = Checkpoint(self.own.actor, self._policy.is_not_memory)
            n_bytes += memory.n_bytes
        moment = moment._replace(observation=copy.deepcopy(moment.observation))
        # A batch of observations may be in float64.
        return Snapshot(moment, state, memory, n_bytes + 9 * getattr(moment.observation, "size", 0))

    def restore(self, snapshot: Snapshot, slot: int = 0) -> Moment:
        self._load(snapshot, slot)
        if snapshot.memory:
            snapshot.memory.put_back()
        episode, age, observation = snapshot.moment
        return Moment(episode, age, copy.deepcopy(observation))

    def check(self) -> None:
        """Raise `Unfit` if it has come to light that snapshots leave something out."""

    def _save(self, moment: Moment) -> tuple[Any, int]:
        """A state, and its size in bytes."""
        raise NotImplementedError

    def _load(self, snapshot: Snapshot, slot: int) -> None:
        raise NotImplementedError


class Copying(Restorer):
    """Pickles the env, and the policy with it if that holds the env. Each slot is a copy."""

    def __init__(self, own: Simulation, policy: PolicyParts, *, isolated: bool) -> None:
        super().__init__(own, policy, isolated=isolated, keeps_memory=False)
        self.method = "setter" if is_well_known(own.layers[-1]) else "copy"
        self.slots = []
        # For each slot, by id, what stands for the user's layers and simulators there.
        self._stand_ins: list[dict[int, Any]] = []
        self._layer_ids = set(map(id, own.layers))
        self._policy_state = self._copied_policy_state()

    @property
    def checks_policy(self) -> bool:
        return True

    def check(self) -> None:
        if self._copied_policy_state() != self._policy_state:
            raise PolicyDiffers("the policy changes as it acts, and each copy would undo that")

    def _copied_policy_state(self) -> bytes | None:
        """Memory is cleared for each rollout. Any other state, such as stored noise, must go on."""
        if self.own.actor.has_memory or not self._policy.holds_env:
            return None
        return checksum(self.own.actor, either(self._policy.is_foreign, self._policy.stays))

    def _save(self, moment: Moment) -> tuple[Any, int]:
        own, sources = self.own, self.own.find_sources()
        attributes = [(vars(layer), slot_values(layer)) for layer in own.layers]
        try:
            pickled = Pickled((attributes, sources, own.actor), self._is_shared, _refuse_files)
        except CannotCopy as error:
            raise Unfit(f"it cannot be copied ({error})") from error
        setters = [(part, setter) for part in pickled.shared if (setter := setter_of(part))]
        states = [(part, setter, setter.get(part)) for part, setter in setters]
        return (pickled, states), len(pickled.data) + sum(each.n_bytes for _, each in setters)

    def _is_shared(self, part: object) -> bool:
        is_replaced = id(part) in self._layer_ids or bool(setter_of(part))
        return is_replaced or self._shared(part) or self._policy.stays(part)

    def _load(self, snapshot: Snapshot, slot: int) -> None:
        while len(self.slots) <= slot:
            self._add_slot()
        (pickled, states), simulation = snapshot.state, self.slots[slot]
        stand_ins = self._stand_ins[slot]
        for part, setter, state in states:
            if id(part) not in stand_ins:
                stand_ins[id(part)] = setter.duplicate(part)
            setter.put(stand_ins[id(part)], state)
        try:
            attributes, sources, simulation.actor = pickled.load(stand_ins)
        except CannotCopy as error:
            raise Unfit(f"it cannot be copied ({error})") from error
        for layer, (namespace, slots) in zip(simulation.layers, attributes, strict=True):
            layer.__dict__ = namespace
            set_slots(layer, slots)
        simulation.find_sources(sources)

    def _add_slot(self) -> None:
        layers = [object.__new__(type(layer)) for layer in self.own.layers]
        stand_ins = dict(zip(map(id, self.own.layers), layers, strict=True))
        for key, wrapper in self._shared.bypassed.items():
            beneath: Any = wrapper
            while id(beneath) not in self._layer_ids:
                beneath = beneath.env
            stand_ins[key] = stand_ins[id(beneath)]
        self.slots.append(Simulation(layers, self.own.actor, self.own.common))
        self._stand_ins.append(stand_ins)


def _refuse_files(part: object) -> Reduction:
    """A file that is read has a position, which reading it moves."""
    if isinstance(part, io.TextIOWrapper):
        raise CannotCopy(f"it reads {part!r}")
    return NotImplemented


def can_copy(own: Simulation) -> bool:
    """Whether all of the unwrapped env can be pickled."""
    core = own.layers[-1]
    shared = either(own.common.shared, lambda part: part is core or is_whole(part))
    try:
        Pickled((vars(core), slot_values(core)), shared, _refuse_files)
    except CannotCopy:
        return False
    return True


def checkpoint_of(own: Simulation, *, with_core: bool) -> Checkpoint:
    core: Env | None = None if with_core else own.layers[-1]
    return Checkpoint(own.layers, either(own.common.shared, lambda part: part is core))


class Setting(Restorer):
    """Writes the state back into the user's env, so that whatever reads that env sees it."""

    method = "setter"

    def _save(self, moment: Moment) -> tuple[Any, int]:
        checkpoint = checkpoint_of(self.own, with_core=True)
        return (checkpoint, self.own.find_sources()), checkpoint.n_bytes

    def _load(self, snapshot: Snapshot, slot: int) -> None:
        checkpoint, sources = snapshot.state
        checkpoint.put_back()
        self.own.find_sources(sources)


class UsersPair(Restorer):
    """The user's functions restore the unwrapped env, and the wrappers are written back."""

    method = "snapshot"

    def __init__(self, pair: Pair, own: Simulation, policy: PolicyParts, **options: bool) -> None:
        super().__init__(own, policy, **options)
        self._pair = pair

    def _save(self, moment: Moment) -> tuple[Any, int]:
        wrappers = checkpoint_of(self.own, with_core=False)
        state = own_copy(self._pair.snapshot(self.own.layers[-1]))
        return (wrappers, state), wrappers.n_bytes + getattr(state, "nbytes", 0)

    def _load(self, snapshot: Snapshot, slot: int) -> None:
        wrappers, state = snapshot.state
        # This clears what the pair may not know of, such as a flag that the episode has ended.
        self.own.reset(snapshot.moment.episode)
        self._pair.restore(self.own.layers[-1], own_copy(state))
        wrappers.put_back()
        self.own.find_sources()


def own_copy(state: Any) -> Any:
    """A user's function may return the env's own array."""
    try:
        return copy.deepcopy(state)
    except TypeError:
        return state  # An opaque handle, which only the user's own functions can read.


class Replaying(Restorer):
    """Resets the user's env with the same seed, and takes the same actions.

    An isolated episode also starts from the env as it was before its reset, as far as that can be
    written back, since an env or a wrapper may remember earlier episodes.
    """

    method, replays = "replay", True

    def __init__(self, own: Simulation, policy: PolicyParts, **options: bool) -> None:
        super().__init__(own, policy, **options)
        self._with_core, self.shares_tables = self.isolated and can_copy(own), self.isolated

    def begin(self, seed: int, options: dict[str, Any] | None = None) -> Moment:
        before = checkpoint_of(self.own, with_core=self._with_core) if self.isolated else None
        return self.own.reset(Episode(seed, options, self.isolated, before))

    def _save(self, moment: Moment) -> tuple[Any, int]:
        before = moment.episode.before
        return recorded(moment.observation), 64 * moment.age + (before.n_bytes if before else 0)

    def _load(self, snapshot: Snapshot, slot: int) -> None:
        own, (episode, age, _) = self.own, snapshot.moment
        if episode.before:
            episode.before.put_back()
        observation = own.reset(episode).observation
        try:
            run = self._replay(episode, age)
        except Exception as error:
            raise Unfit(f"in a replay it raised {error!r}") from error
        shown = recorded(run.observation if age else observation)
        paid_alike = same_rewards(run.rewards, episode.rewards[:age])
        if run.ended or not paid_alike or not same(shown, snapshot.state):
            raise Unfit("reset with the same seed and given the same actions, it did not repeat")
        own.find_sources()

    def _replay(self, episode: Episode, age: int) -> Rollout:
        own, ages = self.own, iter(range(age))
        if not episode.isolated:
            return replay(own.env, episode.actions[:age], check=own.common.signals.checked)

        def act(_: object) -> Action:
            own.isolate(episode, now := next(ages))
            return copy.deepcopy(episode.actions[now])

        return rollout(own.env, act, None, age, check=own.common.signals.checked)
