"""A multilayer perceptron, compiled. On one observation, torch's own overhead is 50 times the work.

All of a network's numbers lie in one array, since each argument adds to the cost of a call.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sketch_pe.core.arrays import Indices, Matrix
from sketch_pe.core.numerics.jit import inline, kernel

Floats = NDArray[np.float32]

LINEAR, TANH, RELU, CLIP, ELU, GELU, SILU = range(7)
# gSDE's layer of log deviations. It is the last, and reads the squares of the means' own inputs.
DEVIATION = 7
NOT_FINITE = -1


class Layer(NamedTuple):
    """activation(x·weights + bias). `constant` is RELU's leak, CLIP's limit or ELU's alpha."""

    weights: Floats
    bias: Floats
    activation: int = LINEAR
    constant: float = 0.0


class Packed(NamedTuple):
    """`scaling` has rows of means, deviations and limits; `plan` each layer's width, activation."""

    scaling: Matrix
    numbers: Floats
    plan: Indices


def pack(layers: list[Layer], mean: Any, deviation: Any, clip: float) -> Packed:
    size = len(layers[0].weights)
    scaling = np.array([np.resize(each, size) for each in (mean, deviation, clip)], np.float64)
    parts = [part.ravel() for layer in layers for part in (layer.bias, layer.weights)]
    parts.append(np.array([layer.constant for layer in layers], np.float32))
    plan = np.array([(len(layer.bias), layer.activation) for layer in layers], np.int64)
    return Packed(scaling, np.concatenate(parts, dtype=np.float32), plan)


@inline
def _tanh(x: np.float32) -> np.float32:
    """Within 1e-6 of tanh, and unlike libm's it vectorises.

    A Padé form gives tanh(x/8) as a fraction, whose argument is then doubled three times.
    """
    y = min(max(x, np.float32(-9)), np.float32(9)) * np.float32(0.125)
    top, bottom = y * (np.float32(15) + y * y), np.float32(15) + np.float32(6) * y * y
    for _ in range(3):
        top, bottom = (top + top) * bottom, top * top + bottom * bottom
    return top / bottom


@inline
def _affine(x: Floats, numbers: Floats, out: Floats) -> None:
    n, width = len(x), len(out)
    for j in range(width):
        out[j] = numbers[j]
    # Four inputs a pass, to load and store the sums a quarter as often.
    for i in range(0, n - 3, 4):
        w0, w1 = numbers[(i + 1) * width :], numbers[(i + 2) * width :]
        w2, w3 = numbers[(i + 3) * width :], numbers[(i + 4) * width :]
        x0, x1, x2, x3 = x[i], x[i + 1], x[i + 2], x[i + 3]
        for j in range(width):
            out[j] += x0 * w0[j] + x1 * w1[j] + x2 * w2[j] + x3 * w3[j]
    for i in range(n - n % 4, n):
        w0, x0 = numbers[(i + 1) * width :], x[i]
        for j in range(width):
            out[j] += x0 * w0[j]


@inline
def _activate(units: Floats, activation: int, constant: np.float32) -> None:
    if activation == TANH:
        for j in range(len(units)):
            units[j] = _tanh(units[j])
    elif activation == RELU:
        for j in range(len(units)):
            units[j] = max(units[j], np.float32(0)) + constant * min(units[j], np.float32(0))
    elif activation != LINEAR:
        for j in range(len(units)):
            x = units[j]
            if activation == CLIP:
                units[j] = min(max(x, -constant), constant)
            elif activation == ELU:
                units[j] = x if x > 0 else constant * math.expm1(x)
            elif activation == GELU:
                units[j] = x * (1 + math.erf(x / math.sqrt(2))) / 2
            elif activation == SILU:
                units[j] = x / (1 + math.exp(min(-x, 80)))
            else:
                units[j] = math.log(x) / 2


@kernel
def forward(observation: Any, scaling: Matrix, numbers: Floats, plan: Indices) -> Floats:
    """The outputs for one flat observation, or none if it is not finite or of the wrong size."""
    n = total = scaling.shape[1]
    for index in range(len(plan)):
        total += plan[index, 0]
    units = np.empty(total, np.float32)
    if len(observation) != n:
        return units[:0]
    for i in range(n):
        if not np.isfinite(observation[i]):
            return units[:0]
        scaled = (observation[i] - scaling[0, i]) / scaling[1, i]
        units[i] = min(max(scaled, -scaling[2, i]), scaling[2, i])
    at = used = 0
    x, end = units[:n], n
    for index in range(len(plan)):
        width, activation = plan[index, 0], plan[index, 1]
        if activation == DEVIATION:
            for i in range(len(x)):
                x[i] *= x[i]
        else:
            x, at = units[at:end], end
        out = units[end : end + width]
        _affine(x, numbers[used:], out)
        _activate(out, activation, numbers[index - len(plan)])
        used, end = used + (len(x) + 1) * width, end + width
    return units[at:]


@kernel
def forward_rows(
    rows: Matrix, scaling: Matrix, numbers: Floats, plan: Indices, out: Matrix
) -> None:
    for t in range(len(rows)):
        outputs = forward(rows[t], scaling, numbers, plan)
        for j in range(len(outputs)):
            out[t, j] = outputs[j]


@kernel
def best_output(
    observation: Any, scaling: Matrix, numbers: Floats, plan: Indices, noise: Matrix, row: int
) -> int:
    """Where outputs + noise[row] is greatest, or NOT_FINITE."""
    outputs = forward(observation, scaling, numbers, plan)
    best, most = NOT_FINITE, -np.inf
    for j in range(len(outputs)):
        if outputs[j] + noise[row, j] > most:
            best, most = j, outputs[j] + noise[row, j]
    return best
