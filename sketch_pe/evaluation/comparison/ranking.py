"""The order of some policies, their paired differences, and which can be told apart."""

import math
from collections.abc import Mapping
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from sketch_pe.core.arrays import Mask, Matrix, Vector
from sketch_pe.core.state import Saved, State
from sketch_pe.evaluation.comparison.scores import Bounded, Score


class Ranking(NamedTuple):
    """The policies that have a value, best first, and then any baseline.

    Attributes:
        lows: At [b, a], the low end of the interval for b's value less a's.
        apart: Which pairs differ, with one risk for all the pairs of policies together, and one
            for all their gains over the baseline.
    """

    names: list[str]
    values: Vector
    lows: Matrix
    apart: Mask

    @classmethod
    def of(
        cls,
        scores: Mapping[str, Score],
        minimise: bool = False,
        baseline: str | None = None,
        n_groups: int = 1,
    ) -> Self:
        """From the differences of their statistics, in envs and on logs alike."""
        known = {name: own.value for name, each in scores.items() if (own := each.result.statistic)}
        names = sorted(known, key=known.__getitem__, reverse=not minimise)
        # One that was beaten is not the best, however lucky its few episodes were.
        best = min(names, key=lambda name: bool(scores[name].beaten_by), default=None)
        names.sort(key=lambda name: (name == baseline, name != best))
        n, n_policies = len(names), len(known.keys() - {baseline})
        lows, apart = np.zeros((n, n)), np.zeros((n, n), bool)
        for (i, b), (j, a) in combinations(enumerate(names), 2):
            gap, risk = scores[b].less(scores[a]), min(scores[b].risk, scores[a].risk)
            low, high = gap.interval(risk)
            lows[i, j], lows[j, i] = low, -high
            was_beaten = b in scores[a].beaten_by or (b == best and bool(scores[a].beaten_by))
            if scores[a].is_conclusive and scores[b].is_conclusive:
                share = risk / n_policies if a == baseline else among_pairs(risk, n_policies)
                low, high = gap.interval(share / n_groups)
                apart[i, j] = apart[j, i] = was_beaten or low > 0 or high < 0
        return cls(names, np.array([known[name] for name in names], float), lows, apart)

    def difference(self, b: str, a: str) -> Bounded:
        i, j = self.names.index(b), self.names.index(a)
        return (
            float(self.values[i] - self.values[j]),
            self.lows.item(i, j),
            0 - self.lows.item(j, i),
        )

    def differ(self, b: str, a: str) -> bool:
        return bool(self.apart[self.names.index(b), self.names.index(a)])

    def export(self) -> State:
        return {"names": self.names, "values": self.values, "lows": self.lows, "apart": self.apart}

    @classmethod
    def rebuild(cls, saved: Saved) -> Self:
        names = saved.value("names", list)
        n = len(names)
        values, lows = saved.array("values", (n,)), saved.array("lows", (n, n))
        if (lows > -lows.T).any():
            raise saved.error("lows", "holds an interval whose ends are out of order")
        return cls(names, values, lows, saved.array("apart", (n, n), bool))


def among_pairs(risk: float, n_policies: int) -> float:
    """Each pair's share, by Bonferroni, so that `risk` covers every verdict at once."""
    return risk / max(math.comb(n_policies, 2), 1)
