"""The steps of some other policy than those that are scored: from a log, or from a live env."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from sketch_pe.core.arrays import Vector
from sketch_pe.core.checks import count
from sketch_pe.core.experience import Experience, first_steps
from sketch_pe.core.problems import joined
from sketch_pe.core.seeds import derive_seed
from sketch_pe.envs import time_limit
from sketch_pe.sources import weighting
from sketch_pe.sources.env_kinds import representative_env, single_action_space, single_space
from sketch_pe.sources.following import follow, require_raw_observations
from sketch_pe.sources.opening import DEFAULT_STEPS, reader_of
from sketch_pe.sources.policies.adapting import as_actor
from sketch_pe.sources.policies.base import NEEDS_EPISODES, Actor
from sketch_pe.sources.vec_normalize import below_normaliser, raw_env


class OthersSteps:
    """Iterate over it once. The steps have their actions, and any probabilities that were logged.

    Attributes:
        env: Has the spaces, and a built-in env's defaults.
        time_limit: The env's, where that is known.
    """

    def __init__(self, given: Any, behaviour: Any, steps: int | None, seed: int | None) -> None:
        self._given, self._seed, self._log = given, seed, reader_of(given)
        self.steps = DEFAULT_STEPS if steps is None else count("steps", steps)
        self.labels: Sequence[str] = ()
        self.inferred, self.doubt, self.time_limit = False, None, None
        if log := self._log:
            self.env, self.labels, self.inferred = log.env, log.labels, log.inferred
            self.doubt, self.time_limit = log.doubt, log.time_limit
            self.steps = log.steps if steps is None else min(self.steps, log.steps)
        else:
            single_space(given)
            raw_env(given)
            self.env, self._actor = below_normaliser(given, behaviour)
            if hasattr(single := representative_env(self.env), "spec"):
                self.time_limit = time_limit(single)
        self.observation_space = single_space(self.env)
        self.action_space = single_action_space(self.env)
        self._behaviour = None if behaviour is None else self._adapted(behaviour, "behaviour")

    def check_features(self, features: Any) -> None:
        if self._log:
            self._log.check_features(features)

    def target(self, given: Any) -> Actor:
        policy = self._adapted(given, "target")
        if policy.has_memory:
            raise ValueError(NEEDS_EPISODES)
        weighting.require_unwatched(policy)
        require_raw_observations(self.env, policy)
        return policy

    def doubt_of(self, policy: Actor) -> str | None:
        return joined(policy.problems_in(self._given)) if self._log else None

    def _adapted(self, given: Any, role: str) -> Actor:
        if not self._log:
            _, given = below_normaliser(self._given, given)
        return as_actor(given, self.env, derive_seed(self._seed, role), check=not self.inferred)

    def __iter__(self) -> Iterator[Experience]:
        if not self._log:
            return follow(self.env, self._actor, steps=self.steps, seed=self._seed)
        episodes = self._log.read(actions=True, probabilities=self._behaviour is None)
        return first_steps(episodes, self.steps)

    def log_chances(self, steps: Experience) -> Vector | None:
        """log μ(a|s) of the actions taken, if that is known."""
        policy, space, place = self._behaviour, self.action_space, weighting.place_in(steps)
        chances = steps.probability
        if policy is not None:
            if policy.has_memory or getattr(policy, "watched", None):
                return None
            seen = weighting.as_given(steps.origins(), self.observation_space)
            if isinstance(space, Discrete) and policy.gives_probabilities:
                n, taken = int(space.n), np.ravel(steps.actions).astype(int) - space.start  # type: ignore[arg-type]
                table = weighting.probability_table(
                    "behaviour", policy, seen, n, place, self.inferred
                )
                chances = table[np.arange(steps.steps), taken]
            elif (logs := policy.log_prob(seen, steps.actions)) is not None:
                chances = np.exp(np.clip(logs, -700, 700)) * np.isfinite(logs)
        if chances is None:
            return None
        return np.log(weighting.possible(chances, place, density=isinstance(space, Box)))
