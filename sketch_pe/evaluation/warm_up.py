"""TEMPORARY: until its users have moved to `trainer.py`."""

from typing import Any

from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.trainer import WARM_UP_STEPS, Trainer, train

__all__ = ["WARM_UP_STEPS", "WarmUp", "learn_from"]


def WarmUp(recipe: Any) -> Trainer:
    return Trainer(recipe.request)


def learn_from(recipe: Any, experiences: Any, steps: int) -> Estimate:
    return train(recipe.request, experiences, steps)
