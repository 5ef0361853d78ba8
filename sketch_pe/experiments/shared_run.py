"""Many settings of a learner on one trajectory, sharing all the work that they can.

Differences and sketched rows serve every λ. One pass over the system serves every step size, and
one factorisation serves every ξ.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import eigh

from sketch_pe.agents import AGENTS, make_agent
from sketch_pe.agents.base import Learner
from sketch_pe.agents.engine.stream import Stream
from sketch_pe.core.arrays import Matrix
from sketch_pe.core.checks import DivergenceError, choose
from sketch_pe.core.experience import IndexedChunk
from sketch_pe.core.rows import Rows, SparseRows, dense_rows
from sketch_pe.core.transitions import Chunk

Data = Chunk | IndexedChunk
Setting = Mapping[str, Any]

# Learners that advance side by side hold about this many bytes between them.
SIDE_BY_SIDE_BYTES = 2**28
# Finding the space that dense rows span pays from this many passes on, up to this many features.
CONFINING_PASSES, CONFINING_FEATURES = 3, 2048
# Directions with less than this share of the strongest one's energy are rounding.
NULL_ENERGY = 1e-14


class SharedRun:
    """One trajectory, and the rows (`probes`) whose values are read after `checkpoints` steps."""

    def __init__(
        self, chunk: Data, probes: Rows, checkpoints: Sequence[int], seed: int | None
    ) -> None:
        self._chunk, self._probes, self._seed = chunk, probes, seed
        self._checkpoints = [int(step) for step in checkpoints]

    def predictions(self, name: str, settings: Sequence[Setting]) -> Iterator[tuple[int, Matrix]]:
        """Each setting's index with its (checkpoints, probes) values, NaN once it has diverged."""
        kind = choose("agent", name, AGENTS)
        groups = _groups(settings, kind._shared_option)
        chunk, probes = self._chunk, self._probes
        if kind._gains_by_confining and all(_ignores_basis(kind, each) for each in settings):
            if isinstance(probes, SparseRows):
                chunk, probes = self._on_visited_features
            elif len(groups) >= CONFINING_PASSES and probes.shape[1] <= CONFINING_FEATURES:
                chunk, probes = self._in_row_space

        d = probes.shape[1]
        at_once = max(1, SIDE_BY_SIDE_BYTES // (8 * d * min(d, 1024)))
        for start in range(0, len(groups), at_once):
            batch = groups[start : start + at_once]
            learners = [self._learner(kind, d, [settings[i] for i in group]) for group in batch]
            for group, values in zip(
                batch, self._follow(learners, batch, chunk, probes), strict=True
            ):
                yield from zip(group, values, strict=True)

    def _learner(self, kind: type[Learner], d: int, settings: Sequence[Setting]) -> Learner:
        shared = kind._shared_option
        fixed = {name: value for name, value in settings[0].items() if name != shared}
        learner = make_agent(kind.name, d, **({"seed": self._seed} | fixed))
        if shared:
            learner._branch([setting.get(shared) for setting in settings])
        return learner

    def _follow(
        self, learners: list[Learner], groups: list[list[int]], chunk: Data, probes: Rows
    ) -> list[Matrix]:
        results = [
            np.full((len(group), len(self._checkpoints), len(probes)), np.nan) for group in groups
        ]
        alive, stream = dict(enumerate(learners)), Stream()
        size = learners[0]._block_size(probes)
        for position, checkpoint in enumerate(self._checkpoints):
            for start in range(stream.steps, checkpoint, size):
                block = stream.prepare(chunk.between(start, min(start + size, checkpoint)))
                for index, learner in list(alive.items()):
                    try:
                        learner._absorb(block)
                    except DivergenceError:
                        del alive[index]
            if not alive:
                break
            with np.errstate(over="ignore", invalid="ignore"):
                weights = [learner._branch_weights() for learner in alive.values()]
                values = iter((probes @ np.hstack(weights)).T)
            for index in alive:
                results[index][:, position] = [next(values) for _ in range(len(results[index]))]
        for result in results:
            result[np.logical_or.accumulate(~np.isfinite(result).all(axis=2), axis=1)] = np.nan
        return results

    def _tables(self) -> dict[str, Any]:
        names = ("rows",) if isinstance(self._chunk, IndexedChunk) else ("x", "x_next")
        return {name: getattr(self._chunk, name) for name in names}

    @cached_property
    def _on_visited_features(self) -> tuple[Data, Rows]:
        """Renumber the features. All those never visited share the last column, and weight 0."""
        assert isinstance(self._probes, SparseRows)
        tables = self._tables()
        visited = np.unique(np.concatenate([rows.parts[1] for rows in tables.values()]))
        column = np.full(self._probes.shape[1], len(visited), np.uint32)
        column[visited] = np.arange(len(visited))

        def renumbered(rows: SparseRows) -> SparseRows:
            data, indices, start, stop = rows.parts
            return SparseRows(data, column[indices], start, stop, len(visited) + 1)

        changes: dict[str, Any] = {name: renumbered(rows) for name, rows in tables.items()}
        return self._chunk._replace(**changes), renumbered(self._probes)

    @cached_property
    def _in_row_space(self) -> tuple[Data, Rows]:
        """Rotate into the span of the rows, which is small for smooth features."""
        tables = self._tables()
        gram: Any = sum(rows.T @ rows for rows in [*tables.values(), dense_rows(self._probes)])
        energy, directions = eigh(gram, driver="evd")
        basis = directions[:, energy >= NULL_ENERGY * energy[-1]]
        changes = {name: rows @ basis for name, rows in tables.items()}
        return self._chunk._replace(**changes), self._probes @ basis


def _ignores_basis(kind: type[Learner], setting: Setting) -> bool:
    """Initial weights and the default η both depend on which features there are."""
    default_eta = kind._shared_option == "eta" and setting.get("eta") is None
    return not (default_eta or "initial_weights" in setting)


def _groups(settings: Sequence[Setting], shared: str | None) -> list[list[int]]:
    """The indices of the settings, grouped where they differ in the shared option alone."""
    groups: dict[object, list[int]] = {}
    for index, setting in enumerate(settings):
        key = frozenset(
            (name, value if np.isscalar(value) else id(value))
            for name, value in setting.items()
            if name != shared
        )
        groups.setdefault(key if shared else index, []).append(index)
    return list(groups.values())
