"""Why independent left and right sketches fail: I/ξ does not regularise their system."""

import numpy as np

import sketch_pe as spe
from benchmarks.harness import Figure
from benchmarks.workloads import domain, encoded, feed, preset, user_arrays
from sketch_pe.agents.sketches import gaussian
from sketch_pe.core.numerics.solving import solve_rectangular, solve_square

SEEDS, XIS = 8, np.geomspace(1e-5, 1e4, 13)
SOLVERS = {"(Ã + I/ξ)⁻¹b̃": solve_square, "ridge least squares": solve_rectangular}


def figures():
    env = domain("MountainCar")
    truth, features = spe.true_values(env, seed=0), preset(env, "rbf")
    probes, d = features(truth.observations), features.n_features
    errors, negative = {name: [] for name in SOLVERS}, []
    for seed in range(SEEDS):
        left, right = gaussian(50, d, seed), gaussian(50, d, SEEDS + seed)
        agent = spe.ProjectedLSTD(d, left_sketch=left, right_sketch=right, lambda_=0.99)
        sums = feed(agent, user_arrays(encoded(env, features, 5000, seed))).export()["state"]
        negative.append(np.linalg.eigvals(sums["matrix"]).real < 0)
        for name, solve in SOLVERS.items():
            values = probes @ right.T @ solve(sums["matrix"], sums["target"], XIS)
            errors[name].append(np.sqrt(np.mean((values.T - truth.values) ** 2, axis=1)))
    yield Figure("Eigenvalues with a negative real part", 100 * np.mean(negative), "%")
    for name, table in errors.items():
        yield Figure(f"Final RMSE at the best ξ, by {name}", np.mean(table, axis=0).min(), "")
