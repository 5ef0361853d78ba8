"""`SketchedEvaluator` with no options on PPO policies, beside `evaluate` and PPO's own critic.

The first run trains the models and rolls out their true values, which takes about five minutes.
"""

import warnings
from collections.abc import Iterator

import numpy as np

import sketch_pe as spe
from benchmarks import trained
from benchmarks.harness import Figure
from benchmarks.yardstick import Task, Truth
from benchmarks.yardstick.replay import drive, stage
from benchmarks.yardstick.simulated import Trained
from sketch_pe.sb3.critics import Critic

STEPS, SEEDS = 50_000, 3


def errors(task: Task, true: Truth, seed: int) -> tuple[float, float]:
    """The wrapper's RMSE and that of `evaluate`, on the same steps."""
    (env, policy), options = stage(task, seed), {"gamma": task.gamma, "seed": seed}
    wrapped = spe.SketchedEvaluator(env, **options)
    drive(wrapped, policy, STEPS, seed)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        results = wrapped, spe.evaluate(env, policy, steps=STEPS, **options)
        return tuple(true.rmse(each.predict(true.observations)) for each in results)


def figures() -> Iterator[Figure]:
    ratios = []
    for env_id, sizes in trained.ORACLE.items():
        (model, normaliser), found = trained.trained(env_id), trained.truth(env_id)
        true = Truth(np.nan, np.nan, found.observations, found.values, found.stderr)
        task = Task(env_id, Trained(env_id, 0, *sizes), model.gamma, STEPS)
        ours, best = np.mean([errors(task, true, seed) for seed in range(SEEDS)], 0) / true.spread
        critic = true.rmse(Critic(model, normaliser).predict(true.observations)) / true.spread
        ratios.append(ours / best)
        detail = f"{ours:.3f} of the spread against {best:.3f}; PPO's critic {critic:.3f}"
        yield Figure(
            f"{env_id}: mean RMSE, {SEEDS} seeds", ratios[-1], "× evaluate's", detail=detail
        )
    yield Figure("The mean of those ratios", np.mean(ratios), "× evaluate's", at_most=1.6)
