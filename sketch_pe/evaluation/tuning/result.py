"""What agent="auto" returns: an estimate, what was chosen for it, and how far to trust it."""

import math
from typing import Any, NamedTuple

import numpy as np

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.report import Interval
from sketch_pe.core.state import Saved, State
from sketch_pe.core.statistics import Statistic, hull
from sketch_pe.core.types import Observations, Values
from sketch_pe.evaluation.assessment import stacked_intervals
from sketch_pe.evaluation.diagnostics import by_returns
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.fit import Fit, LearnedFit, described
from sketch_pe.evaluation.residuals import Starts
from sketch_pe.evaluation.tuning.table import mean_row
from sketch_pe.evaluation.values import encoded_batch


class Choice(NamedTuple):
    """`length_scale` is None unless the features were fitted to the data."""

    agent: str
    agent_kwargs: dict[str, Any]
    length_scale: float | None

    def __str__(self) -> str:
        options = self.agent_kwargs | {"length_scale": self.length_scale}
        shown = (f"{name}={value}" for name, value in options.items() if value is not None)
        return ", ".join([self.agent, *shown])


class Evidence(NamedTuple):
    """What tuning on `steps` steps showed.

    Attributes:
        replicates: The weights learned without each fold of those steps, one after another.
        exact: Whether the features are a table, which can hold any values.
        fitted: Whether they were fitted to the data.
    """

    held_out_error: Values | None
    replicates: Matrix | None
    steps: int
    exact: bool = False
    fitted: bool = False

    @property
    def bias_allowance(self) -> float:
        """A jackknife misses that settings were chosen on its steps, and a kernel's bias."""
        return 2.0 if self.fitted else 1.3 if self.exact else 1.0

    def replicated(self, row: Vector, signal: int) -> Vector:
        """A row's value by each of the replicates."""
        assert self.replicates is not None
        return np.asarray(np.atleast_3d(self.replicates)[:, :, signal] @ row)

    def jackknife(self, row: Vector, signal: int, value: float, steps: int) -> Statistic:
        """A row's learned `value` after `steps` steps. Those since the tuning shrink its error."""
        values, share = self.replicated(row, signal), self.steps / steps
        terms = (values.mean() - values) * (1 - 1 / len(values)) * math.sqrt(share)
        is_unbiased = share == 1 and not self.fitted
        return Statistic.of_terms(terms, float(values.mean()) if is_unbiased else value)

    def interval(
        self, row: Vector, signal: int, value: float, steps: int, stderr: float = 0.0
    ) -> Interval | None:
        """Student's, from the jackknife and a further `stderr`."""
        if self.replicates is None:
            return None
        found = self.jackknife(row, signal, value, steps)
        total = math.sqrt(found.variance * self.bias_allowance + stderr**2)
        ends = Statistic.of_stderr(total, len(self.replicates) - 1, found.value).interval()
        return hull(value, *ends) if total else None


class TunedFit(LearnedFit):
    """A fit whose settings were chosen on held-out folds, which give it a jackknife too."""

    choice: Choice
    evidence: Evidence

    def describe(self) -> str:
        # The half-life is the user's own, and the title gives it.
        options = self.choice.agent_kwargs.items()
        chosen = {name: each for name, each in options if name != "half_life"}
        return f"{self.choice._replace(agent_kwargs=chosen)}, on {described(self.values.features)}"

    def jackknife(self, began: Starts) -> Statistic:
        return self.evidence.jackknife(began.row, began.signal, began.learned.value, self.steps)

    def _interval(self, began: Starts) -> Interval | None:
        """The jackknife's is the narrower, but only the returns' covers the features' bias."""
        wider, evidence = by_returns(began), self.evidence
        if evidence.replicates is None:
            return wider
        found = self.jackknife(began)
        bias = Statistic.of_stderr(found.stderr * math.sqrt(evidence.bias_allowance - 1))
        own = hull(began.learned.value, *found.plus(bias).plus(began.learned.at(0.0)).interval())
        if wider is None or not began.can_judge:
            return own
        low, high = began.gap.interval()
        refuted = min(abs(low), abs(high)) > (high - low) / 4 and low * high > 0
        # Tuning may have come before anything rare had happened.
        outdated = self.steps > evidence.steps
        return own if evidence.exact and not (refuted or outdated) else wider

    def require_mergeable(self, other: Fit) -> None:
        raise ValueError(
            "Results of agent='auto' cannot be merged, as each chose its own settings. Tune on one "
            "shard, and give every shard its choice.agent, choice.agent_kwargs and features."
        )

    def export(self) -> State:
        choice, evidence = self.choice, self.evidence
        return super().export() | {
            "choice": {
                "agent": choice.agent,
                "agent_kwargs": choice.agent_kwargs,
                "length_scale": choice.length_scale,
            },
            "evidence": {
                "held_out_error": evidence.held_out_error,
                "replicates": evidence.replicates,
                "steps": evidence.steps,
                "exact": evidence.exact,
                "fitted": evidence.fitted,
            },
        }

    def restore(self, saved: Saved) -> None:
        super().restore(saved)
        chosen, known, shape = saved.part("choice"), saved.part("evidence"), self.signal_shape
        self.choice = Choice(
            chosen.value("agent", str),
            chosen.value("agent_kwargs", dict),
            _size_or_none(chosen, "length_scale"),
        )
        self.evidence = Evidence(
            _size_or_none(known, "held_out_error", shape),
            saved_replicates(known, (self.agent.n_features, *shape)),
            int(known.number("steps", least=1)),
            known.value("exact", bool),
            known.value("fitted", bool),
        )


