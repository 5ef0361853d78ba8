"""RecurrentPPO's LSTM in NumPy, before a compiled perceptron."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from stable_baselines3.common.base_class import BaseAlgorithm

from sketch_pe.core.arrays import Mask
from sketch_pe.core.checks import finite_array
from sketch_pe.core.seeds import generator
from sketch_pe.sources.policies.base import Batch
from sketch_pe.sources.policies.sb3 import mlp
from sketch_pe.sources.policies.sb3.families import ActorCritic, has_standard, is_recurrent
from sketch_pe.sources.policies.sb3.inputs import Inputs
from sketch_pe.sources.policies.sb3.networks import flat_rows, perceptron
from sketch_pe.sources.policies.sb3.through_model import ThroughModel


def is_plain_lstm(model: BaseAlgorithm) -> bool:
    family = ActorCritic(model.policy)
    if not (is_recurrent(model) and has_standard(model, "predict") and family.acts_as_usual()):
        return False
    lstm = family.policy.lstm_actor
    is_usual = lstm.bias and not (lstm.bidirectional or lstm.proj_size)
    return bool(is_usual and perceptron(family, model.observation_space))


class LstmPolicy(ThroughModel):
    def __init__(
        self, model: BaseAlgorithm, deterministic: bool, inputs: Inputs, seed: int | None
    ) -> None:
        super().__init__(model, deterministic, inputs, seed)
        family = ActorCritic(self._model.policy)
        cells = family.policy.lstm_actor.all_weights
        self._cells = [[part.detach().cpu().numpy() for part in cell] for cell in cells]
        self._head = family.head(model)
        self._packed = mlp.pack(perceptron(family, inputs.space) or [], 0, 1, np.inf)

    def reseed(self, seed: int | None) -> None:
        self._rng = generator(seed, "sb3")

    def _step(
        self, observations: Batch, state: Any, starts: list[bool], masks: Mask | None = None
    ) -> tuple[NDArray[Any], Any]:
        n, (depth, _, width) = len(starts), self._model.policy.lstm_hidden_state_shape
        hidden, cells = np.array(
            np.zeros((2, depth, n, width)) if state is None else state, np.float32
        )
        x: Any = flat_rows(self._inputs.space, self._inputs.prepare(observations))
        for layer, (from_input, from_hidden, *biases) in enumerate(self._cells):
            gates = (
                x.astype(np.float32) @ from_input.T + hidden[layer] @ from_hidden.T + sum(biases)
            )
            admit, keep, new, show = gates.reshape(n, 4, width).swapaxes(0, 1)
            cells[layer] = expit(keep) * cells[layer] + expit(admit) * np.tanh(new)
            x = hidden[layer] = expit(show) * np.tanh(cells[layer])
        outputs = finite_array("The model's output", [mlp.forward(row, *self._packed) for row in x])
        head = self._head
        chosen = (
            head.mode(outputs)
            if self.deterministic
            else head.act(outputs, head.noise(self._rng, n))
        )
        return chosen, (hidden, cells)
