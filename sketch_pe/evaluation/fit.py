"""What an estimate holds for one gamma: a value function, and the evidence for it."""

import math
from collections.abc import Sequence
from typing import Self, cast

from gymnasium.utils.env_checker import data_equivalence

from sketch_pe.agents import AGENTS, as_learner, rebuild_agent
from sketch_pe.agents.base import Agent, Learner
from sketch_pe.agents.engine.least_squares import LeastSquares
from sketch_pe.core.checks import count, unit_interval
from sketch_pe.core.experience import Experience
from sketch_pe.core.locks import Lock
from sketch_pe.core.problems import Problem, joined
from sketch_pe.core.report import Interval
from sketch_pe.core.state import Saved, State
from sketch_pe.core.types import FeaturesLike
from sketch_pe.evaluation.assessment import Assessment, saved_problems
from sketch_pe.evaluation.diagnostics import by_returns, checks, other_discounts
from sketch_pe.evaluation.fading import Fading
from sketch_pe.evaluation.ratios import Ratios
from sketch_pe.evaluation.request import half_life_of
from sketch_pe.evaluation.residuals import Starts
from sketch_pe.evaluation.returns import ObservedReturns, no_returns
from sketch_pe.evaluation.values import Encode, ValueFunction
from sketch_pe.features import rebuild_features
from sketch_pe.features.base import Features


class Fit:
    """A finished answer. Where states have no values, the assessment's problems say why.

    Attributes:
        agent: The learner. By default, whatever holds the values' weights.
        lock: Held by whoever reads or changes this.
    """

    def __init__(
        self,
        values: ValueFunction | None,
        gamma: float,
        steps: int,
        assessment: Assessment,
        agent: object = None,
        effective_steps: float | None = None,
    ) -> None:
        self._values, self.gamma, self.steps, self.lock = values, gamma, steps, Lock()
        self.agent = values.predictor if values and agent is None else agent
        self._assessments, self._effective_steps = [assessment], effective_steps

    @property
    def has_values(self) -> bool:
        return self._values is not None

    @property
    def values(self) -> ValueFunction:
        if self._values is None:
            raise ValueError(joined(self._assessments[0].problems))
        return self._values

    @property
    def signal_shape(self) -> tuple[int, ...]:
        return self._values.predictor.signal_shape if self._values else ()

    @property
    def effective_steps(self) -> float:
        return self.steps if self._effective_steps is None else self._effective_steps

    def assessments(self) -> list[Assessment]:
        """One for each signal."""
        return self._assessments

    def describe(self) -> str:
        name = getattr(self.agent, "name", type(self.agent).__name__)
        return f"{name} on {described(self.values.features)}"

    def require_mergeable(self, other: "Fit") -> None:
        raise ValueError("These results cannot be merged. Use more steps in one.")

    def merge(self, other: Self) -> None:
        """Only after `require_mergeable`."""
        raise NotImplementedError

    def export(self) -> State:
        each = [one.export(self.steps) for one in self.assessments()]
        return {
            "agent": self._export_agent(),
            "features": self.values.features.export(),
            "gamma": self.gamma,
            "steps": self.steps,
            "assessment": each if self.signal_shape else each[0],
        } | self._export_sums()

    def _export_agent(self) -> State:
        return self.values.predictor.export()

    def _export_sums(self) -> State:
        return {"returns": no_returns(), "ratios": None, "caveat": None}


