"""What `evaluate` returns for a policy that is scored from another's steps."""

import math
import warnings
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from sketch_pe.agents import as_learner, rebuild_agent
from sketch_pe.agents.base import Agent
from sketch_pe.core.arrays import Vector
from sketch_pe.core.checks import count, unit_interval
from sketch_pe.core.problems import Problem, joined
from sketch_pe.core.report import Interval
from sketch_pe.core.spaces import Batch
from sketch_pe.core.state import Saved, State
from sketch_pe.core.statistics import Statistic
from sketch_pe.core.types import Action, FeaturesLike, Observation, Observations
from sketch_pe.evaluation.assessment import Assessment
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.fit import Fit, described
from sketch_pe.evaluation.ope.basis import ActionValues
from sketch_pe.evaluation.ope.coverage import Coverage
from sketch_pe.evaluation.ope.parts import from_groups
from sketch_pe.evaluation.values import FixedWeights, ValueFunction, rebuild_values
from sketch_pe.features.base import Features

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The version of the saved entry "log".
VERSION = 3
BY_MODEL = (
    "The values of single states come from LSTD-Q's features, which cannot tell this policy's "
    "value from this log. Use only the start value, which does not rest on them alone."
)


class LogFindings(NamedTuple):
    """What a result from a log has beyond any other.

    Attributes:
        statistic: That of the answer, which is the first of `estimators`.
        estimators: By method, the start value and the ends of its interval.
        is_by_model: Whether a model, or a correction, took the answer far from the states' values.
    """

    action_values: ActionValues
    statistic: Statistic
    estimators: dict[str, tuple[float, float, float]]
    problems: list[Problem]
    effective_steps: float
    coverage: Coverage
    horizon: int | None
    average: bool
    is_by_model: bool

    def export(self) -> State:
        # An interval may be endless, and no saved number is.
        estimates = np.nan_to_num(list(self.estimators.values()))
        return self.action_values.export() | {
            "version": VERSION,
            "uncertainty": _export_statistic(self.statistic),
            "methods": list(self.estimators),
            "estimates": estimates,
            "problem": joined(self.problems),
            "effective_steps": self.effective_steps,
            "coverage": self.coverage.export(),
            "horizon": self.horizon,
            "average": self.average,
            "by_model": self.is_by_model,
        }

    @classmethod
    def rebuild(cls, saved: Saved, features: Features) -> Self:
        if not 1 <= (version := saved.value("version", int)) <= VERSION:
            raise saved.error(
                "version", f"is {version}, but this release reads {VERSION}. Upgrade it"
            )
        methods = [str(name) for name in saved.value("methods", list)]
        table = saved.array("estimates", (max(len(methods), 1), 3))
        table = np.where(abs(table) == np.finfo(float).max, np.copysign(np.inf, table), table)
        if (table[:, 1] > table[:, 2]).any():
            raise saved.error("estimates", "holds an interval whose ends are out of order")
        problem = saved.value("problem", (str, type(None)))
        return cls(
            ActionValues.rebuild(saved, features),
            _rebuild_statistic(saved.part("uncertainty")),
            dict(zip(methods, map(tuple, table.tolist()), strict=True)),
            [Problem("saved", problem)] if problem else [],
            saved.number("effective_steps", least=0),
            Coverage.rebuild(saved.part("coverage")),
            count("horizon", saved.value("horizon")) if saved.has("horizon") else None,
            version >= 3 and saved.value("average", bool),
            saved.has("by_model") and saved.value("by_model", bool),
        )


def _export_statistic(statistic: Statistic) -> State:
    """A file holds each group's term of the error as it is, without the factor √(n/(n − 1))."""
    n = len(statistic.influence)
    terms = statistic.influence * math.sqrt(1 - 1 / n) if n else np.zeros(1)
    errors = {"shifts": statistic.bias, "unseen": statistic.hidden if n else 0.0}
    return {"value": statistic.value, "influence": terms, **errors}


def _rebuild_statistic(saved: Saved) -> Statistic:
    terms, bias = (saved.array(name, (None,)) for name in ("influence", "shifts"))
    if not len(terms):
        raise saved.error("influence", "is empty")
    return from_groups(saved.number("value"), terms, bias, saved.number("unseen", least=0))


