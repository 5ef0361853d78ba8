"""What the oracle returns."""

import inspect
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from sketch_pe.agents.base import Agent
from sketch_pe.core.arrays import Indices, Vector
from sketch_pe.core.checks import float_array
from sketch_pe.core.report import Record, Report, Reported
from sketch_pe.core.tables import figure
from sketch_pe.features.base import Features

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# A legend names this many signals, which is as many as have colours of their own.
MOST_NAMED = 10


class NeverEnded(ValueError):
    """A rollout that had to end did not."""


@dataclass(frozen=True, eq=False, repr=False)
class TrueValues(Reported):
    """A policy's values at some states.

    Attributes:
        observations: The states, as a batch for `predict`: a list if the space is not of arrays.
        values: The mean discounted return from each. A vector reward gives it a column a signal.
        stderr: The standard error of each mean: 0 if exact, NaN from a single rollout, and
            infinite if the env draws where no rollout can reseed it.
        method: "exact", "compiled", or how a stepped env was restored: "snapshot", "setter",
            "copy" or "replay".
        n_rollouts: Rollouts from each state.
        steps: The env steps that all the rollouts took.
        horizon: The steps after which a rollout was cut, or None for exact values.
        hit_horizon: How many rollouts were cut, there or by the env's own truncation.
        horizon_error: The most that cutting can have moved a value, if no later reward is larger
            than the largest seen. Infinite if any rollout was cut at γ = 1.
        episode_steps: For episodic values, the step of its episode at which each state was met.
            Otherwise None.
        features: Those of the env's `FeatureObservation`, if it has one. `observations` are what
            enters it.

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
    episode_steps: Indices | None = field(default=None, repr=False)
    features: Features | None = field(default=None, repr=False)

    def rmse(self, result: object, *, features: Callable[..., object] | None = None) -> float:
        """Score an estimate against these values.

        Args:
            result: Anything that has `predict(observations)`, such as a result of `evaluate`.
                If the values are episodic and `predict` takes `step`, it gets `episode_steps`.
                An agent that learned from the env's `FeatureObservation` gets those features.
            features: A feature map. `predict` gets its rows in place of the observations, as a
                bare agent needs if these values were taken without the wrapper.

        Returns:
            The root mean squared error, which includes the noise in `values`. It is over all the
            signals together.

        Example:
            >>> env = gym.make("sketch_pe/LQR-v0")
            >>> truth = spe.true_values(env, n_states=10, seed=0)
            >>> truth.rmse(spe.evaluate(env, steps=20_000, agent="lstd", seed=0)) < 0.5
            True
        """
        if not hasattr(result, "predict"):
            raise ValueError(f"rmse needs an object with predict(observations), not {result!r}.")
        timed = self.episode_steps is not None and _takes_step(result.predict)
        options = {"step": self.episode_steps} if timed else {}
        if features is None and isinstance(result, Agent):
            fits = self.features and self.features.n_features == result.n_features
            features = self.features if fits else None
        if not (features is None or callable(features)):
            raise ValueError(
                f"features must be the feature map that the agent learned on, not {features!r}."
            )
        given: Any = self.observations if features is None else features(self.observations)
        predicted = float_array("The predictions", result.predict(given, **options))
        if predicted.shape not in (self.values.shape, (*self.values.shape, 1)):
            wanted = "one value" if self.values.ndim == 1 else f"shape {self.values.shape[1:]}"
            raise ValueError(
                f"predict gave shape {predicted.shape}; it must give {wanted} for each of the "
                f"{len(self.values)} observations."
            )
        return float(np.sqrt(np.mean((predicted.ravel() - self.values.ravel()) ** 2)))

    def _by_signal(self) -> list[tuple[str, Vector, Vector]]:
        """Each signal's number, which is empty for the only one, with its values and stderr."""
        if self.values.ndim == 1:
            return [("", self.values, self.stderr)]
        pairs = zip(self.values.T, self.stderr.T, strict=True)
        return [(str(signal), *pair) for signal, pair in enumerate(pairs)]

    def _report(self) -> Report:
        counts = [f"{count:,}" if count else "" for count in (self.n_rollouts, self.steps)]
        rows = []
        for signal, values, stderr in self._by_signal():
            noise = math.sqrt(np.mean(stderr**2))
            rows.append(
                [signal, *map(figure, [values.mean(), values.std(), noise], [4, 3, 3]), *counts]
            )
        cut = (
            f"{self.hit_horizon:,} rollouts were cut, after {self.horizon} steps or fewer, which "
            f"moves a value by at most {figure(self.horizon_error)}."
        )
        return Report(
            f"True values of {len(self.values):,} states ({self.method})",
            ["Signal", "Mean value", "Spread", "Standard error", "Rollouts each", "Steps"],
            rows,
            [cut if self.hit_horizon else None],
            n_text=0,
        )

    def _records(self) -> list[Record]:
        columns: dict[str, Any] = {"step": self.episode_steps}
        for signal, values, stderr in self._by_signal():
            suffix = signal and f"_{signal}"
            columns |= {f"value{suffix}": values, f"stderr{suffix}": stderr}
        return [
            _flat(observation)
            | {name: column[row].item() for name, column in columns.items() if column is not None}
            for row, observation in enumerate(self.observations)
        ]

    def _draw(self, panels: "list[Axes]") -> None:
        for signal, values, stderr in self._by_signal():
            order = np.argsort(values)
            look: dict[str, Any] = {"fmt": ".", "ecolor": "lightgrey", "label": f"signal {signal}"}
            panels[0].errorbar(range(len(order)), values[order], 2 * stderr[order], **look)
        panels[0].set(xlabel="States, in order of value", ylabel="Value, ± two standard errors")
        if 1 < self.values[0].size <= MOST_NAMED:
            panels[0].legend()


def _takes_step(predict: Callable[..., object]) -> bool:
    try:
        return "step" in inspect.signature(predict).parameters
    except ValueError:  # A compiled function may have no signature.
        return False


def _flat(observation: object) -> Record:
    """A column for each entry of a vector. What is not a number or a vector is given as text."""
    if not isinstance(observation, np.ndarray | np.generic) or observation.ndim > 1:
        return {"observation": str(observation)}
    if observation.ndim == 0:
        return {"observation": observation.item()}
    return {f"observation_{index}": each for index, each in enumerate(observation.tolist())}
