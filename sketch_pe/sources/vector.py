"""Experience from Gymnasium's vector envs and SB3's VecEnvs, one sub-environment at a time."""

import sys
from collections.abc import Iterable
from itertools import repeat
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space, iterate

from sketch_pe.core.experience import Experience
from sketch_pe.core.spaces import ARRAY_SPACES, Space
from sketch_pe.sources.env_kinds import autoreset_mode, is_vec_env
from sketch_pe.sources.recorder import Recorder

# A trace is cut at the start of each segment. By this many steps it has long since decayed.
SEGMENT_STEPS = 256


class VectorRecorder:
    """A recorder for each sub-environment, drained in segments that are each marked `first`."""

    def __init__(self, env: Any, space: Space) -> None:
        episodes = iter(range(sys.maxsize))
        self._recorders = [Recorder(space, episodes) for _ in range(env.num_envs)]
        self._layout = None if isinstance(space, ARRAY_SPACES) else batch_space(space, env.num_envs)
        self._same_step = not is_vec_env(env) and autoreset_mode(env) is AutoresetMode.SAME_STEP
        self._rounds = 0

    @property
    def steps(self) -> int:
        return sum(recorder.steps for recorder in self._recorders)

    def holds(self, steps: int) -> bool:
        """Counting is put off until there could be that many."""
        return self._rounds * len(self._recorders) >= steps and self.steps >= steps

    @property
    def full(self) -> bool:
        return self._rounds >= SEGMENT_STEPS

    def each(self, observations: Any) -> Any:
        """A batch in Gymnasium's layout, in `Experience`'s."""
        return observations if self._layout is None else list(iterate(self._layout, observations))

    def begin(self, observations: Any, mask: Any = None, after_reset: bool = True) -> None:
        chosen = repeat(True) if mask is None else mask
        rows = zip(self._recorders, self.each(observations), chosen, strict=False)
        _for_all((recorder.begin, seen, after_reset) for recorder, seen, on in rows if on)

    def add(self, step: tuple[Any, ...], actions: Any = None) -> None:
        """Record what a vector env's or a VecEnv's `step` returned.

        The filler step of NEXT_STEP mode needs no care: a recorder takes it as a `begin`.
        """
        observations = self.each(step[0])
        if len(step) == 4:
            _, rewards, done, infos = step
            truncated = np.array([info.get("TimeLimit.truncated", False) for info in infos]) & done
            terminated = done & ~truncated
            final = {i: infos[i]["terminal_observation"] for i in np.flatnonzero(done)}
        else:
            _, rewards, terminated, truncated, infos = step
            ended = np.flatnonzero(np.logical_or(terminated, truncated)) if self._same_step else ()
            # DictInfoToList gives each sub-environment its own.
            listed = isinstance(infos, list)
            final = {i: infos[i]["final_obs"] if listed else infos["final_obs"][i] for i in ended}
        reached = list(observations)
        restarts = [(self._recorders[i].begin, reached[i]) for i in final]
        for index, observation in final.items():
            reached[index] = observation
        columns = [np.asarray(each).tolist() for each in (rewards, terminated, truncated)]
        adds = [recorder.add for recorder in self._recorders]
        taken = repeat(None) if actions is None else actions
        self._rounds += 1
        _for_all([*zip(adds, reached, *columns, taken, strict=False), *restarts])

    def segments(self) -> list[Experience]:
        segments = [each for recorder in self._recorders for each in recorder.segments()]
        for segment in segments:
            segment.first[0] = True
        self._rounds = 0
        return segments


def _for_all(calls: Iterable[tuple[Any, ...]]) -> None:
    """Make every call before raising, so that one bad sub-environment costs the others nothing."""
    failure = None
    for call in calls:
        try:
            call[0](*call[1:])
        except ValueError as error:
            failure = failure or error
    if failure is not None:
        raise failure
