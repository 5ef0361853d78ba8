"""Walking downhill in held-out error, one setting at a time."""

import math
from collections.abc import Callable
from typing import NamedTuple

from sketch_pe.evaluation.auto.folds import Folds
from sketch_pe.evaluation.auto.plan import Plan

LAMBDAS = (0.0, 0.5, 0.8, 0.9, 0.97, 1.0)
FIRST_LAMBDA = LAMBDAS.index(0.9)


class Found(NamedTuple):
    """A held-out error, and the indices into LAMBDAS and a plan's grid that gave it."""

    error: float
    lambda_at: int
    option_at: int


def descend(error_at: Callable[[int], float], start: int, size: int) -> int:
    """A local minimum among `size` indices, asking for each at most once, lower ones first."""
    best, least = start, error_at(start)
    for step in (-1, 1):
        while 0 <= best + step < size:
            error = error_at(best + step)
            # No error is known where a solve failed or a run diverged, and lower is safer.
            if not (error < least or (least == math.inf and step < 0)):
                break
            best, least = best + step, error
        if best != start:
            break
    return best


def best_option(plan: Plan, folds: Folds, lambda_at: int, start: int) -> Found:
    path, errors = plan.path(folds, LAMBDAS[lambda_at]), {}

    def error_at(index: int) -> float:
        errors[index] = folds.held_out_error(path(plan.grid[index]))
        return errors[index]

    best = descend(error_at, start, len(plan.grid))
    return Found(errors[best], lambda_at, best)


def best_lambda(plan: Plan, folds: Folds, first: Found) -> Found:
    found = {first.lambda_at: first}

    def error_at(index: int) -> float:
        if index not in found:
            found[index] = best_option(plan, folds, index, min(found.values()).option_at)
        return found[index].error

    return found[descend(error_at, first.lambda_at, len(LAMBDAS))]
