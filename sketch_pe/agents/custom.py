from typing import NoReturn

import numpy as np

from sketch_pe.agents.base import Agent, Learner
from sketch_pe.core.arrays import Vector
from sketch_pe.core.checks import DivergenceError
from sketch_pe.core.rows import Rows, public_rows
from sketch_pe.core.transitions import Chunk


class CustomLearner:
    """A user's own agent, behind the calls that the library makes on its built-in ones."""

    def __init__(self, agent: Agent) -> None:
        if isinstance(agent, type) or not (hasattr(agent, "update") and hasattr(agent, "predict")):
            raise ValueError(
                f"agent must be a name, or an object with update and predict, but is {agent!r}."
            )
        self.agent, self.name = agent, type(agent).__name__
        self.signal_shape: tuple[int, ...] = (
            agent.signal_shape if isinstance(agent, Learner) else ()
        )

    def learn(self, chunk: Chunk) -> None:
        self.agent.update(chunk.public())
        self.signal_shape = chunk.reward.shape[1:]

    def predict_rows(self, rows: Rows) -> Vector:
        values = np.asarray(self.agent.predict(public_rows(rows).copy()), float)
        shape = (len(rows), *self.signal_shape)
        if values.squeeze().shape != tuple(length for length in shape if length != 1):
            raise ValueError(
                f"{self.name}.predict gave shape {values.shape}, not {shape}. It must return the "
                "value of each row."
            )
        values = values.reshape(shape)
        if not np.isfinite(values).all():
            raise DivergenceError(
                f"{self.name} diverged: it predicts NaN or infinity. Give it a smaller step size."
            )
        return values

    def export(self) -> NoReturn:
        raise ValueError(
            f"Only built-in agents can be saved, not a {self.name}. "
            "Save its weights with numpy.save."
        )
