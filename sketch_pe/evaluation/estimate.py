"""Features, a learner and γ: experience in, values out."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from sketch_pe.agents import as_learner, rebuild_agent
from sketch_pe.agents.base import Learner
from sketch_pe.core.arrays import Vector
from sketch_pe.core.checks import DivergenceError, count, unit_interval
from sketch_pe.core.experience import Experience
from sketch_pe.core.locks import Lock
from sketch_pe.core.report import Interval
from sketch_pe.core.rows import Rows
from sketch_pe.core.spaces import as_batch, batch_of_one
from sketch_pe.core.state import Saved, State
from sketch_pe.core.transitions import Chunk
from sketch_pe.core.types import Observation, Observations
from sketch_pe.evaluation.diagnostics import (
    NEVER_ENDS,
    impossible,
    never_ends,
    other_discounts,
    problem_with,
)
from sketch_pe.evaluation.estimate_report import ReportedEstimate
from sketch_pe.evaluation.intervals import RULE_OF_THREE, hull
from sketch_pe.evaluation.merging import require_mergeable
from sketch_pe.evaluation.ratios import Ratios
from sketch_pe.evaluation.residuals import Starts, misfit, starts
from sketch_pe.evaluation.returns import ObservedReturns
from sketch_pe.features import rebuild_features
from sketch_pe.features.base import FeatureMap, Features
from sketch_pe.features.custom import CustomFeatures

Encode = Callable[[Any], Rows]

# Returns whose noise is below this share of one reward have shown no chance at all.
CERTAIN = 1e-3
SHORT_SHAPES = {(), *((length,) for length in range(65))}


class Assessment(NamedTuple):
    """What is known of an estimate after `steps` steps."""

    steps: int
    start_value: float | None = None
    interval: Interval | None = None
    problem: str | None = None
    # Whether the problem is that no policy could have these values.
    impossible: bool = False


class Estimate(ReportedEstimate):
    """A policy's value function, as learned so far.

    Attributes:
        agent: The learner, with its `weights`.
        gamma: The discount.
        steps: How many steps it has learned from.
        curve: (steps, RMSE) at up to 20 points, if `evaluate` was given `truth`. It is not saved.

    Example:
        >>> spe.evaluate(gym.make("PuddleWorld-v0"), features="tiles", steps=300).steps
        300
    """

    def __init__(
        self, features: Features, agent: Any, gamma: float, decode: Encode | None = None
    ) -> None:
        """`decode` is for experience whose observations are features already."""
        if agent.n_features != features.n_features:
            raise ValueError(
                f"The agent takes {agent.n_features:,} features, but the feature map gives "
                f"{features.n_features:,}. Build it with features.n_features, or pass its name."
            )
        self.agent, self.gamma, self.steps = agent, gamma, 0
        self.curve: list[tuple[int, float]] | None = None
        self._features, self._learner = features, as_learner(agent)
        self._rows_of, self._lock = decode or features._encode, Lock()
        # What is wrong for a reason that the steps cannot show.
        self._caveat: str | None = None
        self._returns = ObservedReturns(self._rows_of, features._block_rows, gamma)
        self._ratios, self._after_gap, self._assessed = Ratios(), False, Assessment(0)
        # Online use asks for the value of the state just reached, whose row is then at hand.
        self._latest: tuple[Any, Rows | None] = (None, None)
        is_fixed = decode is None and not isinstance(features, CustomFeatures)
        self._keeps_latest = is_fixed and features.space.shape in SHORT_SHAPES

    def _title(self) -> str:
        agent = getattr(self.agent, "name", type(self.agent).__name__)
        return f"Estimate({agent} on {self._features}, gamma={self.gamma}, steps={self.steps})"

    @property
    def features(self) -> FeatureMap:
        """The feature map."""
        if isinstance(self._features, CustomFeatures):
            own = self._features.function
            return own if isinstance(own, FeatureMap) else self._features
        return self._features

    @property
    def start_value(self) -> float | None:
        """The mean value of the states that followed a reset. None if no reset was seen."""
        return self._assessment().start_value

    @property
    def interval(self) -> Interval | None:
        """A 95% interval for the start states' true value. None where the steps can give none."""
        return self._assessment().interval

    @property
    def problem(self) -> str | None:
        """Why not to trust these values, or None if the returns that were seen bear them out."""
        return self._assessment().problem

    @property
    def effective_sample_size(self) -> float:
        """(Σρ)²/Σρ² for the importance ratios ρ. On the policy's own data this is `steps`."""
        return self._ratios.effective_size(self.steps)

    def value(self, observation: Observation) -> float:
        """The value of one observation."""
        batch = batch_of_one(self._features.space, observation)
        with self._lock:
            reached, rows = self._latest
            if rows is None or type(batch) is not np.ndarray or batch.tolist() != reached:
                rows = self._features._encode(batch)
            return float(self._learner._predict_rows(rows).item())

    def predict(self, observations: Observations) -> Vector:
        """The values of a sequence of observations, or of a batch in Gymnasium's layout."""
        with self._lock:
            return self._values(
                as_batch(self._features.space, observations), self._features._encode
            )

    def _values(self, batch: Any, encode: Encode | None = None) -> Vector:
        """By default the batch is laid out as the experience's observations are."""
        values, size, encode = (
            np.empty(len(batch)),
            self._features._block_rows,
            encode or self._rows_of,
        )
        for start in range(0, len(batch), size):
            rows = encode(batch[start : start + size])
            values[start : start + size] = self._learner._predict_rows(rows)
        return values

    def _learn(self, experience: Experience) -> None:
        """Learn from checked steps, in blocks, so that their features are never all held."""
        with self._lock:
            if self._after_gap:
                experience.first[:1] = True
            # If anything below fails, steps are lost, and no trace may cross where they were.
            self._after_gap = True
            try:
                if len(experience.reward) == 1:
                    self._learn_step(experience)
                else:
                    self._learn_blocks(experience)
            except DivergenceError as error:
                self._returns.note(experience)
                if never_ends(self._returns):
                    raise DivergenceError(f"{error} {NEVER_ENDS}") from error
                raise
            self._after_gap = False

    def _learn_blocks(self, experience: Experience) -> None:
        done = 0
        try:
            for block in experience.blocks(self._features._block_rows):
                self._learner._learn(block.chunk(self._rows_of(block.observations), self.gamma))
                done += block.steps
        finally:
            if done:
                self._note(experience.between(0, done))

    def _learn_step(self, step: Experience) -> None:
        """For one step, where each call into NumPy is a large part of the cost."""
        observations, rows = step.observations, self._rows_of(step.observations)
        x_next, discount = rows[1:], np.array([0.0 if step.terminated.item() else self.gamma])
        rho = np.array([1.0]) if step.rho is None else step.rho
        self._learner._learn(Chunk(rows[:1], step.reward, discount, x_next, step.first, rho))
        self._note(step)
        if self._keeps_latest:
            self._latest = observations[1:].tolist(), x_next

    def _note(self, learned: Experience) -> None:
        if not self.steps and isinstance(agent := self.agent, Learner):
            agent._gammas = tuple(dict.fromkeys((*agent._gammas, self.gamma)))
        self.steps += len(learned.reward)
        self._returns.note(learned)
        if learned.rho is not None:
            self._ratios.note(learned.rho)

    def _finish(self) -> None:
        """Do what is best left until the last step has been learned."""

    def merge(self, other: Self) -> Self:
        """Add what `other` has learned, as if its data had followed. Returns self."""
        require_mergeable(self, other)
        with self._lock:
            self.agent.merge(other.agent)
            self._ratios.merge(other._ratios)
            self._returns.merge(other._returns)
            self.steps += other.steps
        return self

    def _assessment(self) -> Assessment:
        with self._lock:
            if self._assessed.steps != self.steps:
                self._assessed = self._assess()
            return self._assessed

    def _assess(self) -> Assessment:
        """Set the values against the returns that were seen."""
        returns, recent = self._returns, None
        if (run := returns.recent()) is not None:
            recent = misfit(run, self._values(run.observations), self.gamma)
        began = self._starts(recent.noise if recent else 0.0)
        absurd = impossible(returns, self.steps, recent)
        problems = (
            self._caveat,
            other_discounts(getattr(self.agent, "_gammas", ()), self.gamma),
            self._ratios.problem(self.steps),
            absurd or problem_with(returns, self.steps, recent, began),
        )
        problem = " ".join(filter(None, problems)) or None
        if began is None:
            return Assessment(self.steps, problem=problem, impossible=bool(absurd))
        has_evidence = returns.least < returns.most and not never_ends(returns)
        interval = self._start_interval(began) if has_evidence else None
        if interval is not None:
            reward = max(returns.most, -returns.least)
            size = max(abs(began.value), recent.size if recent else 0.0, reward)
            # Where every return was as foretold, all that is unknown is what has yet to happen.
            if min(interval[1] - interval[0], recent.noise if recent else size) <= CERTAIN * reward:
                reach = size * RULE_OF_THREE / max(returns.horizons(self.steps), 1)
                interval = hull(*interval, began.value - reach, began.value + reach)
        return Assessment(self.steps, began.value, interval, problem, bool(absurd))

    def _starts(self, noise: float = 0.0) -> Starts | None:
        return starts(self._returns, self._values, self._learner._predict_rows, noise)

    def _start_interval(self, began: Starts) -> Interval | None:
        """That of the returns, which holds whatever the learner's bias, stretched to its answer."""
        if began.return_error.variance == math.inf:
            return None
        low, high = began.return_error.around(began.value + began.gap)
        # V need not be off by as much where returns were cut as where they began.
        slack = abs(began.gap) * (1 - began.leverage) / 2
        return hull(began.value, low - slack, high + slack)

    def _export(self) -> State:
        if not hasattr(self.agent, "_export"):
            raise ValueError(
                f"Only built-in learners can be saved, not {type(self.agent).__name__}. "
                "Save its weights with numpy.save."
            )
        with self._lock:
            parts = {"agent": self.agent._export(), "features": self._features._export()}
            parts |= {"returns": self._returns.export(), "assessment": self._assessment()._asdict()}
            return parts | {
                "gamma": self.gamma,
                "steps": self.steps,
                "ratios": self._ratios.export(),
            }

    @classmethod
    def _rebuild(cls, saved: Saved, features: Any = None) -> Self:
        encoder = rebuild_features(saved.part("features"), features)
        gamma = unit_interval("gamma", saved.value("gamma"))
        estimate = cls(encoder, rebuild_agent(saved.part("agent")), gamma)
        estimate.steps = count("steps", saved.value("steps"), least=0)
        if saved.has("ratios"):
            estimate._ratios.restore(saved.part("ratios"), estimate.steps)
        estimate._assessed = Assessment(estimate.steps)
        if saved.has("assessment"):
            estimate._returns.restore(saved.part("returns"), encoder.n_features)
            estimate._assessed = _saved_assessment(saved.part("assessment"), estimate.steps)
        if estimate.steps:
            estimate.agent._gammas = estimate.agent._gammas or (gamma,)
        return estimate


def _saved_assessment(saved: Saved, steps: int) -> Assessment:
    value = saved.number("start_value") if saved.has("start_value") else None
    interval = None
    if saved.has("interval"):
        ends = Saved(
            dict(zip(("low", "high"), saved.value("interval", (list, tuple)), strict=True))
        )
        interval = ends.number("low"), ends.number("high")
    return Assessment(steps, value, interval, saved.value("problem", (str, type(None))))
