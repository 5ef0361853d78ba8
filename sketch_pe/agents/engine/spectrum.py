"""Â⁺e after every step, without an SVD after every step.

Â⁺e = Âᵀf(ÂÂᵀ)e, where f inverts the eigenvalues above the cutoff and drops the rest. That needs no
eigenvectors: by Cauchy's formula, the mean of 1/(x − z) over the circle |z| = c is 1/x for x > c,
and 0 for x < c. After a reduction to tridiagonal form, each point of the circle costs O(k). The
cutoff keeps the condition number of what is inverted below 10⁴, so working with ÂÂᵀ costs no
accuracy that matters.
"""

import math

import numpy as np

from sketch_pe.agents.engine.incremental_svd import CUTOFF
from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.numerics.jit import inline, kernel
from sketch_pe.core.numerics.products import add_row, dot, dot_four_rows
from sketch_pe.core.numerics.simd import LANES, aligned_empty, fma, load, store, zeros

# Off-diagonal entries below this share of the matrix's trace count as zero.
TOLERANCE = 1e-14
# Shifts that one round of the search for the largest eigenvalue tries side by side.
SECTIONS = 32


def _half_circle() -> tuple[Vector, Vector, Vector]:
    """The trapezoid rule in u for a mean over θ = 2·arctan(exp(u + exp(u − 3))), good to 10⁻¹³.

    The nodes crowd geometrically toward θ = 0, where an eigenvalue may come close to the circle.
    """
    u, spacing = np.linspace(-31, 6.5, 128, retstep=True)
    stretch = np.exp(u - 3)
    sines = 1 / np.cosh(u + stretch)
    return -np.tanh(u + stretch), sines, spacing / np.pi * (1 + stretch) * sines


COSINES, SINES, WEIGHTS = _half_circle()


@kernel
def pseudo_inverse_steps(
    coordinates: Matrix, right_gram: Matrix, square: Matrix, start: int, noise: Vector
) -> Matrix:
    """For each term t from `start` on, the c with Â⁺e_t = Rᵀc, where Â ends with term t.

    `square` is ÂÂᵀ in `coordinates`, before term `start`, and is advanced. Both are padded.
    """
    width, stop = square.shape[1], len(noise)
    result = np.zeros((stop - start, width))
    work, copy, reflectors = (
        aligned_empty(2, width),
        aligned_empty(width, width),
        aligned_empty(width, width),
    )
    copy.fill(0)
    for t in range(start, stop):
        work.fill(0)
        for term in range(t + 1):
            overlap = right_gram[t, term] * (0.5 if term == t else 1.0)
            add_row(work, 0, overlap, coordinates, term)
        for i in range(t + 1):
            by_work, by_term = coordinates[t, i], work[0, i]
            for at in range(0, t + 1, LANES):
                row = fma(by_work, load(work, 0, at, 1), load(square, i, at, 1))
                row = fma(by_term, load(coordinates, t, at, 1), row)
                store(square, i, at, row)
                store(copy, i, at, row)
        add_row(work, 1, 1.0, coordinates, t)
        _apply_filtered_inverse(copy, reflectors, t + 1, work, noise[t])
        for term in range(t + 1):
            result[t - start, term] = dot(coordinates, term, work, 1)
    return result


@kernel
def _apply_filtered_inverse(
    matrix: Matrix, reflectors: Matrix, n: int, work: Matrix, noise: float
) -> None:
    """work[1] ← f(matrix)·work[1], where the matrix is n × n and is destroyed."""
    size = 0.0
    for i in range(n):
        size += matrix[i, i]
    if not size > noise:
        work[1] = 0.0
        return
    diagonal, beside = _tridiagonalise(matrix, n, reflectors, 1 / size)
    for i in range(n - 1, 1, -1):
        add_row(work, 1, -dot(reflectors, i, work, 1), reflectors, i)
    radius = max(CUTOFF**2 * _largest_eigenvalue(diagonal, beside), noise / size)
    _mean_resolvent(diagonal, beside, work[1], radius)
    work[1] /= size
    for i in range(2, n):
        add_row(work, 1, -dot(reflectors, i, work, 1), reflectors, i)


