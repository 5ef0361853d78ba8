"""The features and the ridge that LSPI uses when it is given none."""

from sketch_pe.envs import builtin
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.request import Request
from sketch_pe.features.base import Features
from sketch_pe.features.defaults import needs_sample
from sketch_pe.features.inputs import moments
from sketch_pe.features.one_hot import OneHot
from sketch_pe.features.random_fourier import RandomFourier, default_length_scale
from sketch_pe.sources.policies.base import Batch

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

    def __init__(self, env: Env, request: Request) -> None:
        self.is_automatic = request.features is None and not made_for_control(env)
        self._space, self._request = env.observation_space, request
        if self.is_automatic and request.compressor:
            raise ValueError(
                "lspi has no default features for images or text. Pass as features= a function "
                "from a batch of observations to an (n, d) array."
            )
        if self.is_automatic:
            features = RandomFourier.kind if needs_sample(self._space) else OneHot(self._space)
            self._request = request.changed(env, features=features)

    def scaled_from(self, sample: Batch) -> list[Setting]:
        if not (self.is_automatic and needs_sample(self._space)):
            features = self._request.feature_map(sample)
            exact = features.n_features <= FEW_FEATURES or isinstance(features, OneHot)
            return [(features, NEARLY_EXACT if exact else None)]
        seed = self._request.features_seed
        shared = moments(self._space, sample) | {"n_features": N_RANDOM, "seed": seed}
        length = default_length_scale(self._space)
        return [
            (RandomFourier(self._space, length_scale=multiple * length, **shared), xi)
            for multiple, xi in RANDOM_SETTINGS
        ]

    def draft(self) -> Features:
        """Features of the final size, to be had before any step."""
        return self.scaled_from(self._request.stand_in_sample())[0][0]
