"""What is asked of a log, whatever holds it, and the holder of a table's rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from gymnasium.spaces import Box

from sketch_pe.core.experience import Experience
from sketch_pe.core.problems import Problem, joined
from sketch_pe.core.spaces import Space
from sketch_pe.core.spill_list import SpillList
from sketch_pe.sources.logs.description import Spaces
from sketch_pe.sources.logs.inference import Extent, unflattened
from sketch_pe.sources.logs.linking import Linker
from sketch_pe.sources.logs.order import OrderCheck
from sketch_pe.sources.logs.rows import LogRows, Naming, checked_rows
from sketch_pe.sources.weighting import SUM_TOLERANCE

PIECE_ENTRIES, PIECE_STEPS = 2**20, 4096
UNCHAINED = Problem(
    "unchained-rows",
    "Most rows do not begin at the next observation of the row before, so the log's start states "
    "are not known, and the start value is a mean over other states. Keep the rows in time "
    "order, and name the episodes if they are interleaved.",
)


class LogReader(Protocol):
    """Checked steps, in which each episode's come in time order.

    Attributes:
        env: Has the spaces, and a built-in env's defaults. It is never stepped.
        labels: The text of each action, if they are not numbers.
        inferred: Whether a space was inferred, so that a policy may know of more than it holds.
        problems: Why the rows may not be in time order, if they may not.
    """

    name: str
    env: Any
    steps: int
    has_probabilities: bool
    labels: Sequence[str]
    inferred: bool
    problems: list[Problem]
    doubt: str | None
    time_limit: int | None

    def check_features(self, features: Any) -> None: ...

    def read(self, *, actions: bool, probabilities: bool) -> Iterator[Experience]: ...


class HeldRows:
    """The `LogReader` of a table's rows, which are all checked and linked when it is made."""

    name = "the log"
    time_limit: int | None = None

    def __init__(
        self,
        batches: Iterable[Mapping[str, Any]],
        naming: Naming,
        observed: Extent,
        acted: Extent,
        *,
        scalar: bool = False,
    ) -> None:
        self._pieces: SpillList[Experience] = SpillList()
        self._rows = self.steps = self._ended = 0
        self._largest_chance: tuple[float, int] = (0.0, 0)
        linker, order = Linker(naming), OrderCheck()
        for steps in linker.link(self._checked(each, naming, observed, acted) for each in batches):
            self.has_probabilities = steps.probability is not None
            self.steps += steps.steps
            order.note(steps)
            size = int(np.clip(PIECE_ENTRIES // steps.observations.shape[1], 16, PIECE_STEPS))
            for piece in steps.blocks(size):
                self._pieces.append(piece)
        if not self.steps:
            raise ValueError(
                f"The log has no steps, in {self._rows} rows. With no next_observations, a step "
                "needs a later row of its episode, or a termination."
            )
        self.env = Spaces(observed.space(scalar=scalar), acted.space(scalar=True))
        self.labels: Sequence[str] = acted.labels.tolist()
        self.inferred = observed.given is None or acted.given is None
        is_unchained = 2 * linker.breaks > max(self._rows - self._ended, 2)
        self.problems = [UNCHAINED] if is_unchained else order.problems()
        self.doubt = joined(self.problems)
        chance, row = self._largest_chance
        if chance > 1 + SUM_TOLERANCE and not isinstance(self.env.action_space, Box):
            cell = naming.cell("probabilities", row)
            raise ValueError(f"In {cell}, the value is {chance:g}. A probability is at most 1.")

    def _checked(
        self, columns: Mapping[str, Any], naming: Naming, observed: Extent, acted: Extent
    ) -> LogRows:
        rows = checked_rows(self._rows, columns, naming)
        self._rows += len(rows)
        self._ended += int((rows.terminations | rows.truncations).sum())
        observed.note("observations", rows.observations, rows.number, naming)
        acted.note("actions", rows.actions, rows.number, naming)
        if rows.next_observations is not None:
            widths = rows.next_observations.shape[1], rows.observations.shape[1]
            if widths[0] != widths[1]:
                raise ValueError(
                    "next_observations has {} numbers a row, but observations has {}.".format(
                        *widths
                    )
                )
            observed.note("next_observations", rows.next_observations, rows.number, naming)
        if (chances := rows.probabilities) is not None:
            rule = "An action that was taken must have a probability above 0."
            naming.require(chances > 0, "probabilities", chances, rows.number, rule)
            largest = (float(chances.max()), int(rows.number[chances.argmax()]))
            self._largest_chance = max(self._largest_chance, largest)
        return rows

    def check_features(self, features: Any) -> None:
        """The recipe's own check is all that inferred spaces allow."""

    def read(self, *, actions: bool, probabilities: bool) -> Iterator[Experience]:
        for piece in self._pieces:
            piece.observations = unflattened(self.env.observation_space, piece.observations)
            piece.actions = self._members(self.env.action_space, piece.actions)
            yield piece

    def _members(self, space: Space, actions: Any) -> Any:
        if self.labels:
            actions = np.searchsorted(self.labels, actions)
        return actions.reshape(len(actions), *(space.shape or ())).astype(space.dtype)
