"""The order of some policies, their paired differences, and which can be told apart."""

import math
from collections.abc import Callable, Collection, Mapping
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np

from sketch_pe.core.arrays import Mask, Matrix, Vector
from sketch_pe.core.report import Interval
from sketch_pe.core.state import Saved, State
from sketch_pe.evaluation.episodic.means import RISK, Mean


class Ranking(NamedTuple):
    """The policies that have a value, best first.

    Attributes:
        lows: At [b, a], the low end of the interval for b's value less a's.
        apart: Which pairs differ, with one risk for all the pairs together.
    """

    names: list[str]
    values: Vector
    lows: Matrix
    apart: Mask

    def difference(self, b: str, a: str) -> tuple[float, float, float]:
        i, j = self.names.index(b), self.names.index(a)
        return (
            float(self.values[i] - self.values[j]),
            self.lows.item(i, j),
            0 - self.lows.item(j, i),
        )

    def tied_with(self, name: str) -> list[str]:
        apart = self.apart[self.names.index(name)]
        return [other for at, other in enumerate(self.names) if other != name and not apart[at]]

    def doubting(self, name: str) -> Self:
        """The same order, with that policy told apart from none."""
        sure = np.array([each != name for each in self.names], bool)
        return self._replace(apart=self.apart & np.outer(sure, sure))

    def export(self) -> State:
        return self._asdict()

    @classmethod
    def rebuild(cls, saved: Saved) -> Self:
        names = saved.value("names", list)
        n = len(names)
        values, lows = saved.array("values", (n,)), saved.array("lows", (n, n))
        if (lows > -lows.T).any():
            raise saved.error("lows", "holds an interval whose ends are out of order")
        return cls(names, values, lows, saved.array("apart", (n, n), bool))


def rank(
    values: Mapping[str, float],
    gap: Callable[[str, str, float], Interval],
    risks: Mapping[str, float] | None = None,
    beaten: Mapping[str, Collection[str]] | None = None,
    doubtful: Collection[str] = (),
) -> Ranking:
    """Order the policies, given `gap(b, a, risk)`, the interval for b's value less a's.

    `beaten` has those that stopped early, with who beat them. The `doubtful` prove nothing.
    """
    risks, beaten = risks or dict.fromkeys(values, RISK), beaten or {}
    names = sorted(values, key=lambda name: -values[name])
    # One that was beaten is not the best, however lucky its few episodes were.
    best = min(names, key=beaten.__contains__, default=None)
    names.sort(key=lambda name: name != best)
    n = len(names)
    lows, apart = np.zeros((n, n)), np.zeros((n, n), bool)
    for (i, b), (j, a) in combinations(enumerate(names), 2):
        risk = min(risks[b], risks[a])
        low, high = gap(b, a, risk)
        lows[i, j], lows[j, i] = low, -high
        sure = gap(b, a, among_pairs(risk, n))[0] > 0 and not {a, b} & set(doubtful)
        apart[i, j] = apart[j, i] = sure or b in beaten.get(a, ()) or (b == best and a in beaten)
    return Ranking(names, np.array([values[name] for name in names], float), lows, apart)


def rank_means(means: Mapping[str, Mean], **options: Any) -> Ranking:
    values = {name: mean.value for name, mean in means.items()}
    return rank(values, lambda b, a, risk: means[b].less(means[a]).interval(risk), **options)


def among_pairs(risk: float, n_policies: int) -> float:
    """Each pair's share, by Bonferroni, so that `risk` covers every verdict at once."""
    return risk / max(math.comb(n_policies, 2), 1)
