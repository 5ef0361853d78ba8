"""The test of whether a column's values have effects of their own."""

import numpy as np
import pytest

from sketch_pe.evaluation.ope.effects import LevelEffects

LEVELS, STEPS = 200, 3000


def verdicts(seed, own, by_action):
    """The rarer a level, the noisier. Each has its own mix of actions, which have an effect."""
    rng = np.random.default_rng(seed)
    level = (LEVELS * rng.random(STEPS) ** 3).astype(int)
    action = 1 * (rng.random(STEPS) < rng.uniform(0.2, 0.8, LEVELS)[level])
    errors = rng.normal(size=STEPS) * (1 + level / 100)
    errors += own * (rng.normal(size=LEVELS)[level] + action)
    errors += by_action * rng.normal(size=LEVELS)[level] * (2 * action - 1)
    effects = LevelEffects(LEVELS, 2)
    effects.add(level, action, errors)
    return effects.matter, effects.interact


def rates(own, by_action):
    return np.mean([verdicts(seed, own, by_action) for seed in range(200)], axis=0)


def test_uneven_noise_alone_raises_few_alarms():
    assert rates(0, 0).max() <= 0.03


def test_effects_of_levels_are_told_from_those_on_an_action():
    assert rates(0.7, 0) == pytest.approx([1, 0], abs=0.03)
    assert rates(0, 0.7)[1] >= 0.97
