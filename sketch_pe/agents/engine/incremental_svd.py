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
from sketch_pe.core.checks import DivergenceError, count, require_memory, unit_interval
from sketch_pe.core.state import Saved, State

# By default the pseudo-inverse leaves out singular values below this share of the largest.
CUTOFF = 0.01
# Whatever the cutoff, squared singular values below this share of the largest are only rounding.
ROUNDING = 1e-14
# Each row of L gets a direction of its own, this long beside itself, squared. That keeps the
# Cholesky factor defined when rows depend on each other.
JITTER = 1e-12


class IncrementalSVD:
    def __init__(self, n_features: int, k: int, owner: str, cutoff: float = CUTOFF) -> None:
        self.k = k = count("k", k)
        self._cutoff = unit_interval("cutoff", cutoff)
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

    def _singular(self, coordinates: Matrix) -> tuple[Vector, Matrix]:
        """s², largest first, and U in the basis, for as many terms as `coordinates` has."""
        n = len(coordinates)
        square = coordinates.T @ self._grams[1, :n, :n] @ coordinates
        squares, vectors = eigh(square, driver="evd", overwrite_a=True, check_finite=False)
        limit = self.k if n == 2 * self.k else n  # The term that fills Â already sees it cut.
        return squares[::-1][:limit], vectors[:, ::-1][:, :limit]

    def _solve(self, coordinates: Matrix, vector: Vector) -> Vector:
        """The c with Â⁺·vector = Rᵀc, for a vector in the basis."""
        squares, vectors = self._singular(coordinates)
        left, right = (gram.diagonal()[: len(vector)] for gram in self._grams)
        noise = 10 * JITTER * left @ right + 1e-200  # What the jitter alone could account for.
        kept = (squares > max(self._cutoff**2, ROUNDING) * squares[:1]) & (squares > noise)
        return coordinates @ (vectors[:, kept] @ (vector @ vectors[:, kept] / squares[kept]))

    def solve(self, vector: Vector) -> Vector:
        """The c with Â⁺·vector = Rᵀc."""
        known = self.coordinates()
        inside = solve_triangular(known, self.left @ vector, lower=True, check_finite=False)
        return self._solve(known, inside)

    def solve_terms(self, start: int) -> Matrix:
        """For each term from `start` on, the c with Â⁺e = Rᵀc, where Â ends with that term."""
        known, solutions = self.coordinates(), np.zeros((self.width - start, self.width))
        for n, solution in enumerate(solutions, start + 1):
            solution[:n] = self._solve(known[:n, :n], known[n - 1, :n])
        return solutions

    def cut(self) -> None:
        """Make the terms the singular triplets: L = Uᵀ and R = diag(s)·Vᵀ."""
        known = self.coordinates()
        _, vectors = self._singular(known)
        to_left = solve_triangular(known, vectors, lower=True, trans="T", check_finite=False)
        left, right = to_left.T @ self.left, (known @ vectors).T @ self.right
        self.width = 0
        self.append(left, right)

    def options(self) -> State:
        return {"k": self.k} | ({} if self._cutoff == CUTOFF else {"cutoff": self._cutoff})

    def export(self) -> State:
        return {"left": self.left, "right": self.right}

    def restore(self, saved: Saved) -> None:
        left = saved.array("left", (None, self._rows.shape[2]))
        if len(left) >= 2 * self.k:
            raise saved.error("left", f"has {len(left)} rows, too many for k = {self.k}")
        self.append(left, saved.array("right", left.shape))
