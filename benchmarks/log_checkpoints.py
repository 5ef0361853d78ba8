"""Six PPO checkpoints scored from logs with no probabilities, beside d3rlpy's FQE (see fqe.py).

Errors are shares of the range of the six true values. Tasks that were set aside are listed apart.
"""

import itertools
import time
from collections.abc import Iterator

import gymnasium as gym
import joblib
import numpy as np
from scipy.stats import spearmanr

import sketch_pe as spe
from benchmarks import checkpoint_logs as logs
from benchmarks import fqe
from benchmarks.harness import Figure
from benchmarks.log_answers import KINDS, Answer, answers, honesty, log_results

# One training run can be far easier than another. Only the first played a part in any choice.
RUNS = (0, 1, 2)


def log_of(task: str, kind: str, run: int = 0) -> spe.Log:
    env = gym.make(task)
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    return spe.Log(**logs.columns(task, kind, run), **spaces)


def scored(task: str, kind: str, run: int) -> list[Answer]:
    policies = [logs.policy(task, index, run) for index in range(len(logs.SIX))]
    truths = logs.true_values(task, run)
    return answers(log_of(task, kind, run), policies, logs.TASKS[task][0], truths)


def accuracy() -> Iterator[Figure]:
    found, errors, ranks = {}, [], []
    for task, run in itertools.product(logs.TASKS, RUNS):
        found[task, run] = [each for kind in KINDS for each in scored(task, kind, run)]
        mixed, truths = found[task, run][: len(logs.SIX)], logs.true_values(task, run)
        ranks.append(spearmanr([each.value for each in mixed], truths).statistic)
        errors.append([each.error for each in mixed])
        name = f"{task}{' (set aside)' * (task in logs.SET_ASIDE)}, run {run}"
        detail = f"rank correlation {ranks[-1]:.2f}; {np.round(errors[-1], 3)}"
        yield Figure(f"{name}: mean error", np.mean(errors[-1]), "", detail=detail)
    yield Figure("All tasks: mean error", np.mean(errors), "", at_most=0.04)
    yield Figure("Mean rank correlation", np.mean(ranks), "", at_least=0.9)
    yield from honesty("All tasks", [each for own in found.values() for each in own])
    aside = itertools.product(logs.SET_ASIDE, RUNS)
    yield from honesty("Set aside", [each for case in aside for each in found[case]])
    fresh = itertools.product(logs.TASKS, RUNS[1:])
    yield from honesty("Later runs", [each for case in fresh for each in found[case]])


def alone(task: str, index: int) -> tuple[float, float]:
    """One policy's value, with no work shared with others, and the seconds of CPU that it took."""
    log, policy, started = log_of(task, "mixed"), logs.policy(task, index), time.process_time()
    (result,) = log_results(log, [policy], logs.TASKS[task][0])
    return result.start_value, time.process_time() - started


def errors_beside_fqe(cases: list[tuple[str, int]]) -> Iterator[Figure]:
    rows = []
    for task, index in cases:
        truths, values = logs.true_values(task), [alone(task, index)[0], fqe.fitted_q(task, index)]
        rows.append(errors := abs(values - truths[index]) / np.ptp(truths))
        yield Figure(f"{task}, {index}: error", errors[0], "", detail=f"FQE {errors[1]:.3f}")
    ours, theirs = np.mean(rows, axis=0)
    yield Figure("Mean error, beside FQE's", ours, "", at_most=round(theirs, 4))


def times_beside_fqe() -> Iterator[Figure]:
    times, index = {}, fqe.POLICIES[0]
    for task in logs.TASKS:
        times[task] = min(alone(task, index)[1] for _ in range(2)), fqe.seconds(task, index)
    for name, (ours, theirs) in (times | {"Mean": np.mean(list(times.values()), axis=0)}).items():
        detail = f"{ours:.1f} s against {theirs:.0f} s"
        yield Figure(f"{name}: FQE's time over ours", theirs / ours, "×", 30, detail=detail)


def figures() -> Iterator[Figure]:
    with joblib.parallel_config(n_jobs=1):
        yield from accuracy()
        yield from errors_beside_fqe([(task, at) for task in logs.TASKS for at in fqe.POLICIES])
        yield from times_beside_fqe()
