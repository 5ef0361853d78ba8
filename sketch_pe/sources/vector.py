"""Experience from Gymnasium's vector envs and SB3's VecEnvs, one sub-environment at a time."""

import sys
from collections.abc import Iterable
from itertools import compress, count, repeat
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space, iterate

from sketch_pe.core.experience import Experience
from sketch_pe.core.spaces import ARRAY_SPACES, Space
from sketch_pe.sources.env_kinds import autoreset_mode, is_vec_env, single_action_space
from sketch_pe.sources.recorder import MOST_SIGNALS, Recorder
from sketch_pe.sources.signals import Signals

# By this many steps, a trace that is cut at the start of a segment has long since decayed.
SEGMENT_STEPS = 256


class VectorRecorder:
    """A recorder for each sub-environment, drained in segments that are each marked `first`.

    They name their `stream` too, for a learner that can keep a trace for each.
    """

    def __init__(
        self, env: Any, space: Space, signals: Signals | None = None, keeps_actions: bool = True
    ) -> None:
        episodes, n, action_space = iter(range(sys.maxsize)), env.num_envs, single_action_space(env)
        self._keeps_actions = keeps_actions and isinstance(action_space, ARRAY_SPACES)
        self._recorders = [
            Recorder(space, episodes, signals, self._keeps_actions) for _ in range(n)
        ]
        self._layout = None if isinstance(space, ARRAY_SPACES) else batch_space(space, n)
        # Only a function of the step needs each sub-environment's own action and info.
        self._action_layout = batch_space(action_space, n) if signals and signals.function else None
        self._same_step = not is_vec_env(env) and autoreset_mode(env) is AutoresetMode.SAME_STEP
        self._signals, self._rounds = signals, 0

    @property
    def steps(self) -> int:
        return sum(recorder.steps for recorder in self._recorders)

    def holds(self, steps: int) -> bool:
        """Counting is put off until there could be that many."""
        return self._rounds * len(self._recorders) >= steps and self.steps >= steps

    @property
    def full(self) -> bool:
        n_signals = len(self._recorders) * ((self._signals and self._signals.count) or 1)
        return self._rounds >= min(SEGMENT_STEPS, MOST_SIGNALS // n_signals)

    def each(self, observations: Any) -> Any:
        """A batch in Gymnasium's layout, in `Experience`'s."""
        return observations if self._layout is None else list(iterate(self._layout, observations))

    def begin(self, observations: Any, mask: Any = None, after_reset: bool = True) -> None:
        chosen = repeat(True) if mask is None else mask
        rows = zip(self._recorders, self.each(observations), chosen, strict=False)
        _for_all((recorder.begin, seen, after_reset) for recorder, seen, on in rows if on)

    def add(self, step: tuple[Any, ...], actions: Any = None) -> None:
        """Record what a vector env's or a VecEnv's `step` returned, given this batch of `actions`.

        The filler step of NEXT_STEP mode needs no care: a recorder takes it as a `begin`.
        """
        # On a few sub-environments, lists are several times as fast as NumPy.
        rewards, terminated, *flags = (np.asarray(each).tolist() for each in step[1:-1])
        infos = step[-1]
        if len(step) == 4:
            final = {i: infos[i]["terminal_observation"] for i in compress(count(), terminated)}
            truncated = [False] * len(terminated)
            for i in final:
                if infos[i].get("TimeLimit.truncated", False):
                    terminated[i], truncated[i] = False, True
        else:
            (truncated,) = flags
            ended = compress(count(), np.logical_or(*step[2:4])) if self._same_step else ()
            # DictInfoToList gives each sub-environment its own.
            listed = isinstance(infos, list)
            final = {i: infos[i]["final_obs"] if listed else infos["final_obs"][i] for i in ended}
        reached = list(self.each(step[0]))
        restarts = [(self._recorders[i].begin, reached[i]) for i in final]
        for index, observation in final.items():
            reached[index] = observation
        columns = [rewards, terminated, truncated]
        adds = [recorder.add for recorder in self._recorders]
        if self._action_layout is not None:
            taken = iterate(self._action_layout, actions)
            own = [_own_info(infos, index, index in final) for index in range(len(adds))]
            columns += [list(taken), own]
            if np.ndim(step[1]) > 1:
                columns[0] = step[1]
        elif self._keeps_actions and actions is not None:
            columns.append(actions)
        self._rounds += 1
        _for_all([*zip(adds, reached, *columns, strict=False), *restarts])

    def segments(self) -> list[Experience]:
        segments = []
        for stream, recorder in enumerate(self._recorders):
            for segment in recorder.segments():
                segment.first[0], segment.stream = True, np.full(segment.steps, stream)
                segments.append(segment)
        self._rounds = 0
        return segments


def _own_info(infos: Any, index: int, is_final: bool) -> Any:
    """One sub-environment's info. Where it has been reset already, that of the step before."""
    info = _unbatched(infos, index) if isinstance(infos, dict) else infos[index]
    return info.get("final_info", info) if is_final else info


def _unbatched(infos: dict[Any, Any], index: int) -> dict[Any, Any]:
    """Gymnasium gives each key a batch, and says under "_key" which sub-environments have it."""
    masks = {f"_{key}" for key in infos}
    return {
        key: _unbatched(batch, index) if isinstance(batch, dict) else batch[index]
        for key, batch in infos.items()
        if key not in masks and (f"_{key}" not in infos or infos[f"_{key}"][index])
    }


def _for_all(calls: Iterable[tuple[Any, ...]]) -> None:
    """Make every call before raising, so that one bad sub-environment costs the others nothing."""
    failure = None
    for call in calls:
        try:
            call[0](*call[1:])
        except Exception as error:
            failure = failure or error
    if failure is not None:
        raise failure
