"""An env that the oracle may step, a policy at work in it, and records of what happened."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from sketch_pe.core.private_names import MAX_EPISODE_STEPS, max_episode_steps, renew_box2d_world
from sketch_pe.core.seeds import EnvSeed
from sketch_pe.envs.base import Env
from sketch_pe.oracle.copies import roots_of
from sketch_pe.oracle.forwarding import FORWARDING
from sketch_pe.oracle.objects import Follow, Place, children, own_attribute, package_of, reach
from sketch_pe.oracle.streams import generators, reseed
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.recorder import as_flag
from sketch_pe.sources.signals import Signals


class Moment(NamedTuple):
    """A point in an episode: the first `age` of `actions`, after a reset with this seed."""

    observation: Any
    seed: int
    options: dict[str, Any] | None
    actions: list[Any]
    age: int


class Outcome(NamedTuple):
    observation: Any
    reward: Any
    terminated: bool
    truncated: bool

    @property
    def ended(self) -> bool:
        return self.terminated or self.truncated

    def matches(self, other: "Outcome") -> bool:
        rewards = zip(np.ravel(self.reward), np.ravel(other.reward), strict=True)
        same_reward = all(math.isclose(*pair, rel_tol=1e-6, abs_tol=1e-12) for pair in rewards)
        return same_reward and self[2:] == other[2:] and same(self.observation, other.observation)


class Step(NamedTuple):
    """An action, the seed of all that was drawn in answer to it, and what came of it."""

    action: Any
    seed: int
    outcome: Outcome


@dataclass(eq=False)
class Surroundings:
    """What all the twins of one env have in common.

    Attributes:
        generators: Those outside the env, in closures, classes and modules.
        searched: By their ids, objects that need not be searched for more of them.
        in_tables: Those in each table, by its id.
        leads: By each layer's path, the attributes under which there have been some.
        limits: The steps that each `TimeLimit` allows, by its place among the layers.
        ignored: The places of the limits that rollouts go past.
        signals: Checks the rewards, and knows how many a step gives.
    """

    generators: list[Place]
    searched: dict[int, Any]
    limits: dict[int, int]
    in_tables: dict[int, list[Place]] = field(default_factory=dict)
    leads: dict[str, list[str]] = field(default_factory=dict)
    ignored: set[int] = field(default_factory=set)
    signals: Signals = field(default_factory=Signals)


def limits_of(layers: list[Env]) -> dict[int, int]:
    timed = ((i, each) for i, each in enumerate(layers) if isinstance(each, gym.wrappers.TimeLimit))
    return {index: max_episode_steps(each) for index, each in timed}


class Twin:
    """A copy of the user's env or, if `borrowed`, that env itself. `layers` run outermost first."""

    def __init__(self, layers: list[Env], around: Surroundings, *, borrowed: bool = False) -> None:
        self.layers, self.around, self.borrowed = layers, around, borrowed
        self.env, self.core, self.roots = layers[0], layers[-1], roots_of(layers)
        self._shown = [] if borrowed else layers
        around.searched |= {id(layer): layer for layer in layers}

    def attend(self) -> None:
        """From now on, what reads the user's env reads this one."""
        FORWARDING.layers = self._shown

    def find_generators(self) -> None:
        """Note which attributes lead to one, since a whole search takes too long to repeat."""
        for root in self.roots:
            leads = self.around.leads.setdefault(root.path, [])
            for part in children(root):
                if part.key not in leads and self._generators_under(part):
                    leads.append(part.key)

    def reseed(self, seed: int) -> None:
        found = []
        for root in self.roots:
            for name in self.around.leads.get(root.path, ()):
                holder = vars(root.value) if name in vars(root.value) else root.value
                part = Place(f"{root.path}.{name}", own_attribute(root.value, name), holder, name)
                found += self._generators_under(part)
        reseed([*found, *self.around.generators], seed)

    def _generators_under(self, part: Place) -> list[Place]:
        if id(part.value) in self.around.in_tables:
            return self.around.in_tables[id(part.value)]
        return generators(reach([part], Follow.FUNCTIONS, self.around.searched))

    def begin(
        self, seed: int, options: dict[str, Any] | None = None, *, told: bool = True
    ) -> Moment:
        """Reseed every generator and reset, giving `reset` the seed too if it is to be `told`."""
        self.attend()
        if (package_of(self.core), type(self.core).__name__) == ("gymnasium", "BipedalWalker"):
            # Its reset keeps the Box2D world, whose past changes the order of resolving contacts.
            renew_box2d_world(self.core)
        for index, steps in self.around.limits.items():
            self.set_limit(index, steps)
        self.reseed(seed)
        observation, _ = self.env.reset(seed=EnvSeed(seed) if told else None, options=options)
        return Moment(observation, seed, options, [], 0)

    def set_limit(self, index: int, steps: float) -> None:
        setattr(self.layers[index], MAX_EPISODE_STEPS, steps)

    def lift_limits(self) -> None:
        """Until the next reset."""
        for index in self.around.ignored:
            self.set_limit(index, math.inf)

    def seeded_step(self, action: Any, seed: int) -> Step:
        self.attend()
        self.reseed(seed)
        observation, reward, terminated, truncated, _ = self.env.step(copy.deepcopy(action))
        flags = as_flag("terminated", terminated), as_flag("truncated", truncated)
        outcome = Outcome(copy.deepcopy(observation), self.around.signals.checked(reward), *flags)
        return Step(copy.deepcopy(action), seed, outcome)

    def repeats(self, record: list[Step]) -> bool:
        """Whether the same actions and seeds have the same outcomes."""
        return all(self.seeded_step(*step[:2]).outcome.matches(step.outcome) for step in record)


@dataclass(frozen=True)
class Driver:
    """A policy, and what it is shown of an env: a member of `space`, made by `view` if any."""

    policy: Actor
    view: Callable[[Env, Any], Any] | None
    space: gym.Space[Any]

    def playing(self, env: Env) -> Callable[[Any], Any]:
        """From an observation to an action, in an episode of `env` that starts now."""
        players, view = self.policy.playing_in([env]), self.view
        players.begin(0)
        return (
            (lambda observation: players.act_one(view(env, observation)))
            if view
            else players.act_one
        )

    def seeded(self, seed: int) -> Self:
        return replace(self, policy=self.policy.seeded(seed))


def same(first: Any, second: Any, *, exact: bool = False) -> bool:
    return bool(data_equivalence(first, second, exact))


def new_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**62))


def walk(
    twin: Twin, actor: Driver, rng: np.random.Generator
) -> Iterator[tuple[Moment, Callable[[Any], Any]]]:
    """Follow the policy through episode after episode.

    `twin` is at each moment as it is yielded, and so is the function that gives the next action.
    """
    while True:
        moment, ended = twin.begin(new_seed(rng)), False
        act = actor.playing(twin.env)
        while not ended:
            yield moment, act
            action = act(moment.observation)
            moment.actions.append(copy.deepcopy(action))
            observation, _, terminated, truncated, _ = twin.env.step(action)
            moment = moment._replace(observation=observation, age=moment.age + 1)
            ended = terminated or truncated


def play(
    twin: Twin, act: Callable[[Any], Any], observation: Any, steps: int, rng: np.random.Generator
) -> list[Step]:
    """Go on from where `twin` is, for so many steps or to the episode's end."""
    record: list[Step] = []
    while len(record) < steps and not (record and record[-1].outcome.ended):
        record.append(twin.seeded_step(act(observation), new_seed(rng)))
        observation = copy.deepcopy(record[-1].outcome.observation)
    return record
