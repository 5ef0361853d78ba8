"""The features and the ridge that LSPI uses when it is given none."""

from sketch_pe.control.lstdq import NamedLearner, require_square
from sketch_pe.control.samples import require_room
from sketch_pe.envs import builtin
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.request import Request
from sketch_pe.evaluation.tuning.fitting import CONSTANT, FEWEST_CENTRES, STEPS_A_CENTRE
from sketch_pe.features.base import Features
from sketch_pe.features.defaults import needs_sample
from sketch_pe.features.landmarks import LandmarkSample
from sketch_pe.features.one_hot import OneHot
from sketch_pe.sources.policies.base import Batch

# A small basis or a table needs a ridge only against singularity, and more of one biases it.
FEW_FEATURES, NEARLY_EXACT = 100, 1e6
MOST_CENTRES, LENGTH_SCALE = 256, 0.5
# Landmarks take the first ξ at which iterating converges. A weak ridge lets Q run wild where steps
# are few, and a strong one hides a distant goal.
LANDMARK_XIS = (30.0, 5.0, 1.0, 0.3)


def made_for_control(env: Env) -> bool:
    """Whether it is a built-in env whose policy explores fully, as the chain walk's does.

    The policies and presets of the others are for evaluating that one policy.
    """
    core = builtin(env)
    if core is None or core.epsilon < 1:
        return False
    return (core.observation_space, core.action_space) == (env.observation_space, env.action_space)


class Settings:
    """The features, and the ξ that suits them.

    Attributes:
        is_automatic: Whether neither the user nor a built-in env's preset names the features.
        table: The features, if they are automatic and the states are few.
    """

    def __init__(self, env: Env, request: Request) -> None:
        self.is_automatic = request.features is None and not made_for_control(env)
        self._space, self._request = env.observation_space, request
        if self.is_automatic and request.compressor:
            raise ValueError(
                "lspi has no default features for images or text. Pass as features= a function "
                "from a batch of observations to an (n, d) array."
            )
        is_table = self.is_automatic and not needs_sample(self._space)
        self.table = OneHot(self._space) if is_table else None
        self.fits_landmarks = self.is_automatic and not is_table

    def fitted_to(self, seen: Batch) -> tuple[Features, tuple[float | None, ...]]:
        """The features, and each ξ to try. None is the learner's own default."""
        if self.fits_landmarks:
            sample = LandmarkSample(self._space, seen, self._request.features_seed)
            size = min(max(len(seen) // STEPS_A_CENTRE, FEWEST_CENTRES), MOST_CENTRES)
            return sample.features(size, None, LENGTH_SCALE, CONSTANT), LANDMARK_XIS
        features = self.table or self._request.feature_map(seen)
        exact = features.n_features <= FEW_FEATURES or isinstance(features, OneHot)
        return features, (NEARLY_EXACT if exact else None,)

    def refuse_early(self, solver: NamedLearner, steps: int, n_actions: int) -> None:
        """Raise now what would otherwise be raised after the long work of collecting."""
        width = entries = 1 + MOST_CENTRES
        if not self.fits_landmarks:
            draft = self.table or self._request.feature_map(self._request.stand_in_sample())
            # These two may turn out to be sparse, and of sparse features only those visited count.
            width, entries = draft.n_features, draft.row_entries
            entries *= draft.kind not in ("custom", "spline")
        solver.make(1 if solver.name == "lstd" else n_actions * width)
        require_room(steps, entries)
        if solver.name == "lstd":
            require_square(n_actions * entries)
