"""What `compare` returns."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sketch_pe.core.report import Interval
from sketch_pe.core.tables import figure, text_table
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.oracle.truth import TrueValues

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NEITHER, ROLLED_ENDS = (None, None), ("monte_carlo_low", "monte_carlo_high")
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

    Example:
        >>> up = spe.compare(gym.make("CliffWalking-v1"), {"up": lambda _: 0}, gamma=0, steps=99)
        >>> up["up"].monte_carlo
        -1.0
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
    """Each policy's `PolicyValue`, by name. Print it for a table.

    Attributes:
        gamma: The discount.

    Example:
        >>> up = spe.compare(gym.make("CliffWalking-v1"), {"up": lambda _: 0}, gamma=0, steps=99)
        >>> up.records()[0]["policy"]
        'up'
    """

    def __init__(self, results: dict[str, PolicyValue], gamma: float, title: str) -> None:
        self._results, self.gamma, self._title = results, gamma, title

    def __getitem__(self, name: str) -> PolicyValue:
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def records(self) -> list[dict[str, str | float | None]]:
        """One flat row for each policy.

        Returns:
            Dicts that a data frame, CSV or JSON takes as they are.
        """
        return [
            {"policy": name, "value": each.value}
            | dict(zip(["low", "high"], each.interval or NEITHER, strict=True))
            | {"steps": each.steps, "monte_carlo": each.monte_carlo}
            | dict(zip(ROLLED_ENDS, each.monte_carlo_interval or NEITHER, strict=True))
            | {"monte_carlo_steps": each.monte_carlo_steps, "problem": each.problem}
            for name, each in self.items()
        ]

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Draw the values, and the steps that they took.

        Args:
            path: A file to save the picture in.

        Returns:
            The matplotlib figure.
        """
        from sketch_pe.evaluation.comparison.plot import plot_comparison

        return plot_comparison(self._title, self.records(), path)

    def __repr__(self) -> str:
        rows = [_cells(record) for record in self.records()]
        filled = [column for column in zip(HEADINGS, *rows, strict=True) if any(column[1:])]
        headings, *shown = zip(*filled, strict=True)
        return f"{self._title}\n{text_table(headings, shown)}"


def _cells(record: dict[str, Any]) -> Iterator[str]:
    yield record["policy"]
    for key, prefix in ("value", ""), ("monte_carlo", "monte_carlo_"):
        low, high, steps = (record[prefix + each] for each in ("low", "high", "steps"))
        yield "none" if record[key] is None else figure(record[key], 4)
        yield "" if low is None else f"{figure(low, 4)} to {figure(high, 4)}"
        yield "" if steps is None else f"{steps:,}"