@kernel
def _tridiagonalise(
    matrix: Matrix, n: int, reflectors: Matrix, unit: float
) -> tuple[Vector, Vector]:
    """Householder's reduction of unit·matrix, last row first. Reflection i is I − vvᵀ."""
    diagonal, beside = np.zeros(n), np.zeros(n)
    image = aligned_empty(1, matrix.shape[1])
    image.fill(0)
    for i in range(n - 1, 0, -1):
        for at in range(0, matrix.shape[1], LANES):
            store(reflectors, i, at, zeros(1))
        diagonal[i], last = unit * matrix[i, i], unit * matrix[i, i - 1]
        length = 0.0
        row, reflector = matrix[i], reflectors[i]
        for j in range(i):
            length += (unit * row[j]) ** 2
        if i == 1 or length < TOLERANCE**2:
            beside[i - 1] = last
            continue
        beside[i - 1] = -math.copysign(math.sqrt(length), last)
        scale = 1 / math.sqrt(length - last * beside[i - 1])
        for j in range(i):
            reflector[j] = scale * unit * row[j]
        reflectors[i, i - 1] -= scale * beside[i - 1]
        _reflect_both_sides(matrix, reflectors, i, image)
    diagonal[0] = unit * matrix[0, 0]
    return diagonal, beside


@inline
def _reflect_both_sides(matrix: Matrix, v: Matrix, i: int, image: Matrix) -> None:
    # Whole vectors overrun the i × i corner, into rows and columns that are no longer read.
    width = (i + LANES - 1) // LANES * LANES
    for j in range(0, i, 4):
        products = dot_four_rows(matrix, j, v, i, width)
        image[0, j], image[0, j + 1], image[0, j + 2], image[0, j + 3] = products
    add_row(image, 0, -0.5 * dot(v, i, image, 0), v, i)
    for j in range(0, i, 4):
        by_v = (-image[0, j], -image[0, j + 1], -image[0, j + 2], -image[0, j + 3])
        by_image = (-v[i, j], -v[i, j + 1], -v[i, j + 2], -v[i, j + 3])
        for at in range(0, width, LANES):
            a, b = load(v, i, at, 1), load(image, 0, at, 1)
            for row in range(4):
                entries = fma(by_v[row], a, load(matrix, j + row, at, 1))
                store(matrix, j + row, at, fma(by_image[row], b, entries))


@kernel
def _largest_eigenvalue(diagonal: Vector, beside: Vector) -> float:
    """Narrow in on the least σ at which σI − T has no negative pivot. T's trace is at most 1."""
    low, step = 0.0, 1.0
    shifts, pivots, least = np.empty(SECTIONS), np.empty(SECTIONS), np.empty(SECTIONS)
    while step > TOLERANCE:
        step /= SECTIONS + 1
        for j in range(SECTIONS):
            shifts[j] = low + (j + 1) * step
            pivots[j] = least[j] = shifts[j] - diagonal[0]
        for i in range(1, len(diagonal)):
            entry, coupling = diagonal[i], beside[i - 1] ** 2
            for j in range(SECTIONS):
                pivots[j] = pivot = shifts[j] - entry - coupling / pivots[j]
                least[j] = pivot if pivot < least[j] else least[j]
        for j in range(SECTIONS):
            low += step * (least[j] <= 0)
    return low


@kernel
def _mean_resolvent(diagonal: Vector, beside: Vector, y: Vector, radius: float) -> None:
    """y ← the mean of (T − zI)⁻¹y over |z| = radius, eliminating for all the nodes z at once."""
    n, nodes = len(diagonal), len(WEIGHTS)
    # Row i + 1 has the inverse of pivot i, and entry i of the solution; real and imaginary parts.
    inverse_re, inverse_im = np.empty((n + 1, nodes)), np.empty((n + 1, nodes))
    re, im = np.empty((n + 1, nodes)), np.empty((n + 1, nodes))
    inverse_re[0] = inverse_im[0] = re[0] = im[0] = 0.0
    for i in range(n):
        link, entry, given = (beside[i - 1] if i else 0.0), diagonal[i], y[i]
        last_re, last_im, next_re, next_im = (
            inverse_re[i],
            inverse_im[i],
            inverse_re[i + 1],
            inverse_im[i + 1],
        )
        for j in range(nodes):
            a = entry - radius * COSINES[j] - link * link * last_re[j]
            b = radius * SINES[j] + link * link * last_im[j]
            scale = 1 / (a * a + b * b)
            next_re[j], next_im[j] = a * scale, b * scale
        before_re, before_im, now_re, now_im = re[i], im[i], re[i + 1], im[i + 1]
        for j in range(nodes):
            a, b = given - link * before_re[j], -link * before_im[j]
            now_re[j], now_im[j] = a * next_re[j] - b * next_im[j], a * next_im[j] + b * next_re[j]
    x_re, x_im = re[0], im[0]
    for i in range(n, 0, -1):
        link, mean = beside[i - 1], 0.0
        p, q, now_re, now_im = inverse_re[i], inverse_im[i], re[i], im[i]
        for j in range(nodes):
            a, b = link * x_re[j], link * x_im[j]
            x_re[j], x_im[j] = now_re[j] - a * p[j] + b * q[j], now_im[j] - a * q[j] - b * p[j]
            mean += WEIGHTS[j] * x_re[j]
        y[i - 1] = mean
