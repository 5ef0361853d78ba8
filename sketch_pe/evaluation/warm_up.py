"""Holding steps back until the features can be scaled, or the learner chosen, from them."""

import math

import numpy as np

from sketch_pe.core.checks import require_memory
from sketch_pe.core.experience import Experience, first_steps
from sketch_pe.core.spaces import n_dimensions
from sketch_pe.evaluation.auto.tune import tune
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.recipe import Recipe

WARM_UP_STEPS = 2048


class WarmUp:
    """Feeds an estimate that may first need a sample of the steps, which it then learns from too.

    Features need WARM_UP_STEPS, and agent="auto" takes every step up to `finish`.

    Reading must not change what is learned later. So a read during the warm-up gets a draft,
    made from the first 2ⁿ steps: all the drafts together cost at most two warm-ups.
    """

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._steps = recipe, math.inf if recipe.is_auto else WARM_UP_STEPS
        waits = recipe.needs_sample or recipe.is_auto
        self._held: list[Experience] | None = [] if waits else None
        self._n_held = self._n_drafted = self._draft_sample = self._n_checked = 0
        self._estimate = recipe.draft() if waits else recipe.build()

    def learn(self, experience: Experience) -> None:
        if self._held is None:
            self._estimate._learn(experience)
        elif experience.steps:
            if self._recipe.is_auto:
                self._check_for_auto(experience)
            self._held.append(experience)
            self._n_held += experience.steps
            if self._n_held >= self._steps:
                self.finish()

    def _check_for_auto(self, experience: Experience) -> None:
        if experience.rho is not None and not np.allclose(experience.rho, 1):
            raise ValueError(
                "agent='auto' judges settings by the returns in the data, and these are another "
                "policy's. Name a learner, such as agent='lstd'."
            )
        # Asking the system costs more than a step does, so ask for each 1% of growth.
        if (steps := self._n_held + experience.steps) > 1.01 * self._n_checked:
            self.require_room(steps)
            self._n_checked = steps

    def require_room(self, steps: int) -> None:
        """Refuse a run of this length if its observations would have to be held, and do not fit."""
        if self._recipe.is_auto:
            require_memory(
                steps * (16 * n_dimensions(self._recipe.space) + 128),
                f"agent='auto' keeps every observation, and {steps:,} steps",
                "Use fewer steps, or name a learner.",
            )

    def finish(self) -> None:
        """End the warm-up now, with the sample that there is."""
        if self._held:
            self._estimate = self._made_from(self._held, int(min(self._steps, self._n_held)), False)
            held, self._held = self._held, None
            for experience in held:
                self._estimate._learn(experience)

    def current(self) -> Estimate:
        """An estimate that has learned from every step so far."""
        if self._held:
            size = 1 << (self._n_held.bit_length() - 1)
            if size != self._draft_sample:
                self._estimate = self._made_from(self._held, size, True)
                self._draft_sample, self._n_drafted = size, 0
            fresh, self._n_drafted = self._held[self._n_drafted :], len(self._held)
            for experience in fresh:
                self._estimate._learn(experience)
        return self._estimate

    def _made_from(self, held: list[Experience], steps: int, draft: bool) -> Estimate:
        run = Experience.concatenate(list(first_steps(held, steps)))
        if self._recipe.is_auto:
            return tune(self._recipe, run)
        return self._recipe.build(run.origins(), draft=draft)
