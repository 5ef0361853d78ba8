"""Noticing, from the experience alone, that an estimate cannot be right."""

from collections.abc import Callable

from sketch_pe.core.arrays import Vector
from sketch_pe.core.rows import Rows

NEVER_ENDS = (
    "No episode has terminated, and at gamma=1 a policy that never ends has no finite value "
    "(a time limit does not count as an end). Use a gamma below 1, or more steps."
)


class Observed:
    """The range of the rewards, whether an episode has ended, and some states to try values on."""

    def __init__(self) -> None:
        self.least, self.most, self.ended = 0.0, 0.0, False
        self._rows: Rows | None = None

    def note(self, least: float, most: float, ended: bool, rows: Rows) -> None:
        """Take in some steps: their extreme rewards, whether any terminated, and their features."""
        if least < self.least or most > self.most:
            self.least, self.most = min(self.least, least), max(self.most, most)
        self.ended = self.ended or ended
        if self._rows is None or 2 * rows.shape[0] > self._rows.shape[0]:
            self._rows = rows

    def merge(self, other: "Observed") -> None:
        if other._rows is not None:
            self.note(other.least, other.most, other.ended, other._rows)

    def never_ends(self, gamma: float) -> bool:
        return gamma == 1 and not self.ended and self.least < self.most

    def problem(self, values_of: Callable[[Rows], Vector], gamma: float, steps: int) -> str | None:
        if self.never_ends(gamma):
            return NEVER_ENDS
        if self._rows is None:
            return None
        horizon = steps if gamma == 1 else 1 / (1 - gamma)
        low, high = self.least * horizon, self.most * horizon
        values = values_of(self._rows)
        worst = values[abs(values - (low + high) / 2).argmax()]
        # "Far" is a whole range's width outside the range.
        if low == high or 2 * low - high <= worst <= 2 * high - low:
            return None
        return (
            f"An observed state is valued at {worst:.4g}, but the rewards seen allow only returns "
            f"from {low:.4g} to {high:.4g}. Do not trust these values: use more steps, a smaller "
            "step size (alpha, eta) or xi, or another agent."
        )
