"""What policy iteration went through, and what `lspi` returns."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from sketch_pe.core.arrays import Vector
from sketch_pe.core.report import Record, Report, Reported
from sketch_pe.core.tables import figure
from sketch_pe.sources.policies.fitted import GreedyPolicy, LinearPolicy

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Status: TypeAlias = Literal["converged", "cycled", "stopped"]


class Iterations(NamedTuple):
    """The policy after each iteration, and why there were no more."""

    policies: list[Any]
    status: Status
    reason: str


def converged(policies: list[Any], how: str) -> Iterations:
    return Iterations(policies, "converged", f"Iteration {len(policies)} {how}.")


def capped(policies: list[Any], change: str) -> Iterations:
    reason = f"Reached max_iterations={len(policies)}, and the last iteration changed {change}."
    return Iterations(policies, "stopped", reason)


@dataclass(frozen=True, eq=False, repr=False)
class LSPIResult(Reported):
    """The outcome of `lspi`.

    Attributes:
        policy: The policy to use: a `GreedyPolicy`, or in LQR a `LinearPolicy`.
        status: "converged", "cycled" or "stopped".
        reason: Why the loop ended, as a sentence.
        policies: The policy after each iteration.
        returns: Each one's mean return over the test episodes, or NaN if it had none. In LQR, its
            exact discounted value at the start.
        steps: The steps that it learned from.
        rollout_steps: The steps of all test episodes.
        problem: None, or why not to trust it, as when the policy does not earn what Q predicts.

    Example:
        >>> result = spe.lspi(gym.make("sketch_pe/LQR-v0"), steps=2_000, seed=0)
        >>> result.status, result.policy is result.policies[-1]
        ('converged', True)
    """

    policy: GreedyPolicy | LinearPolicy
    status: Status
    reason: str
    policies: tuple[GreedyPolicy | LinearPolicy, ...] = field(repr=False)
    returns: Vector = field(repr=False)
    steps: int
    rollout_steps: int
    problem: str | None = None

    @property
    def iterations(self) -> int:
        """How many iterations gave a policy."""
        return len(self.policies)

    def saved_as(self) -> GreedyPolicy | LinearPolicy:
        return self.policy

    @property
    def _measure(self) -> str:
        return "Exact value" if isinstance(self.policy, LinearPolicy) else "Mean return"

    def _records(self) -> list[Record]:
        pairs = enumerate(zip(self.policies, self.returns.tolist(), strict=True), 1)
        return [
            {"iteration": index, "return": None if math.isnan(value) else value}
            | {"kept": policy is self.policy}
            for index, (policy, value) in pairs
        ]

    def _report(self) -> Report:
        rows = [
            [f"{index} (kept)" if policy is self.policy else str(index), figure(value)]
            for index, (policy, value) in enumerate(
                zip(self.policies, self.returns, strict=True), 1
            )
        ]
        problem = self.problem and f"Problem: {self.problem}"
        title = f"LSPI on {self.steps:,} steps"
        return Report(
            title,
            ["Iteration", self._measure],
            rows,
            [f"{self.status.capitalize()}. {self.reason}", problem],
        )

    def _draw(self, panels: "list[Axes]") -> None:
        panel = panels[0]
        (line,) = panel.plot(range(1, self.iterations + 1), self.returns, "o-", markersize=4)
        if self.policies:
            kept = self.policies.index(self.policy)
            ring: dict[str, Any] = {
                "markersize": 12,
                "markerfacecolor": "none",
                "color": line.get_color(),
            }
            panel.plot(kept + 1, self.returns[kept], "o", label="the policy returned", **ring)
            panel.legend(frameon=False)
        panel.set(xlabel="Iteration", ylabel=self._measure, ymargin=0.1)
        panel.set_xlim(0.5, max(self.iterations, 1) + 0.5)
        panel.locator_params(axis="x", integer=True, min_n_ticks=1)
