"""What policy iteration went through, and what `lspi` returns."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from sketch_pe.core.arrays import Vector
from sketch_pe.core.report import Record, Report, Reported, value_cells
from sketch_pe.core.tables import figure
from sketch_pe.sources.logs.policy import LogPolicy
from sketch_pe.sources.policies.fitted import GreedyPolicy, LinearPolicy

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Status: TypeAlias = Literal["converged", "cycled", "stopped"]
Found: TypeAlias = GreedyPolicy | LinearPolicy | LogPolicy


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
        policy: The policy to use: a `GreedyPolicy`, in LQR a `LinearPolicy`, and on a log a
            `LogPolicy`.
        status: "converged", "cycled" or "stopped".
        reason: Why the loop ended, as a sentence.
        policies: The policy after each iteration.
        returns: Each one's mean return over the test episodes, or NaN if it had none. In LQR, its
            exact discounted value at the start.
        steps: The steps that it learned from.
        rollout_steps: The steps of all test episodes.
        problem: None, or why not to trust it, as when the policy does not earn what Q predicts.
        gain: On a log, the policy's value less the logger's, and the ends of its 95% interval,
            from episodes that it did not learn from. None in an env.

    Example:
        >>> result = spe.lspi(gym.make("sketch_pe/LQR-v0"), steps=2_000, seed=0)
        >>> result.status, result.policy is result.policies[-1]
        ('converged', True)
    """

    policy: Found
    status: Status
    reason: str
    policies: tuple[Found, ...] = field(repr=False)
    returns: Vector = field(repr=False)
    steps: int
    rollout_steps: int
    problem: str | None = None
    gain: tuple[float, float, float] | None = None

    @property
    def iterations(self) -> int:
        """How many iterations gave a policy."""
        return len(self.policies)

    def saved_as(self) -> Found:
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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LogLSPIResult(LSPIResult):
    """No iteration has a return on a log, so this shows the gain."""

    gain: tuple[float, float, float]
    scored_steps: int
    minimise: bool

    def _records(self) -> list[Record]:
        return [dict(zip(("gain", "low", "high"), self.gain, strict=True))]

    def _report(self) -> Report:
        value, low, high = self.gain
        verdict = "These steps do not show that it is better than the logger."
        if (high < 0 if self.minimise else low > 0) and not self.problem:
            verdict = "It is better than the logger."
        return Report(
            f"LSPI on {self.steps:,} logged steps, scored on {self.scored_steps:,} others"
            + ", lower is better" * self.minimise,
            ["Gain over the logger", "95% interval"],
            [value_cells(value, (low, high))],
            [
                verdict,
                f"{self.status.capitalize()}. {self.reason}",
                self.problem and f"Problem: {self.problem}",
            ],
            n_text=0,
        )

    def _panels(self) -> tuple[int, tuple[float, float]]:
        return 1, (6.4, 2.0)

    def _draw(self, panels: "list[Axes]") -> None:
        (value, low, high), panel = self.gain, panels[0]
        panel.axvline(0, color="grey", linewidth=1)
        panel.plot([low, value, high], [0, 0, 0], "o-", markevery=[1])
        panel.set(xlabel="Gain over the logger, with its 95% interval", yticks=[])
