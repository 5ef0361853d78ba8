"""What agent="auto" returns: an estimate, what was chosen for it, and how far to trust it."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.report import Interval
from sketch_pe.core.spaces import as_batch
from sketch_pe.core.state import Saved, State
from sketch_pe.core.types import Observations, Values
from sketch_pe.evaluation.assessment import Assessment, by_returns
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.intervals import Spread, hull
from sketch_pe.evaluation.residuals import Starts, starts
from sketch_pe.evaluation.several import stacked_intervals
from sketch_pe.evaluation.tuning.table import mean_row

# From this many episodes on, if they are mostly rewards, their returns can judge a start value.
ENOUGH_EPISODES, ENOUGH_LEVERAGE = 10, 0.5
MOST_SHRINKING, NEGLIGIBLE = 1000, 0.005
FEW_HORIZONS = 50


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
        replicates: The weights learned without each stretch of those steps, one after another.
        exact: Whether the features are a table, which can hold any values.
        fitted: Whether they were fitted to the data.
    """

    held_out_error: Values | None
    replicates: Matrix | None
    steps: int
    exact: bool = False
    fitted: bool = False


class TunedEstimate(Estimate):
    """An `Estimate` whose learner and settings were chosen by held-out returns.

    Attributes:
        choice: The `agent`, its `agent_kwargs` and the features' `length_scale`.

    Example:
        >>> env = gym.make("sketch_pe/ChainWalk-v0")
        >>> spe.evaluate(env, agent="auto", steps=300).choice.agent
        'lstd'
    """

    choice: Choice
    _evidence: Evidence
    _finished = 0

    def _tuned(self, choice: Choice, evidence: Evidence) -> None:
        self.choice, self._evidence = choice, evidence

    def _learned_by(self) -> str:
        # The half-life is the user's own, and the title gives it.
        chosen = {
            name: each for name, each in self.choice.agent_kwargs.items() if name != "half_life"
        }
        return f"{self.choice._replace(agent_kwargs=chosen)} on {self._features}"

    @property
    def held_out_error(self) -> Values | None:
        """The RMS of return minus value, on steps held out. It includes the returns' own noise."""
        return self._evidence.held_out_error

    def interval_at(self, observations: Observations) -> tuple[Values, Values] | None:
        """A 95% interval for the mean value of a batch. It does not cover the features' bias."""
        batch = as_batch(self._features.space, observations)
        if not len(batch):
            raise ValueError("interval_at needs at least one observation, but the batch is empty.")
        row = mean_row(self._features.encode, batch, self._features.block_rows)
        values = enumerate(np.ravel(row @ self.agent.weights).tolist())
        each = [self._student_interval(row, signal, value, 0.0) for signal, value in values]
        return stacked_intervals(each, self.signal_shape) if self.signal_shape else each[0]

    def _replicated(self, row: Vector, signal: int) -> Vector:
        """A row's value by each of the replicates."""
        assert self._evidence.replicates is not None
        return np.asarray(np.atleast_3d(self._evidence.replicates)[:, :, signal] @ row)

    def _jackknife(self, row: Vector, signal: int, value: float) -> tuple[float, Spread]:
        """The centre and the error of a row's `value`, which steps since the tuning have shrunk."""
        values, share = self._replicated(row, signal), self._evidence.steps / self.steps
        terms = (values.mean() - values) * (1 - 1 / len(values)) * math.sqrt(share)
        unbiased = share == 1 and not self._evidence.fitted
        return float(values.mean()) if unbiased else value, Spread.of_terms(terms)

    def _student_interval(
        self, row: Vector, signal: int, value: float, stderr: float
    ) -> Interval | None:
        if self._evidence.replicates is None:
            return None
        centre, error = self._jackknife(row, signal, value)
        variance = error.variance * self._bias_allowance + stderr**2
        ends = Spread.of_variance(variance, len(self._evidence.replicates) - 1).around(centre)
        return hull(value, *ends) if variance else None

    @property
    def _bias_allowance(self) -> float:
        """A jackknife misses that settings were chosen on its steps, and a kernel's bias."""
        return 2.0 if self._evidence.fitted else 1.3 if self._evidence.exact else 1.0

    def _interval(self, began: Starts) -> Interval | None:
        """The jackknife's is the narrower, but only the returns' covers the features' bias."""
        wider = by_returns(began)
        if self._evidence.replicates is None:
            return wider
        centre, error = self._jackknife(began.row, began.signal, began.value)
        bias = Spread(error.variance * (self._bias_allowance - 1))
        own = hull(began.value, *error.plus(bias).plus(began.sampling).around(centre))
        if wider is None or not _can_judge(began):
            return own
        low, high = began.gap_error.around(began.gap)
        refuted = min(abs(low), abs(high)) > (high - low) / 4 and low * high > 0
        # Tuning may have come before anything rare had happened.
        outdated = self.steps > self._evidence.steps
        return own if self._evidence.exact and not (refuted or outdated) else wider

    def _finish(self) -> None:
        """Take two biases out of the start value, where the features were left to us."""
        evidence = self._evidence
        is_ours = evidence.replicates is not None and (evidence.exact or evidence.fitted)
        if not is_ours or self._finished == self.steps:
            return
        returns, shape = self._returns, self.signal_shape
        began = starts(returns, self._learner.predict_rows, [0.0] * math.prod(shape))
        if not began:
            return
        self._finished, self._assessed, row = self.steps, None, began[0].row
        if evidence.fitted and _can_judge(began[0]):
            errors = np.array([each.gap * each.leverage for each in began])
            self._shrink(row, began[0].difference, errors, [*map(self._excess_of_gap, began)])
        horizons = returns.seen()[0].horizons
        if returns.endings and horizons < FEW_HORIZONS:
            excess = [min(self._excess_of_value(each), 1 / horizons) for each in began]
            self._shrink(row, row, -np.ravel(row @ self.agent.weights), excess)

    def _excess_of_gap(self, began: Starts) -> float:
        """How far the gap from the episodes' mean return is beyond what noise can explain."""
        variance = began.gap_error.variance
        own = self._jackknife(began.row, began.signal, began.value)[1].variance
        return min(began.gap**2 / max(variance - own, variance / 4, 1e-300) - 1, MOST_SHRINKING)

    def _excess_of_value(self, began: Starts) -> float:
        """With k random endings a value goes as 1/k, which is biased. The jackknife sees that."""
        values = self._replicated(began.row, began.signal)
        return float((len(values) - 1) * (values.mean() / began.value - 1)) if began.value else 0.0

    def _shrink(self, x: Vector, difference: Vector, errors: Vector, excess: list[float]) -> None:
        """Divide each signal's TD error on the step from x by 1 + `excess`, as learning it would.

        Adding c·x to b takes cs from the error, and a trial finds s. The signals share A, so it
        stays as it is.
        """

        def taken_by(amounts: Vector) -> Vector:
            before, target = self.agent.weights, np.outer(x, amounts)
            self.agent._add_sums(np.zeros((len(x), len(x))), target.reshape(before.shape), 0)
            return np.ravel(difference @ (self.agent.weights - before))

        wanted = errors * [each / (1 + each) if each > NEGLIGIBLE else 0.0 for each in excess]
        if wanted.any():
            slopes = taken_by(wanted) / np.where(wanted, wanted, np.inf)
            taken_by(wanted / np.where(slopes > 1e-9, slopes, np.inf) - wanted)

    def _check_mergeable(self, other: Self) -> None:
        raise ValueError(
            "Results of agent='auto' cannot be merged, as each chose its own settings. Tune on one "
            "shard, and give every shard its choice.agent, choice.agent_kwargs and features."
        )

    def export(self) -> State:
        tuning = {"choice": self.choice._asdict(), "evidence": self._evidence._asdict()}
        return super().export() | tuning

    @classmethod
    def rebuild(cls, saved: Saved, features: Any = None) -> Self:
        estimate = super().rebuild(saved, features)
        chosen, known, d = saved.part("choice"), saved.part("evidence"), estimate.agent.n_features
        shape = estimate.signal_shape
        replicates = (
            known.array("replicates", (None, d, *shape)) if known.has("replicates") else None
        )
        if replicates is not None and len(replicates) < 2:
            raise known.error("replicates", "has fewer than two rows")
        choice = Choice(
            chosen.value("agent", str),
            chosen.value("agent_kwargs", dict),
            _size_or_none(chosen, "length_scale"),
        )
        error = _size_or_none(known, "held_out_error", shape)
        if known.has("start_row"):
            estimate._tuned(choice, Evidence(error, replicates, estimate.steps))
            estimate._assess_version_1(known)
        else:
            kind = [known.value(name, bool) for name in ("exact", "fitted")]
            steps = int(known.number("steps", least=1))
            estimate._tuned(choice, Evidence(error, replicates, steps, *kind))
        return estimate

    def _assess_version_1(self, known: Saved) -> None:
        """That format held the starts' mean row and standard error, in place of an assessment."""
        row = known.array("start_row", (self.agent.n_features,))
        value = float(row @ self.agent.weights)
        interval = self._student_interval(row, 0, value, known.number("start_stderr", least=0))
        self._assessed = Assessment(self.steps, value, interval)


def _can_judge(began: Starts) -> bool:
    return began.n_episodes >= ENOUGH_EPISODES and began.leverage >= ENOUGH_LEVERAGE


def _size_or_none(saved: Saved, name: str, shape: tuple[int, ...] = ()) -> Any:
    if not saved.has(name):
        return None
    return saved.array(name, shape) if shape else saved.number(name, least=0)
