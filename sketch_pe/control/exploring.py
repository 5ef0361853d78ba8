"""How steps are collected when the user gives no policy: at random, then about a greedy one."""

from collections import defaultdict
from typing import Any

from gymnasium.spaces import Discrete

from sketch_pe.core.seeds import generator
from sketch_pe.core.types import Observation
from sketch_pe.features.one_hot import OneHot
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.policies.fitted import GreedyPolicy

# A random action is held for fewer steps than this, and a departure from a greedy policy than this.
LONGEST_HOLD, LONGEST_DEPARTURE = 32, 8
# Each episode draws from this range its probability of departing at a step.
DEPARTURES = (0.01, 0.2)


class Explorer(Actor):
    """Holds each random action for a log-uniform number of steps, and between them may be greedy.

    Fresh draws on every step cancel out: they never take Mountain Car to its goal.
    """

    _action: int
    _left: int

    def __init__(self, space: "Discrete[Any]") -> None:
        self._start, self._n = int(space.start), int(space.n)
        self.follow(None)
        self.reseed(None)

    def follow(self, greedy: GreedyPolicy | None) -> None:
        self._greedy = greedy and greedy.act_one
        self._longest = LONGEST_DEPARTURE if greedy else LONGEST_HOLD

    def begin(self, slot: int = 0) -> None:
        self._epsilon = self._rng.uniform(*DEPARTURES) if self._greedy else 1.0

    def __call__(self, observation: Observation) -> int:
        if not self._left:
            if self._greedy and self._rng.random() > self._epsilon:
                return self._greedy(observation)
            self._action = self._start + int(self._rng.integers(self._n))
            self._left = int(self._longest ** self._rng.random())
        self._left -= 1
        return self._action

    def reseed(self, seed: int | None) -> None:
        self._rng = generator(seed, "held actions")
        self._action = self._left = 0
        self.begin()


class TableExplorer(Explorer):
    """Departs by the state's least tried action, and always does while that is untried.

    Its copies share the counts, so that each round goes on from the last.
    """

    def __init__(self, space: "Discrete[Any]", table: OneHot) -> None:
        super().__init__(space)
        self._table = table
        self._counts: dict[int, list[int]] = defaultdict(lambda: [0] * int(space.n))

    def __call__(self, observation: Observation) -> int:
        counts = self._counts[self._table.active_indices(observation).item()]
        least = min(counts)
        if least and self._greedy and self._rng.random() > self._epsilon:
            action = self._greedy(observation) - self._start
        else:
            rarest = [at for at, count in enumerate(counts) if count == least]
            action = rarest[int(len(rarest) * self._rng.random())]
        counts[action] += 1
        return self._start + action
