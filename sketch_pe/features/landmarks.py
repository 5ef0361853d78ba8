"""Kernel features fitted to the states that were seen (Williams and Seeger, 2001)."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas, cholesky, eigh, lapack
from scipy.spatial.distance import cdist

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.experience import picked
from sketch_pe.core.numerics.binding import Bound, bind, bindable, unbound
from sketch_pe.core.numerics.jit import kernel
from sketch_pe.core.seeds import generator
from sketch_pe.core.spaces import Batch, Space
from sketch_pe.core.state import Saved, State
from sketch_pe.features.base import Encoding, Features
from sketch_pe.features.inputs import SmoothInputs, tamed

# Scales, centres and gradients come from this many of the sample's states.
CANDIDATES = 4096
MAX_DIRECTIONS = 192
# No reading counts for more than this many standard deviations.
MAX_DEVIATIONS = 6.0
JITTER = 1e-6
# The least scale of a direction, beside the largest: a value that seemed flat along it may not be.
LEAST_SCALE = 0.02
AXIS_SHARE = 0.4
PANEL = 96
# A centre is moved by between these shares of its distance to the nearest, so that none meet.
DISPLACEMENTS, NEIGHBOURS = (0.15, 0.4), 8


class Landmarks(Features):
    """A constant, then K^(−½)k(s) for the Matérn kernel k(r) = (1 + r)exp(−r): dense rows.

    k(s) holds the kernel between s and each centre, and K that among the centres. The distance r
    is taken after standardising, bounding each reading, and a linear map, the metric.
    """

    kind = "landmarks"

    def __init__(
        self,
        space: Space,
        mean: Vector,
        scale: Vector,
        metric: Matrix,
        centres: Matrix,
        constant: float,
    ) -> None:
        self.space, self._inputs = space, SmoothInputs(space)
        # In rows, as `load` returns them: BLAS may round a product differently for each layout.
        metric, centres = np.ascontiguousarray(metric), np.ascontiguousarray(centres)
        self._mean, self._scale, self._metric = mean, scale, metric
        self._centres, self._constant, self.n_features = centres, constant, 1 + len(centres)
        distances = cdist(centres, centres)
        gram = (1 + distances) * np.exp(-distances) + JITTER * np.eye(len(centres))
        # Lower triangular, with the constant as its first row and column.
        self._whitening = np.zeros((self.n_features, self.n_features), order="F")
        self._whitening[0, 0] = constant
        self._whitening[1:, 1:] = lapack.dtrtri(cholesky(gram, lower=True), lower=True)[0]

    def standardised(self, observations: Batch) -> Matrix:
        return _bounded((self._inputs(observations) - self._mean) * self._scale)

    def _squared_distances(self, at: Matrix) -> Matrix:
        """With a spare first column, for the constant."""
        left = np.column_stack([-2 * at, np.vecdot(at, at), np.ones(len(at))])
        centres = self._centres
        right = np.column_stack([centres, np.ones(len(centres)), np.vecdot(centres, centres)])
        return np.asarray(left @ np.vstack([np.zeros(right.shape[1]), right]).T)

    def squared_distances(self, observations: Batch) -> Matrix:
        """From each observation to each centre."""
        return self._squared_distances(self.standardised(observations) @ self._metric)[:, 1:]

    def encode(self, observations: Batch) -> Matrix:
        rows = self._squared_distances(self.standardised(observations) @ self._metric)
        _matern(rows, rows)
        whitened = blas.dtrmm(1.0, self._whitening, rows.T, lower=True, overwrite_b=True)
        return np.asarray(whitened).T

    def encoding(self, at: Matrix) -> Encoding | None:
        if self._inputs.is_category.any():
            return super().encoding(at)
        rows, centres = (
            np.zeros((len(at), self.n_features)),
            np.pad(self._centres, [(1, 0), (0, 0)]),
        )
        held = self._metric, centres.T.copy(), np.ascontiguousarray(self._whitening)
        work = np.empty(centres.shape[1]), np.empty((1, self.n_features))
        return rows, bind(_fill_rows, (at, self._mean, self._scale, *held, *work, rows))

    def encode_roughly(self, observations: Batch) -> NDArray[np.float32]:
        """In single precision: twice as fast, and good to about 1e-4."""
        squares = self._squared_distances(self.standardised(observations) @ self._metric)
        rows, whitening = np.empty(squares.shape, np.float32), self._whitening.astype(np.float32)
        _matern(squares, rows)
        # The triangle by panels, from the last: SciPy's strmm would hold the GIL.
        for end in range(self.n_features, 0, -PANEL):
            panel = slice(max(end - PANEL, 0), end)
            rows[:, panel] = rows[:, :end] @ whitening[panel, :end].T
        return rows

    def gradients(self, observations: Batch, weights: Vector) -> Matrix:
        """Of the value that `weights` give, with respect to each standardised observation."""
        at = self.standardised(observations) @ self._metric
        distances = np.sqrt(np.maximum(self._squared_distances(at)[:, 1:], 0))
        slopes = np.exp(-distances) * (weights @ self._whitening)[1:]
        return np.asarray(
            (slopes @ self._centres - slopes.sum(axis=1)[:, None] * at) @ self._metric.T
        )

    def _state(self) -> State:
        names = ("mean", "scale", "metric", "centres", "constant")
        return {name: getattr(self, f"_{name}") for name in names}

    def _restore(self, saved: Saved) -> None:
        n = len(SmoothInputs(self.space))
        metric = saved.array("metric", (n, None))
        centres = saved.array("centres", (None, metric.shape[1]))
        if not 0 < len(centres) <= CANDIDATES:
            raise saved.error("centres", f"has {len(centres):,} rows")
        scaling = saved.array("mean", (n,)), saved.array("scale", (n,))
        Landmarks.__init__(self, self.space, *scaling, metric, centres, saved.number("constant"))


class LandmarkSample:
    """Some states that were seen, from which to make `Landmarks` of any size and metric."""

    def __init__(self, space: Space, observations: Batch, seed: int | None) -> None:
        rng, read = generator(seed, "landmarks"), SmoothInputs(space)
        order = rng.permutation(len(observations))
        self._observations = picked(observations, order[:CANDIDATES])
        self._space, self._seed, inputs = space, seed, read(self._observations)
        clipped, width = tamed(inputs)
        # The floor keeps an input that is seldom on, such as a pixel, from drowning the others.
        deviation = width * np.maximum((clipped / np.where(width > 0, width, 1)).std(axis=0), 0.25)
        self._mean, self._scale = clipped.mean(axis=0), 1 / np.where(width > 0, deviation, np.inf)
        self._points = self._candidates = _bounded((inputs - self._mean) * self._scale)
        probe = rng.normal(size=len(read)) * self._scale
        if len(order) > CANDIDATES > 2 * len(np.unique(np.vecdot(inputs, probe))):
            # States recur, so the sample is likely to miss the rare ones.
            blocks = np.array_split(order, -(-len(order) // CANDIDATES))
            keys = np.hstack([np.vecdot(read(picked(observations, at)), probe) for at in blocks])
            distinct = order[np.sort(np.unique(keys, return_index=True)[1])[:CANDIDATES]]
            inputs = read(picked(observations, distinct))
            self._candidates = _bounded((inputs - self._mean) * self._scale)
        self.n_distinct = len(np.unique(np.vecdot(inputs, probe)))
        self.even_metric = _principal_directions(self._candidates)

    def metric_along(self, features: Landmarks, weights: Vector, power: float) -> Matrix:
        """Long in the directions in which a value changes fast (Radhakrishnan et al., 2024).

        `weights` may have a column for each of several values.
        """
        columns = np.atleast_2d(weights.T)
        gradients = np.vstack([features.gradients(self._observations, each) for each in columns])
        slopes, even = gradients @ self.even_metric, self.even_metric
        # Partly along the inputs' own axes, which are often the directions that matter.
        by_axis = even.T * np.square(gradients).sum(axis=0) @ even
        energy, directions = eigh((1 - AXIS_SHARE) * slopes.T @ slopes + AXIS_SHARE * by_axis)
        scales = (np.maximum(energy, 0) / max(energy[-1], 1e-300)) ** power
        return np.asarray(self.even_metric @ directions * np.maximum(scales, LEAST_SCALE))

    def features(
        self,
        n_centres: int,
        metric: Matrix | None = None,
        length_scale: float = 1.0,
        constant: float = 1.0,
    ) -> Landmarks:
        """At a `length_scale` of 1, two random states are about √3 apart."""
        metric = self.even_metric if metric is None else metric
        spread = math.sqrt(2 * (self._points @ metric).var(axis=0).sum()) or 1.0
        metric = metric * (math.sqrt(3) / (spread * length_scale))
        at = self._candidates @ metric
        chosen = _spread_out(at, generator(self._seed, "centres").random(n_centres))
        # Only the states themselves tell which were chosen, so no seed can undo this.
        centres = _displaced(at[chosen], np.random.default_rng(chosen))
        return Landmarks(self._space, self._mean, self._scale, metric, centres, constant)


def _displaced(centres: Matrix, rng: np.random.Generator) -> Matrix:
    """Each is moved among its neighbours, so that a saved map holds no state that was seen."""
    if len(centres) < 2:
        return centres
    distances = cdist(centres, centres)
    near = np.argsort(distances.round(9), axis=1, kind="stable")[:, 1 : 1 + NEIGHBOURS]
    moves = sum(rng.normal(size=(len(centres), 1)) * (centres[at] - centres) for at in near.T)
    lengths = (
        rng.uniform(*DISPLACEMENTS, len(centres)) * distances[np.arange(len(near)), near[:, 0]]
    )
    return np.asarray(centres + moves * (lengths / np.linalg.norm(moves, axis=1))[:, None])


def _bounded(readings: Matrix) -> Matrix:
    readings = np.clip(readings, -1e100, 1e100)
    return np.asarray(readings / np.sqrt(1 + np.square(readings / MAX_DEVIATIONS)))


def _principal_directions(at: Matrix) -> Matrix:
    """Orthonormal columns that span the points, or as much of them as MAX_DIRECTIONS can."""
    centred = at - at.mean(axis=0)
    if at.shape[1] > len(at):
        return np.asarray(np.linalg.svd(centred, full_matrices=False)[2][:MAX_DIRECTIONS].T)
    energy, directions = eigh(centred.T @ centred)
    kept = np.clip((energy > 1e-10 * energy[-1]).sum(), 1, MAX_DIRECTIONS)
    return np.asarray(directions[:, -kept:])


@kernel
def _spread_out(at: Matrix, draws: Vector) -> NDArray[np.int64]:
    """Points drawn one by one, each in proportion to its distance from those before it."""
    chosen, distances = np.zeros(len(draws), np.int64), np.full(len(at), np.inf)
    for count in range(1, len(draws)):
        last, total = at[chosen[count - 1]], 0.0
        for i in range(len(at)):
            square = 0.0
            for j in range(len(last)):
                square += (at[i, j] - last[j]) ** 2
            distances[i] = min(distances[i], math.sqrt(square) if square > 1e-12 else 0.0)
            total += distances[i]
        if total == 0:
            return chosen[:count]
        index, left = 0, draws[count] * total - distances[0]
        while left >= 0 and index < len(at) - 1:
            index += 1
            left -= distances[index]
        chosen[count] = index
    return chosen


@kernel
def _matern(squares: Matrix, rows: Matrix | NDArray[np.float32]) -> None:
    """exp(−r) is taken as a power of a short series: that vectorises, and libm's exp does not."""
    flat, out = squares.reshape(-1), rows.reshape(-1)
    for i in range(len(flat)):
        square = flat[i] if flat[i] > 0 else 0.0
        r = math.sqrt(square if square < 900 else 900.0)
        x = r / 256
        decay = 1 - x * (1 - x * (1 / 2 - x * (1 / 6 - x * (1 / 24 - x * (1 / 120)))))
        for _ in range(8):
            decay *= decay
        out[i] = (1 + r) * decay


@bindable
def _fill_rows(bound: Bound) -> None:
    """As `Landmarks.encode`, a point at a time. `centres` has a spare first column."""
    at, mean, scale, metric, centres, whitening, mapped, kernels, rows = unbound(bound)
    for t in range(len(at)):
        mapped[:], kernels[:] = 0.0, 0.0
        for i in range(len(mean)):
            reading = min(max((at[t, i] - mean[i]) * scale[i], -1e100), 1e100)
            reading /= math.sqrt(1 + (reading / MAX_DEVIATIONS) ** 2)
            for j in range(len(mapped)):
                mapped[j] += reading * metric[i, j]
        for j in range(len(mapped)):
            coordinate = mapped[j]
            for i in range(centres.shape[1]):
                kernels[0, i] += (coordinate - centres[j, i]) ** 2
        kernels[0, 0] = 0.0
        _matern(kernels, kernels)
        for i in range(len(whitening)):
            total = 0.0
            # Whole vectors are faster, and the triangle has zeros beyond its edge.
            for j in range(min(i + 32 - i % 32, len(whitening))):
                total += whitening[i, j] * kernels[0, j]
            rows[t, i] = total
