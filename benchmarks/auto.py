"""agent="auto" against the best setting of any learner, as an oracle would pick it."""

import numpy as np

from benchmarks.harness import Figure
from benchmarks.tuned import fitted, grid, grid_errors, squared_norm, timed, truth_of
from benchmarks.workloads import domain, preset

SEEDS = range(10)
PROBLEMS = [
    ("MountainCar", "rbf"),
    ("MountainCar", "tiles"),
    ("PuddleWorld", "rbf"),
    ("PuddleWorld", "tiles"),
    ("Acrobot", "tiles"),
    ("EnergyAllocation", "tiles"),
]


def grids(name, scale):
    """Full LSTD and the SVD learners are too slow on the two large domains."""
    lambdas = [0, 0.5, 0.8, 0.95] if name == "EnergyAllocation" else [0, 0.5, 0.8, 0.9, 0.95, 1]
    steps, ridges = 3.0 ** np.arange(-6, 1) / scale, 10 ** np.arange(-1, 5.1, 0.5) / scale
    learners = {
        "td": grid(lambda_=lambdas, alpha=steps),
        "atd-l": grid(lambda_=lambdas, eta=steps),
        "atd-p": grid(lambda_=lambdas[-3::2], eta=steps),
        "lstd-p": grid(lambda_=lambdas[-3::2], xi=ridges),
        "lstd-l": grid(lambda_=lambdas[-3::2], xi=ridges / scale),
    }
    if name in ("Acrobot", "EnergyAllocation"):
        lambdas, ridges = (
            (lambdas[2:], ridges[2:7]) if name == "Acrobot" else ([0, 0.5, 0.8], ridges[2:6])
        )
        return learners | {"lstd-krylov": grid(lambda_=lambdas, xi=ridges)}
    slow = {"tlstd": grid(lambda_=[1]), "atd-svd": grid(lambda_=[0.9], eta=steps)}
    return learners | slow | {"lstd": grid(lambda_=lambdas, xi=ridges)}


def oracle_errors(name, kind, seed):
    env = domain(name)
    features = preset(env, kind, seed)
    settings = grids(name, squared_norm(env, preset(env, kind)))
    return grid_errors(env, features, env.unwrapped.paper_steps, seed, settings)


def auto_run(name, kind, seed):
    """The RMSE, the learner chosen, the time taken, and the time of one fit of that choice."""
    env = domain(name)
    common = {"features": preset(env, kind, seed), "steps": env.unwrapped.paper_steps, "seed": seed}
    result, seconds = timed(lambda: fitted(env, agent="auto", **common))
    agent, options, _ = result.choice
    options = options | result.agent._sketches()
    _, one_fit = timed(lambda: fitted(env, agent=agent, agent_kwargs=options, **common))
    return truth_of(env).rmse(result), agent, seconds, one_fit


def figures():
    for name, kind in PROBLEMS:
        fitted(domain(name), agent="auto", features=kind, steps=400, seed=0)
        oracle = [oracle_errors(name, kind, seed) for seed in SEEDS]
        best = {agent: np.median([each[agent] for each in oracle], 0).min() for agent in oracle[0]}
        winner = min(best, key=best.get)
        each_seed = np.median([min(errors.min() for errors in each.values()) for each in oracle])
        errors, agents, seconds, one_fit = zip(
            *(auto_run(name, kind, s) for s in SEEDS), strict=True
        )
        error, ratio = np.median(errors), np.median(np.divide(seconds, one_fit))
        detail = f"{error:.4g} against {best[winner]:.4g} ({winner}); {each_seed:.4g} seed by seed"
        yield Figure(
            f"{name}, {kind}: RMSE", error / best[winner], "×", at_most=1.25, detail=detail
        )
        detail = f"{np.median(seconds):.2f} s; chose {', '.join(sorted(set(agents)))}"
        yield Figure(f"{name}, {kind}: time over one fit's", ratio, "×", at_most=30, detail=detail)
