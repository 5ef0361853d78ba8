"""What a learner is: the public protocol, and the base of the built-in ones."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn, Protocol, Self, runtime_checkable

import numpy as np

from sketch_pe.agents.engine.replacing import ReplacingTrace
from sketch_pe.agents.engine.sketching import Sketch, rebuild_sketch
from sketch_pe.agents.engine.stream import Block, Stream
from sketch_pe.core.arrays import Matrix, Vector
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
from sketch_pe.core.rows import PublicRows, Rows, RowsLike, SparseRows, as_rows, public_rows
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
    # The option whose values `_branch` can follow at once for little more than the cost of one.
    _shared_option: ClassVar[str | None] = None
    # Whether a sweep gains by first confining the features to the space that the data spans.
    _gains_by_confining: ClassVar[bool] = False
    # As many steps' sketched rows as the first-level cache holds.
    _dense_block: ClassVar[int] = 40
    _remedy: ClassVar[str] = "Rescale the features or the rewards, or use a smaller xi."
    # The discounts that it is known to have learned under.
    _gammas: tuple[float, ...] = ()

    def __init__(self, n_features: int, lambda_: float, trace: str = "accumulating") -> None:
        self.n_features = count("n_features", n_features)
        self.lambda_ = unit_interval("lambda_", lambda_)
        self._stream, self._lanes, self._replacing = Stream(), LANES, None
        if canonical_name("trace", trace, TRACES) == "replacing":
            d = self.n_features
            require_memory(24 * d, f"A trace of {d:,} features", "Hash into fewer features.")
            self._replacing = ReplacingTrace(d, self.lambda_)
        # Kernels check no bounds and release the GIL, so two threads must never be in one learner.
        self._lock = Lock()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A learner sent by a worker with another processor has its arrays padded otherwise."""
        vars(self).update(state)
        if self._lanes != LANES:
            vars(self).update(vars(self._rebuild(Saved(self._export()))))

    def update(self, transitions: Transitions) -> None:
        """Learn from more steps. Bad input raises ValueError and changes nothing.

        Args:
            transitions: Steps that follow on from those of the last call.
        """
        self._learn(as_chunk(transitions))

    @property
    def weights(self) -> Vector:
        """A copy of the current weights."""
        with self._lock:
            return self._finite(self._weights()).copy()

    def predict(self, x: RowsLike) -> Vector:
        """The values of states.

        Args:
            x: A row of features for each state, dense or sparse.

        Returns:
            xᵀw for each row.
        """
        return self._predict_rows(as_rows("x", x))

    def _learn(self, chunk: Chunk) -> None:
        self._check_width(chunk.x)
        size, steps = self._block_size(chunk.x), chunk.steps
        with self._lock:
            for start in range(0, steps, size):
                part = chunk if steps <= size else chunk.between(start, start + size)
                self._absorb(self._stream.prepare(part))
        self._check_stable()

    def _predict_rows(self, rows: Rows) -> Vector:
        self._check_width(rows)
        with self._lock:
            return self._finite(self._values(rows))

    def _block_size(self, rows: Rows) -> int:
        return SPARSE_BLOCK if isinstance(rows, SparseRows) else self._dense_block

    def _absorb(self, block: Block) -> None:
        """Learn from a block, which other learners may share."""
        self._apply(self._replacing.replaced(block) if self._replacing else block)

    @abstractmethod
    def _apply(self, block: Block) -> None:
        """Apply the update rule to each step of the block."""

    @abstractmethod
    def _weights(self) -> Vector: ...

    def _values(self, rows: Rows) -> Vector:
        return rows @ self._weights()

    def _branch(self, values: Sequence[float | None]) -> None:
        """Before any learning: follow each of these values of `_shared_option`."""
        raise NotImplementedError

    def _branch_weights(self) -> Matrix:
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
            raise self._divergence()
        return values

    def _divergence(self) -> DivergenceError:
        return DivergenceError(
            f"{self!r} diverged within {self._stream.steps:,} steps. {self._remedy}"
        )

    def _options(self) -> dict[str, Any]:
        """The constructor's options that are plain values. None stands for a default."""
        return {"lambda_": self.lambda_} | ({"trace": "replacing"} if self._replacing else {})

    def _sketches(self) -> dict[str, Sketch]:
        """The constructor's options that are sketches."""
        return {}

    @abstractmethod
    def _state(self) -> State:
        """What has been learned, as mathematics and not as a kernel holds it."""

    @abstractmethod
    def _restore(self, saved: Saved) -> None: ...

    def _export(self) -> State:
        with self._lock:
            state = {"weights": self.weights} | self._state()
            if self._replacing:
                state["replacing_trace"] = self._replacing.vector
            return {
                "name": self.name,
                "n_features": self.n_features,
                "options": self._options(),
                "sketches": {name: sketch.export() for name, sketch in self._sketches().items()},
                "stream": self._stream.export(),
                "gammas": np.array(self._gammas, float),
                "state": state,
            }

    @classmethod
    def _rebuild(cls, saved: Saved) -> Self:
        n_features = count("n_features", saved.value("n_features"))
        options = saved.value("options", dict) | {
            name: rebuild_sketch(saved.part("sketches").part(name), n_features)
            for name in saved.value("sketches", dict)
        }
        known_options(cls.name, cls, options)
        learner = cls(n_features, **options)
        learner._stream.restore(saved.part("stream"))
        learner._restore(saved.part("state"))
        if learner._replacing:
            learner._replacing.vector = saved.part("state").array("replacing_trace", (n_features,))
        if saved.has("gammas"):
            learner._gammas = tuple(saved.array("gammas", (None,)).tolist())
        return learner

    def __repr__(self) -> str:
        k = min((sketch.k for sketch in self._sketches().values()), default=None)
        options = {"k": k} | self._options()
        given = "".join(
            f", {name}={value!r}" for name, value in options.items() if value is not None
        )
        return f"{type(self).__name__}({self.n_features}{given})"


class CustomLearner:
    """A user's own agent, behind the calls that the library makes on its built-in ones."""

    def __init__(self, agent: Agent) -> None:
        if isinstance(agent, type) or not (hasattr(agent, "update") and hasattr(agent, "predict")):
            raise ValueError(
                f"agent must be a name, or an object with update and predict, but is {agent!r}."
            )
        self.agent, self.name = agent, type(agent).__name__

    def _learn(self, chunk: Chunk) -> None:
        self.agent.update(chunk.public())

    def _predict_rows(self, rows: Rows) -> Vector:
        values = np.asarray(self.agent.predict(public_rows(rows).copy()), float).reshape(len(rows))
        if not np.isfinite(values).all():
            raise DivergenceError(f"{self.name} diverged: it predicts NaN or infinity.")
        return values

    def _export(self) -> NoReturn:
        raise ValueError(f"Only built-in agents can be saved, not a {self.name}.")
