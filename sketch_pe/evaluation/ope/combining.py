"""One answer from LSTD-Q and the model, each weighted by how sure it is."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from sketch_pe.core.problems import Problem
from sketch_pe.core.statistics import Statistic, padded_sum
from sketch_pe.evaluation.ope.problems import are_apart

# The problems of LSTD-Q that a model may be free of. It cannot know of actions that were not tried.
OF_LSTD = ("coverage", "smoothing", "unstable", "long-return")
# They stay if LSTD-Q contradicts the model, with at most this many times its interval.
RIVAL_WIDTH = 4
# States' values are in doubt where LSTD-Q's interval is over this many times the answer's.
VAGUE_WIDTH = 4
# A disagreement is settled if one side's squared error is this many times the other's.
SETTLED = 9
NEEDS_TORCH = Problem(
    "torch",
    "A learned model may do better here. It needs PyTorch: in a clone of sketch_pe, run "
    "pip install '.[tables]'.",
)


class Combined(NamedTuple):
    """It `is_by_model` where LSTD-Q is unsound, far from the answer, or far less sure."""

    statistic: Statistic
    problems: list[Problem]
    is_by_model: bool


class Misses(NamedTuple):
    """The squared errors of LSTD-Q and of the model that their own intervals did not show."""

    of_lstd: float = 0.0
    of_model: float = 0.0

    @classmethod
    def of(cls, lstd: Statistic, model: Statistic, rerun: Statistic) -> Self:
        """From a `rerun` of LSTD-Q on the model's steps, where the model's value is the truth.

        What it misses there is the fault of its features. What it gives on the log's own steps,
        beyond that, is the fault of the model.
        """
        misses = (
            max((rerun.value - each.value) ** 2 - rerun.variance - each.variance, 0)
            for each in (model, lstd)
        )
        return cls(*misses)


def is_sound(lstd: Statistic, problems: Sequence[Problem]) -> bool:
    is_doubted = any(each.code in (*OF_LSTD, "actions") for each in problems)
    return not is_doubted and not math.isinf(lstd.half_width)


def combine(
    lstd: Statistic,
    problems: Sequence[Problem],
    model: Statistic,
    of_model: Sequence[Problem],
    misses: Misses,
) -> Combined:
    """The answer, and which of the `problems` found so far, and of the model's, hold for it.

    Each term of the bias keeps its place, so that it pairs with the same one of another policy.
    """
    if not is_sound(lstd, problems):
        is_rival = lstd.half_width < RIVAL_WIDTH * model.half_width
        is_doubted = of_model or (is_rival and abs(lstd.value - model.value) > model.half_width)
        kept = [each for each in problems if is_doubted or each.code not in OF_LSTD]
        bias = np.append(np.zeros_like(lstd.bias), model.bias)
        return Combined(replace(model, bias=bias), [*kept, *of_model], True)
    share = _share(lstd, model, misses)
    # Whichever is nearer the truth, the answer may be off by its distance from that one.
    gap = math.sqrt(share * (1 - share)) * (lstd.value - model.value)
    answer = Statistic(
        share * lstd.value + (1 - share) * model.value,
        padded_sum(share * lstd.influence, (1 - share) * model.influence),
        bias=np.concatenate([share * lstd.bias, (1 - share) * model.bias, [gap]]),
        unseen=lstd.unseen,
        hidden=share * lstd.hidden,
    )
    if misses.of_lstd > SETTLED * misses.of_model and share < 1 / SETTLED:
        return Combined(answer, [*problems, *of_model], True)
    is_models_fault = misses.of_model > SETTLED * misses.of_lstd and 1 - share < 1 / SETTLED
    if is_models_fault or not are_apart(lstd, model):
        is_vague = lstd.half_width > VAGUE_WIDTH * answer.half_width
        is_far = are_apart(answer.at(lstd.value), answer)
        return Combined(answer, list(problems), is_vague or is_far)
    disagreement = Problem(
        "disagreement",
        f"The estimators disagree: LSTD-Q gives {lstd.value:.4g}, and a learned model "
        f"{model.value:.4g}. Log more steps, of a policy closer to this one.",
    )
    return Combined(answer, [*problems, disagreement, *of_model], True)


def _share(lstd: Statistic, model: Statistic, misses: Misses) -> float:
    """LSTD-Q's weight, for the least variance. An error that both make is no reason for either."""
    n = min(len(lstd.influence), len(model.influence))
    common = float(lstd.influence[:n] @ model.influence[:n])
    its, other = (
        max(math.hypot(each.stderr, each.hidden, *each.bias) ** 2 - common, 0) + missed
        for each, missed in zip((lstd, model), misses, strict=True)
    )
    return other / (its + other) if its else 1.0
