"""The two passes over a log, which all the policies share."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sketch_pe.core.arrays import Vector
from sketch_pe.core.experience import Experience
from sketch_pe.core.seeds import derive_seed
from sketch_pe.core.spill_list import SpillList
from sketch_pe.evaluation.ope.basis import PairBasis
from sketch_pe.evaluation.ope.fitting import Candidates, Fitting
from sketch_pe.evaluation.ope.parts import Part, Parts, added, spread
from sketch_pe.evaluation.ope.residuals import Checker, Glimpses, Residuals
from sketch_pe.evaluation.ope.sums import sums_of
from sketch_pe.evaluation.ope.targets import Target
from sketch_pe.evaluation.ratios import Ratios
from sketch_pe.features.custom import CustomFeatures

# Importance sampling holds a few numbers for each step, so it reads only this many.
WEIGHTED_STEPS = 2**20
SHOWN_STEPS = 1500


class Found(NamedTuple):
    """All that the passes found of one policy."""

    candidates: Candidates
    residuals: Residuals
    glimpses: list[Glimpses]
    log_ratio: Vector | None
    ratios: Ratios


class Passes:
    """`logged` gives log μ(a|s) for some steps, or None if that is not known."""

    def __init__(
        self,
        parts: Parts,
        basis: PairBasis,
        targets: list[Target],
        logged: Callable[[Experience], Vector | None],
    ) -> None:
        self.parts, self.basis, self.targets, self._logged = parts, basis, targets, logged
        self._means: SpillList[list[Any]] = SpillList()
        self._log_ratios: list[list[Vector]] = [[] for _ in targets]
        self._ratios = [Ratios() for _ in targets]
        self._tried = np.zeros(len(basis.terms.dimension), bool)
        # The episode, age, reward and truncation of the steps that importance sampling reads.
        self.timeline: list[tuple[Any, ...]] = []

    def run(
        self, gamma: float, seed: int | None, advance: Callable[[float], None]
    ) -> tuple[Fitting, list[Found]]:
        parts, basis = self.parts, self.basis
        # A user's own features may not be safe to call from several threads.
        threads = len(parts) > 1 and not isinstance(basis.features, CustomFeatures)
        n_folds = 1 if self._logged(parts.sample) is None else 2
        task, folds = partial(sums_of, basis, gamma, n_folds, derive_seed(seed, "noise")), None
        for sums in spread(task, self._asked(), threads=threads):
            folds = added(folds, sums)
            advance(0.8 * parts.steps / len(parts))
        assert folds is not None
        fitting = Fitting(basis, folds, parts.steps, seed)
        fits = [fitting.candidates(index, parts.n_starts) for index in range(len(self.targets))]
        sizes = (parts.n_groups, parts.n_starts, math.ceil(parts.steps / SHOWN_STEPS))
        n_weighted = sum(len(each[0]) for each in self.timeline)
        probes = (fitting.probes, fitting.state_probes)
        checker = Checker(
            basis, gamma, fits, *probes, self._tried, *sizes, n_weighted, parts.longest
        )
        totals, glimpses = None, []
        for residuals, seen in spread(checker, self, threads=threads):
            totals = added(totals, residuals)
            glimpses += seen
            advance(0.2 * parts.steps / len(parts))
        assert totals is not None
        logs = [np.concatenate(each) if each else None for each in self._log_ratios]
        columns = (fits, totals, map(list, zip(*glimpses, strict=True)), logs, self._ratios)
        return fitting, [Found(*each) for each in zip(*columns, strict=True)]

    def _asked(self) -> Iterator[Part]:
        """The parts, with the policies' actions. These are drawn once, and then kept."""
        terms, totals = self.basis.terms, (self.parts.steps, self.parts.n_starts)
        for part in self.parts:
            steps = part.steps
            part.means = [each.mean_terms(terms, steps, totals) for each in self.targets]
            self._means.append(part.means)
            if not self._tried.all():
                taken = terms(np.reshape(steps.actions, (steps.steps, -1)))  # type: ignore[arg-type]
                self._tried |= terms.in_use(taken).any(axis=0)
            if (logged := self._logged(steps)) is not None:
                self._weigh(part, logged)
            yield part

    def _weigh(self, part: Part, logged: Vector) -> None:
        steps, kept = part.steps, part.first < WEIGHTED_STEPS
        if kept:
            self.timeline.append((steps.episode, steps.age, steps.reward))
        for index, target in enumerate(self.targets):
            own = target.log_chances(self.basis.terms, steps, part.means[index])
            if own is not None:
                self._ratios[index].note(np.exp(np.minimum(own - logged, 300)))
                self._log_ratios[index] += [own - logged] * kept

    def __iter__(self) -> Iterator[Part]:
        for part, means in zip(self.parts, self._means, strict=True):
            part.means = means
            yield part
