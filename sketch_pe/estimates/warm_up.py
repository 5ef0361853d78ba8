"""Holding the first steps back until the features can be scaled from them."""

from typing import Any

import numpy as np

from sketch_pe.estimates.estimate import Estimate, between
from sketch_pe.estimates.recipe import Recipe
from sketch_pe.experience import Experience

WARM_UP_STEPS = 2048


class WarmUp:
    """Feeds an estimate whose features may need a sample, which is then learned from too.

    Reading must not change what is learned later. So a read during the warm-up gets a draft,
    scaled from the first 2ⁿ steps: all the drafts together cost at most two warm-ups.
    """

    def __init__(self, recipe: Recipe, steps: int = WARM_UP_STEPS) -> None:
        self._recipe, self._steps = recipe, steps
        self._held: list[Experience] | None = [] if recipe.needs_sample else None
        self._n_held = self._n_drafted = self._draft_sample = 0
        self._estimate = recipe.draft() if recipe.needs_sample else recipe.build()

    def learn(self, experience: Experience) -> None:
        if self._held is None:
            self._estimate.learn(experience)
        elif experience.steps:
            self._held.append(experience)
            self._n_held += experience.steps
            if self._n_held >= self._steps:
                self.finish()

    def finish(self) -> None:
        """End the warm-up now, with the sample that there is."""
        if self._held:
            held, self._held = self._held, None
            self._estimate = self._recipe.build(sample_of(held, self._steps))
            for experience in held:
                self._estimate.learn(experience)

    def current(self) -> Estimate:
        """An estimate that has learned from every step so far."""
        if self._held:
            size = 1 << (self._n_held.bit_length() - 1)
            if size != self._draft_sample:
                self._estimate = self._recipe.build(sample_of(self._held, size), draft=True)
                self._draft_sample, self._n_drafted = size, 0
            fresh, self._n_drafted = self._held[self._n_drafted :], len(self._held)
            for experience in fresh:
                self._estimate.learn(experience)
        return self._estimate


def sample_of(experiences: list[Experience], steps: int) -> Any:
    """The observations that the first `steps` steps left, however the steps are chunked."""
    sample: list[Any] = []
    for experience in experiences:
        if len(sample) < steps and experience.steps:
            part = between(experience, 0, steps - len(sample))
            sample += [part.observations[index] for index in part.source]
    return np.array(sample) if isinstance(experiences[0].observations, np.ndarray) else sample
