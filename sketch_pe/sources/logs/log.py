"""`Log`: steps that were taken earlier, from arrays or a table."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from numpy.typing import ArrayLike

from sketch_pe.core.spaces import Space
from sketch_pe.core.types import Observations
from sketch_pe.sources.logs.inference import Extent, flattened
from sketch_pe.sources.logs.reader import HeldRows
from sketch_pe.sources.logs.rows import BATCH_ENTRIES, Naming

if TYPE_CHECKING:
    from narwhals.typing import IntoFrame

Columns: TypeAlias = str | Sequence[str]


class Log:
    """Logged steps, from which `evaluate` and `compare` can score any policy.

    Each argument has an entry for each step, and an episode's steps are in time order. The log is
    checked at once, and keeps its own copy.

    Args:
        observations: What was seen before each action: numbers or arrays, or with
            `observation_space`, tuples or dicts of them.
        actions: Numbers, vectors or text labels.
        rewards: The reward that followed each action.
        terminations: True where the episode ended for good. By default none did.
        truncations: True where it was cut, as by a time limit.
        next_observations: By default the episode's next row. A cut episode's last row then only
            shows where the one before it led.
        episodes: A name or number for each episode, so that they may be interleaved. By default
            one begins after each end, and at a row that does not begin where the last one led.
        probabilities: The logger's probability, or density, of the action that it took. They add
            importance sampling to the result's `estimators`.
        observation_space, action_space: By default `Discrete` for one whole number of up to 4,096
            values, from 0 or from the least, and for up to 1,000 labels, in sorted order.
            `MultiDiscrete` for several whole numbers, with up to 4,096 states, or 64 values in each
            part of an action. Otherwise, and for any array of float vectors, an unbounded `Box`.

    Attributes:
        observation_space, action_space: As given or inferred.
        steps: How many steps it holds.

    Example:
        >>> steps = {"observations": [0] * 4, "actions": ["stay", "go"] * 2, "rewards": [0, 1] * 2}
        >>> spe.Log(**steps, terminations=[True] * 4)
        Log(4 steps, from Discrete(1) to ['go', 'stay'])
    """

    steps: int
    observation_space: Space
    action_space: Space

    def __init__(
        self,
        *,
        observations: Observations,
        actions: ArrayLike,
        rewards: ArrayLike,
        terminations: ArrayLike | None = None,
        truncations: ArrayLike | None = None,
        next_observations: Observations | None = None,
        episodes: ArrayLike | None = None,
        probabilities: ArrayLike | None = None,
        observation_space: Space | None = None,
        action_space: Space | None = None,
    ) -> None:
        given = {
            "observations": observations,
            "actions": actions,
            "rewards": rewards,
            "terminations": terminations,
            "truncations": truncations,
            "next_observations": next_observations,
            "episodes": episodes,
            "probabilities": probabilities,
        }
        self._hold(_held_arrays(given, observation_space, action_space))

    @classmethod
    def from_table(
        cls,
        table: "IntoFrame | str | os.PathLike[str]",
        *,
        observations: Columns,
        actions: Columns,
        rewards: str,
        terminations: str | None = None,
        truncations: str | None = None,
        next_observations: Columns | None = None,
        episodes: str | None = None,
        probabilities: str | None = None,
        observation_space: Space | None = None,
        action_space: Space | None = None,
    ) -> Self:
        """A log from a table with a row for each step. It needs the `tables` extra.

        Each episode's rows must be oldest first. No column of times is read, so sort by it first.
        A row holds the observation seen before its action, and the reward that followed.

        A missing column, a blank or non-numeric cell, a number such as 1,234 that could be read in
        two ways, labels that differ only in letter case, and a step after its episode's end are
        each a ValueError that names the column and row. Rows of a CSV count from 1 below the
        header, without blank ones. All others count from 0.

        Args:
            table: A pandas, Polars or Arrow frame; a CSV or Parquet file; or a folder of them,
                which are joined in the order of their names. So an episode may go on in the next
                file, and its name must not be used again. A header may lie 50 rows below a title.
            observations, actions, next_observations: A column's name, or a list of names that
                make a vector. A policy gets a number for "x", and a vector for ["x"].
            rewards, terminations, truncations, episodes, probabilities: A column's name.
            observation_space, action_space: As in `Log`.

        Returns:
            The log. The table is read once, a batch of rows at a time.

        Example:
            >>> _ = open("log.csv", "w").write("x;u;r\\n0,5;left;1\\n0,7;right;0\\n0,2;left;1\\n")
            >>> spe.Log.from_table("log.csv", observations=["x"], actions="u", rewards="r").steps
            2
        """
        from sketch_pe.sources.logs.tables import Table

        named = {
            "observations": observations,
            "actions": actions,
            "rewards": rewards,
            "terminations": terminations,
            "truncations": truncations,
            "next_observations": next_observations,
            "episodes": episodes,
            "probabilities": probabilities,
        }
        source = Table(table, {role: names for role, names in named.items() if names is not None})
        observed = Extent("observations", observation_space, None)
        acted = Extent("actions", action_space, None)
        scalar = isinstance(observations, str)
        return cls._of(HeldRows(source, source.naming, observed, acted, scalar=scalar))

    @classmethod
    def _of(cls, rows: HeldRows) -> Self:
        log = cls.__new__(cls)
        log._hold(rows)
        return log

    def _hold(self, rows: HeldRows) -> None:
        self.reader = self._reader = rows
        self.steps = rows.steps
        self.observation_space = rows.env.observation_space
        self.action_space = rows.env.action_space

    def __repr__(self) -> str:
        actions = self.reader.labels or self.action_space
        return f"Log({self.steps:,} steps, from {self.observation_space} to {actions})"


def log_of_arrays(given: Mapping[str, Any], observed: Space, acted: Space) -> Log:
    """As `Log`, but `given` may also mark the rows that are "resumed"."""
    return Log._of(_held_arrays(given, observed, acted))


def _held_arrays(given: Mapping[str, Any], observed: Space | None, acted: Space | None) -> HeldRows:
    columns = {
        role: flattened(role, observed if role.endswith("observations") else None, values)
        for role, values in given.items()
        if values is not None or role in ("observations", "actions", "rewards")
    }
    steps = len(columns["rewards"])
    for role, values in columns.items():
        if len(values) != steps:
            raise ValueError(
                f"{role} has {len(values):,} rows, but rewards has {steps:,}. Each needs one for "
                "each step; what a last step led to goes in next_observations."
            )

    def batches() -> Iterator[dict[str, Any]]:
        size = BATCH_ENTRIES * steps // sum(each.size for each in columns.values()) + 1
        for start in range(0, steps, size):
            yield {role: values[start : start + size] for role, values in columns.items()}

    return HeldRows(
        batches() if steps else [],
        Naming({}),
        Extent("observations", observed, columns["observations"].shape[1:]),
        Extent("actions", acted, columns["actions"].shape[1:]),
    )
