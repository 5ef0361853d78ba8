"""Checking the steps of Gymnasium's vector envs and SB3's VecEnvs, a whole batch at a time."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from math import isfinite
from typing import Any, TypeAlias

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space, iterate
from numpy import ndarray
from numpy.typing import ArrayLike, NDArray

from sketch_pe.core.arrays import Indices, Mask
from sketch_pe.core.experience import Experience
from sketch_pe.core.spaces import ARRAY_SPACES, Space
from sketch_pe.sources.env_kinds import (
    AnyVectorEnv,
    autoreset_mode,
    is_vec_env,
    single_action_space,
)
from sketch_pe.sources.observations import ObservationCheck, held_dtype, steps_that_fit
from sketch_pe.sources.policies.base import Batch
from sketch_pe.sources.recorder import MOST_SIGNALS, as_flag, as_reward
from sketch_pe.sources.rounds import (
    LOST,
    RESET,
    RESUMED,
    SKIPPED,
    SKIPPED_TO_END,
    STEPPED,
    Round,
    Rounds,
)
from sketch_pe.sources.signals import Signals, Step

# By this many steps, a trace that is cut at the start of a segment has long since decayed.
SEGMENT_STEPS = 256
BOOL = np.dtype(bool)

# A vector env's, or a VecEnv's.
Infos: TypeAlias = dict[str, Any] | Sequence[dict[str, Any]]


class VectorRecorder:
    """A `Recorder` for all the sub-environments of `env`, whose observations lie in `space`.

    A batch that passes the quick tests is kept whole. Any other is looked at row by row, and the
    error of a bad row is raised once the rest are kept, so that it costs them nothing.
    """

    def __init__(
        self,
        env: AnyVectorEnv,
        space: Space,
        signals: Signals | None = None,
        keeps_actions: bool = True,
    ) -> None:
        n, action_space = env.num_envs, single_action_space(env)
        self._space, self._signals, self._rounds = space, signals, Rounds(space, n)
        self._keeps_actions = keeps_actions and isinstance(action_space, ARRAY_SPACES)
        self._same_step = not is_vec_env(env) and autoreset_mode(env) is AutoresetMode.SAME_STEP
        self._all, self._all_stepped = np.arange(n), np.full(n, STEPPED, np.int8)
        self._check = ObservationCheck(space)
        self._layout = None if isinstance(space, ARRAY_SPACES) else batch_space(space, n)
        self._function = signals.function if signals else None
        # Only a function of the step needs each sub-environment's own action, and where it was.
        self._action_layout = batch_space(action_space, n) if self._function else None
        self._origins: dict[int, object] = {}
        # The shape of a batch of rewards that needs no closer look, once that is known.
        self._reward_shape: tuple[int, ...] | None = None if signals else (n,)
        self._tick = self._drained = 0
        self._most_rounds = max(min(SEGMENT_STEPS, steps_that_fit(space) // n), 1)

    @property
    def steps(self) -> int:
        """Counting takes a pass over all that is held."""
        return self._rounds.steps

    @property
    def full(self) -> bool:
        return self._tick - self._drained >= self._most_rounds

    def segments(self) -> list[Experience]:
        """All the steps so far, if there are any, with their `stream` and `tick`."""
        self._drained = self._tick
        steps = self._rounds.drain()
        return [] if steps is None else [steps]

    def each(self, observations: Batch) -> Batch:
        """A batch in Gymnasium's layout, in `Experience`'s."""
        return observations if self._layout is None else list(iterate(self._layout, observations))

    def begin(
        self, observations: Batch, mask: Mask | None = None, after_reset: bool = True
    ) -> None:
        streams, seen = self._all if mask is None else np.flatnonzero(mask), self.each(observations)
        _raise_first(self._begin(streams, seen, RESET if after_reset else RESUMED))

    def add(self, step: tuple[Any, ...], actions: Batch = None) -> None:
        """Record what a vector env's or a VecEnv's `step` returned, given this batch of `actions`.

        The filler step of NEXT_STEP mode needs no care: it has no origin, so it is no step.
        """
        seen, reward, infos = self.each(step[0]), step[1], step[-1]
        terminated, truncated, restarted, finals = self._endings(step)
        reached = _with_finals(seen, restarted, finals) if finals else seen
        kept = np.array(actions) if self._keeps_actions and actions is not None else None
        if (
            type(reward) is ndarray and reward.shape == self._reward_shape
            and reward.dtype.kind in "fiu" and isfinite(np.vdot(reward, reward))
            and terminated.dtype == truncated.dtype == BOOL
            and terminated.shape == truncated.shape == self._all.shape
            and self._check.passes(reached, len(reward))
        ):  # fmt: skip
            errors = []
            self._rounds.waiting.append(Round(
                self._tick, self._all, self._all_stepped, reached.copy(), reward.copy(),
                terminated, truncated, kept,
            ))  # fmt: skip
        else:
            rows = self._own_steps(reached, reward, terminated, truncated)
            if self._action_layout is not None:
                for index, action in enumerate(iterate(self._action_layout, actions)):
                    rows[index].action, rows[index].info = action, last_info(infos, index)
            errors = self._add_rows(rows, kept)
        self._tick += 1
        if finals:
            errors += self._begin(restarted, seen, RESET)
        if errors:
            _raise_first(errors)

    def _endings(self, step: tuple[Any, ...]) -> tuple[Mask, Mask, Indices, list[Any]]:
        """Copies of the flags, and which envs have been reset already from which observations."""
        terminated, infos, none = np.array(step[2]), step[-1], self._all[:0]
        if len(step) == 4:
            (ended,), truncated = terminated.nonzero(), np.zeros(len(terminated), bool)
            finals = []
            for index in ended.tolist():
                finals.append(infos[index]["terminal_observation"])
                if infos[index].get("TimeLimit.truncated", False):
                    terminated[index], truncated[index] = False, True
            return terminated, truncated, ended, finals
        truncated = np.array(step[3])
        if not self._same_step or not len(ended := np.logical_or(*step[2:4]).nonzero()[0]):
            return terminated, truncated, none, []
        # DictInfoToList gives each sub-environment its own.
        if isinstance(infos, list):
            return terminated, truncated, ended, [infos[index]["final_obs"] for index in ended]
        return terminated, truncated, ended, [infos["final_obs"][index] for index in ended]

    def _own_steps(
        self, reached: Batch, reward: ArrayLike, terminated: Mask, truncated: Mask
    ) -> list[Step]:
        paid = np.asarray(reward)
        if any(each.shape[:1] != self._all.shape for each in (paid, terminated, truncated)):
            raise ValueError(
                f"A vector env must give a reward and two flags for each of its {len(self._all)} "
                f"sub-environments, but gave {reward!r}, {terminated!r} and {truncated!r}."
            )
        paid = paid.tolist() if paid.ndim == 1 else paid
        rows = zip(paid, reached, terminated.tolist(), truncated.tolist(), strict=True)
        return [Step(self._origins.get(index), None, *row, {}) for index, row in enumerate(rows)]

    def _add_rows(self, rows: list[Step], actions: NDArray[Any] | None) -> list[Exception]:
        kinds, seen = [LOST] * len(rows), [None] * len(rows)
        stepped, errors = [], []
        for index, row in enumerate(rows):
            had_origin = self._origins.pop(index, None) is not None
            try:
                seen[index] = self._check.copy(row.next_observation)
                row.terminated = as_flag("terminated", row.terminated)
                row.truncated = as_flag("truncated", row.truncated)
                ended = row.terminated or row.truncated
                kinds[index] = SKIPPED_TO_END if ended else SKIPPED
                if self._function and not ended:
                    self._origins[index] = copy.deepcopy(row.next_observation)
                if had_origin or not self._function:
                    stepped.append((index, self._signals_of(row), row.terminated, row.truncated))
                    kinds[index] = STEPPED
            except Exception as error:
                errors.append(error)
        round_ = Round(self._tick, self._all, np.array(kinds, np.int8), self._stacked(seen))
        if stepped:
            which, reward, terminated, truncated = map(np.array, zip(*stepped, strict=True))
            taken = None if actions is None else actions[which]
            round_ = Round(*round_[:4], reward, terminated, truncated, taken)
            n_signals = len(rows) * reward[0].size
            self._most_rounds = min(self._most_rounds, max(MOST_SIGNALS // n_signals, 1))
            if not self._function:
                self._reward_shape = (len(rows), *reward.shape[1:])
        self._rounds.waiting.append(round_)
        return errors

    def _signals_of(self, step: Step) -> object:
        if self._signals is None:
            return as_reward(step.reward)
        return self._signals.checked(self._function(step) if self._function else step.reward)

    def _begin(self, streams: Indices, seen: Batch, kind: int) -> list[Exception]:
        kinds = np.full(len(streams), kind, np.int8)
        if not self._function and self._check.passes(seen, len(self._all)):
            self._rounds.waiting.append(Round(self._tick, streams, kinds, seen[streams]))
            return []
        checked = [None] * len(streams)
        errors: list[Exception] = []
        for place, index in enumerate(streams.tolist()):
            self._origins.pop(index, None)
            try:
                checked[place] = self._check.copy(seen[index])
                if self._function:
                    self._origins[index] = copy.deepcopy(seen[index])
            except ValueError as error:
                kinds[place] = LOST
                errors.append(error)
        self._rounds.waiting.append(Round(self._tick, streams, kinds, self._stacked(checked)))
        return errors

    def _stacked(self, seen: Sequence[Any]) -> NDArray[Any]:
        """Checked observations, with None for any that is not known."""
        if self._layout is not None:
            return np.fromiter(seen, object, len(seen))
        shape = self._space.shape or ()
        blank = np.zeros(shape, held_dtype(self._space))
        return np.array([blank if each is None else each for each in seen] or [blank])[: len(seen)]


def last_info(infos: Infos, index: int) -> dict[str, Any]:
    """One sub-environment's info. Where it has been reset already, that of the step before."""
    info = _unbatched(infos, index) if isinstance(infos, dict) else infos[index]
    own: dict[str, Any] = info.get("final_info", info)
    return own


def _unbatched(infos: dict[str, Any], index: int) -> dict[str, Any]:
    """Gymnasium gives each key a batch, and says under "_key" which sub-environments have it."""
    masks = {f"_{key}" for key in infos}
    return {
        key: _unbatched(batch, index) if isinstance(batch, dict) else batch[index]
        for key, batch in infos.items()
        if key not in masks and (f"_{key}" not in infos or infos[f"_{key}"][index])
    }


def _with_finals(seen: Batch, ended: Indices, finals: list[Any]) -> Batch:
    """`seen`, with each episode's last observation in place of the next one's first."""
    if type(seen) is ndarray:
        # Ragged ones are left for the check of each row to refuse.
        with suppress(ValueError):
            stacked = np.array(finals)
            if stacked.dtype.kind in "biuf" and stacked.shape[1:] == seen.shape[1:]:
                reached = seen.astype(np.promote_types(seen.dtype, stacked.dtype))
                reached[ended] = stacked
                return reached
    rows = list(seen)
    for index, final in zip(ended.tolist(), finals, strict=True):
        rows[index] = final
    return rows


def _raise_first(errors: list[Exception]) -> None:
    if errors:
        raise errors[0]
