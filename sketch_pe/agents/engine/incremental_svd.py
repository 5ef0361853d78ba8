"""A rank-k approximation of A = Σ e dᵀ, by Brand's incremental SVD with lazy truncation.

Steps are kept exactly until there are 2k terms, and then Â is cut to its k largest singular
triplets. Â is held as LᵀR, with one row of L and of R for each term. A step only appends e and d
as they are: the Cholesky factor C of LLᵀ gives their coordinates in an orthonormal basis that is
never formed. In those coordinates ÂÂᵀ is the small matrix CᵀRRᵀC. Both Gram matrices are
recomputed after each cut, so there is no orthogonality to lose.
"""

import numpy as np
from scipy.linalg import cholesky, eigh, solve_triangular

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.checks import DivergenceError, count, require_memory
from sketch_pe.core.state import Saved, State

# The pseudo-inverse leaves out singular values below this share of the largest.
CUTOFF = 0.01
# Each row of L gets a direction of its own, this long beside itself, squared. That keeps the
# Cholesky factor defined when rows depend on each other.
JITTER = 1e-12


class IncrementalSVD:
    def __init__(self, n_features: int, k: int, owner: str) -> None:
        self.k = k = count("k", k)
        require_memory(
            8 * (7 * k * n_features + 40 * k * k),
            f"{owner} with {n_features:,} features and k = {k:,}",
            "Use a smaller k, fewer features, or atd-l.",
        )
        self.width = 0
        self._rows = np.zeros((2, 2 * k, n_features))
        self._grams = np.zeros((2, 2 * k, 2 * k))

    @property
    def room(self) -> int:
        return 2 * self.k - self.width

    @property
    def left(self) -> Matrix:
        return self._rows[0, : self.width]

    @property
    def right(self) -> Matrix:
        return self._rows[1, : self.width]

    @property
    def right_gram(self) -> Matrix:
        return self._grams[1, : self.width, : self.width]

    def append(self, left: Matrix, right: Matrix) -> None:
        """Add leftᵀ·right, of at most `room` rows. The caller cuts when there is no room left."""
        old, new = self.width, self.width + len(left)
        for rows, gram, added in zip(self._rows, self._grams, (left, right), strict=True):
            rows[old:new] = added[:, : rows.shape[1]]
            gram[old:new, :old] = rows[old:new] @ rows[:old].T
            gram[:old, old:new] = gram[old:new, :old].T
            gram[old:new, old:new] = rows[old:new] @ rows[old:new].T
        self.width = new

    def coordinates(self) -> Matrix:
        """C: each row of L in the orthonormal basis that the rows up to it span."""
        gram = self._grams[0, : self.width, : self.width]
        if not np.isfinite(self._grams).all():
            raise DivergenceError(
                "The SVD overflowed. Use a smaller lambda_, or rescale the features."
            )
        jittered = gram + np.diag(JITTER * gram.diagonal() + 1e-280)
        return np.ascontiguousarray(cholesky(jittered, lower=True, check_finite=False))

    def triplets(self, limit: int | None = None) -> tuple[Matrix, Vector, Matrix]:
        """P, s and Q, largest first, where U = LᵀP and V·diag(s) = RᵀQ."""
        coordinates = self.coordinates()
        squares, vectors = eigh(
            coordinates.T @ self.right_gram @ coordinates, driver="evd", check_finite=False
        )
        squares, vectors = squares[::-1][:limit], vectors[:, ::-1][:, :limit]
        left = solve_triangular(coordinates, vectors, lower=True, trans="T", check_finite=False)
        return left, np.sqrt(np.maximum(squares, 0)), coordinates @ vectors

    def noise(self) -> Vector:
        """After each term, the squared singular value that the jitter alone could account for."""
        left, right = (gram.diagonal()[: self.width] for gram in self._grams)
        return np.cumsum(10 * JITTER * left * right) + 1e-200

    def solve(self, triplets: tuple[Matrix, Vector, Matrix], vector: Vector) -> Vector:
        """The c with Â⁺·vector = Rᵀc."""
        left, values, right = triplets
        kept = (values > CUTOFF * values[:1]) & (values**2 > self.noise()[-1:])
        return right[:, kept] @ (self.left @ vector @ left[:, kept] / values[kept] ** 2)

    def cut(self, triplets: tuple[Matrix, Vector, Matrix]) -> None:
        left, right = triplets[0].T @ self.left, triplets[2].T @ self.right
        self.width = 0
        self.append(left, right)

    def export(self) -> State:
        return {"left": self.left, "right": self.right}

    def restore(self, saved: Saved) -> None:
        left = saved.array("left", (None, self._rows.shape[2]))
        if len(left) >= 2 * self.k:
            raise saved.error("left", f"has {len(left)} rows, too many for k = {self.k}")
        self.append(left, saved.array("right", left.shape))
