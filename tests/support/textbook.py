"""Every learner as its definition reads: dense, one step at a time, solving afresh each time."""

import numpy as np
from scipy import sparse


def dense(rows):
    return rows.toarray() if sparse.issparse(rows) else rows


def steps(stream, lambda_):
    """Yield the trace, the difference and the reward of each step."""
    trace, carry = 0.0, 0.0
    x, x_next = dense(stream.x), dense(stream.x_next)
    for t in range(len(x)):
        trace = stream.rho[t] * ((0 if stream.first[t] else carry) * lambda_ * trace + x[t])
        carry = stream.discount[t]
        yield trace, x[t] - stream.discount[t] * x_next[t], stream.reward[t]


def system(stream, lambda_):
    traces, differences, rewards = map(np.array, zip(*steps(stream, lambda_), strict=True))
    return traces.T @ differences, traces.T @ rewards


def descend(stream, lambda_, eta, curvature):
    """w += δ(curvature(A, e, d) + ηe), where A already holds the step."""
    n = stream.x.shape[1]
    weights, a = np.zeros(n), np.zeros((n, n))
    for trace, difference, reward in steps(stream, lambda_):
        a += np.outer(trace, difference)
        weights += (reward - difference @ weights) * (curvature(a, trace, difference) + eta * trace)
    return weights


def ridged(matrix, xi):
    return matrix + np.eye(len(matrix)) / xi


class TruncatedSum:
    """Σ e dᵀ, cut by a full SVD to rank k whenever it has 2k terms."""

    def __init__(self, k):
        self.k, self.terms, self.matrix = k, 0, 0.0

    def add(self, trace, difference):
        self.matrix, self.terms = self.matrix + np.outer(trace, difference), self.terms + 1
        if self.terms == 2 * self.k:
            u, s, vt = np.linalg.svd(self.matrix)
            self.matrix, self.terms = u[:, : self.k] * s[: self.k] @ vt[: self.k], self.k

    def solve(self, vector):
        return np.linalg.pinv(self.matrix, rcond=0.01) @ vector


def td(stream, *, alpha, lambda_):
    return descend(stream, lambda_, alpha, lambda *_: 0)


def tdc(stream, *, alpha, beta, lambda_):
    w, v = np.zeros((2, stream.x.shape[1]))
    rows = zip(dense(stream.x), stream.discount, dense(stream.x_next), strict=True)
    for (trace, _, reward), (x, discount, x_next) in zip(steps(stream, lambda_), rows, strict=True):
        error = reward + discount * x_next @ w - x @ w
        w = w + alpha * (error * trace - discount * (1 - lambda_) * (trace @ v) * x_next)
        v = v + beta * (error * trace - (v @ x) * x)
    return w


def lstd(stream, *, lambda_, xi):
    a, b = system(stream, lambda_)
    return np.linalg.solve(ridged(a, xi), b)


def lstd_krylov(stream, *, lambda_, xi, tolerance, max_passes):
    return lstd(stream, lambda_=lambda_, xi=xi)


def brm(stream, *, xi):
    differences = np.array([difference for _, difference, _ in steps(stream, 0)])
    weighted = differences.T * stream.rho
    return np.linalg.solve(ridged(weighted @ differences, xi), weighted @ stream.reward)


def lstd_p(stream, *, sketch, lambda_, xi):
    a, b = system(stream, lambda_)
    return sketch.T @ np.linalg.solve(ridged(sketch @ a @ sketch.T, xi), sketch @ b)


def lstd_l(stream, *, sketch, lambda_, xi):
    a, b = system(stream, lambda_)
    m = sketch @ a
    return m.T @ np.linalg.solve(ridged(m @ m.T, xi), sketch @ b)


def atd_l(stream, *, sketch, lambda_, eta, xi):
    def curvature(a, trace, _):
        m = sketch @ a
        return m.T @ np.linalg.solve(ridged(m @ m.T, xi), sketch @ trace)

    return descend(stream, lambda_, eta, curvature)


def atd_p(stream, *, sketch, lambda_, eta, xi):
    def curvature(a, trace, _):
        return sketch.T @ np.linalg.solve(ridged(sketch @ a @ sketch.T, xi), sketch @ trace)

    return descend(stream, lambda_, eta, curvature)


def tlstd(stream, *, k, lambda_):
    truncated = TruncatedSum(k)
    for trace, difference, _ in steps(stream, lambda_):
        truncated.add(trace, difference)
    return truncated.solve(system(stream, lambda_)[1])


def atd_svd(stream, *, k, lambda_, eta):
    truncated = TruncatedSum(k)

    def curvature(_, trace, difference):
        truncated.add(trace, difference)
        return truncated.solve(trace)

    return descend(stream, lambda_, eta, curvature)


def weights(name, stream, options):
    return globals()[name.replace("-", "_")](stream, **options)
