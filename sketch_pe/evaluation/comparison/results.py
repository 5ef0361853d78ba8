"""What `compare` returns."""

import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from sketch_pe.core.checks import unknown_name
from sketch_pe.core.report import Record, Report, Reported
from sketch_pe.core.state import Saved, State
from sketch_pe.core.types import FeaturesLike
from sketch_pe.evaluation.comparison import table
from sketch_pe.evaluation.comparison.background import Background
from sketch_pe.evaluation.comparison.logged import LogScores
from sketch_pe.evaluation.comparison.scores import PolicyValue, numbered, parts_of
from sketch_pe.evaluation.comparison.standings import Standings

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Comparison(Reported, Mapping[str, PolicyValue]):
    """Each policy's `PolicyValue`, by name. Print it for a table.

    Attributes:
        gamma: The discount.
        horizon: As it was given.
        average: Whether the values are long-run averages.

    Example:
        >>> cliff, policies = gym.make("CliffWalking-v1"), {"up": lambda _: 0, "off": lambda _: 1}
        >>> results = spe.compare(cliff, policies, episodic=True, horizon=5, steps=100)
        >>> results.best, results["off"].value
        ('up', -500.0)
    """

    def __init__(
        self,
        outcomes: Sequence[Standings],
        background: Background | None = None,
        fit: LogScores | None = None,
    ) -> None:
        """It is about the first of `outcomes`."""
        self._outcomes, self._standings, self._background = outcomes, outcomes[0], background
        subject, self._fit = self._standings.subject, fit
        self.gamma, self.horizon, self.average = subject.gamma, subject.horizon, subject.average

    def __getstate__(self) -> State:
        """The fit holds the log's rows and the policies, which a copy must not carry off."""
        return vars(self) | {"_fit": None}

    def __getitem__(self, name: str) -> PolicyValue:
        return self._standings.policies[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._standings.policies)

    def __len__(self) -> int:
        return len(self._standings.policies)

    @property
    def best(self) -> str | None:
        """The name of the policy that did best, or None if none has a value.

        On a log it is never one with a `problem`, and it may still be worse than what was done.
        Others may be as good: the table names those that cannot be told apart from it.
        """
        return self._standings.best

    def difference(self, b: str, a: str, /) -> tuple[float, float, float]:
        """One policy's value less another's, from the same seeds or the same log.

        Where there are both learned values and rollouts, it comes from the rollouts. On a log,
        "logged" is the policy that made it, or "as logged" if one of yours has that name.

        Args:
            b: A policy's name.
            a: The name of the policy whose value is subtracted.

        Returns:
            The difference, and the low and high ends of its paired 95% interval. That is for this
            pair alone; the table's verdicts allow for how many pairs there are.

        Example:
            >>> env, policies = gym.make("CliffWalking-v1"), {"up": lambda _: 0, "off": lambda _: 1}
            >>> spe.compare(env, policies, episodic=True, horizon=5).difference("up", "off")[0]
            495.0
        """
        self._require_values(b, a)
        return self._standings.ranking.difference(b, a)

    def probability_of_improvement(self, b: str, a: str, /) -> float:
        """How often a training run of one method is better than a run of another.

        It means little with fewer than five runs of each.

        Args:
            b: The name of a list of runs.
            a: The name of the runs that those are set against.

        Returns:
            The share of all pairs of runs in which b's is the better. A tie counts half.

        Example:
            >>> up, off = lambda _: 0, lambda _: 1
            >>> cliff, runs = gym.make("CliffWalking-v1"), {"b": [up, up], "a": [up, off]}
            >>> results = spe.compare(cliff, runs, episodic=True, horizon=5, steps=100)
            >>> results.probability_of_improvement("b", "a")
            0.75
        """
        self._require_values(b, a)
        return self._standings.probability_of_improvement(b, a)

    def outcome(self, name: str) -> "Comparison":
        """The same comparison on another of a table's rewards.

        Args:
            name: One of the columns that were given as `rewards`.

        Returns:
            A comparison whose `best` is the highest on that outcome, or with minimise the lowest.

        Example:
            >>> rows = {"x": [0] * 200, "a": [0, 1] * 100, "end": [1] * 200}
            >>> rows |= {"sales": [2, 5] * 100, "calls": [1, 0] * 100}
            >>> options = {"observations": "x", "actions": "a", "terminations": "end"}
            >>> import pandas as pd
            >>> log = spe.Log.from_table(pd.DataFrame(rows), rewards=["sales", "calls"], **options)
            >>> results = spe.compare(log, {"never": lambda _: 0}, gamma=1)
            >>> round(results.outcome("calls")["never"].value, 2)
            1.0
        """
        if not (
            names := [each for standings in self._outcomes if (each := standings.subject.outcome)]
        ):
            raise ValueError("Only a comparison on a table has outcomes. In an env, see `metrics`.")
        if name not in names:
            raise unknown_name("outcome", name, names)
        return Comparison(_first(name, self._outcomes), self._background, self._fit)

    def by(self, column: str) -> "dict[Hashable, Comparison]":
        """The comparison within each group of a log's episodes, with no new fit.

        Args:
            column: An observation column. An episode goes by the value in its first row.

        Returns:
            A comparison for each label, or each quartile of a number. Blanks are under None.
            Their verdicts allow for how many groups there are.

        Example:
            >>> import pandas as pd
            >>> rows = {"age": ["old", "old", "young", "young"] * 99, "offer": [0, 1] * 198}
            >>> table = pd.DataFrame(rows | {"sales": [1, 0, 1, 5] * 99, "end": 1})
            >>> options = {"actions": "offer", "rewards": "sales", "terminations": "end"}
            >>> log = spe.Log.from_table(table, observations="age", **options)
            >>> results = spe.compare(log, {"no": lambda _: 0, "yes": lambda _: 1}, gamma=1)
            >>> {label: group.best for label, group in results.by("age").items()}
            {'old': 'no', 'young': 'yes'}
        """
        found = [self._groups([column], each)[column] for each in self._outcomes]
        return {label: Comparison([each[label] for each in found]) for label in found[0]}

    def _groups(
        self, columns: Sequence[str], of: Standings
    ) -> dict[str, dict[Hashable, Standings]]:
        if self._fit is None:
            raise ValueError(
                "Groups need the result of compare on a log itself. One from an env, a file or "
                "another group has no rows to divide."
            )
        return self._fit.by(columns, of.subject.outcome)

    def report(
        self, path: str | os.PathLike[str], *, by: str | Sequence[str] | None = None
    ) -> Path:
        """Write one web page that needs no other file, for a reader who need not know RL.

        Args:
            path: The file, such as "report.html".
            by: The columns of a log whose groups are shown. By default up to three are chosen.

        Returns:
            Its path.

        Example:
            >>> cliff, policies = gym.make("CliffWalking-v1"), {"up": lambda _: 0}
            >>> spe.compare(cliff, policies, episodic=True, horizon=5).report("cliff.html").name
            'cliff.html'
        """
        from sketch_pe.evaluation.comparison.page import write_page

        if by is None:
            by = self._fit.usual_columns if self._fit else []
        columns = [by] if isinstance(by, str) else [*dict.fromkeys(by)]
        groups = self._groups(columns, self._standings) if columns else {}
        return write_page(path, self._outcomes, self._background, groups)

    def _require_values(self, *names: str) -> None:
        rows = self._standings.rows
        for name in names:
            if name not in rows:
                raise unknown_name("policy", name, rows)
            if name not in self._standings.ranking.names:
                raise ValueError(f"{name!r} has no value to compare. {rows[name].problem}")

    def _records(self) -> list[Record]:
        return table.records(self._standings, self._outcomes[1:])

    def _report(self) -> Report:
        return table.table(self._standings, self._outcomes[1:])

    def _panels(self) -> tuple[int, tuple[float, float]]:
        rows, mode = self._standings.rows, self._standings.subject.mode
        longest = max(map(len, rows), default=0)
        n_panels, row = (3, 0.36) if mode == "episodic" else (2, 0.55)
        return n_panels, (4.0 + 0.08 * min(longest, 80) / n_panels, 1.9 + row * len(rows))

    def _draw(self, panels: "list[Axes]") -> None:
        from sketch_pe.evaluation.comparison.plot import draw_comparison

        draw_comparison(panels, self._standings)

    def export(self) -> State:
        first, *others = (each.export() for each in self._outcomes)
        background = self._background and self._background._asdict()
        return first | {"outcomes": numbered(others), "background": background}

    @classmethod
    def rebuild(cls, saved: Saved, features: FeaturesLike | None = None) -> Self:
        outcomes = [Standings.rebuild(each) for each in [saved, *parts_of(saved, "outcomes")]]
        if any([*each.rows] != [*outcomes[0].rows] for each in outcomes):
            raise saved.error("outcomes", "are not all of the same policies")
        has_background = saved.has("background")
        return cls(
            outcomes, Background.rebuild(saved.part("background")) if has_background else None
        )


def _first(outcome: str | None, outcomes: Sequence[Standings]) -> list[Standings]:
    return sorted(outcomes, key=lambda each: each.subject.outcome != outcome)
