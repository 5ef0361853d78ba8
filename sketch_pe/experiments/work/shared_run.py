"""Many settings of a learner on one trajectory, sharing all the work that they can.

Differences and sketched rows serve every λ. One pass over the system serves every step size, and
one factorisation serves every ξ.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from scipy.linalg import eigh

from sketch_pe.agents import AGENTS, make_agent
from sketch_pe.agents.base import Learner
from sketch_pe.agents.engine.stream import Stream
from sketch_pe.core.arrays import Matrix
from sketch_pe.core.checks import DivergenceError, choose, keyword_options
from sketch_pe.core.experience import IndexedChunk
from sketch_pe.core.rows import Rows, SparseRows, dense_rows, take_columns, visited_columns
from sketch_pe.core.transitions import Chunk
from sketch_pe.evaluation.curve import pauses
from sketch_pe.experiments.studies.study import Setting

Data = Chunk | IndexedChunk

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
        names = ("rows",) if isinstance(chunk, IndexedChunk) else ("x", "x_next")
        self._tables = {name: getattr(chunk, name) for name in names}

    def predictions(self, name: str, settings: Sequence[Setting]) -> Iterator[tuple[int, Matrix]]:
        """Each setting's index with its (checkpoints, probes) values, NaN once it has diverged."""
        kind = choose("agent", name, AGENTS)
        groups = _groups(settings, kind.shared_option)
        chunk, probes = self._chunk, self._probes
        pays = len(groups) >= CONFINING_PASSES and probes.shape[1] <= CONFINING_FEATURES
        if kind.gains_by_confining and all(_ignores_basis(kind, each) for each in settings):
            if isinstance(probes, SparseRows):
                chunk, probes = self._on_visited_features
            elif pays and all(each.get("trace") != "replacing" for each in settings):
                chunk, probes = self._in_row_space

        d = probes.shape[1]
        at_once = max(1, SIDE_BY_SIDE_BYTES // (8 * d * min(d, 1024)))
        for start in range(0, len(groups), at_once):
            batch = groups[start : start + at_once]
            learners = [self._learner(kind, d, [settings[i] for i in group]) for group in batch]
            results = self._follow(learners, batch, chunk, probes)
            yield from zip(chain(*batch), chain(*results), strict=True)

    def _learner(self, kind: type[Learner], d: int, settings: Sequence[Setting]) -> Learner:
        shared = kind.shared_option
        fixed = {name: value for name, value in settings[0].items() if name != shared}
        learner = make_agent(kind.name, d, **({"seed": self._seed} | fixed))
        if shared:
            learner.branch([setting.get(shared) for setting in settings])
        return learner

    def _follow(
        self, learners: list[Learner], groups: list[list[int]], chunk: Data, probes: Rows
    ) -> list[Matrix]:
        results = [
            np.full((len(group), len(self._checkpoints), len(probes)), np.nan) for group in groups
        ]
        alive, stream = dict(enumerate(learners)), Stream()

        def learn(steps: Chunk) -> None:
            block = stream.prepare(steps)
            for index, learner in list(alive.items()):
                try:
                    learner.absorb(block)
                except DivergenceError:
                    del alive[index]

        size = learners[0].block_size(probes)
        for position, _ in enumerate(pauses([chunk], self._checkpoints, learn, size)):
            if not alive:
                break
            with np.errstate(over="ignore", invalid="ignore"):
                weights = [learner.branch_weights() for learner in alive.values()]
                values = iter((probes @ np.hstack(weights)).T)
            for index in alive:
                results[index][:, position] = [next(values) for _ in range(len(results[index]))]
        for result in results:
            result[np.logical_or.accumulate(~np.isfinite(result).all(axis=2), axis=1)] = np.nan
        return results

    def _through(self, change: Callable[[Rows], Rows]) -> tuple[Data, Rows]:
        changed: dict[str, Any] = {name: change(rows) for name, rows in self._tables.items()}
        return self._chunk._replace(**changed), change(self._probes)

    @cached_property
    def _on_visited_features(self) -> tuple[Data, Rows]:
        """Features that are never visited keep the weight 0. The first is kept, so that one is."""
        columns = np.union1d(visited_columns(*self._tables.values()), [0])
        return self._through(lambda rows: take_columns(rows, columns))

    @cached_property
    def _in_row_space(self) -> tuple[Data, Rows]:
        """Rotate into the span of the rows, which is small for smooth features."""
        tables = [*self._tables.values(), dense_rows(self._probes)]
        gram: Any = sum(rows.T @ rows for rows in tables)
        energy, directions = eigh(gram, driver="evd")
        basis = directions[:, energy >= NULL_ENERGY * energy[-1]]
        return self._through(lambda rows: rows @ basis)


def _ignores_basis(kind: type[Learner], setting: Setting) -> bool:
    """Initial weights and the defaults of η and ξ depend on which features there are."""
    has_start = "initial_weights" in setting
    scales = {"eta", "xi"} & set(keyword_options(kind))
    return all(setting.get(name) is not None for name in scales) and not has_start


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
