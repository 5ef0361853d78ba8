"""How near some policies' values from a log are, and how honest their intervals and problems."""

import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

import sketch_pe as spe
from benchmarks.harness import Figure

KINDS = ("mixed", "worst", "deterministic")


class Answer(NamedTuple):
    """The error is a share of the range of the first six policies' true values."""

    value: float
    error: float
    holds: bool
    has_problem: bool


def log_results(
    log: spe.Log, policies: Sequence, gamma: float, seed: int = 0
) -> list[spe.LogEstimate]:
    """Each policy's result, with no warning of its problem."""
    named = {str(place): policy for place, policy in enumerate(policies)}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return [each.estimate for each in spe.compare(log, named, gamma=gamma, seed=seed).values()]


def answers(log: spe.Log, policies: Sequence, gamma: float, truths: np.ndarray) -> list[Answer]:
    found = []
    for result, truth in zip(log_results(log, policies, gamma), truths, strict=True):
        value, (low, high) = result.start_value, result.interval
        error = abs(value - truth) / np.ptp(truths[:6])
        found.append(Answer(value, error, low <= truth <= high, bool(result.problem)))
    return found


def honesty(name: str, found: list[Answer]) -> Iterator[Figure]:
    def share(work: str, flags: list[bool], **target: float) -> Figure:
        detail = f"{sum(flags)} of {len(flags)}"
        return Figure(f"{name}: {work}", 100 * np.mean(flags), "%", **target, detail=detail)

    bad, good = [e for e in found if e.error > 0.25], [e for e in found if e.error <= 0.05]
    yield share("off by over 0.25, with a problem", [e.has_problem for e in bad], at_least=100)
    yield share("within 0.05, with a problem", [e.has_problem for e in good], at_most=10)
    held = [each.holds for each in found if not each.has_problem]
    yield share("no problem, and the interval holds", held, at_least=88)
