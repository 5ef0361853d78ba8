"""Learning curves: the one loop that stops a learner at checkpoints, so that it can be scored."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from sketch_pe.core.checks import DivergenceError
from sketch_pe.core.experience import Experience
from sketch_pe.evaluation.auto.search import LEAST_STEPS
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.recipe import Recipe
from sketch_pe.evaluation.warm_up import WarmUp

# Past this many features a trial solve would cost more than the compiling that it leaves out.
MAX_TRIAL_SOLVE = 4096


def pauses(
    stream: Iterable[Any], checkpoints: Iterable[int], learn: Callable[[Any], object], size: int = 0
) -> Iterator[int]:
    """Feed `learn` the experiences or chunks of `stream`, and yield each checkpoint on reaching it.

    With a `size`, it is given at most that many steps at a time.
    """
    parts, done, used, length = iter(stream), 0, 0, 0
    for checkpoint in checkpoints:
        while done < checkpoint:
            while used == length:
                part = next(parts)
                used, length = 0, part.steps
            steps = min(length - used, checkpoint - done, size or length)
            learn(part.between(used, used + steps))
            done, used = done + steps, used + steps
        yield checkpoint


@dataclass
class Curve:
    """`errors` after each of `steps`. A learner that diverged has a `problem` and no `estimate`."""

    agent: str
    steps: list[int] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)
    seconds: float = 0.0
    estimate: Estimate | None = None
    problem: str | None = None


def learning_curve(
    recipe: Recipe,
    experiences: Iterable[Experience],
    checkpoints: Sequence[int],
    error_of: Callable[[Estimate], float],
    advance: Callable[[float], None],
) -> Curve:
    """The time covers encoding, tuning, learning and one last solve; no scoring or compiling."""
    curve, warm_up, done = Curve(recipe.agent), WarmUp(recipe), 0

    def learn(piece: Experience) -> None:
        nonlocal done
        if not done:
            _load_kernels(recipe, piece)
        start = time.perf_counter()
        warm_up.learn(piece)
        if (done := done + piece.steps) == checkpoints[-1]:
            warm_up.finish()
            _ = warm_up.current().agent.weights
        curve.seconds += time.perf_counter() - start
        advance(piece.steps)

    try:
        for steps in pauses(experiences, checkpoints, learn):
            curve.errors.append(error_of(warm_up.current()))
            curve.steps.append(steps)
        curve.estimate = warm_up.current()
        curve.problem = curve.estimate.problem
    except DivergenceError as error:
        curve.problem = str(error)
    return curve


def _load_kernels(recipe: Recipe, experience: Experience) -> None:
    trial = WarmUp(recipe)
    trial.learn(experience.between(0, LEAST_STEPS))
    if trial.current().features.n_features <= MAX_TRIAL_SOLVE:
        _ = trial.current().agent.weights
