"""What a learner is: the public protocol, and the base of the built-in ones."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol, Self, runtime_checkable

import numpy as np

from sketch_pe.agents.engine.forgetting import Forgetting
from sketch_pe.agents.engine.interleaved import StreamTraces
from sketch_pe.agents.engine.replacing import ReplacingTrace
from sketch_pe.agents.engine.sketching import Sketch, rebuild_sketch
from sketch_pe.agents.engine.stepper import Stepper
from sketch_pe.agents.engine.stream import Block, Stream
from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.checks import (
    DivergenceError,
    canonical_name,
    count,
    known_options,
    require_memory,
    unit_interval,
)
from sketch_pe.core.locks import Lock
from sketch_pe.core.numerics.simd import LANES
from sketch_pe.core.rows import (
    PublicRows,
    Rows,
    RowsLike,
    SparseRows,
    are_indices,
    as_rows,
    index_rows,
    is_float32,
)
from sketch_pe.core.state import Saved, State
from sketch_pe.core.transitions import Chunk, Transitions, as_chunk

SPARSE_BLOCK = 512
TRACES = ("accumulating", "replacing")


@runtime_checkable
class Agent(Protocol):
    """Any learner of linear weights, yours too. Any split of a stream must give the same weights.

    Example:
        >>> isinstance(spe.TD(3), spe.Agent)
        True
    """

    @property
    def n_features(self) -> int:
        """The length of a row of features."""

    @property
    def weights(self) -> Vector:
        """The w for which xᵀw is the value of the state with features x."""

    def update(self, transitions: Transitions) -> None:
        """Learn from `transitions`, which follow on from those of the last call."""

    def predict(self, x: PublicRows) -> Vector:
        """Return the value of each row of `x`, which is a dense array or SciPy sparse rows."""


class Learner(ABC):
    """A built-in agent. Its options are its constructor's keyword-only arguments."""

    name: ClassVar[str]
    # The option whose values `branch` can follow at once for little more than the cost of one.
    shared_option: ClassVar[str | None] = None
    # Whether a sweep gains by first confining the features to the space that the data spans.
    gains_by_confining: ClassVar[bool] = False
    # As many steps' sketched rows as the first-level cache holds.
    _dense_block: ClassVar[int] = 48
    _remedy: ClassVar[str] = "Rescale the features or the rewards, or use a smaller xi."
    # The discounts that it is known to have learned under.
    gammas: tuple[float, ...] = ()
    _takes_signals: ClassVar[bool] = False
    # Fixed by the first steps. Several signals take the columns that branches otherwise would.
    n_signals: int | None = None
    forgetting: Forgetting | None = None

    def __init__(self, n_features: int, lambda_: float, trace: str = "accumulating") -> None:
        self.n_features = count("n_features", n_features)
        self.lambda_ = unit_interval("lambda_", lambda_)
        self.stream, self._lanes, self._replacing = Stream(), LANES, None
        if canonical_name("trace", trace, TRACES) == "replacing":
            d = self.n_features
            require_memory(24 * d, f"A trace of {d:,} features", "Hash into fewer features.")
            self._replacing = ReplacingTrace(d, self.lambda_)
        self._stream_traces = StreamTraces()
        # Kernels check no bounds and release the GIL, so two threads must never be in one learner.
        self.lock = Lock()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A learner sent by a worker with another processor has its arrays padded otherwise."""
        vars(self).update(state)
        if self._lanes != LANES:
            vars(self).update(vars(self.rebuild(Saved(self.export()))))

    def update(self, transitions: Transitions) -> None:
        """Learn from more steps. Bad input raises ValueError and changes nothing.

        Args:
            transitions: Steps that follow on from those of the last call.
        """
        chunk = as_chunk(transitions, self.n_features)
        self.learn(chunk, transitions.stream)

    @property
    def weights(self) -> Vector:
        """A copy of the current weights, with a column for each signal if there are several."""
        with self.lock:
            return self._finite(self._weights()).copy()

    @property
    def half_life(self) -> float | None:
        """The steps after which a step counts half as much, or None if it does not forget."""
        return self.forgetting.half_life if self.forgetting else None

    def predict(self, x: RowsLike) -> Vector:
        """The values of states.

        Args:
            x: A row of features for each state: dense, sparse, or the tile indices that
                `FeatureObservation` gives.

        Returns:
            xᵀw for each row, with a column for each signal if there are several.
        """
        if are_indices(x, self.n_features):
            return self.predict_rows(index_rows("x", x, self.n_features))
        return self.predict_rows(as_rows("x", x))

    def learn(self, chunk: Chunk, streams: Indices | None = None) -> None:
        """With `streams`, step t goes on with the trace of `streams[t]`, unless it is `first`."""
        self._check_width(chunk.x)
        steps, held = chunk.steps, self._stream_traces
        with self.lock:
            if steps and chunk.n_signals != self.n_signals:
                self.expect_signals(chunk.n_signals)
            size = self.block_size(chunk.x)
            for start in range(0, steps, size):
                part = chunk if steps <= size else chunk.between(start, start + size)
                if is_float32(part.x) and not self._bears_float32():
                    part = part.in_float64()
                turns = None if streams is None else held.turns(streams[start : start + size])
                self.absorb(self.stream.prepare(part, turns))
        self._check_stable()

    @property
    def ignores_order(self) -> bool:
        """Whether the weights are the same however several streams' steps are interleaved."""
        return False

    def predict_rows(self, rows: Rows) -> Vector:
        self._check_width(rows)
        with self.lock:
            return self._finite(self._values(rows))

    def stepper(self, x: Rows, x_next: Rows) -> Stepper:
        """For after the first step: learns the one between these two rows, whatever they hold."""
        return Stepper(self, x, x_next)

    def expect_signals(self, n_signals: int) -> None:
        """Fix the number of signals, or refuse it with nothing changed."""
        if n_signals > 1 and not self._takes_signals:
            raise ValueError(
                f"{self.name} takes one signal, but the rewards have {n_signals:,}. "
                "Use td, lstd, lstd-l or atd-l, or a learner for each signal."
            )
        known = self.n_signals or min(self.stream.steps, 1)
        if known and known != n_signals:
            raise ValueError(
                f"The rewards have {n_signals:,} signal{'s' * (n_signals > 1)}, but this "
                f"{self.name} agent learns {known:,}. Every step must give the same signals."
            )
        if not known and n_signals > 1:
            require_memory(
                8 * n_signals * self._numbers_a_signal(),
                f"{self.name} with {n_signals:,} signals and {self.n_features:,} features",
                "Use fewer signals or fewer features.",
            )
            self._widen(n_signals)
        self.n_signals = n_signals

    def _numbers_a_signal(self) -> int:
        """What a signal adds to memory, with the copies that a read makes."""
        raise NotImplementedError

    def _widen(self, n_signals: int) -> None:
        """Before any learning: make room for several signals."""
        raise NotImplementedError

    @property
    def signal_shape(self) -> tuple[int, ...]:
        """The trailing axes of weights and values."""
        return () if self.n_signals in (None, 1) else (self.n_signals or 1,)

    def _columns(self, branch: int) -> int | slice:
        """A branch's part of `branch_weights`."""
        return slice(None) if self.signal_shape else branch

    def block_size(self, rows: Rows) -> int:
        return SPARSE_BLOCK if isinstance(rows, SparseRows) else self._dense_block

    def _bears_float32(self) -> bool:
        """Whether the next block's products may be rounded to float32."""
        return False

    def absorb(self, block: Block) -> None:
        """Learn from a block, which other learners may share."""
        block = self._replacing.replaced(block) if self._replacing else block
        if not (forgetting := self.forgetting):
            self._apply(block)
            return
        for piece in block.split(lambda: forgetting.room):
            self._apply(piece)
            if factor := forgetting.advance(len(piece.scalars)):
                self._fade(factor)

    def _fade(self, factor: float) -> None:
        """Scale the sums."""
        raise NotImplementedError

    @abstractmethod
    def _apply(self, block: Block) -> None:
        """Apply the update rule to each step of the block."""

    @abstractmethod
    def _weights(self) -> Vector: ...

    def _values(self, rows: Rows) -> Vector:
        return rows @ self._weights()

    def branch(self, values: Sequence[float | None]) -> None:
        """Before any learning: follow each of these values of `shared_option`."""
        raise NotImplementedError

    def branch_weights(self) -> Matrix:
        """One column of weights for each branch, NaN where it diverged."""
        return self._weights()[:, None]

    def _check_width(self, rows: Rows) -> None:
        if rows.shape[1] != self.n_features:
            raise ValueError(
                f"The rows have {rows.shape[1]} features, but this {self.name} agent has "
                f"{self.n_features}. Build it with the feature map's n_features."
            )

    def _check_stable(self) -> None:  # noqa: B027
        """Raise if the learner already knows that it has diverged."""

    def _finite(self, values: Vector) -> Vector:
        self._check_stable()
        if not np.isfinite(values).all():
            raise self.divergence()
        return values

    def divergence(self) -> DivergenceError:
        return DivergenceError(
            f"{self!r} diverged within {self.stream.steps:,} steps. {self._remedy}"
        )

    def options(self) -> dict[str, object]:
        """The constructor's options that are plain values. None stands for a default."""
        trace: dict[str, object] = {"trace": "replacing"} if self._replacing else {}
        half_life = {"half_life": self.half_life} if self.half_life else {}
        return {"lambda_": self.lambda_} | trace | half_life

    def _sketches(self) -> dict[str, Sketch]:
        """The constructor's options that are sketches."""
        return {}

    @abstractmethod
    def _state(self) -> State:
        """What has been learned, as mathematics and not as a kernel holds it."""

    @abstractmethod
    def _restore(self, saved: Saved) -> None: ...

    def export(self) -> State:
        with self.lock:
            state = {"weights": self.weights} | self._state()
            if self.signal_shape:
                state["n_signals"] = self.n_signals
            if self._replacing:
                state["replacing_trace"] = self._replacing.vector
            return {
                "name": self.name,
                "n_features": self.n_features,
                "options": self.options(),
                "sketches": {name: sketch.export() for name, sketch in self._sketches().items()},
                "stream": self.stream.export(),
                "streams": self._stream_traces.export() if self._stream_traces.n_streams else None,
                "gammas": np.array(self.gammas, float),
                "state": state,
            }

    @classmethod
    def rebuild(cls, saved: Saved) -> Self:
        n_features = count("n_features", saved.value("n_features"))
        options = saved.value("options", dict) | {
            name: rebuild_sketch(saved.part("sketches").part(name), n_features)
            for name in saved.value("sketches", dict)
        }
        known_options(cls.name, cls, options)
        learner = cls(n_features, **options)
        if saved.part("state").has("n_signals"):
            learner.expect_signals(count("n_signals", saved.part("state").value("n_signals")))
        learner.stream.restore(saved.part("stream"))
        if learner.stream.steps:
            learner.n_signals = learner.n_signals or 1
        if learner.forgetting:
            learner.forgetting.steps = learner.stream.steps
        learner._restore(saved.part("state"))
        if learner._replacing:
            learner._replacing.vector = saved.part("state").array("replacing_trace", (n_features,))
        if saved.has("streams"):
            learner._stream_traces.restore(saved.part("streams"), n_features)
        if saved.has("gammas"):
            learner.gammas = tuple(saved.array("gammas", (None,)).tolist())
        return learner

    def __repr__(self) -> str:
        k = min((sketch.k for sketch in self._sketches().values()), default=None)
        options = {"k": k} | self.options()
        given = "".join(
            f", {name}={value!r}" for name, value in options.items() if value is not None
        )
        return f"{type(self).__name__}({self.n_features}{given})"
