"""Six PPO checkpoints scored from logs with no probabilities, beside d3rlpy's FQE (see fqe.py).

Errors are shares of the range of the six true values. Tasks that were set aside are listed apart.
"""

import time
from collections.abc import Iterator
from typing import NamedTuple

import gymnasium as gym
import joblib
import numpy as np
from scipy.stats import spearmanr

import sketch_pe as spe
from benchmarks import checkpoint_logs as logs
from benchmarks import fqe
from benchmarks.harness import Figure
from sketch_pe.evaluation.action_values.run import score_policies


class Answer(NamedTuple):
    task: str
    kind: str
    value: float
    error: float
    holds: bool
    has_problem: bool


def log_of(task: str, kind: str) -> spe.Log:
    env = gym.make(task)
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    return spe.Log(**logs.columns(task, kind), **spaces)


def answers(task: str, kind: str) -> list[Answer]:
    policies = {str(index): logs.policy(task, index) for index in range(len(logs.SIX))}
    results = score_policies(log_of(task, kind), policies, gamma=logs.TASKS[task][0], seed=0)
    truths, found = logs.true_values(task), []
    for result, truth in zip(results.values(), truths, strict=True):
        value, (low, high) = result.start_value, result.interval
        error = abs(value - truth) / np.ptp(truths)
        found.append(Answer(task, kind, value, error, low <= truth <= high, bool(result.problem)))
    return found


def accuracy() -> Iterator[Figure]:
    found, ranks = {}, {}
    for task in logs.TASKS:
        found[task] = own = answers(task, "mixed")
        ranks[task] = spearmanr([each.value for each in own], logs.true_values(task)).statistic
        errors = [each.error for each in own]
        aside = " (set aside)" * (task in logs.SET_ASIDE)
        detail = f"rank correlation {ranks[task]:.2f}; {np.round(errors, 3)}"
        yield Figure(f"{task}{aside}: mean error", np.mean(errors), "", detail=detail)
    every = [each for own in found.values() for each in own]
    yield Figure("All tasks: mean error", np.mean([e.error for e in every]), "", at_most=0.05)
    yield Figure("Mean rank correlation", np.mean(list(ranks.values())), "", at_least=0.9)
    every += [
        e for kind in ("worst", "deterministic") for t in logs.TASKS for e in answers(t, kind)
    ]
    yield from honesty("All tasks", every)
    yield from honesty("Set aside", [each for each in every if each.task in logs.SET_ASIDE])


def honesty(name: str, found: list[Answer]) -> Iterator[Figure]:
    def share(work: str, flags: list[bool], **target: float) -> Figure:
        detail = f"{sum(flags)} of {len(flags)}"
        return Figure(f"{name}: {work}", 100 * np.mean(flags), "%", **target, detail=detail)

    bad, good = [e for e in found if e.error > 0.25], [e for e in found if e.error <= 0.05]
    yield share("off by over 0.25, with a problem", [e.has_problem for e in bad], at_least=100)
    yield share("within 0.05, with a problem", [e.has_problem for e in good], at_most=10)
    held = [each.holds for each in found if not each.has_problem]
    yield share("no problem, and the interval holds", held, at_least=88)


def beside_fqe(cases: list[tuple[str, int]]) -> Iterator[Figure]:
    """Each policy is scored by itself, so that no work is shared."""
    rows = []
    for task, index in cases:
        truths, policy = logs.true_values(task), logs.policy(task, index)
        log, started = log_of(task, "mixed"), time.process_time()
        ours = score_policies(log, {"": policy}, gamma=logs.TASKS[task][0], seed=0)[""].start_value
        seconds, (theirs, their_seconds) = time.process_time() - started, fqe.fitted_q(task, index)
        errors = abs(np.array([ours, theirs]) - truths[index]) / np.ptp(truths)
        rows.append([*errors, seconds, their_seconds])
        detail = f"FQE {errors[1]:.3f}; {seconds:.1f} s against {their_seconds:.0f} s"
        yield Figure(f"{task}, checkpoint {index}: error", errors[0], "", detail=detail)
    ours, theirs, seconds, their_seconds = np.mean(rows, axis=0)
    yield Figure("Mean error, beside FQE's", ours, "", at_most=round(theirs, 4))
    detail = f"{seconds:.1f} s against {their_seconds:.0f} s"
    yield Figure("FQE's time a policy over ours", their_seconds / seconds, "×", 30, detail=detail)


def figures() -> Iterator[Figure]:
    with joblib.parallel_config(n_jobs=1):
        yield from accuracy()
        yield from beside_fqe([(task, index) for task in logs.TASKS for index in fqe.POLICIES])
