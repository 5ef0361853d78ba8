"""A user's own agent, behind the calls that the library makes on its built-in ones."""

from typing import NoReturn

import numpy as np

from sketch_pe.agents.base import Agent
from sketch_pe.core.arrays import Vector
from sketch_pe.core.checks import DivergenceError
from sketch_pe.core.rows import Rows, public_rows
from sketch_pe.core.transitions import Chunk


class CustomLearner:
    def __init__(self, agent: Agent) -> None:
        if isinstance(agent, type) or not (hasattr(agent, "update") and hasattr(agent, "predict")):
            raise ValueError(
                f"agent must be a name, or an object with update and predict, but is {agent!r}."
            )
        self.agent, self.name = agent, type(agent).__name__

    def _learn(self, chunk: Chunk) -> None:
        self.agent.update(chunk.public())

    def _predict_rows(self, rows: Rows) -> Vector:
        values = np.asarray(self.agent.predict(public_rows(rows)), dtype=float).reshape(len(rows))
        if not np.isfinite(values).all():
            raise DivergenceError(f"{self.name} diverged: it predicts NaN or infinity.")
        return values

    def _export(self) -> NoReturn:
        raise ValueError(f"Only built-in agents can be saved, not a {self.name}.")
