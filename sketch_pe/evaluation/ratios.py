"""What the importance ratios of some experience say about how far it can be trusted."""

import math

from scipy.linalg import norm

from sketch_pe.core.arrays import Vector
from sketch_pe.core.problems import Problem
from sketch_pe.core.state import Saved, State

# An effective sample size is small below this many steps, or below this share of the steps.
FEW_STEPS, SMALL_SHARE = 100, 0.05
# ρ averages 1 if the behaviour tries all that the target does. Less than this is not noise.
LEAST_MEAN, STANDARD_ERRORS = 0.95, 4


class Ratios:
    """Σρ and √Σρ² over the steps that had a ratio. On every other step ρ = 1."""

    def __init__(self) -> None:
        self.steps: float = 0
        self.sum, self.norm = 0.0, 0.0

    def note(self, rho: Vector) -> None:
        self.steps += len(rho)
        self.sum += float(rho.sum())
        # A norm stays finite where a sum of squares would not.
        self.norm = math.hypot(self.norm, norm(rho))

    def merge(self, other: "Ratios") -> None:
        self.steps, self.sum = self.steps + other.steps, self.sum + other.sum
        self.norm = math.hypot(self.norm, other.norm)

    def thinned(self, share: float) -> "Ratios":
        """Those of this share of the steps, were they all alike."""
        fewer = Ratios()
        fewer.steps, fewer.sum = share * self.steps, share * self.sum
        fewer.norm = math.sqrt(share) * self.norm
        return fewer

    def effective_size(self, steps: float) -> float:
        """Kish's (Σρ)²/Σρ², over all `steps` steps."""
        plain = max(steps - self.steps, 0)
        if not self.sum:
            return float(plain)
        return min(((self.sum + plain) / math.hypot(self.norm, plain**0.5)) ** 2, float(steps))

    def problem(self, steps: float) -> Problem | None:
        if not self.steps:
            return None
        size = self.effective_size(steps)
        if size < max(FEW_STEPS, SMALL_SHARE * steps):
            return Problem(
                "few_effective_steps",
                f"The effective sample size is only {size:,.0f}, from {steps:,.0f} steps, so these "
                "values rest on little of the data. Use more steps, or a behaviour policy that is "
                "closer to the policy scored.",
            )
        mean = self.sum / self.steps
        if mean * (1 + STANDARD_ERRORS * math.sqrt(1 / size - 1 / steps)) < LEAST_MEAN:
            return Problem(
                "missing_actions",
                f"The importance ratios average {mean:.2f}, not 1: about {1 - mean:.0%} of the "
                "policy's actions are ones that the data lacks, and these values leave them out. "
                "Use a behaviour policy that explores more.",
            )
        return None

    def export(self) -> State | None:
        return {"steps": self.steps, "sum": self.sum, "norm": self.norm} if self.steps else None

    def restore(self, saved: Saved, steps: int) -> None:
        self.steps = saved.value("steps", int)
        if not 0 < self.steps <= steps:
            raise saved.error("steps", f"is out of range: {self.steps}")
        self.sum, self.norm = saved.number("sum", least=0), saved.number("norm", least=0)
        if not self.norm / 2 <= self.sum <= self.norm * self.steps:
            raise saved.error("sum", f"does not fit the norm {self.norm}: {self.sum}")
