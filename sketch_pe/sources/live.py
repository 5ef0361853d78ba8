"""The steps that `evaluate` takes in an env: by the policy itself, or by another one."""

from collections.abc import Iterator
from typing import Any

from sketch_pe.core.checks import count
from sketch_pe.core.experience import Experience
from sketch_pe.core.problems import joined
from sketch_pe.sources.following import follow, require_raw_observations
from sketch_pe.sources.policies.adapting import as_actor
from sketch_pe.sources.signals import Signals
from sketch_pe.sources.vec_normalize import below_normaliser
from sketch_pe.sources.weighting import ActionProbabilities, placed, weighted


class LiveSource:
    """The `Source` of steps in a live env, which is reset whenever this is iterated."""

    repeatable = False

    def __init__(
        self,
        env: Any,
        policy: Any,
        behaviour: Any,
        steps: int,
        seed: int | None,
        signals: Signals | None = None,
    ) -> None:
        self.steps, self._signals = count("steps", steps), signals
        self.off_policy = behaviour is not None
        self.env, target = below_normaliser(env, policy)
        target = as_actor(target, self.env, None)
        self._actor, self._seed, self.remembers = target, seed, target.has_memory
        self.doubt = joined(target.problems_in(env))
        if self.off_policy:
            _, self._actor = below_normaliser(env, behaviour)
            self._target = ActionProbabilities("target", target, self.env, seed)
            self._behaviour = ActionProbabilities("behaviour", self._actor, self.env, seed)
            require_raw_observations(self.env, self._target.policy)

    def check_features(self, features: Any) -> None:
        """A live env needs no check but the recipe's."""

    def __iter__(self) -> Iterator[Experience]:
        steps = follow(
            self.env, self._actor, steps=self.steps, seed=self._seed, signals=self._signals
        )
        if not self.off_policy:
            return steps
        return (weighted(*each, self._target, self._behaviour) for each in placed(steps))
