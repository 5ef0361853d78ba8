"""What agent="auto" returns: an estimate, what was chosen for it, and how far to trust it."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import stdtrit

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.spaces import as_batch
from sketch_pe.core.state import Saved, State
from sketch_pe.core.types import Observations
from sketch_pe.evaluation.auto.table import mean_row
from sketch_pe.evaluation.estimate import Estimate

Interval = tuple[float, float]


class Choice(NamedTuple):
    """`length_scale` is None unless the features were the default random Fourier ones."""

    agent: str
    agent_kwargs: dict[str, Any]
    length_scale: float | None

    def __str__(self) -> str:
        options = self.agent_kwargs | {"length_scale": self.length_scale}
        shown = (f"{name}={value}" for name, value in options.items() if value is not None)
        return ", ".join([self.agent, *shown])


class Evidence(NamedTuple):
    """`replicates` has a row of weights for each stretch of the run, learned without it."""

    held_out_error: float | None
    replicates: Matrix | None
    # The mean features of the states that episodes began in, and the standard error that their
    # being a sample adds to its value.
    start_row: Vector
    start_stderr: float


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

    def _tuned(self, choice: Choice, evidence: Evidence) -> Self:
        self.choice, self._evidence = choice, evidence
        return self

    def __repr__(self) -> str:
        learned = f"{self.choice} on {self._features}"
        return f"TunedEstimate({learned}, gamma={self.gamma}, steps={self.steps})"

    @property
    def held_out_error(self) -> float | None:
        """The RMS of return minus value, on steps held out. It includes the returns' own noise."""
        return self._evidence.held_out_error

    @property
    def start_value(self) -> float:
        """The mean value of the states that the episodes began in."""
        return float(self._evidence.start_row @ self.agent.weights)

    @property
    def interval(self) -> Interval | None:
        """A 95% interval for `start_value`. It does not cover the features' bias."""
        return self._interval(self._evidence.start_row, self._evidence.start_stderr)

    def interval_at(self, observations: Observations) -> Interval | None:
        """A 95% interval for the mean value of a batch. It does not cover the features' bias."""
        batch = as_batch(self._features.space, observations)
        if not len(batch):
            raise ValueError("interval_at needs at least one observation, but the batch is empty.")
        return self._interval(
            mean_row(self._features._encode, batch, self._features._block_rows), 0
        )

    def _interval(self, row: Vector, stderr: float) -> Interval | None:
        """The grouped jackknife's, stretched if need be to hold the value itself."""
        if self._evidence.replicates is None:
            return None
        value, values = float(row @ self.agent.weights), self._evidence.replicates @ row
        freedom, centre = len(values) - 1, float(values.mean())
        spread = math.hypot(math.sqrt(freedom) * values.std(), stderr)
        reach = float(stdtrit(freedom, 0.975) * spread)
        return min(centre - reach, value), max(centre + reach, value)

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
        start = np.asarray(known.array("start_row", (d,))), known.number("start_stderr", least=0)
        error = _size_or_none(known, "held_out_error")
        return estimate._tuned(choice, Evidence(error, replicates, *start))


def _size_or_none(saved: Saved, name: str) -> float | None:
    return saved.number(name, least=0) if saved.has(name) else None
