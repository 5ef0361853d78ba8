"""Returning to an earlier moment in copies of the env."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sketch_pe.core.pickling import CannotCopy, Pickled
from sketch_pe.oracle.checkpoint import set_slots, slot_values
from sketch_pe.oracle.restoring import Restorer, Snapshot
from sketch_pe.oracle.sharing import PolicyParts, refuse_files
from sketch_pe.oracle.simulation import (
    Moment,
    ReadsOriginal,
    Simulation,
    Unfit,
)
from sketch_pe.oracle.simulators import is_well_known, setter_of
from sketch_pe.sources.policies.behaviour import BehaviourPolicy


class Copying(Restorer):
    """Pickles the env. Each slot is a copy, and the user's policy acts in them all."""

    def __init__(self, own: Simulation, policy: PolicyParts, *, isolated: bool) -> None:
        super().__init__(own, policy, isolated=isolated, keeps_memory=False)
        self.method = "setter" if is_well_known(own.layers[-1]) else "copy"
        self.slots = []
        # For each slot, by id, what stands for the user's layers and simulators there.
        self._stand_ins: list[dict[int, Any]] = []
        self._layer_ids = set(map(id, own.layers))

    @property
    def checks_policy(self) -> bool:
        return True

    @contextmanager
    def rolling_out(self) -> Iterator[None]:
        """The user's env has no state meanwhile, so that even one rare look at it is found out.

        A function that reads it through a global would otherwise be shown the wrong state.
        """
        # A built-in policy keeps its parameters in the env.
        layers = [] if isinstance(self.own.actor, BehaviourPolicy) else self.own.layers
        namespaces = [vars(layer) for layer in layers]
        try:
            for layer, namespace in zip(layers, namespaces, strict=True):
                is_wrapper = layer is not layers[-1]
                layer.__dict__ = {
                    name: part
                    for name, part in namespace.items()
                    if self._shared(part) or (is_wrapper and (part is None or name == "env"))
                }
            yield
        except AttributeError as error:
            raise ReadsOriginal(f"in a copy it raised {error!r}") from error
        finally:
            for layer, namespace in zip(layers, namespaces, strict=True):
                layer.__dict__ = namespace

    def _save(self, moment: Moment) -> tuple[Any, int]:
        own, sources = self.own, self.own.find_sources()
        attributes = [(vars(layer), slot_values(layer)) for layer in own.layers]
        try:
            pickled = Pickled((attributes, sources), self._is_shared, refuse_files)
        except CannotCopy as error:
            raise Unfit(f"it cannot be copied ({error})") from error
        changing = (part for part in pickled.shared if not self._shared(part))
        states = [(part, each, each.get(part)) for part in changing if (each := setter_of(part))]
        return (pickled, states), len(pickled.data) + sum(each.n_bytes for _, each, _ in states)

    def _is_shared(self, part: object) -> bool:
        return id(part) in self._layer_ids or bool(setter_of(part)) or self._shared(part)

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
            attributes, sources = pickled.load(stand_ins)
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
