"""Features, a learner and γ: experience in, values out."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from sketch_pe.agents import as_learner, rebuild_agent
from sketch_pe.core.arrays import Vector
from sketch_pe.core.checks import DivergenceError, count, unit_interval
from sketch_pe.core.experience import Experience
from sketch_pe.core.rows import Rows
from sketch_pe.core.spaces import as_batch, batch_of_one
from sketch_pe.core.state import Saved, State
from sketch_pe.core.transitions import Chunk
from sketch_pe.core.types import Observation, Observations
from sketch_pe.evaluation.diagnostics import NEVER_ENDS, Observed
from sketch_pe.evaluation.merging import require_mergeable
from sketch_pe.evaluation.ratios import Ratios
from sketch_pe.features import rebuild_features
from sketch_pe.features.base import FeatureMap, Features
from sketch_pe.features.custom import CustomFeatures

Encode = Callable[[Any], Rows]

SHORT_SHAPES = {(), *((length,) for length in range(65))}


class Estimate:
    """A policy's value function, as learned so far.

    Attributes:
        agent: The learner, with its `weights`.
        gamma: The discount.
        steps: How many steps it has learned from.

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
        self._features, self._learner = features, as_learner(agent)
        self._rows_of = decode or features._encode
        self._observed, self._ratios, self._after_gap = Observed(), Ratios(), False
        # Online use asks for the value of the state just reached, whose row is then at hand.
        self._latest: tuple[Any, Rows | None] = (None, None)
        is_fixed = decode is None and not isinstance(features, CustomFeatures)
        self._keeps_latest = is_fixed and features.space.shape in SHORT_SHAPES

    def __repr__(self) -> str:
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
    def effective_sample_size(self) -> float:
        """(Σρ)²/Σρ² for the importance ratios ρ. On the policy's own data this is `steps`."""
        return self._ratios.effective_size(self.steps)

    def value(self, observation: Observation) -> float:
        """The value of one observation."""
        batch = batch_of_one(self._features.space, observation)
        reached, rows = self._latest
        if rows is None or type(batch) is not np.ndarray or batch.tolist() != reached:
            rows = self._features._encode(batch)
        return float(self._learner._predict_rows(rows).item())

    def predict(self, observations: Observations) -> Vector:
        """The values of a sequence of observations, or of a batch in Gymnasium's layout."""
        batch, size = as_batch(self._features.space, observations), self._features._block_rows
        values = np.empty(len(batch))
        for start in range(0, len(batch), size):
            rows = self._features._encode(batch[start : start + size])
            values[start : start + size] = self._learner._predict_rows(rows)
        return values

    def _learn(self, experience: Experience) -> None:
        """Learn from checked steps, in blocks, so that their features are never all held."""
        if self._after_gap:
            experience.first[:1] = True
        # If anything below fails, steps are lost, and no trace may cross where they were.
        self._after_gap = True
        try:
            if len(experience.reward) == 1:
                self._learn_step(experience)
            else:
                for block in experience.blocks(self._features._block_rows):
                    self._learn_block(block)
        except DivergenceError as error:
            if self._observed.never_ends(self.gamma):
                raise DivergenceError(f"{error} {NEVER_ENDS}") from error
            raise
        self._after_gap = False

    def _learn_block(self, block: Experience) -> None:
        rows, reward = self._rows_of(block.observations), block.reward
        self._observed.note(reward.min(), reward.max(), bool(block.terminated.any()), rows)
        self._learner._learn(block.chunk(rows, self.gamma))
        self.steps += block.steps
        if block.rho is not None:
            self._ratios.note(block.rho)

    def _learn_step(self, step: Experience) -> None:
        """`_learn_block` for one step, where each call into NumPy is a large part of the cost."""
        observations, rewards, rho = step.observations, step.reward, step.rho
        rows, reward, ended = self._rows_of(observations), rewards.item(), step.terminated.item()
        self._observed.note(reward, reward, ended, rows)
        x_next, discount = rows[1:], np.array([0.0 if ended else self.gamma])
        rho = np.array([1.0]) if rho is None else rho
        self._learner._learn(Chunk(rows[:1], rewards, discount, x_next, step.first, rho))
        self.steps += 1
        if step.rho is not None:
            self._ratios.note(rho)
        if self._keeps_latest:
            self._latest = observations[1:].tolist(), x_next

    def merge(self, other: Self) -> Self:
        """Add what `other` has learned, as if its data had followed. Returns self."""
        require_mergeable(self, other)
        self.agent.merge(other.agent)
        self._ratios.merge(other._ratios)
        self._observed.merge(other._observed)
        self.steps += other.steps
        return self

    def _find_problem(self) -> str | None:
        """Why the values cannot be right, if the experience itself shows that."""
        of_values = self._observed.problem(self._learner._predict_rows, self.gamma, self.steps)
        return " ".join(filter(None, (self._ratios.problem(self.steps), of_values))) or None

    def _export(self) -> State:
        if not hasattr(self.agent, "_export"):
            raise ValueError(
                f"Only built-in learners can be saved, not {type(self.agent).__name__}. "
                "Save its weights with numpy.save."
            )
        parts = {"agent": self.agent._export(), "features": self._features._export()}
        return parts | {"gamma": self.gamma, "steps": self.steps, "ratios": self._ratios.export()}

    @classmethod
    def _rebuild(cls, saved: Saved, features: Any = None) -> Self:
        encoder = rebuild_features(saved.part("features"), features)
        gamma = unit_interval("gamma", saved.value("gamma"))
        estimate = cls(encoder, rebuild_agent(saved.part("agent")), gamma)
        estimate.steps = count("steps", saved.value("steps"), least=0)
        if saved.has("ratios"):
            estimate._ratios.restore(saved.part("ratios"), estimate.steps)
        return estimate
