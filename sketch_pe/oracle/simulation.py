"""An env that the oracle steps, with the policy at work in it, and records of its episodes."""

import copy
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from sketch_pe.core.pickling import CannotCopy, Pickled
from sketch_pe.core.private_names import MAX_EPISODE_STEPS, max_episode_steps
from sketch_pe.core.seeds import EnvSeed, seeded
from sketch_pe.core.types import Action, Observation
from sketch_pe.envs.base import Env
from sketch_pe.oracle.checkpoint import Checkpoint, is_whole, slot_values
from sketch_pe.oracle.randomness import RandomSources
from sketch_pe.oracle.sharing import SharedParts, either, refuse_files
from sketch_pe.oracle.simulators import forget_past
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.rollout import Reward, replay
from sketch_pe.sources.signals import Signals

View = Callable[[Observation], Observation]

NO_LIMIT = 2**62
# An array of more bytes than this is recorded by its checksum.
LARGEST_RECORDED = 2**12


class Unfit(ValueError):
    """One way of restoring an env will not do, for the cause that this names."""


class PolicyDiffers(Unfit):
    """The env went on as it had before, but the policy did not."""


class ReadsOriginal(PolicyDiffers):
    """Something looked at the user's env while the rollouts ran in copies."""


class Outcome(NamedTuple):
    observation: Any
    reward: Reward
    terminated: bool
    truncated: bool

    @property
    def ended(self) -> bool:
        return self.terminated or self.truncated

    def matches(self, other: "Outcome") -> bool:
        return (
            self[2:] == other[2:]
            and same_rewards(self.reward, other.reward)
            and same(self.observation, other.observation)
        )


@dataclass(eq=False)
class EpisodeRecord:
    """How an episode began, and what has been recorded of it.

    In an `isolated` one, every generator is reseeded before each choice and each step. That is
    slower, but it repeats even where the env and the policy draw from one stream.
    """

    seed: int
    options: dict[str, Any] | None
    isolated: bool
    # The env as it was before the reset, if a replay is to start from that.
    before: Checkpoint | None = None
    actions: list[Action] = field(default_factory=list)
    rewards: list[Reward] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)


class Moment(NamedTuple):
    episode: EpisodeRecord
    age: int
    observation: Observation


@dataclass(eq=False)
class Common:
    """What the user's env and all its copies have in common.

    Attributes:
        view: Makes what the policy is shown from an observation, if the two differ.
        streams: The global generators, and any that the env keeps in a global or a class.
        policy_sources: The generators that only the policy holds.
        limits: The steps that each `TimeLimit` allows, by its place among the layers.
        lifted: The places of the limits that rollouts go past.
    """

    shared: SharedParts
    view: View | None
    streams: seeded
    limits: dict[int, int]
    policy_sources: RandomSources = field(default_factory=lambda: RandomSources([], [], [], []))
    lifted: set[int] = field(default_factory=set)
    signals: Signals = field(default_factory=Signals)


def limits_of(layers: list[Env]) -> dict[int, int]:
    timed = ((i, each) for i, each in enumerate(layers) if isinstance(each, gym.wrappers.TimeLimit))
    return {index: max_episode_steps(each) for index, each in timed}


