"""RMSE of every learner with no parameter given, on the paper's domains and features."""

import numpy as np

import sketch_pe as spe
from benchmarks.harness import Figure
from benchmarks.workloads import DOMAINS, domain

LEARNERS = ("td", "lstd", "lstd-p", "lstd-l", "atd-p", "atd-l", "tlstd", "atd-svd")
LARGEST_FOR_LSTD = 8192


def median_rmse(env, truth, seeds, **options):
    return np.median([truth.rmse(spe.evaluate(env, seed=seed, **options)) for seed in range(seeds)])


def figures():
    for name in DOMAINS:
        env = domain(name)
        truth = spe.true_values(env, seed=0)
        at_zero = np.sqrt(np.mean(truth.values**2))
        small = name in DOMAINS[:2]
        for features in [
            each for each in ("rbf", "tiles") if each in env.unwrapped.feature_presets
        ]:
            if small:
                error = median_rmse(env, truth, 10, agent="atd-l", features=features, steps=10_000)
                yield Figure(f"{name}, {features}: 10,000 steps, 10 seeds", error, "", at_most=15)
            d = spe.evaluate(env, agent="td", features=features, steps=1000).features.n_features
            steps, seeds = env.unwrapped.paper_steps, 5 if small else 1
            errors = {
                agent: median_rmse(env, truth, seeds, agent=agent, features=features, steps=steps)
                for agent in LEARNERS
                if agent != "lstd" or d <= LARGEST_FOR_LSTD
            }
            yield Figure(
                f"{name}, {features}: worst learner, {steps:,} steps, {seeds} seeds",
                max(errors.values()),
                "",
                at_most=round(at_zero, 1),
                detail=", ".join(f"{agent} {error:,.1f}" for agent, error in errors.items()),
            )
