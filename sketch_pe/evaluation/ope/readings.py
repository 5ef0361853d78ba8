"""How a log's whole numbers are read: as codes, as amounts, or in both ways."""

import math
from collections.abc import Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple

from sketch_pe.core.arrays import Indices, Mask, Matrix, Vector
from sketch_pe.core.problems import Problem
from sketch_pe.core.spaces import Space, n_dimensions, n_states, points
from sketch_pe.evaluation.ope.basis import PairBasis, Table
from sketch_pe.evaluation.ope.effects import STATE_BITS, LevelEffects, Pilot
from sketch_pe.evaluation.ope.parts import Parts, actions_of
from sketch_pe.evaluation.ope.recurrence import STEPS_A_LEVEL, Recurrence
from sketch_pe.evaluation.ope.terms import (
    MOST_TERMS,
    ActionTerms,
    moments_of,
    require_arrays,
    require_few,
)
from sketch_pe.features.columns import ColumnFeatures, places_in
from sketch_pe.features.landmarks import LandmarkSample
from sketch_pe.sources.logs.schema import SchemaEntry
from sketch_pe.sources.source import Source

# So few values cost little as codes, and gain little as amounts.
FEW_LEVELS = 12
# A table needs no help from nearness with this many steps for each pair, or so few pairs in all,
# or where this share of all its pairs has been tried.
STEPS_A_PAIR, FEW_PAIRS, TRIED_SHARE = 20, 64, 0.98
# With fewer steps for each pair than this, or amounts in so few dimensions, it needs much.
FEWEST_STEPS_A_PAIR, FEW_DIMENSIONS = 3, 3
# More columns of whole numbers than this are a picture or a signal, and no codes.
MOST_CODED = 256
PILOT_CENTRES, PILOT_MAIN, PILOT_FINE = 96, 96, 24
# Codes of actions fall into so many classes, and amounts into the quartiles of a normal.
N_CLASSES, QUARTILES = 16, (-0.674, 0, 0.674)


class Effects(NamedTuple):
    """By dimension of the state and of the action, and for whole states where they recur."""

    of_states: dict[int, LevelEffects]
    of_actions: dict[int, LevelEffects]
    of_table: LevelEffects | None


