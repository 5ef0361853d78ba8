"""What a report says of a log: what was read, and where it says little about each policy."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np
from gymnasium.spaces import Box

from sketch_pe.core.arrays import Mask, Matrix
from sketch_pe.core.experience import Experience, first_steps, picked
from sketch_pe.core.state import Saved
from sketch_pe.evaluation.comparison.groups import Grouping, label_text
from sketch_pe.evaluation.ope.parts import actions_of
from sketch_pe.sources.logs.columns import Column, places
from sketch_pe.sources.logs.held import HeldSteps
from sketch_pe.sources.logs.schema import Schema
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.source import Source
from sketch_pe.sources.weighting import as_given, place_in

# The policies are set against about this many rows, within groups of so many columns.
SAMPLE_ROWS, MOST_CELLS = 4000, 64
# A smaller group's share is mostly noise.
FEWEST_ROWS = 30
# In standard deviations: two continuous actions this close count as the same.
ALIKE = 0.5


class Background(NamedTuple):
    """Rows of text, none of which holds a row of the log.

    Attributes:
        read: A heading and a figure.
        columns: A name, its role, its type, and its blanks.
        overlap: A policy, the share of rows in which it does what was done, and the group of rows
            in which that share is the least.
    """

    read: list[list[str]]
    columns: list[list[str]]
    overlap: list[list[str]]

    @classmethod
    def of(cls, source: Source, actors: Mapping[str, Actor]) -> Self:
        log = source.log
        assert log is not None
        if not isinstance(log, HeldSteps):
            # A dataset has no columns to describe, and is slow to read again.
            some = Tally(source, actors, None, 1)
            some.read(first_steps(source.read(), SAMPLE_ROWS))
            return cls([["Steps", f"{source.steps:,}"]], [], [*some.overlap()])
        schema, n_rows = (
            log.columns,
            source.steps + log.unlinked_steps * (source.steps == log.steps),
        )
        tally = Tally(source, actors, schema, n_rows // SAMPLE_ROWS + 1)
        tally.read(source.read(unlinked=True))
        counts = {"Rows": tally.rows, "Episodes": tally.starts, "Episodes that ended": tally.ends}
        counts |= {f"Rows left out: {why}": n for why, n in log.left_out.items()}
        if schema.history:
            counts["Earlier rows that join each row"] = schema.history
        columns = [
            [each.name, "observation", _type(each, schema, at.start), f"{tally.blanks[at].sum():,}"]
            for each, at in places(schema.observations)
        ]
        columns += [[each.name, "action", _type(each), "0"] for each in schema.actions]
        columns += [[name, "outcome", "number", "0"] for name in log.outcomes]
        return cls([[key, f"{n:,}"] for key, n in counts.items()], columns, [*tally.overlap()])

    @classmethod
    def rebuild(cls, saved: Saved) -> Self:
        return cls(*([[*map(str, row)] for row in saved.value(key, list)] for key in cls._fields))


def _type(column: Column, schema: Schema | None = None, cell: int = 0) -> str:
    if column.shape:
        return f"list of {column.width:,} numbers"
    is_label = column.is_code or (schema and schema.entries[cell].kind == "label")
    return "label" if is_label and column.kind == "number" else column.kind


class Tally:
    """Counts a log's rows, and keeps one in `stride` with what each policy would do there."""

    def __init__(
        self, source: Source, actors: Mapping[str, Actor], schema: Schema | None, stride: int
    ) -> None:
        self._source, self._schema, self._stride = source, schema, stride
        self._actors = {name: source.as_target(actor) for name, actor in actors.items()}
        self.rows = self.starts = self.ends = 0
        self.blanks = np.zeros(schema.width if schema else 0, int)
        self._cells: list[Matrix] = []
        self._taken: list[Matrix] = []
        self._wanted: dict[str, list[Matrix]] = {name: [] for name in actors}

    def read(self, pieces: Iterator[Experience]) -> None:
        source, rng = self._source, np.random.default_rng(0)
        for steps in pieces:
            self.rows += steps.steps
            self.starts += int((steps.age == 0).sum())
            self.ends += int(steps.terminated.sum())
            # At random, since an even stride may meet the same step of every episode.
            kept = np.flatnonzero(rng.integers(self._stride, size=steps.steps) == 0)
            if schema := self._schema:
                cells = schema.cells(steps.origins())
                self._count_blanks(schema, cells)
                self._cells.append(cells[kept, :MOST_CELLS])
            if not len(kept):
                continue
            seen = as_given(
                picked(steps.observations, steps.source[kept]), source.observation_space
            )
            self._taken.append(actions_of(steps)[kept])
            for name, actor in self._actors.items():
                options = source.action_space, place_in(steps)
                self._wanted[name].append(
                    actor.checked_actions(
                        seen,
                        *options,
                        labels=source.labels,
                        open_ended=source.inferred,
                        problems=[],
                    )
                )

    def _count_blanks(self, schema: Schema, cells: Matrix) -> None:
        self.blanks += np.isnan(cells).sum(axis=0)
        for column, at in places(schema.observations):
            if None in column.labels:
                self.blanks[at] += (cells[:, at] == column.labels.index(None)).sum()

    def overlap(self) -> Iterator[list[str]]:
        taken, groups = np.vstack(self._taken), dict(self._groups())
        tolerance = ALIKE * taken.std(axis=0) * isinstance(self._source.action_space, Box)
        for name, wanted in self._wanted.items():
            agrees = (abs(np.vstack(wanted) - taken) <= tolerance).all(axis=1)
            shares = [(agrees[rows].mean(), where) for where, rows in groups.items()]
            least = "{:.0%}, where {}".format(*min(shares)) if shares and agrees.any() else ""
            yield [name, f"{agrees.mean():.0%}", least]

    def _groups(self) -> Iterator[tuple[str, Mask]]:
        if not (schema := self._schema):
            return
        for cell, cells in enumerate(np.vstack(self._cells).T):
            grouping = Grouping.of(schema, cell, cells)
            groups = grouping.groups(cells)
            for at in np.flatnonzero(np.bincount(groups) >= FEWEST_ROWS):
                where = f"{schema.entries[cell].name} is {label_text(grouping.labels[at])}"
                yield where, groups == at
