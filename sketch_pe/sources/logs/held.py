"""The steps of a `Log`, and the parts and variants that can be made of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Self

import numpy as np

from sketch_pe.core.arrays import Indices, Mask
from sketch_pe.core.experience import Experience, step_columns
from sketch_pe.core.problems import Problem
from sketch_pe.core.seeds import generator
from sketch_pe.core.spaces import Space
from sketch_pe.core.spill_list import SpillList
from sketch_pe.envs.base import Env
from sketch_pe.features import FEATURES
from sketch_pe.features.base import Features
from sketch_pe.features.custom import CustomFeatures
from sketch_pe.features.one_hot import OneHot
from sketch_pe.features.random_fourier import RandomFourier
from sketch_pe.sources.logs import history
from sketch_pe.sources.logs.columns import Numbers, narrowed
from sketch_pe.sources.logs.description import Spaces
from sketch_pe.sources.logs.markov import EARLIER_ROWS
from sketch_pe.sources.logs.schema import Schema

if TYPE_CHECKING:
    from sketch_pe.sources.logs.tables.table import Table

# One long run is split into this many blocks.
BLOCKS = 20
PIECE_ENTRIES, PIECE_STEPS = 2**20, 4096
ORDERING_FEATURES = FEATURES.keys() - {OneHot.kind, RandomFourier.kind}


class Pieces:
    """Steps in a temporary file, once they are many.

    Attributes:
        linked, unlinked: How many steps have a next observation, and how many do not.
    """

    def __init__(self) -> None:
        self._pieces: SpillList[dict[str, tuple[Numbers, np.dtype]]] = SpillList()
        self.linked = self.unlinked = self.episodes = 0

    def append(self, steps: Experience) -> None:
        assert steps.unlinked is not None
        self.linked += int((~steps.unlinked).sum())
        self.unlinked += int(steps.unlinked.sum())
        self.episodes = int(steps.episode[-1]) + 1
        held = {each.name: getattr(steps, each.name) for each in fields(steps)}
        self._pieces.append({n: (narrowed(a), a.dtype) for n, a in held.items() if a is not None})

    def __iter__(self) -> Iterator[Experience]:
        for held in self._pieces:
            steps = Experience(**{n: a.astype(kind, copy=False) for n, (a, kind) in held.items()})
            width = max(steps.observations.shape[1], 1)
            yield from steps.blocks(int(np.clip(PIECE_ENTRIES // width, 16, PIECE_STEPS)))


@dataclass(eq=False)
class HeldSteps:
    """The `LogReader` of a `Log`.

    Attributes:
        pieces: Their observations are the table's cells.
        table: None for arrays.
        outcomes: The names of the rewards, of which the first is scored.
        left_out: How many of the table's rows were found to be no steps, for each reason.
        needed_history: How many earlier rows its states were found to lack, if none were asked for.
    """

    pieces: Pieces
    without_history: Schema
    columns: Schema
    action_space: Space
    inferred: bool
    outcomes: list[str]
    left_out: dict[str, int]
    table: "Table | None" = None
    problems: list[Problem] = field(default_factory=list)
    needed_history: int = 0
    name: str = "the log"
    time_limit: int | None = None

    def __post_init__(self) -> None:
        self.schema: Schema | None = self.columns
        self.env: Env = Spaces(self.columns.space, self.action_space)
        self.steps, self.unlinked_steps = self.pieces.linked, self.pieces.unlinked
        self.labels: Sequence[str] = [str(each) for each in self.columns.actions[0].labels]
        some = next(iter(self.pieces))
        self.has_probabilities = some.probability is not None
        self.has_weights, self.has_durations = some.weight is not None, some.duration is not None

    def check_features(self, features: object) -> None:
        """Refuse what would take a label's code for an amount, or a stand-in for a cell."""
        if self.columns.is_plain or features is None:
            return
        if not isinstance(features, str | Features) or isinstance(features, CustomFeatures):
            raise ValueError(
                "Your own features need a table of plain numbers, with no labels, blanks, dates or "
                "history. Leave features out, or make the columns that you want in the table."
            )
        kind = features.kind if isinstance(features, Features) else features
        labels = [each for each in self.columns.entries if each.kind == "label"]
        names = [each.name for each in labels if each.levels is not None and len(each.levels) > 2]
        if names and kind.lower().replace("_", "-") in ORDERING_FEATURES:
            raise ValueError(
                f"The features {kind!r} would put the labels of {names[0]!r} in an order. Leave "
                "features out, or ask for 'one-hot' or 'random-fourier'."
            )

    def flat(self, *, unlinked: bool) -> Iterator[Experience]:
        """The steps with a flat row of numbers for each state and each action."""
        pieces = map(self._typed, self.pieces)
        for piece in history.lagging(self.columns, pieces) if self.columns.history else pieces:
            assert piece.unlinked is not None
            if unlinked:
                yield piece
            elif not piece.unlinked.all():
                yield replace(subset(piece, ~piece.unlinked), unlinked=None)

    def _typed(self, piece: Experience) -> Experience:
        if not self.columns.is_plain:
            piece.observations = self.columns.current(piece.observations)
        return piece

    def read(
        self, *, actions: bool, probabilities: bool, unlinked: bool = False
    ) -> Iterator[Experience]:
        if not (self.steps or unlinked):
            raise ValueError(
                f"The log has no steps, in {self.unlinked_steps:,} rows: each is the last of a cut "
                "episode. If each row is a whole decision, mark it in terminations."
            )
        space = self.action_space
        for piece in self.flat(unlinked=unlinked):
            assert piece.actions is not None
            piece.observations = self.columns.batch(piece.observations)
            piece.actions = piece.actions.reshape(-1, *(space.shape or ())).astype(space.dtype)
            yield piece

    def with_history(self, rows: int) -> Self:
        """The same steps, with so many earlier rows in each state."""
        schema, n_episodes = self.without_history, self.pieces.episodes
        if rows:
            steps = replace(self, columns=schema).flat(unlinked=False)
            schema = history.with_history(schema, rows, steps, n_episodes)
        problems = [each for each in self.problems if each != EARLIER_ROWS]
        return replace(self, columns=schema, problems=problems, needed_history=0)

    def split(self, share: float, seed: int | None) -> tuple[Self, Self]:
        """About `share` of the episodes, and the rest. Blocks stand in for those of one run."""
        n_units, n_blocks = self.pieces.episodes, 0
        if n_units == 1:
            n_units = n_blocks = min(BLOCKS, self.steps)
        if n_units < 2:
            raise ValueError("A log of one step cannot be split. Log more steps.")
        size = min(max(round(share * n_units), 1), n_units - 1)
        chosen = generator(seed, "split").permutation(n_units) < size
        return self._part(chosen, n_blocks), self._part(~chosen, n_blocks)

    def _part(self, chosen: Mask, n_blocks: int) -> Self:
        pieces, numbers = Pieces(), np.cumsum(chosen) - 1
        for piece in self._in_blocks(n_blocks) if n_blocks else self.pieces:
            if (kept := chosen[piece.episode]).any():
                part = subset(piece, kept)
                pieces.append(replace(part, episode=numbers[part.episode]))
        return replace(self, pieces=pieces, left_out={})

    def _in_blocks(self, n_blocks: int) -> Iterator[Experience]:
        """One run, as so many cut episodes."""
        firsts: Indices = np.arange(n_blocks) * self.steps // n_blocks
        done = 0
        for piece in self.pieces:
            at = done + np.arange(piece.steps)
            done += piece.steps
            piece.episode = np.searchsorted(firsts, at, "right") - 1
            piece.age = at - firsts[piece.episode]
            piece.truncated = piece.truncated | np.isin(at + 1, firsts)
            # Each block needs its own copy of the observation that it shares with the next.
            starts = np.flatnonzero(piece.age == 0).tolist()
            for start, stop in pairwise(sorted({0, *starts, piece.steps})):
                block = piece.between(start, stop)
                block.first = block.first | (block.age == 0)
                yield block


def subset(steps: Experience, kept: Mask) -> Experience:
    """Some of the steps: whole episodes, or all but the last of some."""
    if kept.all():
        return steps
    source = steps.source[kept]
    is_used = np.zeros(len(steps.observations), bool)
    is_used[source] = is_used[source + 1] = True
    columns = [None if each is None else each[kept] for each in step_columns(steps)]
    return Experience(steps.observations[is_used], np.cumsum(is_used)[source] - 1, *columns)  # type: ignore[arg-type]
