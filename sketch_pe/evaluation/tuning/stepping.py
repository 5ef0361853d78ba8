"""A learner that steps its weights, run without each fold. One run follows every step size."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from sketch_pe.agents import make_agent
from sketch_pe.core.arrays import Matrix
from sketch_pe.core.checks import DivergenceError
from sketch_pe.evaluation.tuning.folds import Folds


class SteppedPath:
    """`step_sizes` must rise: a run is given up once the first of them has diverged."""

    def __init__(
        self, folds: Folds, lambda_: float, agent: str, step_sizes: Sequence[float], seed: int
    ) -> None:
        self._step_sizes, d = list(step_sizes), folds.table.n_features
        signals = folds.data.reward.shape[1:]
        self._weights = np.full((len(step_sizes), len(folds), d, *signals), np.nan)
        # A learner follows several step sizes or several signals, but not both.
        for held_out, *signal in np.ndindex(len(folds), *signals):
            learner = make_agent(agent, d, lambda_=lambda_, seed=seed)
            learner.branch(step_sizes)
            with suppress(DivergenceError):
                for fold in (fold for fold in range(len(folds)) if fold != held_out):
                    for chunk in folds.chunks(fold):
                        learner.learn(chunk._replace(reward=chunk.reward[:, *signal].copy()))
                self._weights[:, held_out, :, *signal] = learner.branch_weights().T

    def __call__(self, step_size: float) -> Matrix:
        """A row of weights for each fold, NaN where it diverged."""
        return np.asarray(self._weights[self._step_sizes.index(step_size)])
