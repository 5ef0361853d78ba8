"""How near some policies' values from a log are, and how honest their intervals and problems."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

import sketch_pe as spe
from benchmarks.harness import Figure
from sketch_pe.evaluation.ope.run import score_policies

KINDS = ("mixed", "worst", "deterministic")


class Answer(NamedTuple):
    """The error is a share of the range of the first six policies' true values."""

    value: float
    error: float
    holds: bool
    has_problem: bool


def answers(log: spe.Log, policies: Sequence, gamma: float, truths: np.ndarray) -> list[Answer]:
    results = score_policies(log, dict(enumerate(policies)), gamma=gamma, seed=0)
    found = []
    for result, truth in zip(results.values(), truths, strict=True):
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
