"""What `evaluate(episodic=True)` returns."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sketch_pe.core.arrays import Vector
from sketch_pe.core.checks import count, unit_interval
from sketch_pe.core.spaces import Space, as_batch, export_space, rebuild_space
from sketch_pe.core.state import Saved, State
from sketch_pe.core.types import FeaturesLike, Observation, Observations
from sketch_pe.evaluation.assessment import Assessment, saved_problems
from sketch_pe.evaluation.episodic.timed import AtKnots, Timed
from sketch_pe.evaluation.episodic.values import StateValues
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.fit import Fit, LearnedFit
from sketch_pe.features import rebuild_features

# The code of a problem that leaves the mean return sound.
STATE_VALUES = "state_values"


class EpisodicEstimate(Estimate):
    """An `Estimate` of the return until the env ends the episode, time limit included.

    `start_value` is the mean return of the episodes, and does not depend on the learner. `agent`
    and `features` take an observation with its step.

    Attributes:
        episodes: How many episodes the mean is of.

    Notes:
        The step is one more coordinate of the observation. With given `features`, or up to 1,000
        states, the weights are instead piecewise linear in the step. With no time limit it is
        ignored. Few states are seen at step 0, so the learner also gets its first 200,000 steps as
        if each episode had begun sooner or later, unless the returns show that the env keeps its
        own clock.

        The `agent` option must be a name. A policy with memory, or observations that no learner can
        take, get a mean return and a `problem`, and `value` raises an error. A vector env finishes
        each episode that begins within `steps`.

    Example:
        >>> env = gym.make("CliffWalking-v1", max_episode_steps=5)
        >>> result = spe.evaluate(env, lambda state: 0, episodic=True, steps=1000, seed=0)
        >>> result.start_value, round(result.value(36, step=3))
        (-5.0, -2)
    """

    def __init__(
        self, found: Assessment, episodes: int, steps: int, gamma: float, values: StateValues | None
    ) -> None:
        super().__init__(
            Fit(values.estimate.fits[0].values if values else None, gamma, steps, found)
        )
        self._by_state, self.episodes = values, episodes

    def value(self, observation: Observation, *, step: int = 0) -> float:
        """The return still to come from one observation.

        Args:
            observation: As the env gives it.
            step: How many steps of the episode have passed.

        Returns:
            The value.
        """
        return float(self.predict([observation], step=step)[0])

    def predict(self, observations: Observations, *, step: ArrayLike = 0) -> Vector:
        """The return still to come from each of some observations.

        Args:
            observations: A sequence of them, or a batch in Gymnasium's layout.
            step: How many steps of the episode have passed: one number, or one for each.

        Returns:
            One value for each.
        """
        values = self._learned()
        batch, limit = as_batch(values.timed.space, observations), values.timed.limit or math.inf
        steps = np.asarray(step)
        if steps.shape not in ((), (len(batch),)):
            raise ValueError(
                f"step has shape {steps.shape}, for {len(batch):,} observations. Give one step for "
                "them all, or one for each."
            )
        for each in np.unique(steps).tolist():
            if count("step", each, least=0) > limit:
                raise ValueError(f"step is {each:,}, past the time limit of {limit:,}.")
        steps = np.broadcast_to(steps.astype(np.int64), len(batch))
        return (
            np.where(steps < limit, values.predict(batch, steps), 0) if len(batch) else np.empty(0)
        )

    def merge(self, other: Self) -> Self:
        """Refused: each result has its own features. Evaluate once, with more steps."""
        raise ValueError("Results of episodic=True cannot be merged. Use more steps in one.")

    def _learned(self) -> StateValues:
        if self._by_state is None:
            raise ValueError(self.problem)
        return self._by_state

    @property
    def _space(self) -> Space | None:
        return self._by_state.timed.space if self._by_state else None

    def _title(self) -> str:
        return (
            f"The return of {self.episodes:,} episodes ({self.steps:,} steps), gamma={self.gamma:g}"
        )

    def export(self) -> State:
        value, (low, high) = self.start_value, self.interval or (None, None)
        episodic: State = {"value": value, "low": low, "high": high, "problem": self.problem}
        episodic |= {"episodes": self.episodes, "steps": self.steps}
        if self._by_state is None:
            return {"gamma": self.gamma, "episodic": episodic}
        estimate, (space, limit, knots) = self._by_state
        episodic |= {"space": export_space(space), "limit": limit}
        if knots:
            episodic |= {"knots": knots.knots, "features": knots.features.export()}
        return estimate.export() | {"episodic": episodic}

    @classmethod
    def rebuild(cls, saved: Saved, features: FeaturesLike | None = None) -> Self:
        part, values = saved.part("episodic"), None
        if part.has("space") or saved.has("agent"):
            limit, knots = count("limit", part.value("limit")) if part.has("limit") else None, None
            if part.has("knots"):
                if limit is None:
                    raise part.error("limit", "is missing, though there are knots")
                inner = rebuild_features(part.part("features"), features)
                times = part.array("knots", (None,), np.int64)
                if not len(times) or (np.diff(times) <= 0).any():
                    raise part.error("knots", "must be times in their order")
                features = knots = AtKnots(inner, times)
            timed = Timed(rebuild_space(part.part("space")), limit, knots)
            values = StateValues(estimate := Estimate(LearnedFit.rebuild(saved, features)), timed)
            if knots and knots.n_features != estimate.agent.n_features:
                raise part.error("features", "does not match the weights")
        mean = part.number("value"), (low := part.number("low"), part.number("high", least=low))
        episodes, steps = (count(name, part.value(name)) for name in ("episodes", "steps"))
        gamma = unit_interval("gamma", saved.value("gamma"))
        found = Assessment(*mean, saved_problems(part, "problem"))
        return cls(found, episodes, steps, gamma, values)
