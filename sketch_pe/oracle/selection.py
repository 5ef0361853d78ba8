"""Which states are valued, and the run of the user's env that comes to them."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from sketch_pe.core.arrays import Indices, Matrix
from sketch_pe.core.seeds import derive_seed, generator
from sketch_pe.core.types import Action, Observation
from sketch_pe.oracle.simulation import EpisodeRecord, Moment, Simulation, new_seed
from sketch_pe.sources.rollout import rollout

# States are picked from a run this many times as long as their number.
THINNING = 50

Begin = Callable[[int, dict[str, Any] | None], Moment]


class StateSelection(NamedTuple):
    """The states to value: those given, or `n_states` that the policy visits or starts from."""

    n_states: int
    states: Matrix | None
    starts: bool

    @property
    def from_starts(self) -> bool:
        return self.starts or self.states is not None

    def visits(self, seed: int) -> Indices:
        """The steps of a run, in order, whose states are picked."""
        rng = generator(seed, "visits")
        return np.sort(rng.choice(THINNING * self.n_states, self.n_states, replace=False))

    def resets(self, seed: int) -> Iterator[tuple[int, dict[str, Any] | None]]:
        """A seed and options for each start. Policies share them, if they share `seed`."""
        for index in range(self.n_states):
            options = None if self.states is None else {"state": self.states[index]}
            yield derive_seed(seed, "starts", index), options

    def moments(self, own: Simulation, begin: Begin, seed: int) -> Iterator[Moment]:
        """`own` is at each moment as it is yielded."""
        if self.from_starts:
            for start in self.resets(seed):
                yield begin(*start)
            return
        rng, moment = generator(seed, "walk"), None
        for gap in np.diff(self.visits(seed), prepend=0).tolist():
            while moment is None or gap:
                if moment is None:
                    moment = begin(new_seed(rng), None)
                    own.start_policy()
                    continue
                episode, age, observation = moment
                act, check = _recording(own, episode), own.common.signals.checked
                run = rollout(own.env, act, observation, gap, check=check)
                episode.rewards += run.rewards
                moment = None if run.ended else Moment(episode, age + run.length, run.observation)
                gap -= run.length
            yield moment


def _recording(own: Simulation, episode: EpisodeRecord) -> Callable[[Observation], Action]:
    def act(observation: Observation) -> Action:
        action = own.act(observation)
        own.isolate(episode, len(episode.actions))
        episode.actions.append(action if type(action) is int else copy.deepcopy(action))
        return action

    return act
