"""Running `evaluate` on a task, and judging what it says."""

import math
import time
import warnings
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box
from scipy.stats import binom, norm

import sketch_pe as spe
from benchmarks.yardstick.replay import members, recording, stage
from benchmarks.yardstick.rivals import mean_return, trees_rmse
from benchmarks.yardstick.task import Task, Truth, truth

# The chance, for each task, that noise alone is called a miss.
SIGNIFICANCE = 0.01
# Trees are dear, so where no target rests on them they are fitted to a few seeds only.
CHEAP_TREE_SEEDS = 2


class Run(NamedTuple):
    start_value: float
    interval: tuple[float, float] | None
    problem: str | None
    rmse: float
    seconds: float
    # The rivals' results on the same steps. NaN where there is none.
    mean_return: float
    trees_rmse: float
    terminates: bool


def run(task: Task, seed: int, **options) -> Run:
    """A learner that diverges or refuses has said so, and is infinitely wrong."""
    true, steps, (env, policy) = truth(task), recording(task, seed), stage(task, seed)
    space, began = env.observation_space, time.process_time()
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            result = spe.evaluate(
                env, policy, gamma=task.gamma, steps=task.steps, seed=seed, **options
            )
        seconds = time.process_time() - began
        rmse = true.rmse(result.predict(members(space, true.observations)))
        answer = result.start_value, result.interval, getattr(result, "problem", None), rmse
    except ValueError as error:
        answer, seconds = (math.inf, None, str(error), math.inf), time.process_time() - began
    has_trees = isinstance(space, Box) and (seed < CHEAP_TREE_SEEDS or not task.cheap)
    trees = trees_rmse(task, seed) if has_trees else math.nan
    return Run(*answer, seconds, mean_return(steps, task.gamma), trees, steps.terminated.any())


def miss(interval: tuple[float, float], true: Truth) -> float:
    """How far the truth lies outside, once the interval is widened by the truth's own error."""
    low, high = interval
    reach = math.hypot((high - low) / 2, norm.ppf(0.975) * true.start_stderr)
    rounding = 1e-9 * true.size
    return float(np.maximum(abs((low + high) / 2 - true.start_value) - reach - rounding, 0.0))


def is_bad(each: Run, true: Truth) -> bool:
    """Written so that a NaN is bad."""
    interval = each.interval
    near = interval is None or miss(interval, true) <= interval[1] - interval[0]
    return not (near and each.rmse <= max(2 * true.spread, 0.1 * true.size))


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values)))) if len(values) else math.nan


@dataclass(frozen=True)
class Score:
    task: Task
    true: Truth
    runs: list[Run]

    def column(self, name: str) -> np.ndarray:
        return np.array([getattr(each, name) for each in self.runs])

    def count(self, *, bad: bool, told: bool) -> int:
        kinds = [(is_bad(each, self.true), each.problem is not None) for each in self.runs]
        return kinds.count((bad, told))

    @property
    def held(self) -> list[bool]:
        """Whether each interval holds the truth. Only a `problem` excuses a missing one."""
        owed = [each for each in self.runs if each.interval or each.problem is None]
        return [bool(each.interval) and miss(each.interval, self.true) == 0 for each in owed]

    @property
    def under_covers(self) -> bool:
        return binom.cdf(sum(self.held), len(self.held), 0.9) < SIGNIFICANCE

    @property
    def over_trees(self) -> float:
        ours, theirs = self.column("rmse"), self.column("trees_rmse")
        fitted = ~np.isnan(theirs)
        return rms(ours[fitted]) / rms(theirs[fitted])

    @property
    def terminates(self) -> bool:
        return self.column("terminates").any()

    def over_mean_return(self) -> tuple[float, float]:
        """The ratio of the start values' RMSEs, and the least that it could be but for noise."""
        pairs = np.c_[self.column("start_value"), self.column("mean_return")]
        errors = pairs[~np.isnan(pairs[:, 1])] - self.true.start_value

        def ratio(errors: np.ndarray) -> float:
            return rms(errors[:, 0]) / max(rms(errors[:, 1]), 0.01 * self.true.size)

        whole, n = ratio(errors), len(errors)
        if n < 2 or not 0 < whole < math.inf:
            return whole, whole
        jackknife = np.array([ratio(np.delete(errors, left, axis=0)) for left in range(n)]) / whole
        # The cap is for independent normal errors. Without it one wild run would excuse itself.
        stderr = min(math.sqrt(n - 1) * jackknife.std(), 1 / math.sqrt(n))
        return whole, whole * math.exp(norm.ppf(SIGNIFICANCE) * stderr)

    def __str__(self) -> str:
        true, n, held = self.true, len(self.runs), self.held
        errors = self.column("start_value") - true.start_value
        widths = [each.interval[1] - each.interval[0] for each in self.runs if each.interval]
        problems = Counter(" ".join(each.problem.split()[:6]) for each in self.runs if each.problem)
        start = _shown(self.over_mean_return()[0])
        with np.errstate(all="ignore"):
            cells = (
                self.task.name,
                n,
                f"{true.start_value:.4g}",
                f"{errors.mean():+.2g}",
                _shown(rms(errors)),
                start if self.terminates or not start else f"({start})",
                f"{sum(held)}/{len(held)}" + "!" * int(self.under_covers),
                _shown(np.median(widths) / rms(errors)) if widths else "",
                _shown(rms(self.column("rmse")) / true.spread),
                _shown(self.over_trees),
                self.count(bad=True, told=False),
                f"{problems.total() / n:.0%}",
                f"{np.median(self.column('seconds')):.2f}",
                problems.most_common(1)[0][0] if problems else "",
            )
        return _row(cells)


def score(task: Task, seeds: int | None = None, **options) -> Score:
    runs = [run(task, seed, **options) for seed in range(min(seeds or task.seeds, task.seeds))]
    return Score(task, truth(task), runs)


def _shown(number: float) -> str:
    return "" if math.isnan(number) else f"{number:.3g}"


def _row(cells) -> str:
    padded = (f"{cell!s:{len(name)}}" for cell, name in zip(cells, COLUMNS, strict=True))
    return f"| {' | '.join(padded)} |"


COLUMNS = (
    *(f"{'Task':16}", "Runs", "True start", "Its bias", "Its RMSE", "÷ return's", "Covered"),
    *("Width ÷ RMSE", "RMSE ÷ spread", "÷ trees'", "Silently bad", "Problem", "CPU s", "Commonest"),
)
HEADER = _row(COLUMNS) + "\n" + _row("-" * len(name) for name in COLUMNS)
