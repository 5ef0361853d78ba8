"""The four iterative updates that the paper's Appendix B found ineffective, beside ATD-L.

Each keeps the means of SA and Sb (and b), and gets its best step size and λ.
"""

import itertools

import numpy as np

import sketch_pe as spe
from benchmarks.harness import Figure
from benchmarks.workloads import domain, encoded, preset
from sketch_pe.agents.sketches import gaussian
from sketch_pe.core.rows import dense_rows

STEPS, K = 5000, 50
UPDATES = (
    "both sides: w̃ += α(Sb − SASᵀw̃)",
    "recovered by S⁺: w += αS⁺(Sb − SAw)",
    "left side only: w += α(b − SᵀSAw)",
    "regularised: w += α(S⁺(Sb − SAw) + δe/10)",
)


def run(chunk, sketch, lambda_, alphas):
    """The weights of each update, with a column for each step size."""
    k, d = sketch.shape
    inverse, square = np.linalg.pinv(sketch), np.zeros((k, k))
    trace, b, m, carry = np.zeros(d), np.zeros((d, 1)), np.zeros((k, d)), 0.0
    small, (recovered, left, regularised) = (
        np.zeros((k, len(alphas))),
        np.zeros((3, d, len(alphas))),
    )
    rows = zip(dense_rows(chunk.x), dense_rows(chunk.x_next), strict=True)
    for t, (x, x_next) in enumerate(rows):
        trace = (0 if chunk.first[t] else carry) * lambda_ * trace + x
        carry, difference = chunk.discount[t], x - chunk.discount[t] * x_next
        z = sketch @ trace
        m += np.outer(z, difference)
        square += np.outer(z, sketch @ difference)
        b += chunk.reward[t] * trace[:, None]
        sb, mean_step = sketch @ b, alphas / (t + 1)
        small += mean_step * (sb - square @ small)
        recovered += inverse @ (mean_step * (sb - m @ recovered))
        left += mean_step * (b - sketch.T @ (m @ left))
        td_step = np.outer(trace, alphas / 10 * (chunk.reward[t] - difference @ regularised))
        regularised += inverse @ (mean_step * (sb - m @ regularised)) + td_step
    return sketch.T @ small, recovered, left, regularised


def figures():
    env = domain("MountainCar")
    truth = spe.true_values(env, seed=0)
    for name in ("rbf", "tiles"):
        features = preset(env, name)
        chunk, probes = encoded(env, features, STEPS), features(truth.observations)
        sketch, alphas = gaussian(K, features.n_features, 0), np.geomspace(1e-5, 1, 11)
        with np.errstate(over="ignore", invalid="ignore"):
            runs = [run(chunk, sketch, lambda_, alphas) for lambda_ in (0.5, 0.9, 1)]
            for update, weights in zip(UPDATES, zip(*runs, strict=True), strict=True):
                misses = probes @ np.hstack(weights) - truth.values[:, None]
                yield Figure(f"{name}, {update}", np.nanmin(np.sqrt((misses**2).mean(0))), "")
        errors = []
        for lambda_, eta in itertools.product((0.5, 0.9, 1), np.geomspace(1e-5, 1e-2, 7)):
            agent = spe.LeftSketchedATD(len(sketch.T), sketch=sketch, lambda_=lambda_, eta=eta)
            try:
                agent.update(chunk.public())
            except spe.DivergenceError:
                continue
            errors.append(np.sqrt(np.mean((agent.predict(probes) - truth.values) ** 2)))
        yield Figure(f"{name}, ATD-L", min(errors), "")
