"""What ATD does when η is left out. No one constant suits a rare state and a common one.

Each feature's step shrinks with its own visits. At pauses, which fall on fixed step counts, all
the weights move together to where the TD errors so far sum to zero, and join a running average.
The level of the values is the slowest thing for TD to learn, and the average removes its noise.
"""

import math
from typing import TypeVar

import numpy as np

from sketch_pe.agents.engine.lazy import Lazy, Row, column_of, trace_size
from sketch_pe.agents.engine.rules import Transition
from sketch_pe.agents.engine.system import level
from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.numerics.dense import weighted_sum
from sketch_pe.core.numerics.jit import in_place
from sketch_pe.core.numerics.simd import aligned_zeros
from sketch_pe.core.state import Saved, State

# Feature j's step is FIRST_STEP·(1 + n/STEADY_VISITS)^−¾/‖x‖², with n = Σ x_j²/‖x‖².
FIRST_STEP, STEADY_VISITS = 0.5, 12
# Gaps between pauses double up to the second of these, and later are a share of the steps so far.
# A pause passes over all the features, so they also grow with those.
FIRST_GAP, EARLY_GAP, GAP_A_STEP, GAP_A_FEATURE = 16, 256, 1 / 48, 1 / 64
# With a half-life, the counts and sums fade, and the average does so this many times as fast.
AVERAGE_FADING = 4

# Rows of `StepSchedule.vectors`: n, each step over FIRST_STEP, Aᵀ1, the average, Σ|x′| over the
# ends of episodes, and room for a dense row.
VECTORS = ("visits", "shares", "column_sums", "average", "ends")
VISITS, SHARES, COLUMN_SUMS, AVERAGE, ENDS, SPARE = range(6)
# Entries of `StepSchedule.sums`: 1ᵀe, 1ᵀb, and the largest (1ᵀe)(1ᵀx).
SUMS = ("trace_sum", "target_sum", "peak_term")
TRACE_SUM, TARGET_SUM, PEAK_TERM = range(3)
UNSCHEDULED: tuple[Matrix, Vector] = (np.zeros((0, 0)), np.zeros(0))

Value = TypeVar("Value", float, Vector)


@in_place
def scheduled(step: Transition, vectors: Matrix, sums: Vector) -> Row:
    """Count the step, and return x with each feature scaled by its share. A sparse x is reused."""
    values, columns, start, stop = step.x
    scaled = vectors[SPARE].view(values.dtype) if columns is None else values
    total, unit = 0.0, step.rho * step.alpha / FIRST_STEP
    for entry in range(np.uint64(start), np.uint64(stop)):
        j, value = column_of(columns, entry), values[entry]
        vectors[VISITS, j] += unit * value * value
        scaled[entry] = vectors[SHARES, j] * value
        total += value
    trace = sums[TRACE_SUM] = step.rho * (step.c * step.lambda_ * sums[TRACE_SUM] + total)
    sums[TARGET_SUM] += trace * step.reward
    sums[PEAK_TERM] = max(sums[PEAK_TERM], abs(trace * total))
    changes, changed, first, last = step.d
    for entry in range(np.uint64(first), np.uint64(last)):
        vectors[COLUMN_SUMS, column_of(changed, entry)] += trace * changes[entry]
    if step.discount == 0:
        reached, where, first, last = step.x_next
        for entry in range(np.uint64(first), np.uint64(last)):
            vectors[ENDS, column_of(where, entry)] += abs(reached[entry])
    return scaled, columns, start, stop


@in_place
def damping(step: Transition, e: Lazy) -> float:
    """Where a state repeats its trace piles up, and a whole step along it would overshoot."""
    return 1 + step.alpha * trace_size(e) * step.size


