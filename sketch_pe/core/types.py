"""What users may pass, for public signatures."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, Union

import gymnasium as gym
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.vec_env import VecEnv

# A member of a space, which may be an array, a number, or a tuple or dict of them.
Observation: TypeAlias = ArrayLike | tuple[object, ...] | Mapping[str, object]
Action: TypeAlias = Observation
# A sequence of observations, or a batch in Gymnasium's layout.
Observations: TypeAlias = Observation | Iterable[Observation]


class ActsOnRows(Protocol):
    """What `by_rows` returns."""

    @property
    def function(self) -> Callable[..., object]: ...


class Predicts(Protocol):
    """A fitted model, such as scikit-learn's."""

    @property
    def predict(self) -> Callable[..., object]: ...


EnvLike: TypeAlias = Union[gym.Env[Any, Any], gym.vector.VectorEnv, "VecEnv"]
PolicyLike: TypeAlias = Union[Callable[..., Action], "BaseAlgorithm", str, ActsOnRows, Predicts]
# A name, a feature map, or any function on a batch.
FeaturesLike: TypeAlias = str | Callable[..., object]
# A float, or an array where there are several gammas or signals. No type checker can know which.
Values: TypeAlias = float | Any
Options: TypeAlias = Mapping[str, object]
