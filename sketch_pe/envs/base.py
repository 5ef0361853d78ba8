"""The Gymnasium face of a built-in env, around dynamics that are written once, as kernels."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, TypeVar

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import ArrayLike, NDArray

from sketch_pe.core.arrays import Matrix, Vector

if TYPE_CHECKING:
    from sketch_pe.envs.canvas import Canvas

Env: TypeAlias = gym.Env[Any, Any]
Rng: TypeAlias = np.random.Generator
Presets: TypeAlias = dict[str, dict[str, Any]]
ValueFunction: TypeAlias = Callable[[Matrix], Vector]
Start: TypeAlias = Callable[[Vector, Vector, Rng], None]
Advance: TypeAlias = Callable[[Vector, Vector, Vector, Rng], tuple[float, bool]]
Behave: TypeAlias = Callable[[Vector, Vector, Vector], None]
Function = TypeVar("Function", bound=Callable[..., object])


class LinearFeedback:
    """A policy that can vouch for being u = Kx, so that its value has a closed form."""

    def feedback_gain(self) -> Matrix | None:
        raise NotImplementedError


def box(low: ArrayLike, high: ArrayLike) -> Box:
    return Box(np.array(low, np.float32), np.array(high, np.float32))


class BuiltinEnv(gym.Env[Any, Any]):
    """An env that compiled code can run. `mountain_car.py` is a short example.

    The state is a float64 vector, and the observation is that state in the space's type: a flat
    float32 Box, or Discrete, whose state has one entry. Actions are vectors in the same way.
    A subclass gives `start`, `advance` and `behave`, each a `@staticmethod` `@kernel`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    gamma: float = 1.0
    paper_steps: int = 5_000
    # Each is {"kind": ..., **options} for `make_features`. The first is the default.
    feature_presets: ClassVar[Presets]
    # How often the behaviour policy takes a uniform Discrete action instead of `behave`'s.
    epsilon: float = 0.0
    # What a picture shows: left, right, bottom, top.
    view: tuple[float, float, float, float] = (0.0, 1.0, 0.0, 1.0)

    def __init__(
        self,
        observation_space: gym.Space[Any],
        action_space: gym.Space[Any],
        render_mode: str | None = None,
        *,
        parameters: ArrayLike = (),
        policy_parameters: ArrayLike = (),
    ) -> None:
        """`parameters` go to `start` and `advance`, and `policy_parameters` to `behave`."""
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be 'rgb_array' or None, but is {render_mode!r}.")
        self.observation_space, self.action_space = observation_space, action_space
        self.render_mode = render_mode
        self.parameters: Vector = np.array(parameters, np.float64)
        self.policy_parameters: Vector = np.array(policy_parameters, np.float64)
        self.state: Vector = np.zeros(observation_space.shape or 1)

    @staticmethod
    def start(state: Vector, parameters: Vector, rng: Rng) -> None:
        """Write a start state into `state`."""
        raise NotImplementedError

    @staticmethod
    def advance(state: Vector, action: Vector, parameters: Vector, rng: Rng) -> tuple[float, bool]:
        """Move `state` one step, in place. Return the reward, and whether the episode ended."""
        raise NotImplementedError

    @staticmethod
    def behave(observation: Vector, action: Vector, parameters: Vector) -> None:
        """Write the behaviour policy's choice, before `epsilon` has its say, into `action`."""
        raise NotImplementedError

    def draw(self, canvas: "Canvas") -> None:
        raise NotImplementedError

    def behaviour_gain(self) -> Matrix | None:
        """The K for which the behaviour policy is u = Kx, if there is one."""
        return None

    def exact_values(self, policy: object, gamma: float) -> ValueFunction | None:
        """The value function of `policy` (None: the behaviour policy), where it is known."""
        return None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        given = self.checked_state(options["state"]) if options and "state" in options else None
        super().reset(seed=getattr(seed, "wide", seed))
        if given is None:
            interpreted(self.start)(self.state, self.parameters, self.np_random)
        else:
            self.state = given
        return self.observe(), {}

    def step(self, action: object) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward, terminated = interpreted(self.advance)(
            self.state, self._checked_action(action), self.parameters, self.np_random
        )
        return self.observe(), float(reward), bool(terminated), False, {}

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        from sketch_pe.envs.canvas import Canvas

        canvas = Canvas(*self.view)
        self.draw(canvas)
        return canvas.pixels()

    def observe(self) -> NDArray[np.float32] | int:
        if self.observation_space.shape:
            return self.state.astype(np.float32)
        return int(self.state[0])

    def checked_state(self, state: object) -> Vector:
        """A copy of a user's state that is safe to hand to the kernels."""
        space, vector = self.observation_space, _vector(state)
        valid = vector.shape == self.state.shape and np.abs(vector).max() < 3e38
        if valid and isinstance(space, Discrete):
            valid = vector[0] % 1 == 0 and space.start <= vector[0] < space.start + space.n
        elif valid:
            valid = space.contains(vector.astype(np.float32))
        if not valid:
            raise ValueError(f"A state of {type(self).__name__} must lie in {space}: {state!r}.")
        return vector

    def _checked_action(self, action: object) -> Vector:
        space, vector = self.action_space, _vector(action)
        if isinstance(space, Discrete):
            valid = vector.shape == (1,) and vector.item() in range(space.n)
        else:
            # Bounds are not enforced: clipping would spoil the closed forms of linear systems.
            valid = vector.shape == space.shape and bool(np.isfinite(vector).all())
        if not valid:
            raise ValueError(f"An action of {type(self).__name__} must lie in {space}: {action!r}.")
        return vector


def as_members(space: gym.Space[Any], vectors: Matrix) -> NDArray[Any]:
    """Rows of kernel states or actions, as a batch from `space`."""
    return vectors.astype(np.float32) if space.shape else vectors[:, 0].astype(np.int64)


def _vector(values: object) -> Vector:
    try:
        return np.array(values, np.float64, ndmin=1)
    except (TypeError, ValueError):
        return np.empty(0)


def interpreted(function: Function) -> Function:
    """A kernel's Python form. Handing a Generator to compiled code costs more than a step."""
    return getattr(function, "py_func", function)
