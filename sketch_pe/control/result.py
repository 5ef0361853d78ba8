"""What policy iteration went through, and what `lspi` returns."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from sketch_pe.core.arrays import Vector
from sketch_pe.sources.policies.fitted import GreedyPolicy, LinearPolicy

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


@dataclass(frozen=True, eq=False)
class LSPIResult:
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
        iterations: How many iterations gave a policy.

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

    @property
    def iterations(self) -> int:
        return len(self.policies)

    def _saved_as(self) -> Any:
        return self.policy
