"""One answer from LSTD-Q and the model, each weighted by how sure it is."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sketch_pe.core.problems import Problem
from sketch_pe.core.statistics import Statistic, padded_sum
from sketch_pe.evaluation.ope.problems import are_apart

# The problems of LSTD-Q that a model may be free of. It cannot know of actions that were not tried.
OF_LSTD = ("coverage", "smoothing", "unstable", "long-return")
NEEDS_TORCH = Problem(
    "torch",
    "A learned model may do better here. It needs PyTorch: in a clone of sketch_pe, run "
    "pip install '.[tables]'.",
)


class Combined(NamedTuple):
    """It `is_by_model` where LSTD-Q is unsound, or far from the answer."""

    statistic: Statistic
    problems: list[Problem]
    is_by_model: bool


def combine(
    lstd: Statistic, problems: Sequence[Problem], model: Statistic, of_model: Sequence[Problem]
) -> Combined:
    """The answer, and which of the `problems` found so far, and of the model's, hold for it.

    Each term of the bias keeps its place, so that it pairs with the same one of another policy.
    """
    if any(each.code in (*OF_LSTD, "actions") for each in problems) or math.isinf(lstd.half_width):
        kept = [each for each in problems if of_model or each.code not in OF_LSTD]
        bias = np.append(np.zeros_like(lstd.bias), model.bias)
        return Combined(replace(model, bias=bias), [*kept, *of_model], True)
    share = _share(lstd, model)
    # Whichever is nearer the truth, the answer may be off by its distance from that one.
    gap = math.sqrt(share * (1 - share)) * (lstd.value - model.value)
    answer = Statistic(
        share * lstd.value + (1 - share) * model.value,
        padded_sum(share * lstd.influence, (1 - share) * model.influence),
        bias=np.concatenate([share * lstd.bias, (1 - share) * model.bias, [gap]]),
        unseen=lstd.unseen,
        hidden=share * lstd.hidden,
    )
    if not are_apart(lstd, model):
        return Combined(answer, list(problems), are_apart(answer.at(lstd.value), answer))
    disagreement = Problem(
        "disagreement",
        f"The estimators disagree: LSTD-Q gives {lstd.value:.4g}, and a learned model "
        f"{model.value:.4g}. Log more steps, of a policy closer to this one.",
    )
    return Combined(answer, [*problems, disagreement, *of_model], True)


def _share(lstd: Statistic, model: Statistic) -> float:
    """LSTD-Q's weight, for the least variance. An error that both make is no reason for either."""
    n = min(len(lstd.influence), len(model.influence))
    common = float(lstd.influence[:n] @ model.influence[:n])
    its, other = (
        max(math.hypot(each.stderr, each.hidden, *each.bias) ** 2 - common, 0)
        for each in (lstd, model)
    )
    return other / (its + other) if its else 1.0
