"""One policy's part of a comparison."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from sketch_pe.core.arrays import Indices, Vector
from sketch_pe.core.problems import Problem, joined
from sketch_pe.core.report import Interval
from sketch_pe.core.state import Saved, State
from sketch_pe.core.statistics import RISK, Statistic
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.oracle.truth import TrueValues

# A value, and the low and high ends of its interval.
Bounded: TypeAlias = tuple[float, float, float]

NUMBERS = ("value", "monte_carlo", "seconds", "monte_carlo_seconds")
COUNTS = ("steps", "monte_carlo_steps", "matching_steps", "episodes")
INTERVALS = ("interval", "monte_carlo_interval")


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
        returns: With episodic=True, each episode's return, in the order of their seeds.
        lengths: Each of those episodes' steps.
        infos: By key, the number in each of their last `info`, or NaN where there was none.
        metrics: By key, the mean of those numbers and the ends of its 95% interval.
        runs: For a list of training runs, what each is worth. The values above are then their
            mean, the counts their sum, and the episodes those of each run in turn.
        iqm: With five runs or more, their interquartile mean and the ends of its 95% interval.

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
    returns: Vector | None = field(default=None, repr=False)
    lengths: Indices | None = field(default=None, repr=False)
    infos: dict[str, Vector] = field(default_factory=dict, repr=False)
    metrics: dict[str, Bounded] = field(default_factory=dict, repr=False)
    runs: tuple["PolicyValue", ...] = field(default=(), repr=False)
    iqm: Bounded | None = field(default=None, repr=False)

    def export(self) -> State:
        plain = *NUMBERS, *COUNTS, *INTERVALS, "problem", "stopped", "iqm"
        state = {name: getattr(self, name) for name in plain}
        if self.returns is not None:
            infos = np.reshape([*self.infos.values()], (len(self.infos), len(self.returns)))
            state |= {"returns": self.returns, "lengths": self.lengths, "keys": [*self.infos]}
            state |= {"infos": np.nan_to_num(infos), "reported": ~np.isnan(infos)}
            state["metrics"] = [*self.metrics.items()]
        return state | {"runs": numbered(each.export() for each in self.runs)}

    @classmethod
    def rebuild(cls, saved: Saved) -> Self:
        found: State = {key: saved.number(key) for key in NUMBERS if saved.has(key)}
        found |= {key: saved.value(key, int) for key in COUNTS if saved.has(key)}
        found |= {key: saved.interval(key) for key in INTERVALS if saved.has(key)}
        if saved.has("returns"):
            n, keys = saved.value("episodes", int), [*map(str, saved.value("keys", list))]
            found["returns"] = saved.array("returns", (n,))
            found["lengths"] = saved.array("lengths", (n,), np.int64)
            shape, metrics = (len(keys), n), dict(saved.value("metrics", list))
            infos = np.where(
                saved.array("reported", shape, bool), saved.array("infos", shape), np.nan
            )
            found["infos"] = dict(zip(keys, infos, strict=True))
            found["metrics"] = {str(key): _bounded(each) for key, each in metrics.items()}
        if saved.has("iqm"):
            found["iqm"] = _bounded(saved.value("iqm", list))
        return cls(
            problem=saved.value("problem", (str, type(None))),
            stopped=saved.value("stopped", bool),
            runs=tuple(map(cls.rebuild, parts_of(saved, "runs"))),
            **found,
        )


def _bounded(numbers: Iterable[float]) -> Bounded:
    value, low, high = map(float, numbers)
    return value, low, high


def numbered(states: Iterable[State]) -> State:
    """A saved list can hold no arrays, so states that have some go under their numbers."""
    return {str(at): each for at, each in enumerate(states)}


def parts_of(saved: Saved, name: str) -> list[Saved]:
    """What was `numbered`, or in the first version listed."""
    held = saved.value(name, (dict, list)) if saved.has(name) else []
    return [
        Saved(dict(each), f"{name}.")
        for each in (held.values() if isinstance(held, dict) else held)
    ]


def info_columns(infos: Sequence[Mapping[str, float]]) -> dict[str, Vector]:
    keys = dict.fromkeys(key for info in infos for key in info)
    return {key: np.array([info.get(key, math.nan) for info in infos]) for key in keys}


def info_means(infos: Mapping[str, Vector]) -> dict[str, Statistic]:
    """Each is over the episodes that have it, as SB3's success rate is, if two or more do."""
    known = {key: numbers[~np.isnan(numbers)] for key, numbers in infos.items()}
    return {key: Statistic.of_samples(each) for key, each in known.items() if len(each) > 1}


def metric(mean: Statistic, numbers: Vector, risk: float = RISK) -> Bounded:
    """The mean of `numbers` with its interval, which for a rate stays between 0 and 1."""
    low, high = mean.interval(risk)
    if np.isin(numbers[~np.isnan(numbers)], (0, 1)).all():
        low, high = max(low, 0.0), min(high, 1.0)
    return mean.value, low, high


class Score(NamedTuple):
    """What a way of valuing found of one policy, before the policies are ranked.

    Attributes:
        is_conclusive: Whether its statistic may show that it differs from another policy.
        risk: The probability that its intervals are given to miss.
        beaten_by: Those that were shown to be better while it had steps left.
        parts: For training runs, their mean with the error that they share, and their spread.
    """

    result: PolicyValue
    problems: Sequence[Problem] = ()
    is_conclusive: bool = True
    risk: float = RISK
    beaten_by: Sequence[str] = ()
    parts: tuple[Statistic, Statistic] | None = None

    def spoiled_by(self, problems: Sequence[Problem]) -> Self:
        """With faults that every way of valuing it shares, such as those of the policy itself."""
        if not problems:
            return self
        return self._replace(problems=[*problems, *self.problems], is_conclusive=False)

    def less(self, other: "Score") -> Statistic:
        """Seeds and logged episodes pair. Training runs do not, so theirs is Welch's sum."""
        own, its = (
            each.parts[0] if each.parts else each.result.statistic for each in (self, other)
        )
        assert own is not None and its is not None  # noqa: PT018
        gap = own - its
        for _, spread in filter(None, (self.parts, other.parts)):
            gap = gap.plus(spread)
        return gap

    def public(self) -> PolicyValue:
        return replace(self.result, problem=joined(self.problems))
