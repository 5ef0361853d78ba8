"""A learner's error as it learns, and the time that it takes."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from sketch_pe.core.checks import DivergenceError
from sketch_pe.core.experience import Experience
from sketch_pe.evaluation.auto.tune import LEAST_STEPS
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.recipe import Recipe
from sketch_pe.evaluation.warm_up import WarmUp

# Past this many features a trial solve would cost more than the compiling that it leaves out.
MAX_TRIAL_SOLVE = 4096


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
    checkpoints: list[int],
    error_of: Callable[[Estimate], float],
    advance: Callable[[float], None],
) -> Curve:
    """The time covers encoding, tuning, learning and one last solve; no scoring or compiling."""
    curve, warm_up, done = Curve(recipe.agent), WarmUp(recipe), 0
    try:
        for piece in _cut_at(checkpoints, experiences):
            if not done:
                _load_kernels(recipe, piece)
            done += piece.steps
            start = time.perf_counter()
            warm_up.learn(piece)
            if done == checkpoints[-1]:
                warm_up.finish()
                _ = warm_up.current().agent.weights
            curve.seconds += time.perf_counter() - start
            if done in checkpoints:
                curve.errors.append(error_of(warm_up.current()))
                curve.steps.append(done)
            advance(piece.steps)
    except DivergenceError as error:
        curve.problem = str(error)
    else:
        curve.estimate = warm_up.current()
        curve.problem = curve.estimate._find_problem()
    return curve


def _load_kernels(recipe: Recipe, experience: Experience) -> None:
    trial = WarmUp(recipe)
    trial.learn(experience.between(0, LEAST_STEPS))
    if trial.current().features.n_features <= MAX_TRIAL_SOLVE:
        _ = trial.current().agent.weights


def _cut_at(checkpoints: list[int], experiences: Iterable[Experience]) -> Iterator[Experience]:
    done = 0
    for experience in experiences:
        cuts = [each - done for each in checkpoints if done < each < done + experience.steps]
        for start, stop in zip([0, *cuts], [*cuts, experience.steps], strict=True):
            yield experience.between(start, stop)
        done += experience.steps
