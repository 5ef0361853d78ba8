"""The settings of the oracle's rollouts, and what came of them."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.oracle.truth import NeverEnded, TrueValues
from sketch_pe.sources.policies.base import Batch

# A default horizon leaves out at most this share of the discounted weight.
TAIL = 1e-4


class RolloutSummary(NamedTuple):
    """The outcome of rollouts from each of some states."""

    values: Vector
    stderr: Vector
    n_rollouts: int
    steps: int
    hit_horizon: int
    largest_reward: float
    # Of the rollouts that were cut, those that the env itself truncated, and the fewest steps.
    truncated: int = 0
    shortest_truncated: int = 0

    @classmethod
    def of(cls, returns: Matrix, steps: int, hit_horizon: int, largest_reward: float) -> Self:
        """From returns by state, then by rollout, and then by signal if there are several."""
        n, mean = returns.shape[1], returns.mean(axis=1)
        stderr = returns.std(axis=1, ddof=1) / math.sqrt(n) if n > 1 else mean * math.nan
        return cls(mean, stderr, n, steps, hit_horizon, largest_reward)


class RolloutSettings(NamedTuple):
    gamma: float
    horizon: int
    # True where the horizon is neither the user's choice nor far enough off for γ to hide it.
    must_end: bool
    # Whether a return ends, and is not merely cut, where its episode is truncated.
    episodic: bool
    seed: int
    # Told each share of the work as it is done.
    report: Callable[[float], None]

    def never_ended(self) -> NeverEnded:
        return NeverEnded(
            f"A rollout had not ended after {self.horizon:,} steps, so at gamma = {self.gamma} "
            "this policy may have no finite value. Pass a smaller gamma, or horizon= to say how "
            "many steps to count."
        )

    def truth(
        self, observations: Batch, ages: Indices, summary: RolloutSummary, method: str
    ) -> TrueValues:
        """`ages` are the steps that the states' episodes had taken."""
        error, gamma = 0.0, self.gamma
        if summary.hit_horizon:
            first_cut = summary.shortest_truncated if summary.truncated else self.horizon
            largest = summary.largest_reward
            error = math.inf if gamma == 1 else largest * gamma**first_cut / (1 - gamma)
        return TrueValues(
            observations,
            summary.values,
            summary.stderr,
            method=method,
            n_rollouts=summary.n_rollouts,
            steps=summary.steps,
            horizon=self.horizon,
            hit_horizon=summary.hit_horizon,
            horizon_error=error,
            episode_steps=ages if self.episodic else None,
        )

    def exact(self, observations: Batch, ages: Indices, values: Vector) -> TrueValues:
        steps = ages if self.episodic else None
        return TrueValues(
            observations, values, np.zeros(len(values)), method="exact", episode_steps=steps
        )

    def steps_left(self, ages: Indices, limit: int | None) -> Indices | None:
        """From each state to the time limit, if there is one and it counts."""
        return limit - ages if self.episodic and limit else None


def default_horizon(gamma: float, most: int) -> tuple[int, bool]:
    """The horizon, and whether every rollout must end before it."""
    if gamma**most > TAIL:
        return most, True
    return math.ceil(math.log(TAIL) / math.log(gamma)) if gamma else 1, False
