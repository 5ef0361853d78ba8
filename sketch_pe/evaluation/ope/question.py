"""What is asked of a log: a discounted value, a total over so many steps, or an average."""

import math
from dataclasses import dataclass, replace
from typing import Self

from sketch_pe.core.arrays import Vector
from sketch_pe.core.experience import Experience
from sketch_pe.evaluation.ope.parts import Parts
from sketch_pe.evaluation.request import Request

# A horizon is left out if no more than this share of the return lies beyond it.
NEGLIGIBLE = 1e-4
# Features are chosen for returns of about this many steps, where the question sets no length.
AVERAGE_STEPS = 20


@dataclass(frozen=True)
class Question:
    """Which sum of rewards a value is. Horizons and averages count steps, however long they take.

    Attributes:
        outcome: Which of the log's rewards is summed.
        centre: It is taken from every reward, so that an offset changes nothing else.
        centre_value: What that takes from every value.
    """

    gamma: float
    horizon: int | None = None
    average: bool = False
    outcome: int = 0
    centre: float = 0.0
    centre_value: float = 0.0

    @classmethod
    def of(cls, request: Request, log: Parts, time_limit: int | None) -> Self:
        """An episodic return's horizon is the env's time limit, or where episodes were cut."""
        gamma, horizon = request.gamma, request.horizon
        if request.episodic:
            horizon = min(filter(None, [horizon, time_limit or log.limit]), default=None)
        if horizon == 1:
            gamma = 0.0
        elif horizon and gamma ** (horizon * log.least_duration) < NEGLIGIBLE:
            horizon = None
        if gamma > 0 and log.n_unlinked == log.steps:
            raise ValueError(
                "Each row of this log is an episode that is cut at once, so nothing shows what "
                "follows a decision. To value the decision alone, pass gamma=0. Otherwise give the "
                "log next_observations, or terminations if nothing follows."
            )
        if request.average and log.n_ended:
            raise ValueError(
                f"average=True is for a process that never ends, but {log.n_ended:,} episodes of "
                "this log terminate. If they were only cut, mark those ends as truncations. "
                "Otherwise ask for a total, with horizon or gamma."
            )
        return cls(gamma, horizon, request.average)

    def centred(self, log: Parts) -> Self:
        """With a centre, if that adds the same known amount to every value."""
        is_even = log.sample.duration is None or self.gamma == 1
        if log.n_ended == log.steps or self.average:
            length = 1.0
        elif log.n_ended or not is_even or math.isinf(length := self.length(self.gamma)):
            return self
        mean_reward = float(self.reward(log.sample).mean())
        return replace(self, centre=mean_reward, centre_value=mean_reward * length)

    def reward(self, steps: Experience) -> Vector:
        return steps.rewards[:, self.outcome]

    def length(self, gamma: float) -> float:
        """The value of a reward of 1 on every step, if none is the last and each has this γ."""
        if self.average:
            return 1.0
        steps = self.horizon or math.inf
        return (1 - gamma**steps) / (1 - gamma) if gamma < 1 else steps

    @property
    def is_discounted(self) -> bool:
        """Whether one fixed point gives the answer, as a learner's does."""
        return not (self.horizon or self.average)

    @property
    def pilot_gamma(self) -> float:
        """The discount of a return that looks about as far ahead, by which features are chosen."""
        if self.is_discounted:
            return self.gamma
        return self.gamma * (1 - 1 / (self.horizon or AVERAGE_STEPS))
