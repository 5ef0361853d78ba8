"""The short way from a step to a value, for a loop that reads after every step."""

from collections.abc import Callable
from functools import partial
from struct import Struct
from typing import Any, NamedTuple, cast

import numpy as np
from gymnasium.spaces import Discrete, Tuple
from numpy import ndarray

from sketch_pe.agents.base import Learner
from sketch_pe.core.checks import DivergenceError
from sketch_pe.core.rows import Rows, SparseRows
from sketch_pe.core.spaces import Space, limits
from sketch_pe.core.types import Observation, Values
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.feed import Feed
from sketch_pe.evaluation.trainer import Trainer
from sketch_pe.features.base import Features
from sketch_pe.features.image_text import ImageTextFeatures
from sketch_pe.sources.observations import is_short
from sketch_pe.sources.steps import Steps
from sketch_pe.wrappers.codes import CodeRecorder, CodeRows

# More steps than this are learned faster as a block.
FEW_STEPS = 4

# Learns a recorded step whose features are in place, and returns the value of where it led.
Learn = Callable[[tuple[Any, ...]], Values]


class OnlineReader:
    """Learns the few steps since the last read, through arrays that are made only once.

    The estimate's checks get those steps later, in a batch, and always before they are asked.
    Any thread may call it.
    """

    def __init__(self, trainer: Trainer, estimate: Estimate, recorder: Steps) -> None:
        """`estimate` is the trainer's current one, and must have learned a step already."""
        self.estimate, self._feeds = estimate, trainer.feeds
        self._waiting, self._room = recorder.waiting, 0
        space, fits = recorder.space, [feed.fit for feed in self._feeds]
        features, is_listed = fits[0].values.features, isinstance(estimate.gamma, list)
        rows: PointRows | CodeRows | None = None
        if all(
            isinstance(fit.learner, Learner) and fit.values.features is features for fit in fits
        ):
            rows = _step_rows(features, recorder)
        self._is_able = rows is not None
        # A second lock would be a twentieth of a step, so the learner's serves where there is one.
        self._lock = trainer.lock
        if self._is_able and not is_listed:
            self._lock = cast(Learner, fits[0].learner).lock
        if rows is None:
            return
        self._place: Callable[..., None] = rows.place
        self.encode, self._x, self._x_next = rows.encode, rows.x_bytes, rows.x_next_bytes
        self._codes, self._reached = recorder if isinstance(recorder, CodeRecorder) else None, None
        # Whether an observation is placed whole, and not as its entries.
        self._is_scalar = isinstance(space, Discrete) or self._codes is not None
        learn_by = {feed: _learning(feed, rows.x, rows.x_next, space) for feed in self._feeds}
        self._learn = _for_each_gamma(trainer, learn_by) if is_listed else learn_by[self._feeds[0]]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the wrapper makes its own."""
        return type(None), ()

    def allow(self, steps: int, drafted: Steps | None = None) -> None:
        """It may take so many more steps. It leaves them in `drafted` too, if that is given."""
        is_able = self._is_able and not any(feed.after_gap for feed in self._feeds)
        with self._lock:
            self._room, self._drafted = steps if is_able else 0, drafted

    def has_caught_up(self) -> bool:
        """Learn what it may, and say whether that leaves nothing to be done."""
        self.value(None)
        return self._room > 0 and not self._waiting

    def value(self, observation: Observation | None) -> Values | None:
        """None unless it could learn all the steps, and the last of them reached `observation`."""
        with self._lock:
            waiting = self._waiting
            while 0 < len(waiting) <= FEW_STEPS and self._room > 0:
                self._room -= 1
                step = waiting.pop(0)
                if self._drafted:
                    self._drafted.waiting.append(step)
                origin, reached = step[0], step[1]
                try:
                    # A step that leaves from where the last one arrived finds its features there.
                    if origin is not self._reached:
                        self._place(*(origin,) if self._is_scalar else origin)
                        self.encode()
                    self._x[:], self._reached = self._x_next, reached
                    self._place(*(reached,) if self._is_scalar else reached)
                    self.encode()
                    value = self._learn(step)
                except BaseException:
                    self._stop_at_gap()
                    raise
                # A recorder keeps a short array as a list, and anything immutable as it came.
                if not waiting and (
                    observation.tolist() == reached
                    if type(observation) is ndarray and type(reached) is list
                    else observation is reached or self._has_code(observation, reached)
                ):
                    return value
        return None

    def _has_code(self, observation: Observation | None, code: Any) -> bool:
        codes = self._codes
        return codes is not None and observation is not None and codes.is_code_of(observation, code)

    def _stop_at_gap(self) -> None:
        """A step may be lost, and no trace may cross where it was."""
        self._room, self._reached = 0, None
        for feed in self._feeds:
            feed.after_gap = True


class PointRows(NamedTuple):
    """The two rows of a step between short observations. `CodeRows` says what each part is."""

    x: Rows
    x_bytes: memoryview
    x_next_bytes: memoryview
    x_next: Rows
    encode: Callable[[], object]
    place: Callable[..., None]


def _step_rows(features: Features, recorder: Steps) -> PointRows | CodeRows | None:
    if isinstance(recorder, CodeRecorder) and isinstance(features, ImageTextFeatures):
        return CodeRows(features)
    if not _is_few_numbers(recorder.space):
        return None
    point = np.clip(0.0, *limits(recorder.space))[None]
    if (encoding := features.encoding(point)) is None:
        return None
    place = partial(Struct(f"{point.size}d").pack_into, point.data, 0)
    return PointRows(*_copied(encoding[0]), *encoding, place)


def _copied(row: Rows) -> tuple[Rows, memoryview, memoryview]:
    """A copy of a row, and the bytes of the copy and of the row that encoding changes."""
    if isinstance(row, SparseRows):
        ones, columns, start, stop = row.parts
        own = columns.copy()
        return SparseRows(ones, own, start, stop, row.shape[1]), own.data, columns.data
    dense = row.copy()
    return dense, dense.data.cast("B"), row.data.cast("B")


def _learning(feed: Feed, x: Rows, x_next: Rows, space: Space) -> Learn:
    fit = feed.fit
    returns, gamma, stepper = fit.returns, fit.gamma, cast(Learner, fit.learner).stepper(x, x_next)
    returns.unnoted = returns.unnoted or Steps(space)
    unnoted = returns.unnoted.waiting

    def learn(step: tuple[Any, ...]) -> Values:
        _, _, reward, terminated, _, first, _, _, _ = step
        unnoted.append(step)
        try:
            value = stepper.advance(reward, 0.0 if terminated else gamma, first)
        except DivergenceError as error:
            feed.explain(error)
            raise
        fit.steps += 1
        return value

    return learn


def _for_each_gamma(trainer: Trainer, learn_by: dict[Feed, Learn]) -> Learn:
    def learn(step: tuple[Any, ...]) -> Values:
        values: list[Values] = []

        def learn_one(feed: Feed) -> None:
            with cast(Learner, feed.fit.learner).lock:
                values.append(learn_by[feed](step))

        trainer.for_each_gamma(learn_one)
        return np.array(values)

    return learn


def _is_few_numbers(space: Space) -> bool:
    """Whether a recorder holds an observation as one number, or as a short sequence of them."""
    parts = space.spaces if isinstance(space, Tuple) else (space,)
    return is_short(space) or all(isinstance(part, Discrete) for part in parts)
