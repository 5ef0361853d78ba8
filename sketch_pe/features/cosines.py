"""Features that are cosines of linear functions of the observation."""

import math
from functools import cached_property

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.checks import count
from sketch_pe.core.numerics.binding import Bound, bind, bindable, unbound
from sketch_pe.core.numerics.jit import kernel
from sketch_pe.core.spaces import Batch
from sketch_pe.core.state import Saved, State
from sketch_pe.features.base import Encoding, Features
from sketch_pe.features.inputs import SmoothInputs

# Taylor's series for sin(2πx)/x in x², and the polynomial of eight terms that is nearest to it for
# |x| ≤ ¼, highest power first. That is exact to rounding.
TAYLOR = [(-1) ** i * math.tau ** (2 * i + 1) / math.factorial(2 * i + 1) for i in range(12)]
NEAREST = Polynomial(TAYLOR).convert(kind=Chebyshev, domain=[0, 1 / 16]).truncate(8)
SINE = tuple(NEAREST.convert(kind=Polynomial).coef[::-1].tolist())
# With more inputs than this, BLAS finds the turns of a batch faster.
FEW_INPUTS = 4


class Cosines(Features):
    """amplitude · cos(2π((s − origin) · frequency + phase)) for each feature."""

    # No amplitude is above √2.
    value_range = (-1.5, 1.5)

    def _hold(self, origin: Vector, frequency: Matrix, phase: Vector, amplitude: Vector) -> None:
        self._origin, self._frequency = origin, frequency
        self._phase, self._amplitude = phase, amplitude
        self.n_features = len(phase)

    @cached_property
    def _inputs(self) -> SmoothInputs:
        return SmoothInputs(self.space, most_categories=0)

    def encode(self, observations: Batch) -> Matrix:
        at = self._inputs(observations)
        rows = np.empty((len(at), self.n_features))
        if 0 < len(self._origin) <= FEW_INPUTS:
            _fill_cosines(at, *self._waves, rows)
        else:
            np.matmul(at - self._origin, self._frequency, out=rows)
            _turns_to_cosines(rows, self._phase, self._amplitude)
        return rows

    def encoding(self, at: Matrix) -> Encoding | None:
        if self._inputs.is_category.any():
            return super().encoding(at)
        rows = np.zeros((len(at), self.n_features))
        return rows, bind(_fill_bound_cosines, (at, *self._waves, rows))

    @property
    def _waves(self) -> tuple[Vector, Matrix, Vector, Vector]:
        return self._origin, self._frequency, self._phase, self._amplitude

    def _state(self) -> State:
        return {
            "origin": self._origin,
            "frequency": self._frequency,
            "phase": self._phase,
            "amplitude": self._amplitude,
        }

    def _restore(self, saved: Saved) -> None:
        n, phase = len(self._inputs), saved.array("phase", (None,))
        d = count("The number of features", len(phase))
        origin, frequency = saved.array("origin", (n,)), saved.array("frequency", (n, d))
        self._hold(origin, frequency, phase, saved.array("amplitude", (d,)))


@kernel
def _turns_to_cosines(rows: Matrix, phase: Vector, amplitude: Vector) -> None:
    """In place, by a polynomial: that vectorises, which the C library's cosine does not."""
    for t in range(len(rows)):
        for i in range(len(phase)):
            turns = rows[t, i] + phase[i]
            x = 0.25 - abs(turns - np.rint(turns))
            square, total = x * x, SINE[0]
            for coefficient in SINE[1:]:
                total = total * square + coefficient
            rows[t, i] = amplitude[i] * x * total


@kernel
def _fill_cosines(
    at: Matrix, origin: Vector, frequency: Matrix, phase: Vector, amplitude: Vector, rows: Matrix
) -> None:
    """A row at a time, while it is in the first-level cache."""
    for t in range(len(at)):
        for j in range(len(origin)):
            offset = at[t, j] - origin[j]
            for i in range(len(phase)):
                rows[t, i] = offset * frequency[j, i] + (rows[t, i] if j else 0.0)
        _turns_to_cosines(rows[t : t + 1], phase, amplitude)


@bindable
def _fill_bound_cosines(bound: Bound) -> None:
    _fill_cosines(*unbound(bound))
