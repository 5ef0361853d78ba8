"""What the oracle returns, and the settings of its rollouts."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.checks import float_array

# A default horizon leaves out at most this share of the discounted weight.
TAIL = 1e-4


class NeverEnded(ValueError):
    """A rollout that had to end did not."""


@dataclass(frozen=True, eq=False)
class TrueValues:
    """A policy's values at some states.

    Attributes:
        observations: The states, as a batch for `predict`: a list if the space is not of arrays.
        values: The mean discounted return from each.
        stderr: The standard error of each mean: 0 if exact, and NaN from a single rollout.
        method: "exact", "compiled", or how a stepped env was restored: "snapshot", "setter",
            "copy" or "replay".
        n_rollouts: Rollouts from each state.
        steps: The env steps that all the rollouts took.
        horizon: The steps after which a rollout was cut, or None for exact values.
        hit_horizon: How many rollouts were cut.
        horizon_error: The most that cutting can have moved a value, if no later reward is larger
            than the largest seen. Infinite if any rollout was cut at γ = 1.

    Example:
        >>> truth = spe.true_values(gym.make("sketch_pe/LQR-v0", sigma=0), states=[(0, 0, 0)])
        >>> truth.method, bool(truth.values[0] == 0)  # With no noise, it rests there for free.
        ('exact', True)
    """

    observations: NDArray[Any] = field(repr=False)
    values: Vector
    stderr: Vector
    _: KW_ONLY
    method: str
    n_rollouts: int = 0
    steps: int = 0
    horizon: int | None = None
    hit_horizon: int = 0
    horizon_error: float = 0.0

    def rmse(self, result: object) -> float:
        """Score an estimate against these values.

        Args:
            result: Anything that has `predict(observations)`, such as a result of `evaluate`.

        Returns:
            The root mean squared error, which includes the noise in `values`.

        Example:
            >>> env = gym.make("sketch_pe/LQR-v0")
            >>> truth = spe.true_values(env, n_states=10, seed=0)
            >>> truth.rmse(spe.evaluate(env, steps=20_000, agent="lstd", seed=0)) < 0.5
            True
        """
        if not hasattr(result, "predict"):
            raise ValueError(f"rmse needs an object with predict(observations), not {result!r}.")
        predicted = float_array("The predictions", result.predict(self.observations))
        if predicted.shape not in (self.values.shape, (len(self.values), 1)):
            raise ValueError(
                f"predict gave shape {predicted.shape}; it must give one value for each of the "
                f"{len(self.values)} observations."
            )
        return float(np.sqrt(np.mean((predicted.ravel() - self.values) ** 2)))


class RolloutSummary(NamedTuple):
    """The outcome of rollouts from each of some states."""

    values: Vector
    stderr: Vector
    n_rollouts: int
    steps: int
    hit_horizon: int
    largest_reward: float

    @classmethod
    def of(cls, returns: Matrix, steps: int, hit_horizon: int, largest_reward: float) -> Self:
        """From a row of returns for each state."""
        n, mean = returns.shape[1], returns.mean(axis=1)
        stderr = returns.std(axis=1, ddof=1) / math.sqrt(n) if n > 1 else mean * math.nan
        return cls(mean, stderr, n, steps, hit_horizon, largest_reward)


class RolloutSettings(NamedTuple):
    gamma: float
    horizon: int
    # True where the horizon is neither the user's choice nor far enough off for γ to hide it.
    must_end: bool
    seed: int
    # Told each share of the work as it is done.
    report: Callable[[float], None]

    def never_ended(self) -> NeverEnded:
        return NeverEnded(
            f"A rollout had not ended after {self.horizon:,} steps, so at gamma = {self.gamma} "
            "this policy may have no finite value. Pass a smaller gamma, or horizon= to say how "
            "many steps to count."
        )

    def truth(self, observations: Any, summary: RolloutSummary, method: str) -> TrueValues:
        fields = summary._asdict()
        largest, gamma = fields.pop("largest_reward"), self.gamma
        if summary.hit_horizon:
            tail = math.inf if gamma == 1 else largest * gamma**self.horizon / (1 - gamma)
            fields["horizon_error"] = tail
        return TrueValues(observations, method=method, horizon=self.horizon, **fields)


def default_horizon(gamma: float, most: int) -> tuple[int, bool]:
    """The horizon, and whether every rollout must end before it."""
    if gamma**most > TAIL:
        return most, True
    return math.ceil(math.log(TAIL) / math.log(gamma)) if gamma else 1, False
