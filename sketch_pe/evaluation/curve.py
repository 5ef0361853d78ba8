"""Learning curves: the one loop that stops a learner at checkpoints, so that it can be scored."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sketch_pe.core.checks import finite_array
from sketch_pe.core.experience import Experience
from sketch_pe.core.progress import progress_bar
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.request import Request
from sketch_pe.evaluation.trainer import Trainer
from sketch_pe.oracle.truth import TrueValues
from sketch_pe.sources.source import Source

CURVE_POINTS = 20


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


def curve_steps(steps: int, points: int = CURVE_POINTS) -> list[int]:
    """Evenly spaced, with the last at `steps`."""
    return sorted({-(-steps * index // points) for index in range(1, points + 1)})


@dataclass
class Curve:
    """The RMSE against `truth` after each of `steps`. It keeps what it has if learning fails.

    `seconds` covers encoding, tuning, learning and one last solve, and no scoring.
    """

    truth: TrueValues
    steps: list[int] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)
    seconds: float = 0.0

    def follow(
        self, request: Request, source: Source, checkpoints: Sequence[int], label: str | None
    ) -> Estimate:
        """Learn from `source`, with a progress bar if there is a `label`."""
        trainer, done = Trainer(request), 0
        # So that states which do not suit the env fail before any step is taken.
        # Only a step can show how many signals there are.
        check = self.truth.rmse if self.truth.values.ndim == 1 else self._predict
        check(trainer.estimate())

        def learn(piece: Experience) -> None:
            nonlocal done
            start = time.perf_counter()
            trainer.learn(piece)
            if (done := done + piece.steps) == checkpoints[-1]:
                trainer.finish(source)
                _ = [feed.fit.agent.weights for feed in trainer.feeds]
            self.seconds += time.perf_counter() - start
            advance(piece.steps)

        with progress_bar(label or "", source.steps, label is not None) as advance:
            for steps in pauses(source, checkpoints, learn):
                self.errors.append(self.truth.rmse(trainer.estimate()))
                self.steps.append(steps)
        return trainer.estimate()

    def _predict(self, estimate: Estimate) -> object:
        return estimate.predict(self.truth.observations)


def learn_with_curve(request: Request, source: Source, truth: object) -> Estimate:
    if isinstance(truth, tuple) and len(truth) == 2:
        values = finite_array("The true values", truth[1])
        if not request.is_listed and (values.ndim == 0 or values.size == len(truth[0])):
            values = values.reshape(-1)
        truth = TrueValues(truth[0], values, np.zeros(values.shape), method="given")
    if not isinstance(truth, TrueValues):
        raise ValueError(
            f"truth must be what true_values returns, or (observations, values), not {truth!r}."
        )
    curve, label = Curve(truth), "Learning" if request.progress else None
    estimate = curve.follow(request, source, curve_steps(source.steps), label)
    estimate.curve = list(zip(curve.steps, curve.errors, strict=True))
    return estimate
