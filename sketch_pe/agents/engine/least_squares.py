"""The base of learners that keep sums, and solve for the weights when asked."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np

from sketch_pe.agents.base import Learner
from sketch_pe.agents.engine.forgetting import fade
from sketch_pe.agents.engine.signal_sums import summed_by_feature
from sketch_pe.agents.engine.stream import Block
from sketch_pe.agents.engine.system import Ridge, System
from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.checks import positive
from sketch_pe.core.state import Saved, State


class LeastSquares(Learner):
    shared_option = "xi"

    def _begin(self, system: System, ridge: Ridge) -> None:
        """The last call of a subclass's constructor."""
        self.system, self.ridge, self.forgetting = system, ridge, system.forgetting
        self._target = np.zeros(system.trace.shape[1])
        self._branches = [ridge.given]
        self._solution: Vector | None = None

    def _apply(self, block: Block) -> None:
        self.ridge.settle(block)
        sums = summed_by_feature(self.system, block, self.lambda_) if self.signal_shape else None
        traces, k = self._traces(block), self.system.k
        self._target[:k] += traces[:, :k].T @ block.rewards if sums is None else sums
        self._add(traces, block)
        self._solution = None

    def _numbers_a_signal(self) -> int:
        return 3 * len(self._target) + 4 * self.n_features

    def _widen(self, n_signals: int) -> None:
        self._target, self._solution = np.zeros((len(self._target), n_signals)), None

    def _fade(self, factor: float) -> None:
        self.system.fade(factor)
        fade(self._target, factor)

    @property
    def ignores_order(self) -> bool:
        return self.forgetting is None

    def _traces(self, block: Block) -> Matrix:
        return self.system.traces(block, self.lambda_)

    def _add(self, traces: Matrix, block: Block) -> None:
        self.system.add(traces, block.difference)

    @abstractmethod
    def _solve(self, xis: Sequence[float]) -> Matrix:
        """One column of weights for each ξ, or for each signal."""

    def branch(self, values: Sequence[float | None]) -> None:
        self._branches = [None if value is None else positive("xi", value) for value in values]

    def branch_weights(self) -> Matrix:
        return self._solve([xi or self.ridge.xi for xi in self._branches])

    def _weights(self) -> Vector:
        if self._solution is None:
            self._solution = np.ascontiguousarray(self.branch_weights()[:, self._columns(0)])
        return self._solution

    def merge(self, other: Self) -> Self:
        """Add what `other` has learned, as if its data had followed this agent's.

        Args:
            other: An agent built with the same arguments.

        Returns:
            This agent. It equals one that saw both shards, if they split at an episode's end.
        """
        self.check_mergeable(other)
        if other.stream.steps:
            with self.lock:
                self._merge(other)
        return self

    def _merge(self, other: Self) -> None:
        self.expect_signals(other.n_signals or 1)
        if self.forgetting:
            self._fade(self.forgetting.skip(other.stream.steps))
        factor = self.system.growth / other.system.growth
        self.system.merge(other.system, factor)
        self._target += factor * other._target
        self.stream.append(other.stream)
        self.gammas = tuple(dict.fromkeys(self.gammas + other.gammas))
        if self._replacing and other._replacing:
            self._replacing.vector = other._replacing.vector
        self.ridge.chosen = self.ridge.chosen or other.ridge.chosen
        self._solution = None

    def check_mergeable(self, other: Self) -> None:
        if other is self:
            raise ValueError("Cannot merge an agent with itself. Give each shard its own agent.")
        if type(other) is not type(self):
            raise ValueError(
                f"Cannot merge a {type(other).__name__} into a {type(self).__name__}. "
                "Use the same learner for every shard."
            )
        unstated = {"trace": "accumulating", "half_life": None}
        mine, theirs = (
            {"n_features": each.n_features} | unstated | each.options() for each in (self, other)
        )
        for name in mine:
            if mine[name] != theirs[name]:
                raise ValueError(
                    f"Cannot merge agents with {name}={mine[name]} and {name}={theirs[name]}. "
                    "Build every shard's agent with the same arguments."
                )
        if self.n_signals and other.n_signals and self.n_signals != other.n_signals:
            raise ValueError(
                f"Cannot merge agents that learn {self.n_signals:,} and {other.n_signals:,} "
                "signals. Every shard must give the same signals."
            )
        others = other._sketches()
        for name, sketch in self._sketches().items():
            if name not in others or not sketch.same_as(others[name]):
                raise ValueError(
                    f"Cannot merge agents whose {name} differs. "
                    "Give every shard's agent the same k, sketch and seed."
                )

    def options(self) -> dict[str, object]:
        return super().options() | {"xi": self.ridge.given}

    def _state(self) -> State:
        target = self._target[: self.system.k] / self.system.growth
        return self.system.export() | self.ridge.export() | {"target": target}

    def _restore(self, saved: Saved) -> None:
        self.system.restore(saved)
        self.ridge.restore(saved)
        k, growth = self.system.k, self.system.growth
        self._target[:k] = growth * saved.array("target", (k, *self.signal_shape))