class LearnedFit(Fit):
    """A learner's values, and sums over the steps that it was given, by which they are judged.

    It is judged when it is read, so it stays current while a Trainer goes on with the learner.

    Attributes:
        problems: What is wrong for a reason that the steps cannot show.
    """

    agent: Agent

    def __init__(
        self, features: Features, agent: Agent, gamma: float, decode: Encode | None = None
    ) -> None:
        """`decode` is for steps whose observations are features already."""
        if agent.n_features != features.n_features:
            raise ValueError(
                f"The agent takes {agent.n_features:,} features, but the feature map gives "
                f"{features.n_features:,}. Build it with features.n_features, or pass its name."
            )
        self.learner, self.fading = as_learner(agent), Fading(half_life_of(agent) or math.inf)
        super().__init__(ValueFunction(features, self.learner), gamma, 0, Assessment(), agent)
        self.encode = decode or features.encode
        self.returns = ObservedReturns(self.encode, features.block_rows, gamma, self.fading)
        self.ratios, self._assessed_at = Ratios(), 0
        self.problems: Sequence[Problem] = ()

    def note(self, learned: Experience) -> None:
        """Add steps that the learner has taken in to the sums."""
        if not self.steps and isinstance(agent := self.agent, Learner):
            agent.gammas = tuple(dict.fromkeys((*agent.gammas, self.gamma)))
        self.steps += learned.steps
        self.returns.note(learned)
        if learned.rho is not None:
            self.ratios.note(learned.rho)

    def assessments(self) -> list[Assessment]:
        with self.lock:
            if not (steps := self.steps):
                return [Assessment()] * math.prod(self.signal_shape)
            if self._assessed_at != steps:
                self._assessments, self._assessed_at = self._assess(), steps
            return self._assessments

    def reassess(self) -> None:
        """The weights have changed without a step."""
        self._assessed_at = 0

    def _assess(self) -> list[Assessment]:
        gammas = self.agent.gammas if isinstance(self.agent, Learner) else ()
        of_ratios = self._remembered_ratios().problem(self.fading.remembered(self.steps))
        known = [*self.problems, *filter(None, [other_discounts(gammas, self.gamma), of_ratios])]
        found = checks(self.returns, self.values)
        return [each.assessment(self.steps, known, self._interval) for each in found]

    def _interval(self, began: Starts) -> Interval | None:
        return by_returns(began)

    @property
    def effective_steps(self) -> float:
        with self.lock:
            return self._remembered_ratios().effective_size(self.fading.remembered(self.steps))

    def _remembered_ratios(self) -> Ratios:
        ratios, steps = self.ratios, self.steps
        if not (self.fading.forgets and steps):
            return ratios
        if (run := self.returns.recent()) is not None and run.rho is not None:
            ratios, steps = Ratios(), run.steps
            ratios.note(run.rho)
        return ratios.thinned(self.fading.remembered(self.steps) / steps)

    def require_mergeable(self, other: Fit) -> None:
        """Learners can compare their sketches, but not their features."""
        if type(other) is not type(self):
            other.require_mergeable(self)
        if not hasattr(self.agent, "merge"):
            summing = ", ".join(name for name, kind in AGENTS.items() if hasattr(kind, "merge"))
            raise ValueError(
                f"A {type(self.agent).__name__} cannot be merged. "
                f"Use one of these agents: {summing}."
            )
        if not same_features(self.values, other.values):
            raise ValueError(
                f"Cannot merge results whose features differ: {self.values.feature_map} and "
                f"{other.values.feature_map}. Build one feature map and pass it to every shard, "
                "since default ones are fitted to the data."
            )
        if isinstance(self.agent, LeastSquares):
            self.agent.check_mergeable(cast(LeastSquares, other.agent))

    def merge(self, other: Self) -> None:
        with self.lock:
            self.agent.merge(other.agent)  # type: ignore[attr-defined]
            self.ratios.merge(other.ratios)
            self.returns.merge(other.returns)
            self.problems = [*dict.fromkeys([*self.problems, *other.problems])]
            self.steps += other.steps

    def _export_agent(self) -> State:
        if not isinstance(self.agent, Learner):
            raise ValueError(
                f"Only built-in learners can be saved, not {type(self.agent).__name__}. "
                "Save its weights with numpy.save."
            )
        return self.agent.export()

    def _export_sums(self) -> State:
        return {
            "returns": self.returns.export(self.signal_shape),
            "ratios": self.ratios.export(),
            "caveat": joined(self.problems),
        }

    @classmethod
    def rebuild(cls, saved: Saved, features: FeaturesLike | None = None) -> Self:
        feature_map = rebuild_features(saved.part("features"), features)
        gamma = unit_interval("gamma", saved.value("gamma"))
        fit = cls(feature_map, rebuild_agent(saved.part("agent")), gamma)
        fit.restore(saved)
        return fit

    def restore(self, saved: Saved) -> None:
        shape, agent = self.signal_shape, self.agent
        self.steps = self._assessed_at = count("steps", saved.value("steps"), least=0)
        if self.steps and isinstance(agent, Learner):
            agent.gammas = agent.gammas or (self.gamma,)
        if saved.has("ratios"):
            self.ratios.restore(saved.part("ratios"), self.steps)
        self.problems = saved_problems(saved, "caveat") if saved.has("caveat") else ()
        self.returns.restore(saved.part("returns"), self.steps, agent.n_features, shape)
        listed = saved.value("assessment", list) if shape else [saved.value("assessment", dict)]
        if len(listed) != math.prod(shape):
            raise saved.error("assessment", f"is not of {math.prod(shape):,} signals")
        self._assessments = [Assessment.rebuild(Saved(dict(one), "assessment.")) for one in listed]


def described(features: Features) -> str:
    return f"{features.n_features:,} features ({features.kind})"


def same_features(one: ValueFunction, other: ValueFunction) -> bool:
    """A user's own features are code, and two copies of code cannot be compared."""
    maps = one.feature_map, other.feature_map
    mine, theirs = (each.export() if isinstance(each, Features) else None for each in maps)
    return data_equivalence(mine, theirs, exact=True)