class StepSchedule:
    def __init__(self, n_features: int, width: int, half_life: float = math.inf) -> None:
        self.half_life = half_life
        self.n_features, self.vectors, self.sums = n_features, aligned_zeros(6, width), np.zeros(3)
        self.vectors[SHARES] = 1.0
        self.steps = self._last_pause = 0
        self._next_pause = self._gap()

    def _gap(self) -> int:
        early = min(max(self._last_pause, FIRST_GAP), EARLY_GAP)
        longest = max(self.half_life / AVERAGE_FADING / 2, FIRST_GAP)
        gap = min(max(early, GAP_A_STEP * self._last_pause), longest)
        return int(max(gap, GAP_A_FEATURE * self.n_features))

    @property
    def until_pause(self) -> int:
        return self._next_pause - self.steps

    @property
    def average(self) -> Vector:
        return self.vectors[AVERAGE, : self.n_features]

    @property
    def target(self) -> Vector:
        """A view of 1ᵀb."""
        return self.sums[TARGET_SUM, ...]

    def _kept(self, steps: Value) -> Value:
        """What fading has left of the last pause's sums by then."""
        kept: Value = 2.0 ** ((self._last_pause - steps) / self.half_life)
        return kept

    def share(self, steps: Value) -> Value:
        """The part of the average then from before the last pause. Step t counts for t."""
        return (self._last_pause / steps) ** 2 * self._kept(steps) ** AVERAGE_FADING

    def mixed(self, average: Value, latest: Value) -> Value:
        """The average with the steps since the last pause in it."""
        share = self.share(max(self.steps, 1))
        return share * average + (1 - share) * latest

    def pause(self, weights: Vector, guessed: bool) -> None:
        """Take in the latest weights, and level them in place. `guessed` ones began as given."""
        average = self.average
        # As `mixed`, in place: with many signals a new array costs more than the arithmetic.
        average -= weights
        average *= self.share(self.steps)
        average += weights
        self._level(average, guessed)
        self._level(weights, guessed)
        if (kept := self._kept(self.steps)) < 1:
            self.vectors[[VISITS, COLUMN_SUMS]] *= kept
            self.target[...] *= kept
        roots = np.sqrt(1 + self.vectors[VISITS] / STEADY_VISITS)
        self.vectors[SHARES] = 1 / (roots * np.sqrt(roots))
        self._last_pause = self.steps
        self._next_pause = self.steps + self._gap()

    def _level(self, weights: Vector, guessed: bool) -> None:
        """A feature never visited gets the mean weight, or 0 if it was seen at an episode's end."""
        visits, _, sums, _, ends, _ = self.vectors[:, : self.n_features]
        if not guessed and (total := visits.sum()):
            weights[visits == 0] = weighted_sum(visits, weights) / total
        weights += level(
            self.target - weighted_sum(sums, weights), sums.sum(), self.sums[PEAK_TERM]
        )
        weights[(visits == 0) & (ends > 0)] = 0.0

    def export(self) -> State:
        vectors = dict(zip(VECTORS, self.vectors[:SPARE, : self.n_features], strict=True))
        sums = dict(zip(SUMS, self.sums.tolist(), strict=True))
        return vectors | sums | {"steps": self.steps, "last_pause": self._last_pause}

    def restore(self, saved: Saved) -> None:
        self._restore_sums(saved)
        self._last_pause = int(saved.number("last_pause", least=0))
        self.steps = int(saved.number("steps", least=self._last_pause))
        self._next_pause = self._last_pause + self._gap()
        if self.until_pause <= 0:
            raise saved.error("steps", "is past the next pause")

    def _restore_sums(self, saved: Saved) -> None:
        d = self.n_features
        self.vectors[:SPARE, :d] = [saved.array(name, (d,)) for name in VECTORS]
        self.sums[:] = [saved.number(name) for name in SUMS]


class SignalsSchedule(StepSchedule):
    """The same, with an average and a 1ᵀb for each signal."""

    def __init__(self, n_features: int, width: int, half_life: float, n_signals: int) -> None:
        super().__init__(n_features, width, half_life)
        self._averages, self._targets = np.zeros((n_features, n_signals)), np.zeros(n_signals)

    @property
    def average(self) -> Matrix:
        return self._averages

    @property
    def target(self) -> Vector:
        return self._targets

    def export(self) -> State:
        return super().export() | {"averages": self._averages, "target_sums": self._targets}

    def _restore_sums(self, saved: Saved) -> None:
        super()._restore_sums(saved)
        self._averages[:] = saved.array("averages", self._averages.shape)
        self._targets[:] = saved.array("target_sums", self._targets.shape)
