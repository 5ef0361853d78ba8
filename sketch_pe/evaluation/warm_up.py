"""Holding steps back until the features can be scaled, or the learner chosen, from them."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from sketch_pe.agents.base import Learner
from sketch_pe.core.checks import require_memory
from sketch_pe.core.experience import Experience
from sketch_pe.core.progress import progress_bar
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.recipe import Recipe
from sketch_pe.evaluation.returns import RECENT_SIGNALS, RECENT_STEPS
from sketch_pe.evaluation.tuning.tune import tune

WARM_UP_STEPS = 2048
# Tuning takes this many steps, or fewer if their observations or signals would hold more numbers.
TUNING_STEPS, TUNING_ENTRIES = 2**16, 2**25
# About how many times over the weights, and the recent steps' signals, are held at the peak.
WEIGHT_COPIES, CHECK_COPIES = 3, 4


def learn_from(
    recipe: Recipe, experiences: Iterable[Experience], steps: int, progress: bool = False
) -> Estimate:
    """What `recipe` makes of a stream of `steps` steps. It warns of nothing."""
    with progress_bar("Learning", 1 + recipe.is_auto, progress) as advance:
        warm_up = WarmUp(recipe, advance)
        for experience in experiences:
            warm_up.learn(experience)
            advance(experience.steps / steps)
        warm_up.finish()
    return warm_up.current()


class WarmUp:
    """Feeds an estimate that may first need a sample of the steps, which it then learns from too.

    Reading must not change what is learned later. So a read during the warm-up gets a draft,
    made from the first 2ⁿ steps: all the drafts together cost at most two warm-ups.
    """

    def __init__(
        self,
        recipe: Recipe,
        advance: Callable[[float], None] | None = None,
    ) -> None:
        """`advance` is told each share of the tuning."""
        self._recipe, self._advance = recipe, advance
        self._n_signals: int | None = None
        waits = recipe.needs_sample or recipe.is_auto
        self._held: list[Experience] | None = [] if waits else None
        self._n_held = self._draft_sample = self._n_drafted = 0
        self._estimate = recipe.draft() if waits else recipe.build()

    @property
    def _steps(self) -> int:
        """How many to hold back."""
        if not self._recipe.is_auto:
            return WARM_UP_STEPS
        steps, n_signals = TUNING_ENTRIES // self._recipe.n_entries, self._n_signals or 1
        if n_signals > 1:
            steps = min(steps, int(min(TUNING_ENTRIES, self._recipe.budget / 64) / n_signals))
        return min(TUNING_STEPS, max(steps, 256))

    def expect_signals(self, n_signals: int) -> None:
        """Refuse, before any step is held or learned, a number of signals that cannot be."""
        if n_signals == self._n_signals:
            return
        parts = self._estimate._parts
        if n_signals > 1 or len(parts) > 1:
            _require_room(len(parts), parts[0]._features.n_features, n_signals)
        for part in parts:
            if isinstance(part._learner, Learner):
                part._learner.expect_signals(n_signals)
        self._n_signals = n_signals

    def learn(self, experience: Experience) -> None:
        if self._recipe.is_auto and not (experience.rho is None or np.allclose(experience.rho, 1)):
            raise ValueError(
                "agent='auto' judges settings by the returns in the data, and these are another "
                "policy's. Name a learner, such as agent='lstd'."
            )
        self.expect_signals(experience.n_signals)
        if self._held is None:
            self._estimate.learn(experience)
        elif experience.steps:
            self._held.append(experience)
            self._n_held += experience.steps
            if self._n_held >= self._steps:
                self._end(self._steps)

    @property
    def room(self) -> float:
        """How many more steps the `current` estimate can learn before another takes its place."""
        if self._held is None:
            return math.inf
        return min(2 * self._draft_sample, self._steps) - 1 - self._n_held

    def hold_drafted(self, experience: Experience) -> None:
        """Keep steps, within `room`, that the `current` draft has learned already."""
        assert self._held is not None
        self._held.append(experience)
        self._n_held, self._n_drafted = self._n_held + experience.steps, len(self._held)

    def finish(self) -> None:
        """No more steps are expected. End the warm-up now, with the sample that there is."""
        if self._held:
            self._end(self._n_held)
        self._estimate._finish()

    def current(self) -> Estimate:
        """An estimate that has learned from every step so far."""
        if self._held:
            size = 1 << (self._n_held.bit_length() - 1)
            fresh = self._held[self._n_drafted :]
            if size != self._draft_sample:
                rest = self._make(size, draft=True)
                fresh, self._draft_sample = [] if rest is None else [rest], size
            self._n_drafted = len(self._held)
            for experience in fresh:
                self._estimate.learn(experience)
        return self._estimate

    def _end(self, sample: int) -> None:
        rest = self._make(sample, draft=False)
        self._held = None
        if rest is not None:
            self._estimate.learn(rest)

    def _make(self, sample: int, draft: bool) -> Experience | None:
        """Make an estimate that suits the first `sample` steps, and return those left to learn."""
        run = Experience.concatenate(self._held or [])
        # The pieces would be a second copy. If this fails, the next read tries again.
        self._held, self._draft_sample = [run], 0
        first = run.between(0, sample)
        if self._recipe.is_auto:
            parts, tell = self._recipe.parts, self._advance
            advance = tell and (lambda share: tell(share / len(parts)))
            goes_on = sample == self._steps
            self._estimate = self._recipe.joined([tune(p, first, goes_on, advance) for p in parts])
        else:
            self._estimate = self._recipe.build(first.origins(), draft=draft)
        done = self._estimate.steps
        return run.between(done, run.steps) if done < run.steps else None


def _require_room(n_gammas: int, n_features: int, n_signals: int) -> None:
    """Each learner knows its own size alone, and not the others' or that of the checks."""
    weights, recent = n_features * n_signals, min(RECENT_STEPS * n_signals, RECENT_SIGNALS)
    n_bytes = 8 * (n_gammas * (WEIGHT_COPIES * weights + recent) + CHECK_COPIES * recent)
    what = f"{n_signals:,} signals at {n_gammas:,} gammas, on {n_features:,} features,"
    require_memory(n_bytes, what, "Use fewer of one of them.")
