"""What `compare` returns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from sketch_pe.core.checks import unit_interval, unknown_name
from sketch_pe.core.report import Interval, Record, Report, Reported, ends
from sketch_pe.core.state import Saved, State
from sketch_pe.evaluation.comparison import table
from sketch_pe.evaluation.comparison.ranking import Ranking, rank_means
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.oracle.truth import TrueValues

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NUMBERS = ("value", "monte_carlo", "seconds", "monte_carlo_seconds")
COUNTS = ("steps", "monte_carlo_steps", "matching_steps", "episodes")
INTERVALS = ("interval", "monte_carlo_interval")


@dataclass(frozen=True, eq=False)
class PolicyValue:
    """What one policy is worth from the start. What could not be had is None.

    Attributes:
        value: By the learned value function, or with episodic=True the episode return.
        interval: Its 95% interval.
        steps: The steps that it took, from the env or the log.
        monte_carlo: The plain mean of returns. A log has none.
        monte_carlo_interval: Its 95% interval, which includes the spread of the start states.
        monte_carlo_steps: The env steps that it took. With episodic=True they are the same steps.
        estimate: The value function, where one was learned. A saved file leaves it out.
        truth: The start states, and the rollouts' value of each. A saved file leaves it out.
        problem: Why a value is missing, or is not to be trusted.
        matching_steps: The steps that Monte Carlo would need for an interval as narrow as that of
            a learned `value`, with each rollout from a new start.
        episodes: With episodic=True, how many it finished.
        stopped: Whether early_stop ended its run.
        seconds: The time that `value` took, the env's included.
        monte_carlo_seconds: The same for `monte_carlo`.

    Example:
        >>> cliff, policies = gym.make("CliffWalking-v1"), {"up": lambda _: 0}
        >>> up = spe.compare(cliff, policies, episodic=True, horizon=5, steps=100)["up"]
        >>> up.value, up.episodes
        (-5.0, 20)
    """

    value: float | None = None
    interval: Interval | None = None
    steps: int | None = None
    monte_carlo: float | None = None
    monte_carlo_interval: Interval | None = None
    monte_carlo_steps: int | None = None
    estimate: Estimate | None = field(default=None, repr=False)
    truth: TrueValues | None = field(default=None, repr=False)
    problem: str | None = None
    matching_steps: int | None = None
    episodes: int | None = None
    stopped: bool = False
    seconds: float | None = field(default=None, repr=False)
    monte_carlo_seconds: float | None = field(default=None, repr=False)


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
        _ranking: Ranking | None = None,
        _mode: table.Mode = "discounted",
    ) -> None:
        self._results, self.gamma, self._title = results, gamma, title
        self._ranking, self._mode = _ranking or rank_means({}), _mode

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

    def _doubt(self, name: str, reason: str) -> None:
        """For a fault in the policy itself, which every method of valuing it shares."""
        if reason not in (known := self[name].problem or ""):
            self._results[name] = replace(self[name], problem=f"{reason} {known}".strip())
        self._ranking = self._ranking.doubting(name)

    def _records(self) -> list[Record]:
        names = self._ranking.names
        tied = [names[0], *self._ranking.tied_with(names[0])] if names else []
        return [
            {"policy": name, "value": each.value, **ends(each.interval), "steps": each.steps}
            | {"monte_carlo": each.monte_carlo, **ends(each.monte_carlo_interval, "monte_carlo_")}
            | {"monte_carlo_steps": each.monte_carlo_steps, "problem": each.problem}
            | {"matching_steps": each.matching_steps}
            | {"episodes": each.episodes, "stopped": each.stopped}
            | {"rank": names.index(name) + 1 if name in names else None}
            | {"may_be_best": name in tied}
            for name, each in self.items()
        ]

    def _report(self) -> Report:
        return table.report(self._title, self._mode, self._records(), self._ranking)

    def _panels(self) -> tuple[int, tuple[float, float]]:
        longest = max(map(len, self), default=0)
        n_panels, row = (3, 0.36) if self._mode == "episodic" else (2, 0.55)
        return n_panels, (4.0 + 0.08 * min(longest, 80) / n_panels, 1.9 + row * len(self))

    def _draw(self, panels: "list[Axes]") -> None:
        from sketch_pe.evaluation.comparison.plot import draw_comparison

        seconds = [(each.seconds, each.monte_carlo_seconds) for each in self.values()]
        draw_comparison(panels, self._mode, self._records(), seconds, self._ranking)

    def export(self) -> State:
        kept = (*NUMBERS, *COUNTS, *INTERVALS, "problem", "stopped")
        policies = [
            {"name": name} | {key: getattr(each, key) for key in kept}
            for name, each in self.items()
        ]
        about = {"title": self._title, "gamma": self.gamma, "mode": self._mode}
        return about | {"policies": policies, "ranking": self._ranking.export()}

    @classmethod
    def rebuild(cls, saved: Saved, features: Any = None) -> Self:
        rows = [Saved(dict(each), "policies.") for each in saved.value("policies", list)]
        results = {row.value("name", str): _policy_value(row) for row in rows}
        ranking, mode = Ranking.rebuild(saved.part("ranking")), saved.value("mode", str)
        if not set(ranking.names) <= set(results):
            raise saved.error("ranking", "names a policy that the file does not hold")
        if mode not in table.METHODS:
            raise saved.error("mode", f"is {mode!r}, which this release does not know")
        gamma = unit_interval("gamma", saved.value("gamma"))
        return cls(results, gamma, saved.value("title", str), ranking, mode)


def _policy_value(row: Saved) -> PolicyValue:
    fields: dict[str, Any] = {key: row.number(key) for key in NUMBERS if row.has(key)}
    fields |= {key: row.value(key, int) for key in COUNTS if row.has(key)}
    fields |= {key: row.interval(key) for key in INTERVALS if row.has(key)}
    problem = row.value("problem", (str, type(None)))
    return PolicyValue(**fields, problem=problem, stopped=row.value("stopped", bool))