class LogEstimate(Estimate):
    """What a policy is worth, as learned from the steps of another.

    `value` and `predict` need no policy: they are the state's features, fitted to the mean of
    `action_value` under it. With a horizon, all of it lies ahead of the state that is valued. With
    `average=True`, `start_value` is the average reward, and other values are relative: how much
    more than that is earned in all, from there on.

    Attributes:
        horizon: How many steps' rewards a value sums. None if there is no limit.
        average: Whether `start_value` is the long-run reward of a step.

    Notes:
        **Estimators.** `value` and `action_value` come from LSTD-Q, and warn where that is unsound,
        far from the answer, or over four times as uncertain. No model is learned without PyTorch,
        from under 1,000 steps, for a table of states, for a policy that is a column, or with
        `agent`, `features` or `durations`. The interval does not allow for a misfit of your own
        `features`. It takes `weights` for sampling weights, so it is too wide where they are counts
        of equal rows. Horizons and averages count rows, and `durations` only discount.

        **There is a problem** in these cases, where shares are of the policy's steps:

        - Over 0.1% take an action that the log lacks, or over 2% one that it hardly holds at that
          state. In a table of states, over 10% take a pair of state and action that it lacks.
        - The answer rests on under 30 effective steps, or on the log's most unusual states, or the
          model's rollouts leave the logged states and actions.
        - The policy's actions are amounts or have several parts, and logged ones like them have TD
          errors that the interval cannot explain.
        - The value is outside what the rewards allow. Or LSTD-Q, with no table and no model, must
          look over 150 steps ahead. Or γ is 1 and nothing terminates.
        - The state is not enough, as where a time limit is marked as a termination.
        - The rows seem to be out of order, several episodes seem to share a name, or the marked
          ends seem to be none. Rows out of order are not always found.
        - A policy's column may be wrong for over 1% of next observations.
        - Two estimators are 1.5 times further apart than their intervals allow, and the log does
          not show which is at fault.

        **Named learners.** With `Discrete` actions and probabilities, a named learner learns state
        values with importance ratios. `lambda_` is then 0 by default, because a trace multiplies
        ratios. TD and ATD can diverge off-policy, while `tdc` and `lstd` are stable. On other logs
        it learns on features of state and action, and has a `problem` if it ends far from the exact
        solution. It takes no horizon, average or weights. Your own `features`, crossed with the
        action's terms, are solved exactly up to 4,096 columns. Wider ones are crossed in part, or
        go to ATD-L.

        **Large logs** are summed in joblib tasks, on up to 8 threads or as `joblib.parallel_config`
        says. The policy is called only in your own thread.

    Example:
        >>> pulls = {"observations": [0] * 200, "actions": [0, 1] * 100, "rewards": [2, 5] * 100}
        >>> result = spe.evaluate(spe.Log(**pulls, terminations=[1] * 200), lambda _: 1, gamma=0.9)
        >>> round(result.start_value, 2), round(result.action_value(0, 0), 2)
        (5.0, 2.0)
    """

    def __init__(
        self, found: LogFindings, weights: Vector, gamma: float, steps: int, agent: Agent | None
    ) -> None:
        """`weights` are on the state's features. `agent` is the learner that was named, if any."""
        self._found, self.statistic, self.coverage = found, found.statistic, found.coverage
        self.horizon, self.average = found.horizon, found.average
        values = ValueFunction(found.action_values.basis.features, FixedWeights(weights))
        value, interval = next(iter(self._estimates().values()))
        assessment = Assessment(value, interval, found.problems)
        super().__init__(Fit(values, gamma, steps, assessment, agent))

    @property
    def estimators(self) -> dict[str, tuple[float, float, float]]:
        """The start value and the ends of its interval, by each method that the log allows.

        The first is the answer. "lstd-q" is always there. Where a model was learned, "model" is its
        value and "combined" weighs the two. "importance-sampling" and "doubly-robust" need
        probabilities and two episodes or more, and read the first million steps or so. A horizon
        has only the first of those, and an average has neither. A policy's probabilities are:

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
        return self._found.action_values(self._batch_of_one(observation), action)

    def _batch(self, observations: Observations) -> Batch:
        if self._found.is_by_model:
            warnings.warn(BY_MODEL, RuntimeWarning, stacklevel=3)
        return super()._batch(observations)

    def _batch_of_one(self, observation: Observation) -> Batch:
        return self._batch([observation])

    def merge(self, other: Self) -> Self:
        """Refused: a log's own passes are spread over workers, by `joblib.parallel_config`."""
        raise ValueError(
            "Results from action values cannot be merged. Score the whole log, under "
            "joblib.parallel_config if it is large; or name a learner, on a log with probabilities."
        )

    def _title(self) -> str:
        method = next(iter(self._found.estimators))
        features = described(self.fits[0].values.features)
        asked = "average=True" if self.average else f"gamma={self.gamma}"
        asked += f", horizon={self.horizon}" if self.horizon else ""
        return f"LogEstimate({method} on {features}, {asked}, steps={self.steps})"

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
        state, own = super().export(), self._found.export()
        if not isinstance(self.agent, FixedWeights):
            own["agent"] = as_learner(self.agent).export()
        return state | {"log": own}

    @classmethod
    def rebuild(cls, saved: Saved, features: FeaturesLike | None = None) -> Self:
        own = saved.part("log")
        feature_map, weights = rebuild_values(saved, features)
        found = LogFindings.rebuild(own, feature_map)
        gamma = unit_interval("gamma", saved.value("gamma"))
        steps = count("steps", saved.value("steps"), least=0)
        agent = rebuild_agent(own.part("agent")) if own.has("agent") else None
        return cls(found, weights, gamma, steps, agent)
