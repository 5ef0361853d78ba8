"""What the paper's way of tuning gives: every setting of a grid, scored against the true values."""

import itertools
import time

import numpy as np

import sketch_pe as spe
from benchmarks.workloads import encoded
from sketch_pe.core.rows import dense_rows
from sketch_pe.experiments.work.shared_run import SharedRun


def truth_of(env):
    return spe.true_values(env, n_states=1000, n_rollouts=300, seed=0)


def timed(job):
    start = time.process_time()
    return job(), time.process_time() - start


def fitted(env, **options):
    """`evaluate`, with the solve that a least-squares learner puts off until it is read."""
    result = spe.evaluate(env, **options)
    _ = result.agent.weights
    return result


def grid(**axes):
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def squared_norm(env, features):
    return float(np.square(dense_rows(encoded(env, features, 16).x)).sum(axis=1).mean())


def grid_errors(env, features, steps, seed, grids):
    """For each learner, the RMSE of each of its settings, on the steps that `evaluate` takes."""
    truth, errors = truth_of(env), {}
    chunk, probes = encoded(env, features, steps, seed), features.encode(truth.observations)
    run = SharedRun(chunk, probes, [steps], seed)
    for agent, settings in grids.items():
        errors[agent] = np.full(len(settings), np.inf)
        for index, (values,) in run.predictions(agent, settings):
            with np.errstate(over="ignore"):
                errors[agent][index] = np.sqrt(np.mean((values - truth.values) ** 2))
    return {agent: np.where(np.isnan(each), np.inf, each) for agent, each in errors.items()}
