"""Where the policies stand on one outcome: all that a table, a plot or a report shows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self, TypeAlias, get_args

import numpy as np

from sketch_pe.core.checks import count, unit_interval
from sketch_pe.core.state import Saved, State
from sketch_pe.evaluation.comparison.ranking import Ranking
from sketch_pe.evaluation.comparison.runs import probability_above
from sketch_pe.evaluation.comparison.scores import Bounded, PolicyValue, Score, numbered, parts_of

Mode: TypeAlias = Literal["discounted", "episodic", "log"]


class Subject(NamedTuple):
    """What was compared.

    Attributes:
        baseline: The name of the policy that made the log.
        outcome: The name of the log's reward.
        decides: False for a further outcome, of which more may be better or worse.
        n_groups: How many groups of episodes share the risk of a false verdict.
    """

    title: str
    gamma: float
    mode: Mode
    minimise: bool = False
    horizon: int | None = None
    average: bool = False
    baseline: str | None = None
    outcome: str | None = None
    decides: bool = True
    n_groups: int = 1

    @classmethod
    def rebuild(cls, saved: Saved) -> Self:
        if (mode := saved.value("mode", str)) not in get_args(Mode):
            raise saved.error("mode", f"is {mode!r}, which this release does not know")
        first = saved.value("title", str), unit_interval("gamma", saved.value("gamma")), mode
        kinds = {"minimise": bool, "average": bool, "decides": bool}
        given = {key: saved.value(key, kind) for key, kind in kinds.items() if saved.has(key)}
        given |= {key: saved.value(key, str) for key in ("baseline", "outcome") if saved.has(key)}
        given |= {
            key: count(key, saved.value(key)) for key in ("horizon", "n_groups") if saved.has(key)
        }
        return cls(*first, **given)


@dataclass(frozen=True, eq=False)
class Standings:
    """`rows` has the policies by name, and last of all any baseline."""

    subject: Subject
    rows: dict[str, PolicyValue]
    ranking: Ranking

    @classmethod
    def of(cls, subject: Subject, scores: Mapping[str, Score]) -> Self:
        ranking = Ranking.of(scores, subject.minimise, subject.baseline, subject.n_groups)
        return cls(subject, {name: each.public() for name, each in scores.items()}, ranking)

    def with_unvalued(self, problems: Iterable[tuple[str, str]]) -> Self:
        """With a row for each name that could not be valued, and why."""
        unvalued = {name: PolicyValue(problem=problem) for name, problem in problems}
        return replace(self, rows=self.policies | unvalued | self.rows)

    @cached_property
    def policies(self) -> dict[str, PolicyValue]:
        return {name: each for name, each in self.rows.items() if name != self.subject.baseline}

    @cached_property
    def valued(self) -> list[str]:
        """The policies that have a value, best first."""
        return [name for name in self.ranking.names if name in self.policies]

    @cached_property
    def ranked(self) -> list[str]:
        """Those of them that can be the best. On a log, a value with a problem may be anything."""
        is_log = self.subject.mode == "log"
        return [name for name in self.valued if not (is_log and self.rows[name].problem)]

    @property
    def best(self) -> str | None:
        return next(iter(self.ranked), None)

    def rank(self, name: str) -> int | None:
        return self.ranked.index(name) + 1 if name in self.ranked else None

    def tied_with(self, name: str) -> list[str]:
        others = (other for other in self.valued if other != name)
        return [other for other in others if not self.ranking.differ(name, other)]

    def may_be_best(self, name: str) -> bool:
        return name in self.valued and not (self.best and self.ranking.differ(name, self.best))

    def gain(self, name: str) -> Bounded | None:
        """The policy's value less the baseline's, if both have one."""
        baseline = self.subject.baseline
        if name not in self.valued or baseline not in self.ranking.names:
            return None
        return self.ranking.difference(name, baseline)

    def effect(self, name: str, other: str | None = None) -> int:
        """1 if surely better than the other, or else the baseline; −1 if surely worse; or 0."""
        other, ranking = self.subject.baseline if other is None else other, self.ranking
        if not (other in ranking.names and name in ranking.names and ranking.differ(name, other)):
            return 0
        return 1 if (ranking.difference(name, other)[0] > 0) != self.subject.minimise else -1

    def probability_of_improvement(self, b: str, a: str) -> float:
        is_rolled, sign = self.subject.mode == "discounted", -1 if self.subject.minimise else 1
        values = (
            [run.monte_carlo if is_rolled else run.value for run in each.runs or [each]]
            for each in (self.rows[b], self.rows[a])
        )
        return probability_above(*(sign * np.array(each, float) for each in values))

    def export(self) -> State:
        policies = numbered({"name": name} | each.export() for name, each in self.rows.items())
        return self.subject._asdict() | {"policies": policies, "ranking": self.ranking.export()}

    @classmethod
    def rebuild(cls, saved: Saved) -> Self:
        parts = parts_of(saved, "policies")
        rows = {part.value("name", str): PolicyValue.rebuild(part) for part in parts}
        subject, ranking = Subject.rebuild(saved), Ranking.rebuild(saved.part("ranking"))
        if not set(ranking.names) <= set(rows):
            raise saved.error("ranking", "names a policy that the file does not hold")
        if subject.baseline not in (None, *rows):
            raise saved.error("baseline", "names a policy that the file does not hold")
        return cls(subject, rows, ranking)