class Readings:
    """What a log's schema leaves open, settled by its steps. With no schema, the spaces say all.

    Attributes:
        coded: The levels of each dimension of the state that is, or may be, a code. Two values
            are left out, since they are the same as codes and as amounts.
    """

    def __init__(self, source: Source, log: Parts, gamma: float, seed: int) -> None:
        require_arrays(source.action_space)
        self.space, self._action_space = source.observation_space, source.action_space
        self._log, self._gamma, self._seed = log, gamma, seed
        schema = source.log.schema if source.log else None
        self._entries = schema.entries if schema else []
        self._action_entries = schema.action_entries if schema else []
        self._open_actions = np.array([_is_open(each) for each in self._action_entries], bool)
        self._moments = moments_of(actions_of(log.sample))
        self.coded = {
            at: levels for at, each in enumerate(self._entries) if len(levels := _levels(each)) > 2
        }
        if len(self.coded) > MOST_CODED:
            self.coded = {at: own for at, own in self.coded.items() if self._is_label(at)}

    def _is_label(self, at: int) -> bool:
        """The parts of a `MultiDiscrete` are often coordinates, whatever the space implies."""
        return self._entries[at].kind == "label" and not isinstance(self.space, MultiDiscrete)

    @cached_property
    def smooth_inputs(self) -> tuple[Space, Indices]:
        """The space and the dimensions that a kernel takes: all but labels with many values.

        Each of those would be far from every other, and leave no centres for the rest.
        """
        parts: dict[int, Space] = {}
        for at, each in enumerate(self._entries):
            if not self._is_label(at):
                parts[at] = Box(-np.inf, np.inf, ())
            elif np.ptp(levels := _levels(each)) < FEW_LEVELS:
                parts[at] = Discrete(int(np.ptp(levels)) + 1, start=int(levels[0]))
        # A kernel needs some input. Where that is a label, its indicators undo any order.
        parts = parts or {0: Box(-np.inf, np.inf, ())}
        return Tuple(parts.values()), np.array([*parts], np.int64)

    @cached_property
    def is_table(self) -> bool:
        """Whether states get a feature each. Those that are amounts, and seldom seen, do not."""
        if not self._may_be_table:
            return False
        is_coded = self._recurrence.is_small or isinstance(self.space, Discrete)
        if is_coded and not any(map(_is_open, self._entries)):
            return True
        if self._is_covered and not self._has_amounts:
            return True
        table = self.effects.of_table
        return table is not None and (table.matter or table.interact)

    @property
    def table(self) -> Table:
        return self._recurrence.table(of_amounts=self._has_amounts)

    def terms(self, *, both: bool) -> ActionTerms:
        """With `both`, whole numbers that seem to be amounts get indicators all the same."""
        is_open = self._open_actions
        has_gaps = [(np.diff(_levels(each)) > 1).any() for each in self._action_entries]
        if not is_open.any() or (self.is_table and self._is_covered and not any(has_gaps)):
            none = np.zeros_like(is_open)
            return self._terms(none, ~none, none)
        is_smooth, table = is_open.copy(), self.effects.of_table
        for at, effects in self.effects.of_actions.items():
            is_smooth[at] = not (effects.matter or effects.interact)
        if both:
            return self._terms(is_open, np.ones_like(is_open), is_smooth)
        is_exact = self.is_table and (self._is_covered or (table is not None and table.interact))
        as_amounts = is_smooth & (not is_exact)
        return self._terms(as_amounts, ~as_amounts, is_smooth)

    def problems(self, terms: ActionTerms) -> Iterator[Problem]:
        """Actions that behave as codes, but are too many to be read so."""
        for at in np.flatnonzero(self._open_actions).tolist():
            if not len(terms.levels[at]) and self.effects.of_actions[at].matter:
                entry = self._action_entries[at]
                yield Problem(
                    "action-codes",
                    f"The {len(_levels(entry)):,} values of {entry.name!r} are too many to tell "
                    "apart, so they were read as amounts, yet near ones have unlike effects. If "
                    "they are codes, put them into fewer classes.",
                )

    def _terms(self, as_amounts: Mask, as_codes: Mask, is_smooth: Mask) -> ActionTerms:
        """Each mask has an entry for each dimension of the action."""
        entries, space = self._action_entries, self._action_space
        if not entries:
            return ActionTerms.of_space(space, self._moments)
        sizes = np.array([len(_levels(each)) for each in entries])
        # Amounts that hardly recur would gain only noise from indicators.
        most = np.minimum(
            np.where(is_smooth, self._log.steps / STEPS_A_LEVEL, np.inf), MOST_TERMS / len(sizes)
        )
        as_codes = as_codes & (sizes > 0) & ~(self._open_actions & (sizes > most))
        if is_continuous := bool((as_amounts | ~as_codes).any()):
            # Two values are told apart as well by an amount.
            as_codes &= sizes > 2
        levels = [
            _levels(each)[:size] for each, size in zip(entries, sizes * as_codes, strict=True)
        ]
        require_few(space, (sizes * as_codes).sum())
        return ActionTerms(space, self._moments, levels, is_continuous, is_smooth | ~as_codes)

    @cached_property
    def _recurrence(self) -> Recurrence:
        return Recurrence(self.space, self._log, self._seed)

    @property
    def _has_amounts(self) -> bool:
        if self._entries:
            return any(each.kind == "amount" for each in self._entries)
        return n_states(self.space) == np.inf

    @cached_property
    def _may_be_table(self) -> bool:
        if self._recurrence.keys is None:
            return False
        if self._recurrence.is_small or isinstance(self.space, Discrete) or self._is_covered:
            return True
        is_dense = self._has_amounts and n_dimensions(self.space) <= FEW_DIMENSIONS
        return not is_dense and self._n_pairs <= self._log.steps / FEWEST_STEPS_A_PAIR

    @cached_property
    def _n_pairs(self) -> float:
        """How many numbers a table of the states and actions would have to learn."""
        entries, keys = self._action_entries, self._recurrence.keys
        if keys is None or all(each.levels is not None for each in entries):
            return self._recurrence.n_pairs
        return len(keys) * len(ActionTerms.of_space(Box(-1, 1, (len(entries),)), self._moments))

    @property
    def _is_covered(self) -> bool:
        if self._n_pairs <= max(self._log.steps / STEPS_A_PAIR, FEW_PAIRS):
            return True
        keys, sizes = self._recurrence.keys, [len(_levels(each)) for each in self._action_entries]
        n_possible = len(keys) * math.prod(sizes) if keys is not None and sizes else 0
        return 0 < TRIED_SHARE * n_possible <= self._n_pairs < math.inf

    @cached_property
    def effects(self) -> Effects:
        """From a pass over the log, which is made only if something is open."""
        pilot = Pilot(self._pilot_basis(), self._log.sample, self._gamma)
        acted = {
            at: _levels(each) for at, each in enumerate(self._action_entries) if _is_open(each)
        }
        table = self._recurrence.table() if self._may_be_table else None
        tally = partial(LevelEffects, n_outcomes=len(self._log.rewards))
        found = Effects(
            {at: tally(len(levels), N_CLASSES) for at, levels in self.coded.items()},
            {at: tally(len(levels), 2**STATE_BITS) for at, levels in acted.items()},
            tally(table.n_features, N_CLASSES) if table else None,
        )
        for block in (block for part in self._log for block in part.blocks()):
            steps, kept = block.steps, np.flatnonzero(~block.unlinked(self._gamma))
            if not len(kept):
                continue
            errors, state_classes = pilot.errors(steps)
            errors, state_classes = errors[kept], state_classes[kept]
            actions, seen = actions_of(steps)[kept], steps.origins(kept)
            states, as_codes = points(self.space, seen), self._classes(actions, as_codes=True)
            classes = self._classes(actions, as_codes=not pilot.basis.terms.is_continuous)
            for at, levels in self.coded.items():
                found.of_states[at].add(places_in(levels, states[:, at]), classes, errors)
            for at, levels in acted.items():
                found.of_actions[at].add(places_in(levels, actions[:, at]), state_classes, errors)
            if table and found.of_table:
                found.of_table.add(table.state_numbers(seen), as_codes, errors)
        return found

    def _pilot_basis(self) -> PairBasis:
        space, dimensions = self.smooth_inputs
        seen = points(self.space, self._log.sample.origins())
        states = LandmarkSample(space, seen[:, dimensions], self._seed)
        features = ColumnFeatures(self.space, states.features(PILOT_CENTRES), dimensions, [], 0)
        terms = self._terms(self._open_actions, ~self._open_actions, self._open_actions)
        main, fine = (
            int(np.clip(columns // max(n, 1), 1, features.n_features))
            for columns, n in ((PILOT_MAIN, terms.n_main), (PILOT_FINE, terms.n_fine))
        )
        return PairBasis(features, terms, main, fine, min(main, fine))

    def _classes(self, actions: Matrix, *, as_codes: bool) -> Indices:
        """Classes of codes mix far values, so that what is smooth in the action cancels in them."""
        entries = self._action_entries
        if as_codes and all(each.levels is not None for each in entries):
            places = [places_in(_levels(each), actions[:, at]) for at, each in enumerate(entries)]
            return np.asarray(np.power(3, np.arange(len(places)) % 4) @ places % N_CLASSES)
        z = (actions - self._moments[0]) / self._moments[1]
        return np.asarray(np.searchsorted(QUARTILES, z.sum(axis=1) / np.sqrt(z.shape[1])))


def _levels(entry: SchemaEntry) -> Vector:
    return np.zeros(0) if entry.levels is None else entry.levels


def _is_open(entry: SchemaEntry) -> bool:
    """Whether it matters if this is read as a code or as an amount."""
    return entry.kind == "whole" and len(_levels(entry)) > FEW_LEVELS