class TunedEstimate(Estimate):
    """An `Estimate` whose learner and settings were chosen by held-out returns.

    Attributes:
        choice: The `agent`, its `agent_kwargs` and the features' `length_scale`.

    Notes:
        The run is cut into four folds. Each setting learns without one fold in turn, and is scored
        against that fold's returns. Tuning uses the first 65,536 steps, or fewer if they hold over
        2²⁵ numbers, and later steps are learned as they come. Under 64 steps nothing is tuned. With
        ten or more episodes, the start value is corrected towards their mean return.

        Recurring states get a table of up to 4,096 entries. Other numbers get a Matérn kernel at up
        to 2,048 visited states, whose metric is stretched where the value changes fastest. Both go
        to `lstd`. They include a large constant, which pulls rare states towards the others and not
        towards zero, and which makes these features unfit for learners that step their weights.

        Images, text and your own features get the first of these learners that fits the memory
        budget, which you can set with `agent_kwargs={"max_gib": 4}`:

        - `lstd`, for up to 2,048 features, or 512 sparse ones if the run ends with the tuning.
        - `lstd-p`, for dense features. Its sketch, "principal", is up to 512 principal directions
          of the data, so keep `agent` if you want to use it again.
        - `lstd-krylov`, if the rows fit and the run ends with the tuning.
        - `atd-l` if its sketch fits, and otherwise `td`. With these two, `interval_at` gives None.

        `held_out_error` includes the noise of a single return, so it overstates the RMSE. Use it to
        compare features on the same steps. A time limit much shorter than 1/(1 − γ) makes it too
        small.

    Example:
        >>> env = gym.make("sketch_pe/ChainWalk-v0")
        >>> spe.evaluate(env, agent="auto", steps=300).choice.agent
        'lstd'
    """

    def __init__(self, fit: TunedFit) -> None:
        super().__init__(fit)
        self._fit, self.choice = fit, fit.choice

    @property
    def held_out_error(self) -> Values | None:
        """The RMS of return minus value, on steps held out. It includes the returns' own noise."""
        return self._fit.evidence.held_out_error

    def interval_at(self, observations: Observations) -> tuple[Values, Values] | None:
        """A 95% interval for the mean value of a batch. It does not cover the features' bias."""
        fit, features = self._fit, self._fit.values.features
        encoded = None if self.encoder is None else encoded_batch(self.encoder, observations)
        batch = self._batch(observations) if encoded is None else encoded
        if not len(batch):
            raise ValueError("interval_at needs at least one observation, but the batch is empty.")
        row = mean_row(
            features.encode if encoded is None else fit.encode, batch, features.block_rows
        )
        values = enumerate(np.ravel(row @ fit.agent.weights).tolist())
        each = [fit.evidence.interval(row, signal, value, fit.steps) for signal, value in values]
        return stacked_intervals(each, self.signal_shape) if self.signal_shape else each[0]


def saved_replicates(evidence: Saved, shape: tuple[int, ...]) -> Matrix | None:
    """`shape` is that of the weights."""
    if not evidence.has("replicates"):
        return None
    replicates = evidence.array("replicates", (None, *shape))
    if len(replicates) < 2:
        raise evidence.error("replicates", "has fewer than two rows")
    return replicates


def _size_or_none(saved: Saved, name: str, shape: tuple[int, ...] = ()) -> Values | None:
    if not saved.has(name):
        return None
    return saved.array(name, shape) if shape else saved.number(name, least=0)
