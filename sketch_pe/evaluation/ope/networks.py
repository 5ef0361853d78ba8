"""Small perceptrons, and how they are trained. This is the only part that needs PyTorch to learn.

Nothing here reads or changes torch's generators, or depends on its default type or device.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sketch_pe.core.arrays import Vector

FIRST_MOMENT, SECOND_MOMENT, COVARIANCE_DECAY = 0.95, 0.99, 0.97
# Eigenvectors are found again after this many steps, and three times as often at first.
REFRESH_STEPS = 60
WARM_UP_STEPS = 30
LASSO, MOST_PENALTY = 2e-3, 20


def tensor(array: NDArray[np.generic]) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array, np.float32))


@contextmanager
def learning() -> Iterator[None]:
    """Gradients in float32, whatever mode the caller has put torch in."""
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        yield


class Perceptrons:
    """Several networks of SiLU layers, side by side. The output layer also sees the inputs.

    Attributes:
        layers: For each layer, (members, inputs + 1, outputs) weights, of which the last row is
            the bias.
    """

    def __init__(self, members: int, sizes: Sequence[int], rng: np.random.Generator) -> None:
        """`sizes` are those of the input, of each hidden layer and of the output."""
        layers = [
            rng.standard_normal((members, left + 1, right)) / math.sqrt(left)
            for left, right in pairwise(sizes[:-1])
        ]
        layers.append(np.zeros((members, sizes[-2] + sizes[0] + 1, sizes[-1])))
        for layer in layers:
            layer[:, -1] = 0
        self.layers = [tensor(layer) for layer in layers]
        self._penalties = tensor(np.ones((members, sizes[0])))

    def __call__(self, inputs: Tensor) -> Tensor:
        """From (members, rows, inputs) to (members, rows, outputs)."""
        hidden = inputs
        for layer in self.layers[:-1]:
            hidden = torch.nn.functional.silu(_affine(hidden, layer))
        return _affine(torch.cat([hidden, inputs], dim=-1), self.layers[-1])

    def favour(self, shares: Vector) -> None:
        """Before training, give the inputs these shares of the first layer's variance."""
        self.layers[0][:, :-1] *= tensor(np.sqrt(shares / shares.mean())[:, None])

    def lasso(self, n_rows: int) -> Tensor:
        """A group lasso on each input's weights, so that useless inputs drop out.

        Their gradients are noise, which shrinks as the root of the number of rows.
        """
        norms = self._input_norms() * self._penalties
        return LASSO * math.sqrt(50_000 / n_rows) * norms.sum() / len(norms)

    def adapt_lasso(self) -> None:
        """Inputs that have been of little use so far pay more from now on (Zou, 2006)."""
        norms = self._input_norms()
        self._penalties = (norms.amax(dim=1, keepdim=True) / norms).clamp(max=MOST_PENALTY)

    def _input_norms(self) -> Tensor:
        first, last = self.layers[0][:, :-1], self.layers[-1]
        of_inputs = torch.cat([first, last[:, -1 - first.shape[1] : -1]], dim=2)
        return cast(Tensor, torch.linalg.vector_norm(of_inputs, dim=2))


def _affine(rows: Tensor, layer: Tensor) -> Tensor:
    weights, bias = torch.split(layer, [layer.shape[1] - 1, 1], dim=1)
    return torch.baddbmm(bias, rows, weights)


class Soap:
    """Adam in the eigenvectors of each layer's gradients (Vyas et al., 2024).

    On these regressions it reaches Adam's error in about a third of Adam's time.
    """

    def __init__(self, layers: Sequence[Tensor], weight_decay: float) -> None:
        self._layers, self._weight_decay, self._steps = layers, weight_decay, 0
        self._first = [torch.zeros_like(each) for each in layers]
        self._second = [torch.zeros_like(each) for each in layers]
        sides = [[each.new_zeros(len(each), n, n) for n in each.shape[1:]] for each in layers]
        self._covariances, self._bases = sides, [[side.clone() for side in each] for each in sides]

    def minimise(
        self, loss: Callable[[], Tensor], steps: int, rate: float, advance: Callable[[], None]
    ) -> None:
        """Take so many steps, at a rate that falls to nothing. `loss` draws a new batch."""
        for step in range(steps):
            for layer in self._layers:
                layer.requires_grad_(True)
            gradients = torch.autograd.grad(loss(), self._layers)
            for layer in self._layers:
                layer.requires_grad_(False)
            self._step(gradients, rate * min((step + 1) / WARM_UP_STEPS, 1) * (1 - step / steps))
            advance()

    def _step(self, gradients: Sequence[Tensor], rate: float) -> None:
        self._steps = steps = self._steps + 1
        refresh = REFRESH_STEPS // 3 if steps < 3 * REFRESH_STEPS else REFRESH_STEPS
        norm = math.hypot(*(float(torch.linalg.vector_norm(each)) for each in gradients))
        unbiased = math.sqrt(1 - SECOND_MOMENT**steps) / (1 - FIRST_MOMENT**steps)
        for at, (layer, gradient) in enumerate(zip(self._layers, gradients, strict=True)):
            gradient = gradient / max(norm, 1.0)
            if steps % 2:
                rows, columns = self._covariances[at]
                rows.lerp_(gradient @ gradient.mT, 1 - COVARIANCE_DECAY)
                columns.lerp_(gradient.mT @ gradient, 1 - COVARIANCE_DECAY)
            if steps == 1 or steps % refresh == 0:
                self._turn(at)
            (left, right), first, second = self._bases[at], self._first[at], self._second[at]
            turned = left.mT @ gradient @ right
            first.lerp_(turned, 1 - FIRST_MOMENT)
            second.lerp_(turned * turned, 1 - SECOND_MOMENT)
            change = left @ (first / (second.sqrt() + 1e-10)) @ right.mT
            layer.mul_(1 - rate * self._weight_decay).add_(change, alpha=-rate * unbiased)

    def _turn(self, at: int) -> None:
        left, right = self._bases[at]
        momentum = left @ self._first[at] @ right.mT
        left, right = (
            torch.linalg.eigh(each.double())[1].float() for each in self._covariances[at]
        )
        self._bases[at], self._first[at] = [left, right], left.mT @ momentum @ right
