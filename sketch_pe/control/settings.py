"""The features and the ridge that LSPI uses when it is given none."""

from typing import Any

from sketch_pe.core.seeds import derive_seed
from sketch_pe.envs import builtin
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.recipe import Recipe
from sketch_pe.features.base import Features
from sketch_pe.features.defaults import moments, needs_sample
from sketch_pe.features.one_hot import OneHot
from sketch_pe.features.random_fourier import RandomFourier, default_length_scale

# A small basis or a table needs a ridge only against singularity, and more of one biases it.
FEW_FEATURES, NEARLY_EXACT = 100, 1e6
N_RANDOM = 128
# (length scale as a multiple of the default, ξ). No one pair suits most envs, so each is tried.
RANDOM_SETTINGS = ((1.4, 5.0), (0.6, 0.5), (2.5, 0.3), (5.0, 0.3))

Setting = tuple[Features, float | None]


def made_for_control(env: Env) -> bool:
    """Whether it is a built-in env whose policy explores fully, as the chain walk's does.

    The policies and presets of the others are for evaluating that one policy.
    """
    core = builtin(env)
    if core is None or core.epsilon < 1:
        return False
    return (core.observation_space, core.action_space) == (env.observation_space, env.action_space)


class Settings:
    """The pairs (features, ξ) that are worth a run. A ξ of None is the learner's own default."""

    def __init__(self, env: Env, gamma: float | None, features: Any, seed: int | None) -> None:
        self.is_automatic = features is None and not made_for_control(env)
        self._space, self._seed = env.observation_space, derive_seed(seed, "features")
        if self.is_automatic:
            features = RandomFourier.kind if needs_sample(self._space) else OneHot(self._space)
        self._recipe = Recipe(env, gamma=gamma, features=features, seed=seed)
        self.gamma = self._recipe.gamma

    def scaled_from(self, sample: Any) -> list[Setting]:
        if not (self.is_automatic and needs_sample(self._space)):
            features = self._recipe.features(sample)
            exact = features.n_features <= FEW_FEATURES or isinstance(features, OneHot)
            return [(features, NEARLY_EXACT if exact else None)]
        shared = moments(self._space, sample) | {"n_features": N_RANDOM, "seed": self._seed}
        length = default_length_scale(self._space)
        return [
            (RandomFourier(self._space, length_scale=multiple * length, **shared), xi)
            for multiple, xi in RANDOM_SETTINGS
        ]

    def draft(self) -> Features:
        """Features of the final size, to be had before any step."""
        return self.scaled_from(self._recipe.stand_in_sample())[0][0]
