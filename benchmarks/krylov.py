"""MatrixFreeLSTD with its defaults, against ATD-L at its best setting, on 32,768 tiles."""

import numpy as np

from benchmarks.harness import Figure
from benchmarks.tuned import fitted, grid, grid_errors, timed, truth_of
from benchmarks.workloads import DOMAINS, domain, fine_tiles

ETAS = np.array([0.08, 0.16, 0.32, 0.64]) / 48


def against_atd(name, d, steps, seeds, settings, targets=(None, None)):
    """Medians over the seeds. A time covers collecting, encoding, learning and one solve."""
    env = domain(name)
    truth, features = truth_of(env), fine_tiles(env, d)
    for agent in ("atd-l", "lstd-krylov"):
        fitted(env, agent=agent, features=fine_tiles(env, 1024), steps=1000)
    tuning = [grid_errors(env, features, steps, seed, {"atd-l": settings}) for seed in seeds]
    errors = np.median([each["atd-l"] for each in tuning], axis=0)
    best = settings[errors.argmin()]

    def measured(seed):
        common = {"features": features, "steps": steps, "seed": seed}
        _, theirs = timed(lambda: fitted(env, agent="atd-l", agent_kwargs=best, **common))
        result, ours = timed(lambda: fitted(env, agent="lstd-krylov", **common))
        return truth.rmse(result), result.agent.passes, result.agent.residual, ours, theirs

    error, passes, residual, ours, theirs = np.median([measured(seed) for seed in seeds], axis=0)
    work = f"{name}, d = {d:,}, {steps:,} steps"
    detail = f"{error:.2f} against {errors.min():.2f}"
    yield Figure(f"{work}: RMSE", error / errors.min(), "×", at_most=targets[0], detail=detail)
    detail = f"{ours:.2f} s against {theirs:.2f} s; {passes:.0f} passes, residual {residual:.0e}"
    yield Figure(f"{work}: time", ours / theirs, "×", at_most=targets[1], detail=detail)


def figures():
    settings = grid(lambda_=[0.7, 0.8, 0.9, 0.95], eta=ETAS)
    for name in DOMAINS[:2]:
        yield from against_atd(name, 32_768, 50_000, range(10, 15), settings, targets=(0.7, 5))
