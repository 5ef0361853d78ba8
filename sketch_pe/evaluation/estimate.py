"""Features, a learner and γ: experience in, values out."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from sketch_pe.agents import as_learner, rebuild_agent
from sketch_pe.agents.base import Learner
from sketch_pe.core.arrays import Vector
from sketch_pe.core.checks import DivergenceError, count, require_memory, unit_interval
from sketch_pe.core.experience import Experience
from sketch_pe.core.locks import Lock
from sketch_pe.core.report import Interval
from sketch_pe.core.rows import Rows
from sketch_pe.core.spaces import as_batch, batch_of_one
from sketch_pe.core.state import Saved, State
from sketch_pe.core.types import Observation, Observations, Values
from sketch_pe.evaluation.assessment import Assessment, by_returns, findings
from sketch_pe.evaluation.diagnostics import NEVER_ENDS, never_ends, other_discounts
from sketch_pe.evaluation.estimate_report import ReportedEstimate
from sketch_pe.evaluation.fading import Fading
from sketch_pe.evaluation.merging import require_mergeable
from sketch_pe.evaluation.ratios import Ratios
from sketch_pe.evaluation.residuals import Starts
from sketch_pe.evaluation.returns import ObservedReturns
from sketch_pe.evaluation.several import Assessments, Label
from sketch_pe.evaluation.traces import Traces
from sketch_pe.features import rebuild_features
from sketch_pe.features.base import FeatureMap, Features
from sketch_pe.features.custom import CustomFeatures

Encode = Callable[[Any], Rows]

# Fewer values than this are given without asking whether there is room.
FEW_VALUES = 2**22


class Estimate(ReportedEstimate):
    """A policy's value function, as learned so far.

    A list of gammas gives each value an axis, and several signals give it a last one.

    Attributes:
        agent: The learner, with its `weights`. For a list of gammas, a list of learners.
        gamma: The discount, or the list of them.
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
        self.agent, self.steps = agent, 0
        self.gamma: Values = gamma
        self.curve: list[tuple[int, float]] | None = None
        self._features, self._learner = features, as_learner(agent)
        self._rows_of, self._lock = decode or features.encode, Lock()
        # What is wrong for a reason that the steps cannot show.
        self._caveat: str | None = None
        self._fading = Fading(getattr(agent, "_half_life", None) or math.inf)
        self._returns = ObservedReturns(self._rows_of, features.block_rows, gamma, self._fading)
        self._ratios, self._after_gap = Ratios(), False
        self._assessed: Assessment | Assessments | None = None
        self._traces = Traces(self._learner)

    @property
    def _parts(self) -> "list[Estimate]":
        """An estimate for each gamma."""
        return [self]

    @property
    def signal_shape(self) -> tuple[int, ...]:
        return self._learner.signal_shape

    def _title(self) -> str:
        return f"{type(self).__name__}({self._learned_by()}, {self._settings(self.gamma)})"

    def _learned_by(self) -> str:
        return f"{getattr(self.agent, 'name', type(self.agent).__name__)} on {self._features}"

    def _settings(self, gamma: object) -> str:
        fading = self._fading
        half_life = f"half_life={fading.half_life:.10g}, " if fading.forgets else ""
        return f"gamma={gamma}, {half_life}steps={self.steps}"

    @property
    def features(self) -> FeatureMap:
        """The feature map."""
        if isinstance(self._features, CustomFeatures):
            own = self._features.function
            return own if isinstance(own, FeatureMap) else self._features
        return self._features

    @property
    def start_value(self) -> Values | None:
        """The mean value of the states that followed a reset. None if none is seen or recalled."""
        return self._assessment().start_value

    @property
    def interval(self) -> tuple[Values, Values] | None:
        """A 95% interval for the start states' true value. None where the steps can give none.

        For several values it is (lows, highs), and an entry that has none is (−inf, inf).
        """
        return self._assessment().interval

    @property
    def problem(self) -> str | None:
        """Why not to trust these values, or None if the returns that were seen bear them out."""
        return self._assessment().problem

    @property
    def effective_sample_size(self) -> float:
        """(Σρ)²/Σρ² for the importance ratios ρ. On the policy's own data this is `steps`.

        Under a half-life it is at most 2.9 of those.
        """
        with self._lock:
            return self._remembered_ratios().effective_size(self._fading.remembered(self.steps))

    def _remembered_ratios(self) -> Ratios:
        ratios, steps = self._ratios, self.steps
        if not (self._fading.forgets and steps):
            return ratios
        if (run := self._returns.recent()) is not None and run.rho is not None:
            ratios, steps = Ratios(), run.steps
            ratios.note(run.rho)
        return ratios.thinned(self._fading.remembered(self.steps) / steps)

    def value(self, observation: Observation) -> Values:
        """The value of one observation."""
        batch = batch_of_one(self._features.space, observation)
        with self._lock:
            values = self._learner.predict_rows(self._features.encode(batch))
        return values.item() if values.ndim == 1 else values[0]

    def predict(self, observations: Observations) -> Vector:
        """The values of a sequence of observations, or of a batch in Gymnasium's layout."""
        return self._predicted(as_batch(self._features.space, observations))

    def _predicted(self, batch: Any) -> Vector:
        with self._lock:
            return self._values(batch, self._features.encode)

    def _values(self, batch: Any, encode: Encode | None = None) -> Vector:
        """By default the batch is laid out as the experience's observations are."""
        shape, size = (len(batch), *self.signal_shape), self._features.block_rows
        if math.prod(shape) > FEW_VALUES:
            require_memory(8 * math.prod(shape), f"Values of shape {shape}", "Ask for fewer.")
        values, encode = np.empty(shape), encode or self._rows_of
        learner = self._learner
        # A learner may put its weights together again for each block.
        weights = learner.weights if isinstance(learner, Learner) and len(batch) > size else None
        for start in range(0, len(batch), size):
            rows = encode(batch[start : start + size])
            found = learner.predict_rows(rows) if weights is None else rows @ weights
            values[start : start + size] = found
        return values

    def learn(self, experience: Experience) -> None:
        """Learn from checked steps, in blocks, so that their features are never all held."""
        with self._lock:
            if self._after_gap:
                # A copy, since other gammas, or the estimate after a draft, learn these steps too.
                first = experience.first.copy()
                first[:1] = True
                experience = replace(experience, first=first)
            # If anything below fails, steps are lost, and no trace may cross where they were.
            self._after_gap = True
            try:
                self._learn_blocks(experience)
            except DivergenceError as error:
                self._returns.note(experience)
                self._explain(error)
                raise
            self._after_gap = False

    def _explain(self, error: DivergenceError) -> None:
        """Raise it again with its cause, if the steps show that."""
        if any(map(never_ends, self._returns.seen())):
            raise DivergenceError(f"{error} {NEVER_ENDS}") from error

    def _learn_blocks(self, experience: Experience) -> None:
        done = 0
        try:
            for piece in self._traces.in_turn(experience):
                for block in piece.blocks(self._features.block_rows):
                    self._learner.learn(block.chunk(self._rows_of(block.observations), self.gamma))
                    done += block.steps
        finally:
            if done:
                self._note(experience.between(0, done))

    def _note(self, learned: Experience) -> None:
        if not self.steps and isinstance(agent := self.agent, Learner):
            agent.gammas = tuple(dict.fromkeys((*agent.gammas, self.gamma)))
        self.steps += len(learned.reward)
        self._returns.note(learned)
        if learned.rho is not None:
            self._ratios.note(learned.rho)

    def _finish(self) -> None:
        """Do what is best left until the last step has been learned."""

    def merge(self, other: Self) -> Self:
        """Add what `other` has learned, as if its data had followed. Returns self."""
        self._check_mergeable(other)
        with self._lock:
            self._merge(other)
        return self

    def _check_mergeable(self, other: Self) -> None:
        require_mergeable(self, other)

    def _merge(self, other: Self) -> None:
        self.agent.merge(other.agent)
        self._ratios.merge(other._ratios)
        self._returns.merge(other._returns)
        self._caveat = self._caveat or other._caveat
        self.steps += other.steps

    def _assessment(self) -> Assessment | Assessments:
        with self._lock:
            if not self.steps:
                return self._together([Assessment(0)] * math.prod(self.signal_shape))
            if self._assessed is None or self._assessed.steps != self.steps:
                self._assessed = self._assess()
            return self._assessed

    def _assess(self) -> Assessment | Assessments:
        """Set the values against the returns that were seen."""
        doubts = [
            self._caveat,
            other_discounts(getattr(self.agent, "gammas", ()), self.gamma),
            self._remembered_ratios().problem(self._fading.remembered(self.steps)),
        ]
        found = findings(self._returns, self._values, self._learner.predict_rows)
        return self._together(
            [each.assessment(self.steps, doubts, self._interval) for each in found]
        )

    def _together(self, each: list[Assessment]) -> Assessment | Assessments:
        if not self.signal_shape:
            return each[0]
        labels = [Label(None, signal) for signal in range(len(each))]
        return Assessments(self.steps, self.signal_shape, labels, each)

    def _interval(self, began: Starts) -> Interval | None:
        return by_returns(began)

    def export(self) -> State:
        if not isinstance(self.agent, Learner):
            raise ValueError(
                f"Only built-in learners can be saved, not {type(self.agent).__name__}. "
                "Save its weights with numpy.save."
            )
        with self._lock:
            parts: State = {"agent": self.agent.export(), "features": self._features.export()}
            found, returns = self._assessment(), self._returns.export(self.signal_shape)
            assessment: Any = (
                found._asdict()
                if isinstance(found, Assessment)
                else [each._asdict() for each in found.each]
            )
            parts |= {"returns": returns, "assessment": assessment, "caveat": self._caveat}
            return parts | {
                "gamma": self.gamma,
                "steps": self.steps,
                "ratios": self._ratios.export(),
            }

    @classmethod
    def rebuild(cls, saved: Saved, features: Any = None) -> Self:
        encoder = rebuild_features(saved.part("features"), features)
        gamma = unit_interval("gamma", saved.value("gamma"))
        estimate = cls(encoder, rebuild_agent(saved.part("agent")), gamma)
        estimate.steps = count("steps", saved.value("steps"), least=0)
        if saved.has("ratios"):
            estimate._ratios.restore(saved.part("ratios"), estimate.steps)
        estimate._restore_checks(saved)
        if estimate.steps:
            estimate.agent.gammas = estimate.agent.gammas or (gamma,)
        return estimate

    def _restore_checks(self, saved: Saved) -> None:
        shape = self.signal_shape
        self._caveat = saved.value("caveat", str) if saved.has("caveat") else None
        each = [Assessment(self.steps)] * math.prod(shape)
        if saved.has("assessment"):
            self._returns.restore(saved.part("returns"), self.steps, self.agent.n_features, shape)
            listed = saved.value("assessment", list) if shape else [saved.value("assessment", dict)]
            if len(listed) != len(each):
                raise saved.error("assessment", f"is not of {len(each):,} signals")
            each = [
                Assessment.rebuild(Saved(dict(one), "assessment."), self.steps) for one in listed
            ]
        self._assessed = self._together(each)
