"""What agent="auto" returns: an estimate, what was chosen for it, and how far to trust it."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.report import Interval
from sketch_pe.core.spaces import as_batch
from sketch_pe.core.state import Saved, State
from sketch_pe.core.types import Observations
from sketch_pe.evaluation.auto.table import mean_row
from sketch_pe.evaluation.estimate import Assessment, Estimate
from sketch_pe.evaluation.intervals import Spread, hull
from sketch_pe.evaluation.residuals import Starts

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
        replicates: A row of weights for each stretch of those steps, learned without it.
        exact: Whether the features are a table, which can hold any values.
        fitted: Whether they were fitted to the data.
    """

    held_out_error: float | None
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

    def _title(self) -> str:
        learned = f"{self.choice} on {self._features}"
        return f"TunedEstimate({learned}, gamma={self.gamma}, steps={self.steps})"

    @property
    def held_out_error(self) -> float | None:
        """The RMS of return minus value, on steps held out. It includes the returns' own noise."""
        return self._evidence.held_out_error

    def interval_at(self, observations: Observations) -> Interval | None:
        """A 95% interval for the mean value of a batch. It does not cover the features' bias."""
        batch = as_batch(self._features.space, observations)
        if not len(batch):
            raise ValueError("interval_at needs at least one observation, but the batch is empty.")
        row = mean_row(self._features._encode, batch, self._features._block_rows)
        return self._student_interval(row, 0.0)

    def _jackknife(self, row: Vector) -> tuple[float, Spread]:
        """The centre and the error of a row's value, which steps since the tuning have shrunk."""
        assert self._evidence.replicates is not None
        values, share = self._evidence.replicates @ row, self._evidence.steps / self.steps
        terms = (values.mean() - values) * (1 - 1 / len(values)) * math.sqrt(share)
        unbiased = share == 1 and not self._evidence.fitted
        centre = values.mean() if unbiased else row @ self.agent.weights
        return float(centre), Spread.of_terms(terms)

    def _student_interval(self, row: Vector, stderr: float) -> Interval | None:
        if self._evidence.replicates is None:
            return None
        centre, error = self._jackknife(row)
        variance = error.variance * self._bias_allowance + stderr**2
        ends = Spread.of_variance(variance, len(self._evidence.replicates) - 1).around(centre)
        return hull(row @ self.agent.weights, *ends) if variance else None

    @property
    def _bias_allowance(self) -> float:
        """A jackknife misses that settings were chosen on its steps, and a kernel's bias."""
        return 2.0 if self._evidence.fitted else 1.3 if self._evidence.exact else 1.0

    def _start_interval(self, began: Starts) -> Interval | None:
        """The jackknife's is the narrower, but only the returns' covers the features' bias."""
        by_returns = super()._start_interval(began)
        if self._evidence.replicates is None:
            return by_returns
        centre, error = self._jackknife(began.row)
        bias = Spread(error.variance * (self._bias_allowance - 1))
        own = hull(began.value, *error.plus(bias).plus(began.sampling).around(centre))
        if by_returns is None or not _can_judge(began):
            return own
        low, high = began.gap_error.around(began.gap)
        refuted = min(abs(low), abs(high)) > (high - low) / 4 and low * high > 0
        # Tuning may have come before anything rare had happened.
        outdated = self.steps > self._evidence.steps
        return own if self._evidence.exact and not (refuted or outdated) else by_returns

    def _finish(self) -> None:
        """Take two biases out of the start value, where the features were left to us."""
        evidence = self._evidence
        is_ours = evidence.replicates is not None and (evidence.exact or evidence.fitted)
        began = self._starts() if is_ours and self._finished != self.steps else None
        if began is None:
            return
        self._finished, value = self.steps, began.value
        if evidence.fitted and _can_judge(began):
            self._close_gap(began)
        # With k random endings a value goes as 1/k, which is biased. The jackknife sees that.
        horizons = self._returns.horizons(self.steps)
        if self._returns.endings and horizons < FEW_HORIZONS and value:
            assert evidence.replicates is not None
            values = evidence.replicates @ began.row
            excess = (len(values) - 1) * (values.mean() / value - 1)
            self._learn_mean_step(began.row, began.row, 0.0, min(excess, 1 / horizons))
        self._assessed = Assessment(0)

    def _close_gap(self, began: Starts) -> None:
        """Remove as much of the gap from the episodes' mean return as noise cannot explain."""
        variance = began.gap_error.variance
        noise = max(variance - self._jackknife(began.row)[1].variance, variance / 4, 1e-300)
        count, _, last_row, reward, _ = self._returns.totals()
        excess = min(began.gap**2 / noise - 1, MOST_SHRINKING)
        self._learn_mean_step(began.row, began.row - last_row / count, reward / count, excess)

    def _learn_mean_step(self, x: Vector, difference: Vector, reward: float, excess: float) -> None:
        """Learn one more step, with the weight that divides its TD error by 1 + `excess`.

        A weight of μ divides it by 1 + μs, and a trial with μ = 1 finds s.
        """

        def error_after(weight: float) -> float:
            self.agent._add_sums(np.outer(weight * x, difference), weight * reward * x, 0)
            return float(reward - difference @ self.agent.weights)

        if excess > NEGLIGIBLE:
            before = reward - difference @ self.agent.weights
            slope = before / (error_after(1.0) or math.inf) - 1
            error_after(excess / slope - 1 if slope > 1e-9 else -1.0)

    def merge(self, other: Self) -> Self:
        """Always refused."""
        raise ValueError(
            "Results of agent='auto' cannot be merged, as each chose its own settings. Tune on one "
            "shard, and give every shard its choice.agent, choice.agent_kwargs and features."
        )

    def _export(self) -> State:
        tuning = {"choice": self.choice._asdict(), "evidence": self._evidence._asdict()}
        return super()._export() | tuning

    @classmethod
    def _rebuild(cls, saved: Saved, features: Any = None) -> Self:
        estimate = super()._rebuild(saved, features)
        chosen, known, d = saved.part("choice"), saved.part("evidence"), estimate.agent.n_features
        replicates = known.array("replicates", (None, d)) if known.has("replicates") else None
        if replicates is not None and len(replicates) < 2:
            raise known.error("replicates", "has fewer than two rows")
        choice = Choice(
            chosen.value("agent", str),
            chosen.value("agent_kwargs", dict),
            _size_or_none(chosen, "length_scale"),
        )
        error = _size_or_none(known, "held_out_error")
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
        interval = self._student_interval(row, known.number("start_stderr", least=0))
        self._assessed = Assessment(self.steps, float(row @ self.agent.weights), interval)


def _can_judge(began: Starts) -> bool:
    return began.n_episodes >= ENOUGH_EPISODES and began.leverage >= ENOUGH_LEVERAGE


def _size_or_none(saved: Saved, name: str) -> float | None:
    return saved.number(name, least=0) if saved.has(name) else None
