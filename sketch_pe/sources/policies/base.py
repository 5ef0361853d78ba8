"""What every policy offers, and how it is run in episodes."""

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Self

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.checks import finite_array
from sketch_pe.core.global_streams import GlobalStreams
from sketch_pe.core.problems import Problem
from sketch_pe.core.types import Action, Observation, Observations
from sketch_pe.envs.base import Env
from sketch_pe.sources.policies.calling import Caller, forgetter
from sketch_pe.sources.policies.copying import separate_copy

NO_STATE_VALUES = (
    "This policy has memory, so what it earns from a state depends on how it came there, and a "
    "state's value has no meaning. For the return of its episodes, pass episodic=True."
)
NEEDS_EPISODES = (
    "This policy has memory, so an observation alone does not say what it would do. It can only "
    "be run through whole episodes of an env, and not be scored on another policy's steps."
)

Slots = Sequence[int] | None


class Actor:
    """`policy(observation) -> action`. A batch is laid out as `Experience.observations` is."""

    # Whether its actions depend on the episode so far.
    has_memory = False
    # The first of its Discrete actions.
    _start = 0
    # Unseeded, for a policy that has generators of its own.
    _streams = GlobalStreams(None)

    def __call__(self, observation: Observation) -> Action:
        """The action at one raw observation."""
        raise NotImplementedError

    def actions(self, observations: Iterable[Observation]) -> Sequence[Action] | NDArray[Any]:
        """One action for each of a sequence of observations."""
        return [self(observation) for observation in observations]

    def probabilities(self, observations: Observations) -> Matrix:
        """The chance of each Discrete action at each observation, as (n, n_actions)."""
        raise ValueError(
            "This policy does not say how likely its actions are. Give it a method "
            "probabilities(observations) that returns an (n, n_actions) array."
        )

    def log_prob(self, observations: Any, actions: Any) -> Vector | None:
        """Of each action at its observation, or None if the policy cannot say.

        In a Box this is a density, times the mass of each coordinate that lies on a bound.
        """
        if not self.gives_probabilities:
            return None
        table, taken = self.probabilities(observations), np.ravel(actions).astype(int) - self._start
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(table[np.arange(len(table)), taken]))

    def playing_in(self, envs: Any) -> "Players":
        """This policy at work in a list of single envs, or in a vector env."""
        return Players(self, envs)

    def drawing(self) -> GlobalStreams:
        """The context in which the policy's seed covers what it draws from global generators."""
        return self._streams

    def seeded(self, seed: int) -> Self:
        """A copy with its own random stream."""
        twin = copy.copy(self)
        twin._seed(seed)
        return twin

    def _seed(self, seed: int | None) -> None:
        """Start a new random stream, in objects that no copy shares."""

    def check_fits(self, env: Env) -> None:
        """Raise ValueError if this policy is known not to suit `env`."""

    def problems_in(self, env: Any) -> list[Problem]:
        """Why it may not act in this env or log as it was trained to, if there is a reason."""
        return []

    def as_trained(self) -> "Actor | None":
        """This policy less its statistics, on what a VecNormalize returns. None if it needs raw."""
        return None

    @property
    def batched(self) -> bool:
        """Whether `actions` is worth gathering a batch for."""
        return type(self).actions is not Actor.actions

    @property
    def gives_probabilities(self) -> bool:
        return type(self).probabilities is not Actor.probabilities


class Players:
    """A policy at work in several envs, with a slot for whatever it must keep for each.

    Call `begin(slot)` whenever that env is reset, or is put into another state.
    """

    def __init__(self, policy: Any, envs: Any) -> None:
        self.policy, self.size = policy, len(envs) if isinstance(envs, Sequence) else envs.num_envs
        # The action in slot 0. It is the policy's own method where it can be, to spare a call.
        self.act_one: Callable[[Any], Any] = policy.__call__ if type(self) is Players else self._act

    def begin(self, slot: int = 0) -> None:
        """A new episode starts in this slot."""

    def act(self, observations: Any, slots: Slots = None) -> Any:
        """An action for each observation. They come from `slots`, by default all in order."""
        return self._actions(observations, range(self.size) if slots is None else slots)

    def _actions(self, observations: Any, slots: Sequence[int]) -> Any:
        return self.policy.actions(observations)

    def _act(self, observation: Any) -> Any:
        action = self._actions([observation], [0])[0]
        # Envs that look their actions up in a dict cannot take an array.
        return action.item() if isinstance(action, np.generic) else action


class FunctionPolicy(Actor):
    """A user's callable, with its own `actions` and `probabilities` methods if it has them.

    One that has a `reset()` method has memory.
    """

    def __init__(self, function: Callable[[Any], Any], action_space: gym.Space[Any]) -> None:
        self.function, self._caller = function, Caller(action_space)
        self.has_memory = forgetter(function) is not None
        self._start = int(np.min(getattr(action_space, "start", 0)))

    def __call__(self, observation: Any) -> Any:
        return self._caller.action(self.function, observation)

    def actions(self, observations: Any) -> Any:
        if self.has_memory:
            raise ValueError(NEEDS_EPISODES)
        with self._streams:
            if method := self._offered("actions"):
                return self._caller.without_tensors(method(observations))
            return self._caller.actions(self.function, observations)

    def probabilities(self, observations: Any) -> Matrix:
        if self.has_memory:
            raise ValueError(NEEDS_EPISODES)
        method = self._offered("probabilities") or super().probabilities
        table = self._caller.without_tensors(method(observations))
        return finite_array("The policy's probabilities", table)

    def playing_in(self, envs: Any) -> Players:
        if self.has_memory:
            return Copies(self, envs)
        players = Players(self, envs)
        players.act_one = partial(self._caller.action, self.function)
        return players

    def _seed(self, seed: int | None) -> None:
        self._streams = GlobalStreams(seed)

    def as_trained(self) -> Actor:
        return self

    @property
    def batched(self) -> bool:
        return not self.has_memory and (self._caller.batched or bool(self._offered("actions")))

    @property
    def gives_probabilities(self) -> bool:
        return not self.has_memory and self._offered("probabilities") is not None

    def _offered(self, name: str) -> Any:
        method = getattr(self.function, name, None)
        return method if callable(method) else None


class Copies(Players):
    """A callable with memory. Slot 0 has the user's own, and each other slot a copy."""

    def __init__(self, policy: FunctionPolicy, envs: Any) -> None:
        super().__init__(policy, envs)
        self._functions: dict[int, Any] = {0: policy.function}

    def begin(self, slot: int = 0) -> None:
        if slot not in self._functions:
            self._functions[slot] = separate_copy(self.policy.function)
        self._functions[slot].reset()

    def _actions(self, observations: Any, slots: Sequence[int]) -> Any:
        action, pairs = self.policy._caller.action, zip(slots, observations, strict=True)
        return [action(self._functions[slot], observation) for slot, observation in pairs]
