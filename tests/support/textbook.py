"""Every learner as its definition reads: dense, one step at a time, solving afresh each time."""

import numpy as np
from scipy import sparse


def dense(rows):
    return rows.toarray() if sparse.issparse(rows) else rows


class Replacing:
    """A stream whose traces replace. Of two signed numbers, the larger is the further from 0."""

    def __init__(self, stream):
        vars(self).update(vars(stream))


def steps(stream, lambda_):
    """Yield the trace, the difference and the reward of each step."""
    trace = 0.0
    for x, reward, discount, x_next, c, rho in rows(stream):
        kept = c * lambda_ * trace
        replacing = isinstance(stream, Replacing)
        trace = rho * (np.where(abs(x) >= abs(kept), x, kept) if replacing else kept + x)
        yield trace, x - discount * x_next, reward


def rows(stream):
    """x, r, γ′, x′, the discount c on entering x, and ρ."""
    entering = np.where(stream.first, 0, np.append(0, stream.discount[:-1]))
    columns = dense(stream.x), stream.reward, stream.discount, dense(stream.x_next)
    return zip(*columns, entering, stream.rho, strict=True)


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

    def __init__(self, k, cutoff):
        self.k, self.cutoff, self.terms, self.matrix = k, cutoff, 0, 0.0

    def add(self, trace, difference):
        self.matrix, self.terms = self.matrix + np.outer(trace, difference), self.terms + 1
        if self.terms == 2 * self.k:
            u, s, vt = np.linalg.svd(self.matrix)
            self.matrix, self.terms = u[:, : self.k] * s[: self.k] @ vt[: self.k], self.k

    def solve(self, vector):
        return np.linalg.pinv(self.matrix, rcond=self.cutoff) @ vector


def td(stream, *, alpha, lambda_):
    return descend(stream, lambda_, alpha, lambda *_: 0)


def true_online_td(stream, *, alpha, lambda_):
    """As true-online GTD(λ) with no secondary weights: α is in the trace, and w_old is kept."""
    w, old, e, last_reached = np.zeros((4, stream.x.shape[1]))
    for x, reward, discount, x_next, c, rho in rows(stream):
        e = rho * (c * lambda_ * e + alpha * (1 - rho * c * lambda_ * e @ x) * x)
        error, change = reward + discount * w @ x_next - w @ x, w @ x - old @ last_reached
        w, old, last_reached = w + error * e + (e - alpha * rho * x) * change, w, x_next
    return w


def emphatic_td(stream, *, alpha, lambda_):
    w, e = np.zeros((2, stream.x.shape[1]))
    follow_on = last_rho = 0.0
    for x, reward, discount, x_next, c, rho in rows(stream):
        follow_on, last_rho = last_rho * c * follow_on + 1, rho
        e = rho * (c * lambda_ * e + (lambda_ + (1 - lambda_) * follow_on) * x)
        w = w + alpha * (reward + discount * w @ x_next - w @ x) * e
    return w


def gradient_td(stream, alpha, beta, lambda_, *, samples_error=True, regulariser=0):
    w, h, e = np.zeros((3, stream.x.shape[1]))
    for x, reward, discount, x_next, c, rho in rows(stream):
        e, error = rho * (c * lambda_ * e + x), reward + discount * x_next @ w - x @ w
        lead = error * e if samples_error else (h @ x) * x
        w = w + alpha * (lead - discount * (1 - lambda_) * (e @ h) * x_next)
        h = h + beta * (error * e - (h @ x) * x - regulariser * h)
    return w


def tdc(stream, *, alpha, beta, lambda_):
    return gradient_td(stream, alpha, beta, lambda_)


def gtd2(stream, *, alpha, beta, lambda_):
    return gradient_td(stream, alpha, beta, lambda_, samples_error=False)


def tdrc(stream, *, alpha, beta, lambda_):
    return gradient_td(stream, alpha, beta, lambda_, regulariser=1)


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


def tlstd(stream, *, k, lambda_, cutoff=0.01):
    truncated = TruncatedSum(k, cutoff)
    for trace, difference, _ in steps(stream, lambda_):
        truncated.add(trace, difference)
    return truncated.solve(system(stream, lambda_)[1])


def atd_svd(stream, *, k, lambda_, eta, cutoff=0.01):
    truncated = TruncatedSum(k, cutoff)

    def curvature(_, trace, difference):
        truncated.add(trace, difference)
        return truncated.solve(trace)

    return descend(stream, lambda_, eta, curvature)


def weights(name, stream, options):
    options = dict(options)
    if options.pop("trace", None) == "replacing":
        stream = Replacing(stream)
    return globals()[name.replace("-", "_")](stream, **options)
