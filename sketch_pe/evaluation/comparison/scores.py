"""One policy's part of a comparison."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from sketch_pe.core.problems import Problem
from sketch_pe.core.report import Interval
from sketch_pe.core.state import Saved, State
from sketch_pe.core.statistics import RISK, Statistic
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.oracle.truth import TrueValues


@dataclass(frozen=True, eq=False)
class PolicyValue:
    """What one policy is worth from the start. What could not be had is None.

    Attributes:
        value: By the learned value function, or with episodic=True the episode return.
        interval: Its 95% interval.
        steps: The steps that it took, from the env or the log.
        monte_carlo: The plain mean of returns. A log has none.
        monte_carlo_interval: Its 95% interval, which includes the spread of the start states.
        monte_carlo_steps: The env steps that it took. With episodic=True they are the same steps.
        estimate: The value function, where one was learned. A saved file leaves it out.
        truth: The start states, and the rollouts' value of each. A saved file leaves it out.
        problem: Why a value is missing, or is not to be trusted.
        matching_steps: The steps that Monte Carlo would need for an interval as narrow as that of
            a learned `value`, with each rollout from a new start.
        episodes: With episodic=True, how many it finished.
        stopped: Whether early_stop ended its run.
        seconds: The time that `value` took, the env's included.
        monte_carlo_seconds: The same for `monte_carlo`.
        statistic: The estimate and error that the ranking goes by. A saved file leaves it out.

    Example:
        >>> cliff, policies = gym.make("CliffWalking-v1"), {"up": lambda _: 0}
        >>> up = spe.compare(cliff, policies, episodic=True, horizon=5, steps=100)["up"]
        >>> up.value, up.episodes
        (-5.0, 20)
    """

    value: float | None = None
    interval: Interval | None = None
    steps: int | None = None
    monte_carlo: float | None = None
    monte_carlo_interval: Interval | None = None
    monte_carlo_steps: int | None = None
    estimate: Estimate | None = field(default=None, repr=False)
    truth: TrueValues | None = field(default=None, repr=False)
    problem: str | None = None
    matching_steps: int | None = None
    episodes: int | None = None
    stopped: bool = False
    seconds: float | None = field(default=None, repr=False)
    monte_carlo_seconds: float | None = field(default=None, repr=False)
    statistic: Statistic | None = field(default=None, repr=False)

    def export(self) -> State:
        numbers = {"value": self.value, "monte_carlo": self.monte_carlo}
        numbers |= {"seconds": self.seconds, "monte_carlo_seconds": self.monte_carlo_seconds}
        counts = {"steps": self.steps, "monte_carlo_steps": self.monte_carlo_steps}
        counts |= {"matching_steps": self.matching_steps, "episodes": self.episodes}
        intervals = {"interval": self.interval, "monte_carlo_interval": self.monte_carlo_interval}
        return {**numbers, **counts, **intervals, "problem": self.problem, "stopped": self.stopped}

    @classmethod
    def rebuild(cls, saved: Saved) -> Self:
        def number(key: str) -> float | None:
            return saved.number(key) if saved.has(key) else None

        def whole(key: str) -> int | None:
            return saved.value(key, int) if saved.has(key) else None

        def interval(key: str) -> Interval | None:
            return saved.interval(key) if saved.has(key) else None

        return cls(
            value=number("value"),
            interval=interval("interval"),
            steps=whole("steps"),
            monte_carlo=number("monte_carlo"),
            monte_carlo_interval=interval("monte_carlo_interval"),
            monte_carlo_steps=whole("monte_carlo_steps"),
            problem=saved.value("problem", (str, type(None))),
            matching_steps=whole("matching_steps"),
            episodes=whole("episodes"),
            stopped=saved.value("stopped", bool),
            seconds=number("seconds"),
            monte_carlo_seconds=number("monte_carlo_seconds"),
        )


class Score(NamedTuple):
    """What a way of valuing found of one policy, before the policies are ranked.

    Attributes:
        is_conclusive: Whether its statistic may show that it differs from another policy.
        risk: The probability that its intervals are given to miss.
        beaten_by: Those that were shown to be better while it had steps left.
    """

    result: PolicyValue
    problems: Sequence[Problem] = ()
    is_conclusive: bool = True
    risk: float = RISK
    beaten_by: Sequence[str] = ()

    def spoiled_by(self, problems: Sequence[Problem]) -> Self:
        """With faults that every way of valuing it shares, such as those of the policy itself."""
        if not problems:
            return self
        return self._replace(problems=[*problems, *self.problems], is_conclusive=False)
