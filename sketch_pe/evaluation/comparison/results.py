"""What `compare` returns."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.oracle.truth import TrueValues

Interval = tuple[float, float]

HEADINGS = ("Policy", "Sketched", "95% interval", "Steps", "Monte Carlo", "95% interval", "Steps")


@dataclass(frozen=True, eq=False)
class PolicyValue:
    """One policy's mean value over the shared start states. What could not be had is None.

    Attributes:
        value: By the sketched estimate, which learned from `steps` env steps.
        interval: Its 95% interval, from agent="auto" only. It leaves out the features' bias.
        monte_carlo: By rollouts, which took `monte_carlo_steps` env steps.
        monte_carlo_interval: Its 95% interval, for these start states.
        estimate: The value function, for other states that the policy visits.
        truth: The start states, and the rollouts' value of each.
        problem: Why a value is missing, or is not to be trusted.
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


class Comparison(Mapping[str, PolicyValue]):
    """Each policy's `PolicyValue`, by name. Print it for a table."""

    def __init__(self, results: dict[str, PolicyValue], gamma: float, title: str) -> None:
        self._results, self.gamma, self._title = results, gamma, title

    def __getitem__(self, name: str) -> PolicyValue:
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def records(self) -> list[dict[str, Any]]:
        """One flat row for each policy, as a data frame, CSV or JSON takes them."""
        return [
            {"policy": name, "value": each.value}
            | _ends("", each.interval)
            | {"steps": each.steps, "monte_carlo": each.monte_carlo}
            | _ends("monte_carlo_", each.monte_carlo_interval)
            | {"monte_carlo_steps": each.monte_carlo_steps, "problem": each.problem}
            for name, each in self.items()
        ]

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """A matplotlib figure of the values and the steps that they took. A path saves it."""
        from sketch_pe.core.plotting import save_figure
        from sketch_pe.evaluation.comparison.plot import plot_comparison

        figure = plot_comparison(self._title, self.records())
        if path is not None:
            save_figure(figure, path)
        return figure

    def __repr__(self) -> str:
        rows = [HEADINGS, *(_cells(name, each) for name, each in self.items())]
        columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
        widths = [max(map(len, column)) for column in columns]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in zip(*columns, strict=True)
        ]
        return "\n".join([self._title, *lines])


def _ends(prefix: str, interval: Interval | None) -> dict[str, float | None]:
    low, high = interval or (None, None)
    return {f"{prefix}low": low, f"{prefix}high": high}


def _cells(name: str, result: PolicyValue) -> tuple[str, ...]:
    return (
        name if name.isprintable() else repr(name),
        *_method_cells(result.value, result.interval, result.steps),
        *_method_cells(result.monte_carlo, result.monte_carlo_interval, result.monte_carlo_steps),
    )


def _method_cells(value: float | None, interval: Interval | None, steps: int | None) -> list[str]:
    if value is None:
        return ["none", "", ""]
    return [_number(value), " to ".join(map(_number, interval or ())), f"{steps:,}"]


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:#.4g}"
