"""The one face of every policy."""

import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeAlias, Union

import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector import VectorEnv
from numpy.typing import ArrayLike, NDArray

from sketch_pe.core import seeds
from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.problems import Problem
from sketch_pe.core.spaces import Space
from sketch_pe.core.types import Action, EnvLike, Observation
from sketch_pe.envs.base import Env
from sketch_pe.sources.policies import checking
from sketch_pe.sources.policies.checking import Place

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv

NO_STATE_VALUES = (
    "This policy has memory, so what it earns from a state depends on how it came there, and a "
    "state's value has no meaning. For the return of its episodes, pass episodic=True."
)
NEEDS_EPISODES = (
    "This policy has memory, so an observation alone does not say what it would do. It can only "
    "be run through whole episodes of an env, and not be scored on another policy's steps."
)

Envs: TypeAlias = Union[Sequence[Env], VectorEnv, "VecEnv"]
# Members of a user's spaces: an array with a row for each, or a list of them.
Batch: TypeAlias = Any


class Actor:
    """A policy, as the rest of the package sees it.

    On another policy's steps, ask it for `actions`, `probabilities` or `log_prob`. To run it, take
    `playing_in(envs)`, which has a slot for each env, and call that one's `begin` and `act`.

    Attributes:
        has_memory: Whether its actions depend on the episode so far.
        first_action: The lowest of its actions, if they are Discrete.
        is_logger: Whether it is a log's own policy, known only by the actions that it drew there.
    """

    has_memory = is_logger = False
    first_action = 0
    # Unseeded, for a policy that has generators of its own.
    _streams = seeds.seeded(None)

    def __call__(self, observation: Observation) -> Action:
        """The action at one raw observation."""
        raise NotImplementedError

    def actions(self, observations: Batch) -> Sequence[Action] | NDArray[Any]:
        """One action for each of a sequence of observations."""
        return [self(observation) for observation in observations]

    def probabilities(self, observations: Batch) -> Matrix:
        """The probability of each Discrete action at each observation, as (n, n_actions)."""
        raise ValueError(
            "This policy does not say how likely its actions are. Give it a method "
            "probabilities(observations) that returns an (n, n_actions) array."
        )

    def log_prob(self, observations: Batch, actions: Batch) -> Vector | None:
        """Of each action at its observation, or None if the policy cannot say.

        In a Box this is a density, times the mass of each coordinate that lies on a bound.
        """
        if not self.gives_probabilities:
            return None
        table = self.probabilities(observations)
        taken = np.ravel(actions).astype(int) - self.first_action
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(table[np.arange(len(table)), taken]))

    @property
    def declares_memory(self) -> bool:
        """Whether it has memory that `begin` clears. Any other runs on into the next episode."""
        return self.has_memory

    @property
    def batched(self) -> bool:
        """Whether `actions` is worth gathering a batch for."""
        return type(self).actions is not Actor.actions

    @property
    def gives_probabilities(self) -> bool:
        return type(self).probabilities is not Actor.probabilities

    def checked_actions(
        self,
        observations: Batch,
        space: Space,
        place: Place,
        *,
        labels: Sequence[str] = (),
        open_ended: bool = False,
        problems: list[Problem] | None = None,
    ) -> Matrix:
        """Its actions as rows of numbers, which lie in `space` unless that is `open_ended`.

        A label becomes its place in `labels`, or −1. If the actions may have been misread in that
        way, the reason is added to `problems`. An error gives the `place` of the first bad row.
        """
        given = self.actions(observations)
        checking.note_labels(given, labels, problems)
        return checking.action_rows(given, len(observations), space, place, labels, open_ended)

    def checked_probabilities(
        self,
        observations: Batch,
        space: Space,
        place: Place,
        *,
        role: str = "target",
        labels: Sequence[str] = (),
        open_ended: bool = False,
        problems: list[Problem] | None = None,
    ) -> Matrix:
        """A row for each observation that sums to 1, with more columns only if `open_ended`."""
        assert isinstance(space, Discrete)
        given, shape = self._unchecked_probabilities(observations), (len(observations), space.n)
        checking.note_labels([0], labels, problems)
        return checking.probability_rows(given, shape, place, role, open_ended)

    def _unchecked_probabilities(self, observations: Batch) -> ArrayLike:
        return self.probabilities(observations)

    def wrap(self, env: Env) -> Env:
        """The env in which to play its episodes: this one, under any wrappers that it brings."""
        return env

    def playing_in(self, envs: Envs) -> Self:
        """This policy, with whatever it must keep for each of some envs, or of a vector env."""
        if not self._uses_slots:
            return self
        playing = copy.copy(self)
        playing.open_slots(envs)
        return playing

    def begin(self, slot: int = 0) -> None:
        """Call this whenever that slot's env is reset, or is put into another state."""

    def act(self, observations: Batch, slots: Sequence[int] | None = None) -> Batch:
        """An action for each observation. They come from `slots`, by default all in order."""
        if not self._uses_slots:
            return self.actions(observations)
        return self._act(observations, range(len(observations)) if slots is None else slots)

    @property
    def act_one(self) -> Callable[[Any], Any]:
        """From an observation to the action in slot 0. Look it up once, before a loop."""
        return self._act_one if self._uses_slots else self.__call__

    @property
    def _uses_slots(self) -> bool:
        """Whether it keeps or reads something for each env. If so, it defines the next two."""
        return self.has_memory

    def open_slots(self, envs: Envs) -> None:
        """Take up these envs, in objects that no copy shares."""
        raise NotImplementedError

    def _act(self, observations: Batch, slots: Sequence[int]) -> Batch:
        raise NotImplementedError

    def _act_one(self, observation: Observation) -> Action:
        action: Action = self._act([observation], [0])[0]
        # Envs that look their actions up in a dict cannot take an array.
        return action.item() if isinstance(action, np.generic) else action

    def seeded(self, seed: int) -> Self:
        """A copy with its own random stream."""
        other = copy.copy(self)
        other.reseed(seed)
        return other

    def reseed(self, seed: int | None) -> None:
        """Start a new random stream, in objects that no copy shares."""

    def drawing(self) -> seeds.seeded:
        """The context in which the policy's seed covers what it draws from global generators."""
        return self._streams

    def tried_on(self, observations: Batch) -> Self:
        """This policy, or a copy that `has_memory` if these real observations bring that out."""
        return self

    def check_fits(self, env: EnvLike) -> None:
        """Raise ValueError if this policy is known not to suit `env`."""

    def problems_in(self, env: object) -> list[Problem]:
        """Why it may not act in this env or log as it was trained to, if there is a reason."""
        return []

    def as_trained(self) -> "Actor | None":
        """This policy less its statistics, on what a VecNormalize returns. None if it needs raw."""
        return None

    @property
    def reads_env(self) -> bool:
        """Whether it looks beneath its env's wrappers, and so cannot act on stored observations."""
        return False

    @property
    def unwrapped(self) -> Callable[..., Any]:
        """The user's own callable, if that is all that this is. Otherwise itself."""
        return self


def count_envs(envs: Envs) -> int:
    return len(envs) if isinstance(envs, Sequence) else envs.num_envs
