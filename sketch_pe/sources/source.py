"""The steps that values are learned from: those of a live env, or those of a log."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box, Discrete

from sketch_pe.core.arrays import Vector
from sketch_pe.core.checks import count
from sketch_pe.core.experience import Experience, first_steps
from sketch_pe.core.problems import Problem
from sketch_pe.core.seeds import derive_seed
from sketch_pe.envs import time_limit
from sketch_pe.sources import weighting
from sketch_pe.sources.collect import collect
from sketch_pe.sources.env_kinds import representative_env, single_action_space, single_space
from sketch_pe.sources.logs.schema import needed
from sketch_pe.sources.observations import steps_that_fit
from sketch_pe.sources.opening import DEFAULT_STEPS, actor_for, is_log, reader_of
from sketch_pe.sources.policies.adapting import as_actor
from sketch_pe.sources.policies.base import NEEDS_EPISODES, Actor
from sketch_pe.sources.policies.checking import Place
from sketch_pe.sources.signals import Signals
from sketch_pe.sources.vec_normalize import raw_env

# Steps come about this many at a time to spread the cost of a call, or fewer if they are large.
PIECE_STEPS = 1024


class Source:
    """A stream of checked steps, in bounded pieces. A live env is reset whenever it is read.

    Attributes:
        env: Has the spaces, and a built-in env's defaults. For a log it is never stepped.
        log: None for a live env.
        steps: How many steps it gives.
        labels: The text of each action, if they are not numbers.
        inferred: Whether a space was inferred, so that a policy may know of more than it holds.
        time_limit: The env's, where that is known.
        off_policy: Whether iterating gives importance ratios.
        repeatable: Whether reading again gives the same steps, and disturbs nothing.
        has_memory: Whether the policy that is scored has, so that a state alone has no value.
    """

    def __init__(
        self,
        given: object,
        actor: Actor | None = None,
        *,
        steps: int | None = None,
        seed: int | None = None,
        signals: Signals | None = None,
        target: Actor | None = None,
    ) -> None:
        """`actor` takes the steps in an env, by default by a built-in env's own policy. In a log
        it took them, and stands in for the probabilities that were logged. Iterating weights the
        steps for `target`, if there is one.
        """
        self._given, self._seed, self._signals = given, seed, signals
        self.log = log = reader_of(given)
        self.env: Any = log.env if log else raw_env(given)
        self.observation_space = single_space(self.env)
        self.action_space = single_action_space(self.env)
        self._piece_steps = min(PIECE_STEPS, steps_that_fit(self.observation_space))
        self.labels: Sequence[str] = log.labels if log else ()
        self.inferred, self.repeatable = bool(log and log.inferred), log is not None
        self.steps = DEFAULT_STEPS if steps is None else count("steps", steps)
        if log:
            self.steps = log.steps if steps is None else min(self.steps, log.steps)
            self.time_limit = log.time_limit
        else:
            single = representative_env(self.env)
            self.time_limit = time_limit(single) if hasattr(single, "spec") else None
            actor = as_actor(actor, self.env, None)
        self._found: list[Problem] = []
        self._actor, self._behaviour = actor, actor and self._seeded(actor, "behaviour")
        self.off_policy, self._target = target is not None, None
        if target is not None:
            weighting.require_weighable(self.action_space, self._behaviour)
            assert self._behaviour or (log and log.has_probabilities), "That needs action values."
            self._target = self.as_target(target)
        self._scored = self._target or (None if log else actor)
        self.has_memory = bool(self._scored and self._scored.has_memory)

    @classmethod
    def scoring(
        cls,
        given: object,
        actor: Actor | None,
        behaviour: Actor | None = None,
        *,
        steps: int | None = None,
        seed: int | None = None,
        signals: Signals | None = None,
    ) -> Self:
        """The steps by which `actor` is scored: its own, or else those of `behaviour` or a log."""
        if is_log(given):
            if actor is None and behaviour is not None:
                raise ValueError(
                    "behaviour= needs a policy to score: evaluate(dataset, policy, ...)."
                )
        elif behaviour is None:
            return cls(given, actor, steps=steps, seed=seed, signals=signals)
        elif actor is None:
            actor = actor_for(None, given)
        return cls(given, behaviour, steps=steps, seed=seed, signals=signals, target=actor)

    @property
    def problems(self) -> list[Problem]:
        """Why no answer from these steps should be trusted, as far as they have been read."""
        of_policy = self.problems_of(self._scored) if self._scored else []
        return [*(self.log.problems if self.log else ()), *of_policy, *self._found]

    def problems_of(self, actor: Actor) -> list[Problem]:
        """Why `actor` may not act on these observations as it was trained to."""
        return actor.problems_in(self._given)

    def check_features(self, features: object) -> None:
        """Refuse features that are known not to suit these observations."""
        if self.log:
            self.log.check_features(features)

    def as_target(self, actor: Actor) -> Actor:
        """`actor` with a random stream of its own, if it can be asked about another's steps."""
        if actor.has_memory:
            raise ValueError(NEEDS_EPISODES)
        actor = self._seeded(actor, "target")
        weighting.require_unwatched(actor)
        return actor

    def _seeded(self, actor: Actor, role: str) -> Actor:
        return as_actor(actor, self.env, derive_seed(self._seed, role), check=not self.inferred)

    def read(self, *, actions: bool = True, unlinked: bool = False) -> Iterator[Experience]:
        """The steps as they were taken, with no ratios. A log's may include `unlinked` ones."""
        if self.log:
            probabilities = actions and self._behaviour is None
            logged = self.log.read(actions=actions, probabilities=probabilities, unlinked=unlinked)
            return logged if self.steps == self.log.steps else first_steps(logged, self.steps)
        steps, seed, signals = self.steps, self._seed, self._signals
        size = self._piece_steps
        return collect(
            self.env, self._actor, steps=steps, seed=seed, chunk_steps=size, signals=signals
        )

    def __iter__(self) -> Iterator[Experience]:
        """The steps with their signals, and with their ratios if there is a target."""
        if (log := self.log) is None:
            return (self._weighted(*each) for each in weighting.placed(self.read()))
        signals, space = self._signals or Signals(), self.observation_space
        schema = needed(log.schema)
        shown = schema.shown if schema else partial(weighting.as_given, space=space)
        actions = self.off_policy or signals.function is not None
        logged = log.read(actions=actions, probabilities=self.off_policy and not self._behaviour)
        pieces = _joined(first_steps(logged, self.steps), self._piece_steps)
        pieces = (signals.over(each, shown, self.labels) for each in pieces)
        return (self._weighted(each, weighting.place_in(each, log.name)) for each in pieces)

    def behaviour_log_prob(self, steps: Experience) -> Vector | None:
        """log μ(a|s) of the actions taken, if that is known."""
        actor, place, found = self._behaviour, weighting.place_in(steps), steps.probability
        if actor is not None:
            if actor.has_memory or actor.reads_env:
                return None
            seen = weighting.as_given(steps.origins(), self.observation_space)
            if isinstance(self.action_space, Discrete) and actor.gives_probabilities:
                found = self._probability(actor, "behaviour", steps, place)
            elif (logs := actor.log_prob(seen, steps.actions)) is not None:
                found = np.exp(np.clip(logs, -700, 700)) * np.isfinite(logs)
        if found is None:
            return None
        return np.log(weighting.possible(found, place, density=isinstance(self.action_space, Box)))

    def _weighted(self, steps: Experience, place: Place) -> Experience:
        if self._target:
            wanted, taken = (
                self._probability(self._target, "target", steps, place),
                steps.probability,
            )
            if self._behaviour:
                taken = self._probability(self._behaviour, "behaviour", steps, place)
            steps.rho = wanted / weighting.possible(taken, place)
        return steps

    def _probability(self, actor: Actor, role: str, steps: Experience, place: Place) -> Vector:
        return weighting.probability_of_taken(
            actor,
            steps,
            self.env,
            place,
            role=role,
            labels=self.labels,
            open_ended=self.inferred,
            problems=self._found,
        )


def _joined(episodes: Iterator[Experience], enough: int) -> Iterator[Experience]:
    held, n_held = [], 0
    for episode in episodes:
        held.append(episode)
        if (n_held := n_held + episode.steps) >= enough:
            yield Experience.concatenate(held)
            held, n_held = [], 0
    if held:
        yield Experience.concatenate(held)
