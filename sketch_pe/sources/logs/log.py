"""`Log`: steps that were taken earlier, from arrays or a table."""

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from sketch_pe.core.checks import unit_interval
from sketch_pe.core.spaces import Space
from sketch_pe.core.types import Observations
from sketch_pe.sources.logs.arrays import REQUIRED, rows_of_arrays
from sketch_pe.sources.logs.extent import check_spaces
from sketch_pe.sources.logs.held import HeldSteps
from sketch_pe.sources.logs.loading import load

if TYPE_CHECKING:
    from narwhals.typing import IntoFrame

Columns: TypeAlias = str | Sequence[str]
# The roles that several columns may fill.
LISTED = (*REQUIRED, "next_observations", "episodes", "time", "categories")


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
        next_observations: By default the episode's next row. A cut episode's last row then gives
            its reward, which may be NaN, and shows where the one before it led.
        episodes: A name or number for each episode, so that they may be interleaved. By default
            one begins after each end, and at a row that does not begin where the last one led.
        probabilities: The logger's probability, or density, of the action that it took. They add
            importance sampling to the result's `estimators`.
        history: How many earlier rows join each state, with their observations and actions. By
            default as many as help to predict what follows a step, up to 4.
        observation_space, action_space: By default `Discrete` for one whole number of up to 4,096
            values, from 0 or from the least, and for up to 1,000 labels, in sorted order.
            `MultiDiscrete` for several whole numbers, with up to 4,096 states, or 64 values in each
            part of an action. Otherwise, and for any array of float vectors, an unbounded `Box`.

    Notes:
        With no episode names and no ends, the log is one endless run. If every name has one row and
        no end is marked, the rows are single decisions. A cut episode's last row is not counted in
        `steps`. If it holds only a final observation, leave its reward blank.

        **Rows that are no steps** are recognised from the whole log and left out, and `print(log)`
        says how many. Padding after an end repeats the last row, or stands still and pays nothing,
        or keeps the flag on. Any other row after a named episode's end is an error. A vector env's
        reset row pays 0, shows the final observation and leads to an unrelated start. An episode's
        name that is used again starts a new episode if its time starts over, or if it follows its
        own end in another file. Otherwise an episode goes on in the next file.

        **History.** The test for it pairs about 8,000 rows with their nearest neighbours, in up to
        128 columns. It can miss a small effect, so give `history` if you know of one. With history,
        `value` and `action_value` are means over the pasts that an observation has had. Your own
        `features`, a named learner and `signals` get earlier rows only if you gave `history`, and
        otherwise get a `problem` if those rows would have helped.

        **Text actions.** A policy returns the label. A number that is no label is read as a place
        in the labels' sorted order, with a `problem`. It is refused if the column is a categorical
        with another order. Only an action of one column can be text.

    Example:
        >>> steps = {"observations": [0] * 4, "actions": ["stay", "go"] * 2, "rewards": [0, 1] * 2}
        >>> spe.Log(**steps, terminations=[True] * 4)
        Log(4 steps, from Discrete(1) to ['go', 'stay'])
    """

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
        history: int | None = None,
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
        self.reader: HeldSteps = log_of_arrays(
            given, observation_space, action_space, history
        ).reader

    @classmethod
    def from_table(
        cls,
        table: "IntoFrame | str | os.PathLike[str]",
        *,
        observations: Columns,
        actions: Columns,
        rewards: Columns,
        terminations: str | None = None,
        truncations: str | None = None,
        next_observations: Columns | None = None,
        episodes: Columns | None = None,
        probabilities: str | None = None,
        time: Columns | None = None,
        categories: Columns | None = None,
        history: int | None = None,
        weights: str | None = None,
        durations: str | None = None,
        observation_space: Space | None = None,
        action_space: Space | None = None,
    ) -> Self:
        """A log from a table with a row for each step. It needs the `tables` extra.

        A row holds the observation seen before its action, and the reward that followed.
        Observations may be numbers, labels, booleans, dates or durations, and may be blank.

        A missing column, a blank reward, a number such as 1,234 that could be read in two ways,
        actions that differ only in letter case, and a step after its episode's end are each a
        ValueError that names the column and row. Rows of a CSV or a sheet count from 1 below the
        header, without blank ones. Those of a frame count from 0.

        Args:
            table: A pandas, Polars or Arrow frame. Or a CSV, Parquet, Feather, JSON Lines or xlsx
                file, which may be compressed. Or a folder of such files, which are joined in the
                order of their names.
            observations, actions, next_observations: A column's name, or a list of names. A
                function gets a number for "x" and a vector for ["x"], with NaN for a blank. If any
                column is text or a date, it gets a dict by name.
            rewards: A column's name, or a list of outcomes, of which the first is scored.
            terminations, truncations, probabilities: A column's name. See `Log`.
            episodes: The column that names each row's episode, or several that do so together.
            time: The column that orders an episode's rows. Without it, they must be oldest first.
            categories: Columns of observations or actions whose numbers are labels.
            weights: A column of how much each row counts, such as 10 where one in ten was kept.
            durations: A column of how long each step took. Its discount is gamma ** duration.
            history, observation_space, action_space: As in `Log`.

        Returns:
            The log. It keeps its own copy of these columns.

        Notes:
            **Cells.** Among numbers and dates, markers such as NA, null and - are blanks. Among
            labels only an empty cell is. A stray text among numbers is an error, and so is a column
            of text in which nearly every row differs. Decimal commas, marks between thousands,
            currency signs and percentages are read. Day and month may come in either order, if some
            date shows which. Yes and no are booleans, and lists or structs of numbers are several
            numbers.

            **Time** may be numbers, dates, durations or an ordered categorical. Rows of an episode
            with equal times keep their order if the table is oldest first, and are otherwise an
            error.

            **Files.** The content tells the format. A file may be a JSON list of records too, and
            may be compressed by gzip, bzip2, xz, Zstandard or zip. Text is UTF-8, and quotes follow
            RFC 4180. The header is the first row, within 50 lines, that holds your columns' names
            in any letter case, and it decides the separator. Blank rows and repeated headers are
            passed over. In a workbook, every sheet that has the columns is read, and a formula
            gives its saved value.

            **Folders** may mix formats, and links are followed. A folder named `site=3` gives its
            rows that column. A warning names any file that is hidden or is no table.

            **Policies.** A policy that is a column must follow from the observations alone. Where
            rows with the same observation disagree, it is taken to be random. At an observation
            that is in no row, it acts as the nearest row does. The column is read when it is
            scored, and a file that has changed by then is refused. A scikit-learn model gets the
            columns that it was fitted on, which must be among the observations.

            **Limits.** Beyond 128 MB, or a sixteenth of the memory limit, rows go to temporary
            files. With labels, blanks, dates or history, `features` cannot be your own function.
            With labels it cannot be a kind that would put them in an order, such as "tiles".

        Example:
            >>> _ = open("log.csv", "w").write("x;u;r\\n0,5;left;1\\n0,7;right;0\\n0,2;left;1\\n")
            >>> spe.Log.from_table("log.csv", observations=["x"], actions="u", rewards="r").steps
            2
        """
        from sketch_pe.sources.logs.tables.table import Table

        given = {
            "observations": observations,
            "actions": actions,
            "rewards": rewards,
            "terminations": terminations,
            "truncations": truncations,
            "next_observations": next_observations,
            "episodes": episodes,
            "probabilities": probabilities,
            "time": time,
            "weights": weights,
            "durations": durations,
        }
        named = {
            role: _names(role, names)
            for role, names in given.items()
            if names is not None or role in REQUIRED
        }
        coded = (
            [] if categories is None or not len(categories) else _names("categories", categories)
        )
        check_spaces(observation_space, action_space)
        source = Table(table, named, coded)
        held = load(
            source.rows(numbers_only=observation_space is not None),
            observation_space,
            action_space,
            is_scalar=isinstance(observations, str),
            history=history,
        )
        held.table = source
        return cls.of(held)

    def split(self, share: float = 0.5, *, seed: int | None = None) -> tuple[Self, Self]:
        """Two logs with no episode in common: one to choose a policy on, and one to score it.

        A log of one long run is cut into 20 blocks, and each then counts as an episode.

        Args:
            share: About how many of the episodes go to the first log, between 0 and 1.
            seed: The same seed gives the same two logs.

        Returns:
            The two logs. They have this one's columns, labels and spaces.

        Example:
            >>> steps = {"observations": [0] * 8, "actions": [0] * 8, "rewards": [1] * 8}
            >>> [part.steps for part in spe.Log(**steps, terminations=[1] * 8).split(0.75, seed=0)]
            [6, 2]
        """
        if unit_interval("share", share) in (0, 1):
            raise ValueError(f"share must lie between 0 and 1, but is {share}.")
        first, second = self.reader.split(share, seed)
        return self.of(first), self.of(second)

    @classmethod
    def of(cls, steps: HeldSteps) -> Self:
        """The log of steps that have been checked."""
        log = cls.__new__(cls)
        log.reader = steps
        return log

    @property
    def steps(self) -> int:
        """How many steps it holds. A cut episode's last row is none, without next_observations."""
        return self.reader.steps

    @property
    def observation_space(self) -> Space:
        """As given or inferred. With labels, blanks, dates or history, that of the states."""
        return self.reader.columns.space

    @property
    def action_space(self) -> Space:
        """As given or inferred."""
        return self.reader.action_space

    def __repr__(self) -> str:
        schema, actions = self.reader.columns, self.reader.labels or self.action_space
        kinds = ", ".join(f"{each.name}: {each.kind}" for each in schema.observations)
        seen = self.observation_space if schema.is_plain else f"({kinds})"
        left_out = "".join(
            f", without {n:,} rows of {why}" for why, n in self.reader.left_out.items()
        )
        return f"Log({self.steps:,} steps, from {seen} to {actions}{left_out})"


def log_of_arrays(
    given: Mapping[str, object],
    observed: Space | None,
    acted: Space | None,
    history: int | None = None,
) -> Log:
    """As `Log`, but `given` may also mark the rows that are "resumed"."""
    check_spaces(observed, acted)
    return Log.of(load(rows_of_arrays(given, observed), observed, acted, history=history))


def _names(role: str, given: object) -> list[Hashable]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    names = list(given) if isinstance(given, Iterable) and is_list else [given]
    most = len(names) if role in LISTED else 1
    if not 0 < len(names) <= most or any(
        not isinstance(name, str | int | np.generic) for name in names
    ):
        more = ", or a list of them" if role in LISTED else ""
        raise ValueError(f"{role} must be the name of a column{more}, not {given!r:.60}.")
    return names
