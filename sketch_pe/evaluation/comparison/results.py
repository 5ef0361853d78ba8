"""What `compare` returns."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from sketch_pe.core.checks import unit_interval, unknown_name
from sketch_pe.core.problems import joined
from sketch_pe.core.report import Record, Report, Reported, ends
from sketch_pe.core.state import Saved, State
from sketch_pe.core.types import FeaturesLike
from sketch_pe.evaluation.comparison import table
from sketch_pe.evaluation.comparison.ranking import Ranking
from sketch_pe.evaluation.comparison.scores import PolicyValue, Score

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Comparison(Reported, Mapping[str, PolicyValue]):
    """Each policy's `PolicyValue`, by name. Print it for a table.

    Attributes:
        gamma: The discount.

    Example:
        >>> cliff, policies = gym.make("CliffWalking-v1"), {"up": lambda _: 0, "off": lambda _: 1}
        >>> results = spe.compare(cliff, policies, episodic=True, horizon=5, steps=100)
        >>> results.best, results["off"].value
        ('up', -500.0)
    """

    def __init__(
        self,
        results: dict[str, PolicyValue],
        gamma: float,
        title: str,
        ranking: Ranking,
        mode: table.Mode,
    ) -> None:
        self._results, self.gamma, self._title = results, gamma, title
        self._ranking, self._mode = ranking, mode

    @classmethod
    def of(cls, scores: Mapping[str, Score], gamma: float, title: str, mode: table.Mode) -> Self:
        results = {
            name: replace(each.result, problem=joined(each.problems))
            for name, each in scores.items()
        }
        return cls(results, gamma, title, Ranking.of(scores), mode)

    def __getitem__(self, name: str) -> PolicyValue:
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    @property
    def best(self) -> str | None:
        """The name of the policy that did best, or None if none has a value.

        Others may be as good: the table names those that cannot be told apart from it.
        """
        return next(iter(self._ranking.names), None)

    def difference(self, b: str, a: str, /) -> tuple[float, float, float]:
        """How much better one policy is than another, from the same seeds or the same log.

        Where there are both learned values and rollouts, it comes from the rollouts.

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
        for name in b, a:
            if name not in self:
                raise unknown_name("policy", name, self)
            if name not in self._ranking.names:
                raise ValueError(f"{name!r} has no value to compare. {self[name].problem}")
        return self._ranking.difference(b, a)

    def _records(self) -> list[Record]:
        names = self._ranking.names
        return [
            {"policy": name, "value": each.value, **ends(each.interval), "steps": each.steps}
            | {"monte_carlo": each.monte_carlo, **ends(each.monte_carlo_interval, "monte_carlo_")}
            | {"monte_carlo_steps": each.monte_carlo_steps, "problem": each.problem}
            | {"matching_steps": each.matching_steps}
            | {"episodes": each.episodes, "stopped": each.stopped}
            | {"rank": names.index(name) + 1 if name in names else None}
            | {"may_be_best": self._ranking.may_be_best(name)}
            for name, each in self.items()
        ]

    def _report(self) -> Report:
        return table.report(self._title, self._mode, self, self._ranking)

    def _panels(self) -> tuple[int, tuple[float, float]]:
        longest = max(map(len, self), default=0)
        n_panels, row = (3, 0.36) if self._mode == "episodic" else (2, 0.55)
        return n_panels, (4.0 + 0.08 * min(longest, 80) / n_panels, 1.9 + row * len(self))

    def _draw(self, panels: "list[Axes]") -> None:
        from sketch_pe.evaluation.comparison.plot import draw_comparison

        draw_comparison(panels, self._mode, self, self._ranking)

    def export(self) -> State:
        policies = [{"name": name} | each.export() for name, each in self.items()]
        about = {"title": self._title, "gamma": self.gamma, "mode": self._mode}
        return about | {"policies": policies, "ranking": self._ranking.export()}

    @classmethod
    def rebuild(cls, saved: Saved, features: FeaturesLike | None = None) -> Self:
        rows = [Saved(dict(each), "policies.") for each in saved.value("policies", list)]
        results = {row.value("name", str): PolicyValue.rebuild(row) for row in rows}
        ranking, mode = Ranking.rebuild(saved.part("ranking")), saved.value("mode", str)
        if not set(ranking.names) <= set(results):
            raise saved.error("ranking", "names a policy that the file does not hold")
        if mode not in table.METHODS:
            raise saved.error("mode", f"is {mode!r}, which this release does not know")
        gamma = unit_interval("gamma", saved.value("gamma"))
        return cls(results, gamma, saved.value("title", str), ranking, mode)
