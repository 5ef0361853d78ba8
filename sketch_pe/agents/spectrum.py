"""Â⁺e after every step, without an SVD after every step.

Â⁺e = Âᵀf(ÂÂᵀ)e, where f inverts the eigenvalues above the cutoff and drops the rest. Applying f to
one vector needs no eigenvectors: reduce to tridiagonal form, diagonalise by implicit QL, and send
the vector through the reflections and rotations and back. The cutoff keeps the condition number of
what is inverted below 10⁴, so working with ÂÂᵀ costs no accuracy that matters.
"""

import math

import numpy as np

from sketch_pe.agents.incremental_svd import CUTOFF
from sketch_pe.agents.products import add_row, add_to_four_rows, dot, dot_four_rows
from sketch_pe.agents.simd import LANES
from sketch_pe.arrays import Matrix, Vector
from sketch_pe.jit import kernel

# Off-diagonal entries below this share of the matrix's trace count as zero.
TOLERANCE = 1e-14


@kernel
def pseudo_inverse_steps(
    coordinates: Matrix, right_gram: Matrix, square: Matrix, start: int, noise: Vector
) -> Matrix:
    """For each term t from `start` on, the c with Â⁺e_t = Rᵀc, where Â ends with term t.

    `square` is ÂÂᵀ in `coordinates`, before term `start`, and is advanced. Both are padded.
    """
    width, stop = square.shape[1], len(noise)
    result = np.zeros((stop - start, width))
    for t in range(start, stop):
        work = np.zeros((2, width))
        for term in range(t + 1):
            overlap = right_gram[t, term] * (0.5 if term == t else 1.0)
            add_row(work, 0, overlap, coordinates, term)
        for i in range(t + 1):
            add_row(square, i, coordinates[t, i], work, 0)
            add_row(square, i, work[0, i], coordinates, t)
        add_row(work, 1, 1.0, coordinates, t)
        _apply_filtered_inverse(square.copy(), t + 1, work, noise[t])
        for term in range(t + 1):
            result[t - start, term] = dot(coordinates, term, work, 1)
    return result


@kernel
def _apply_filtered_inverse(matrix: Matrix, n: int, work: Matrix, noise: float) -> None:
    """work[1] ← f(matrix)·work[1], where the matrix is n × n and is destroyed."""
    size = 0.0
    for i in range(n):
        size += matrix[i, i]
    reflectors = np.zeros(matrix.shape)
    diagonal, beside = _tridiagonalise(matrix, n, reflectors, 1 / size if size > 0 else 0.0)
    for i in range(n - 1, 1, -1):
        add_row(work, 1, -dot(reflectors, i, work, 1), reflectors, i)
    _filter_tridiagonal(diagonal, beside, work[1], noise, size)
    for i in range(2, n):
        add_row(work, 1, -dot(reflectors, i, work, 1), reflectors, i)


@kernel
def _tridiagonalise(
    matrix: Matrix, n: int, reflectors: Matrix, unit: float
) -> tuple[Vector, Vector]:
    """Householder's reduction of unit·matrix, last row first. Reflection i is I − vvᵀ."""
    diagonal, beside = np.zeros(n), np.zeros(n)
    image = np.zeros((1, matrix.shape[1]))
    for i in range(n - 1, 0, -1):
        diagonal[i], last = unit * matrix[i, i], unit * matrix[i, i - 1]
        length = 0.0
        for j in range(i):
            length += (unit * matrix[i, j]) ** 2
        if i == 1 or length < TOLERANCE**2:
            beside[i - 1] = last
            continue
        beside[i - 1] = -math.copysign(math.sqrt(length), last)
        scale = 1 / math.sqrt(length - last * beside[i - 1])
        for j in range(i):
            reflectors[i, j] = scale * unit * matrix[i, j]
        reflectors[i, i - 1] -= scale * beside[i - 1]
        _reflect_both_sides(matrix, reflectors, i, image)
    diagonal[0] = unit * matrix[0, 0]
    return diagonal, beside


@kernel
def _reflect_both_sides(matrix: Matrix, v: Matrix, i: int, image: Matrix) -> None:
    # Whole vectors overrun the i × i corner, into rows and columns that are no longer read.
    width = (i + LANES - 1) // LANES * LANES
    for j in range(0, width, 4):
        products = dot_four_rows(matrix, j, v, i, width)
        image[0, j], image[0, j + 1], image[0, j + 2], image[0, j + 3] = products
    add_row(image, 0, -0.5 * dot(v, i, image, 0), v, i)
    for j in range(0, width, 4):
        by_image = (-image[0, j], -image[0, j + 1], -image[0, j + 2], -image[0, j + 3])
        add_to_four_rows(matrix, j, by_image, v, i, width)
        add_to_four_rows(
            matrix, j, (-v[i, j], -v[i, j + 1], -v[i, j + 2], -v[i, j + 3]), image, 0, width
        )


@kernel
def _filter_tridiagonal(
    diagonal: Vector, beside: Vector, y: Vector, noise: float, size: float
) -> None:
    """y ← f(size·T)y by QL with Wilkinson's shift, keeping the rotations so as to undo them."""
    n = len(diagonal)
    rotations, planes = np.empty((4 * n * n + 64, 2)), np.empty(4 * n * n + 64, np.uint32)
    used = 0
    for low in range(n - 1):
        while abs(beside[low]) > TOLERANCE and used + n < len(planes):
            high = low + 1
            while abs(beside[high]) > TOLERANCE:
                high += 1
            gap = (diagonal[low + 1] - diagonal[low]) / (2 * beside[low])
            shift = diagonal[low] - beside[low] / (
                gap + math.copysign(math.sqrt(gap * gap + 1), gap)
            )
            lead, sin, cos, moved = diagonal[high] - shift, 1.0, 1.0, 0.0
            for i in range(high - 1, low - 1, -1):
                bulge, kept = sin * beside[i], cos * beside[i]
                radius = math.sqrt(bulge * bulge + lead * lead + 1e-300)
                beside[i + 1], sin, cos = radius, bulge / radius, lead / radius
                lead = diagonal[i + 1] - moved
                mixed = (diagonal[i] - lead) * sin + 2 * cos * kept
                moved = sin * mixed
                diagonal[i + 1], lead = lead + moved, cos * mixed - kept
                y[i], y[i + 1] = cos * y[i] - sin * y[i + 1], sin * y[i] + cos * y[i + 1]
                rotations[used, 0], rotations[used, 1], planes[used] = cos, sin, i
                used += 1
            diagonal[low] -= moved
            beside[low], beside[high] = lead, 0.0

    floor = max(CUTOFF**2 * size * diagonal.max(), noise)
    for i in range(n):
        y[i] = y[i] / (size * diagonal[i]) if size * diagonal[i] > floor else 0.0
    for index in range(used - 1, -1, -1):
        cos, sin, i = rotations[index, 0], rotations[index, 1], planes[index]
        y[i], y[i + 1] = cos * y[i] + sin * y[i + 1], cos * y[i + 1] - sin * y[i]
