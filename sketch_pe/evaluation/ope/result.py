"""What `evaluate` returns for a policy that is scored from another's steps."""

from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from sketch_pe.agents import rebuild_agent
from sketch_pe.core.arrays import Vector
from sketch_pe.core.report import Interval
from sketch_pe.core.spaces import batch_of_one
from sketch_pe.core.state import Saved, State
from sketch_pe.core.types import Action, Observation
from sketch_pe.evaluation.assessment import Assessment
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.ope.basis import PairBasis
from sketch_pe.evaluation.ope.coverage import Coverage
from sketch_pe.evaluation.ope.uncertainty import Uncertainty
from sketch_pe.sources.weighting import numbered

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The version of the saved entry "log".
VERSION = 1


class Findings(NamedTuple):
    """The first of `estimators` is the answer. `uncertainty` is its own."""

    basis: PairBasis
    theta: Vector
    labels: list[str]
    uncertainty: Uncertainty
    estimators: dict[str, tuple[float, float, float]]
    problem: str | None
    effective_steps: float
    coverage: Coverage


class LogEstimate(Estimate):
    """What a policy is worth, as learned from the steps of another.

    `value` and `predict` need no policy: they are the state's features, fitted to the mean of
    `action_value` under it.

    Example:
        >>> pulls = {"observations": [0] * 200, "actions": [0, 1] * 100, "rewards": [2, 5] * 100}
        >>> result = spe.evaluate(spe.Log(**pulls, terminations=[1] * 200), lambda _: 1, gamma=0.9)
        >>> round(result.start_value, 2), round(result.action_value(0, 0), 2)
        (5.0, 2.0)
    """

    _found: Findings

    def _assess(self) -> Assessment:
        value, interval = next(iter(self._estimates().values()))
        return Assessment(self.steps, value, interval, self._found.problem)

    @property
    def estimators(self) -> dict[str, tuple[float, float, float]]:
        """The start value and the ends of its interval, by each method that the log allows.

        "lstd-q" is always there. "importance-sampling" and "doubly-robust" need probabilities and
        two episodes or more, and read the first million steps or so. A policy's probabilities are:

        - For a built-in env's `behaviour_policy`, exact. No wrapper may change the observations.
        - For an SB3 model, its own, which are ε-greedy for DQN. In a `Box` they are a density,
          times the mass of any coordinate that lies on a bound.
        - What its method `probabilities(observations)` returns: an (n, n_actions) array, which must
          depend on the observation alone.
        - For any other policy that is scored, with discrete actions, how often it picks the logged
          one. That is unbiased even if it is random.
        """
        return dict(self._found.estimators)

    @property
    def effective_sample_size(self) -> float:
        """(Σρ)²/Σρ² for the importance ratios, or with none, for the weights of LSTD-Q's steps."""
        return self._found.effective_steps

    def action_value(self, observation: Observation, action: Action) -> float:
        """The value of taking one action, and following the policy afterwards.

        Args:
            observation: As the log holds it.
            action: A member of the action space, or a label.

        Returns:
            Q(s, a). For an action that was never tried, that is about the state's value.

        Example:
            >>> steps = {"observations": [0] * 200, "actions": ["a", "b"] * 100}
            >>> log = spe.Log(**steps, rewards=[2, 5] * 100)
            >>> round(spe.evaluate(log, lambda _: "b", gamma=0.5).action_value(0, "a"), 2)
            7.0
        """
        basis, labels = self._found.basis, self._found.labels
        numbers = numbered("action", action, labels).reshape(1, -1)
        if numbers.size != len(basis.terms.low) or not basis.terms.holds(numbers).all():
            raise ValueError(
                f"action must be one of {labels or basis.terms.space}, not {action!r}."
            )
        x = basis.states(batch_of_one(basis.features.space, observation), exactly=True)
        return float((basis.pairs(x, basis.terms(numbers)) @ self._found.theta).item())

    def merge(self, other: Self) -> Self:
        """Refused: a log's own passes are spread over workers, by `joblib.parallel_config`."""
        raise ValueError(
            "Results from action values cannot be merged. Score the whole log, under "
            "joblib.parallel_config if it is large; or name a learner, on a log with probabilities."
        )

    def _difference(self, other: "LogEstimate") -> tuple[float, float, float]:
        """This start value less the other's, with its 95% interval, paired by episode."""
        return (self._found.uncertainty - other._found.uncertainty).bounds()

    def _title(self) -> str:
        method = next(iter(self._found.estimators))
        return f"LogEstimate({method} on {self._features}, gamma={self.gamma}, steps={self.steps})"

    def _estimates(self) -> dict[str, tuple[float | None, Interval | None]]:
        return {
            name: (value, (low, high) if np.isfinite(high - low) else None)
            for name, (value, low, high) in self._found.estimators.items()
        }

    def _panels(self) -> tuple[int, tuple[float, float]]:
        return 2, (5.0, 3.8)

    def _draw(self, panels: "list[Axes]") -> None:
        """On a user's own axes, the coverage is what is drawn."""
        if len(panels) > 1:
            super()._draw(panels[:1])
        self._found.coverage.draw(panels[-1])

    def export(self) -> State:
        found, state = self._found, super().export()
        own = {"version": VERSION, "theta": found.theta, "labels": found.labels}
        own |= {
            name: getattr(found, name).export() for name in ("basis", "uncertainty", "coverage")
        }
        own |= {"problem": found.problem, "effective_steps": found.effective_steps}
        # An interval may be endless, and no saved number is.
        table = np.nan_to_num(list(found.estimators.values()))
        own |= {"methods": list(found.estimators), "estimates": table}
        if self.agent is not self._learner:
            own["agent"], state["agent"] = state["agent"], self._learner.export()
        return state | {"log": own}

    @classmethod
    def rebuild(cls, saved: Saved, features: Any = None) -> Self:
        own = saved.part("log")
        if (version := own.value("version", int)) != VERSION:
            raise own.error(
                "version", f"is {version}, but this release reads {VERSION}. Upgrade it"
            )
        estimate = super().rebuild(saved, features)
        basis = PairBasis.rebuild(own.part("basis"), estimate._features)
        methods = [str(name) for name in own.value("methods", list)]
        table = own.array("estimates", (max(len(methods), 1), 3))
        table = np.where(abs(table) == np.finfo(float).max, np.copysign(np.inf, table), table)
        if (table[:, 1] > table[:, 2]).any():
            raise own.error("estimates", "holds an interval whose ends are out of order")
        labels = [str(label) for label in own.value("labels", list)]
        if labels and len(labels) != basis.terms.n_main:
            raise own.error("labels", f"has {len(labels)} for the actions of {basis.terms.space}")
        estimate._found = Findings(
            basis,
            own.array("theta", (basis.n_features,)),
            labels,
            Uncertainty.rebuild(own.part("uncertainty")),
            dict(zip(methods, map(tuple, table.tolist()), strict=True)),
            own.value("problem", (str, type(None))),
            own.number("effective_steps", least=0),
            Coverage.rebuild(own.part("coverage")),
        )
        estimate._assessed = estimate._assess()
        if own.has("agent"):
            estimate.agent = rebuild_agent(own.part("agent"))
        return estimate
