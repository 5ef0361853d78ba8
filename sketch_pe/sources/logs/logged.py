"""Logged episodes, from any kind of file, as a stream that is weighted for the policy scored."""

import math
from collections.abc import Iterator
from typing import Any

from sketch_pe.core.checks import count
from sketch_pe.core.experience import Experience, first_steps
from sketch_pe.core.problems import joined
from sketch_pe.sources.logs.reader import LogReader
from sketch_pe.sources.signals import Signals
from sketch_pe.sources.weighting import ActionProbabilities, place_in, weighted

# Short episodes are joined into about this many steps, to spread the cost of each call.
JOINED_STEPS = 1024
# Fewer, where their observations would hold more numbers than this.
JOINED_ENTRIES = 2**20


class LoggedSource:
    """The `Source` of a log's first `steps` steps."""

    repeatable, remembers = True, False

    def __init__(
        self,
        log: LogReader,
        target: Any,
        behaviour: Any,
        steps: int | None,
        seed: int | None,
        signals: Signals | None = None,
    ) -> None:
        self._log, self.env, self.check_features = log, log.env, log.check_features
        self.steps = log.steps if steps is None else min(count("steps", steps), log.steps)
        if target is None and behaviour is not None:
            raise ValueError("behaviour= needs a policy to score: evaluate(dataset, policy, ...).")
        self._wants_logged = target is not None and behaviour is None
        assert log.has_probabilities or not self._wants_logged, "That needs action values."
        self.off_policy, self._signals = target is not None, signals or Signals()
        self._target, self._behaviour = (
            None if policy is None else ActionProbabilities(role, policy, self.env, seed, log)
            for role, policy in (("target", target), ("behaviour", behaviour))
        )
        of_target = joined(self._target.policy.problems_in(log.env)) if self._target else None
        self.doubt = " ".join(filter(None, [log.doubt, of_target])) or None

    def __iter__(self) -> Iterator[Experience]:
        held: list[Experience] = []
        entries = max(math.prod(self.env.observation_space.shape or ()), 1)
        n_held, enough = 0, min(JOINED_STEPS, JOINED_ENTRIES / entries)
        actions = self.off_policy or self._signals.function is not None
        episodes = self._log.read(actions=actions, probabilities=self._wants_logged)
        for episode in first_steps(episodes, self.steps):
            held.append(episode)
            if (n_held := n_held + episode.steps) >= enough:
                yield self._weighted(held)
                held, n_held = [], 0
        if held:
            yield self._weighted(held)

    def _weighted(self, held: list[Experience]) -> Experience:
        steps = Experience.concatenate(held)
        steps = self._signals.over(steps, self.env.observation_space, self._log.labels)
        place = place_in(steps, self._log.name)
        return weighted(steps, place, self._target, self._behaviour) if self._target else steps
