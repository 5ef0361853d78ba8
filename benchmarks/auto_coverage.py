"""How often the 95% interval of agent="auto" holds FrozenLake's exact start value."""

import numpy as np

import sketch_pe as spe
from benchmarks.harness import Figure
from tests.support.lake import GAMMA, exact_values, lake, nearly_best

SEEDS = range(200)


def figures():
    for label, epsilon in [("nearly the best", 0.1), ("uniform", 1.0)]:
        exact, intervals = exact_values(nearly_best(epsilon))[0], []
        for seed in SEEDS:
            policy = nearly_best(epsilon, seed)
            result = spe.evaluate(lake(), policy, gamma=GAMMA, agent="auto", seed=seed)
            intervals.append(result.interval)
        low, high = np.transpose(intervals)
        yield Figure(
            f"FrozenLake, {label} policy, 10,000 steps, {len(SEEDS)} seeds",
            100 * np.mean((low <= exact) & (exact <= high)),
            "%",
            at_least=90,
            at_most=98,
            detail=f"value {exact:.4f}, median width {np.median(high - low):.4f}",
        )