class Simulation:
    """The user's env or a copy of it, by its layers from the outermost in, and the policy there."""

    def __init__(self, layers: list[Env], actor: Actor, common: Common) -> None:
        self.layers, self.env, self.actor, self.common = layers, layers[0], actor, common
        self.sources = self.reset_sources = RandomSources([], [], [], [])
        self._has_moved = True
        self.act: Callable[[Observation], Action] = actor

    def find_sources(self, known: RandomSources | None = None) -> RandomSources:
        """A reset or a step may have made new generators. A snapshot has them `known`."""
        self.sources = known or RandomSources.of(self.layers, self.common.shared)
        self._has_moved = False
        return self.sources

    def can_copy(self) -> bool:
        """Whether all of the unwrapped env can be pickled."""
        core = self.layers[-1]
        shared = either(self.common.shared, lambda part: part is core or is_whole(part))
        try:
            Pickled((vars(core), slot_values(core)), shared, refuse_files)
        except CannotCopy:
            return False
        return True

    def reseed(self, seed: int) -> None:
        self.common.streams.reseed(seed % 2**32)
        self.sources.reseed(seed)

    def reset(self, episode: EpisodeRecord) -> Moment:
        """It reseeds the same generators every time, so that the same episode can begin again."""
        self.sources = self.reset_sources
        observation = self.restart(episode.seed, EnvSeed(episode.seed), episode.options)
        if episode.isolated:
            self.find_sources()
        return Moment(episode, 0, observation)

    def restart(self, seed: int, given: int | None, options: dict[str, Any] | None = None) -> Any:
        """Reseed every generator that has been found, and reset with the `given` seed."""
        forget_past(self.layers[-1])
        for index, steps in self.common.limits.items():
            self.set_limit(index, steps)
        self.reseed(seed)
        self._has_moved = True
        return self.env.reset(seed=given, options=options)[0]

    def set_limit(self, index: int, steps: int) -> None:
        setattr(self.layers[index], MAX_EPISODE_STEPS, steps)

    def lift_limits(self) -> None:
        """Until the next reset."""
        for index in self.common.lifted:
            self.set_limit(index, NO_LIMIT)

    def start_policy(self, seed: int | None = None, *, forget: bool = True) -> None:
        """Set `act`. With a `seed` the policy's draws repeat, as far as we can make them."""
        actor = self.actor if seed is None else self.actor.seeded(seed)
        playing, view = actor.playing_in([self.env]), self.common.view
        if forget:
            playing.begin(0)
        act = playing.act_one
        self.act = (lambda observation: act(view(observation))) if view else act

    def isolate(self, episode: EpisodeRecord, age: int) -> None:
        """Call this just before a step."""
        if episode.isolated:
            self.reseed(episode.seed + 2 * age + 2)

    def record(self, moment: Moment) -> Iterator[Moment]:
        """Follow the policy from the start of an episode, so that `follow` can repeat it.

        The env is at each moment as it is yielded. The step that ends the episode yields none.
        """
        episode = moment.episode
        while not (episode.outcomes and episode.outcomes[-1].ended):
            yield moment
            self._prepare(moment, chooses=True)
            episode.actions.append(copy.deepcopy(self.act(moment.observation)))
            moment, outcome = self._step(moment)
            episode.rewards.append(outcome.reward)
            episode.outcomes.append(outcome._replace(observation=recorded(moment.observation)))

    def follow(self, moment: Moment, stop: int, *, chooses: bool = False) -> Iterator[Outcome]:
        """Take the recorded actions from `moment` on, to the age `stop`.

        If the policy `chooses` too, it must choose them. Each observation is as the env gave it.
        """
        while moment.age < stop:
            self._prepare(moment, chooses)
            if chooses:
                self._require_same_choice(moment)
            moment, outcome = self._step(moment)
            yield outcome

    def repeats(self, moment: Moment) -> bool:
        """Whether the rest of the recorded episode goes as it did."""
        outcomes = moment.episode.outcomes
        found = self.follow(moment, len(outcomes))
        try:
            return all(map(matches_record, found, outcomes[moment.age :]))
        except Exception:
            return False  # An action that was legal then is not now.

    def _require_same_choice(self, moment: Moment) -> None:
        try:
            action = self.act(moment.observation)
        except Exception as error:
            raise PolicyDiffers(f"once restored, the policy raised {error!r}") from error
        if not same(action, moment.episode.actions[moment.age]):
            raise PolicyDiffers("once restored, the policy did not act as it had before")

    def _prepare(self, moment: Moment, chooses: bool) -> None:
        episode, age, _ = moment
        seed, restarts = episode.seed + 2 * age + 1, is_restart(age)
        if restarts:
            if self._has_moved:
                self.find_sources()
            if chooses and (age == 0 or not self.actor.has_memory):
                self.start_policy(seed)
        if restarts or (episode.isolated and chooses):
            self.reseed(seed)
            if chooses:
                self.common.policy_sources.reseed(seed // 2)

    def _step(self, moment: Moment) -> tuple[Moment, Outcome]:
        episode, age, _ = moment
        self.isolate(episode, age)
        self._has_moved = True
        step = replay(self.env, [episode.actions[age]], check=self.common.signals.checked)
        outcome = Outcome(step.observation, step.rewards[0], step.terminated, step.truncated)
        return Moment(episode, age + 1, step.observation), outcome


def is_restart(age: int) -> bool:
    """Whether recorded episodes are reseeded at this age, as a rollout is.

    They are at 0, 1, 4, 16 and 32, and then four times in each doubling: 64, 80, 96, 112, 128...
    """
    return age in (0, 1, 4, 16, 32) or (age >= 64 and age % 2 ** (age.bit_length() - 3) == 0)


def new_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**62))


def recorded(observation: object) -> Any:
    """What is enough to know an observation again."""
    if isinstance(observation, np.ndarray):
        is_small = observation.nbytes <= LARGEST_RECORDED or observation.dtype.hasobject
        return observation.copy() if is_small else zlib.crc32(observation.tobytes())
    if isinstance(observation, dict):
        return {key: recorded(each) for key, each in observation.items()}
    if isinstance(observation, tuple | list):
        return [recorded(each) for each in observation]
    return observation if isinstance(observation, int | str) else copy.deepcopy(observation)


def matches_record(outcome: Outcome, record: Outcome) -> bool:
    return Outcome(recorded(outcome.observation), *outcome[1:]).matches(record)


def same(first: Any, second: Any, *, exact: bool = False) -> bool:
    """Whether two observations or actions are equal, but for rounding unless it must be `exact`."""
    arrays = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    if arrays and not first.dtype.hasobject:
        is_equal: bool = first.tobytes() == second.tobytes()
        if is_equal or exact:
            return is_equal
    return bool(data_equivalence(first, second, exact))


def same_rewards(first: Any, second: Any) -> bool:
    if type(first) is float and first == second:
        return True
    return np.shape(first) == np.shape(second) and np.allclose(first, second, 1e-6, 0)
