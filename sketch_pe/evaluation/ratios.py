"""What the importance ratios of some experience say about how far it can be trusted."""

import math

from scipy.linalg import norm

from sketch_pe.core.arrays import Vector
from sketch_pe.core.state import Saved, State

# An effective sample size is small below this many steps, or below this share of the steps.
FEW_STEPS, SMALL_SHARE = 100, 0.05
# ρ averages 1 if the behaviour tries all that the target does. Less than this is not chance.
LEAST_MEAN, STANDARD_ERRORS = 0.95, 4


class Ratios:
    """Σρ and √Σρ² over the steps that had a ratio. On every other step ρ = 1."""

    def __init__(self) -> None:
        self._steps: float = 0
        self._sum, self._norm = 0.0, 0.0

    def note(self, rho: Vector) -> None:
        self._steps += len(rho)
        self._sum += float(rho.sum())
        # A norm stays finite where a sum of squares would not.
        self._norm = math.hypot(self._norm, norm(rho))

    def merge(self, other: "Ratios") -> None:
        self._steps, self._sum = self._steps + other._steps, self._sum + other._sum
        self._norm = math.hypot(self._norm, other._norm)

    def thinned(self, share: float) -> "Ratios":
        """Those of this share of the steps, were they all alike."""
        fewer = Ratios()
        fewer._steps, fewer._sum = share * self._steps, share * self._sum
        fewer._norm = math.sqrt(share) * self._norm
        return fewer

    def effective_size(self, steps: float) -> float:
        """Kish's (Σρ)²/Σρ², over all `steps` steps."""
        plain = max(steps - self._steps, 0)
        if not self._sum:
            return float(plain)
        return min(((self._sum + plain) / math.hypot(self._norm, plain**0.5)) ** 2, float(steps))

    def problem(self, steps: float) -> str | None:
        if not self._steps:
            return None
        size = self.effective_size(steps)
        if size < max(FEW_STEPS, SMALL_SHARE * steps):
            return (
                f"The effective sample size is only {size:,.0f}, from {steps:,.0f} steps, so these "
                "values rest on little of the data. Use more steps, or a behaviour policy that is "
                "closer to the policy scored."
            )
        mean = self._sum / self._steps
        if mean * (1 + STANDARD_ERRORS * math.sqrt(1 / size - 1 / steps)) < LEAST_MEAN:
            return (
                f"The importance ratios average {mean:.2f}, not 1: about {1 - mean:.0%} of the "
                "policy's actions are ones that the data lacks, and these values leave them out. "
                "Use a behaviour policy that explores more."
            )
        return None

    def export(self) -> State | None:
        return {"steps": self._steps, "sum": self._sum, "norm": self._norm} if self._steps else None

    def restore(self, saved: Saved, steps: int) -> None:
        self._steps = saved.value("steps", int)
        if not 0 < self._steps <= steps:
            raise saved.error("steps", f"is out of range: {self._steps}")
        self._sum, self._norm = saved.number("sum", least=0), saved.number("norm", least=0)
        if not self._norm / 2 <= self._sum <= self._norm * self._steps:
            raise saved.error("sum", f"does not fit the norm {self._norm}: {self._sum}")
