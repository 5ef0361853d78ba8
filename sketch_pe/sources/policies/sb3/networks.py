"""A frozen copy of a model's actor: compiled if it is a plain perceptron, and otherwise torch's."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from stable_baselines3.common.distributions import Distribution, StateDependentNoiseDistribution
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.private_names import has_forward_hooks
from sketch_pe.core.spaces import Space, leaves
from sketch_pe.sources.env_kinds import is_instance
from sketch_pe.sources.policies.base import Batch
from sketch_pe.sources.policies.sb3 import mlp
from sketch_pe.sources.policies.sb3.families import Family, is_standard
from sketch_pe.sources.policies.sb3.inputs import Inputs, Prepared, is_image
from sketch_pe.sources.policies.sb3.mlp import Layer

# The kernel's code for each, and the attribute that holds its constant.
ACTIVATIONS: dict[type, tuple[int, str]] = {
    nn.Tanh: (mlp.TANH, ""),
    nn.ReLU: (mlp.RELU, ""),
    nn.LeakyReLU: (mlp.RELU, "negative_slope"),
    nn.Hardtanh: (mlp.CLIP, "max_val"),
    nn.ELU: (mlp.ELU, "alpha"),
    nn.GELU: (mlp.GELU, ""),
    nn.SiLU: (mlp.SILU, ""),
}
BATCH_RENORM = "sb3_contrib.common.torch_layers", "BatchRenorm1d"
# Rows go to a kernel or to torch this many at a time, which bounds memory and the wait for Ctrl-C.
BLOCK_ROWS = 512


class Compiled:
    """`direct` takes a flat Box's raw observations, and scales them itself; else it is None."""

    def __init__(self, layers: list[Layer], inputs: Inputs) -> None:
        self.inputs = inputs
        self._width = len(layers[-1].bias) * (1 + (layers[-1].activation == mlp.DEVIATION))
        self._packed = mlp.pack(layers, 0, 1, np.inf)
        self.direct = None
        if isinstance(inputs.space, Box) and len(inputs.space.shape) == 1:
            self.direct = self._packed
            if statistics := inputs.statistics:
                self.direct = mlp.pack(layers, *statistics.moments[None], statistics.clip)

    def __call__(self, observations: Batch) -> Matrix:
        rows = flat_rows(self.inputs.space, self.inputs.prepare(observations))
        out = np.full((len(rows), self._width), np.nan)
        for start in range(0, len(rows), BLOCK_ROWS):
            part = slice(start, start + BLOCK_ROWS)
            mlp.forward_rows(rows[part], *self._packed, out[part])
        return out


class InTorch:
    direct = None

    def __init__(self, family: Family, inputs: Inputs, hidden: bool) -> None:
        self._family = type(family)(frozen_copy(family.policy, {}))
        self.inputs, self._hidden = inputs, hidden

    def __call__(self, observations: Batch) -> Matrix:
        function = self._last_hidden if self._hidden else self._family.outputs
        batch = self.inputs.prepare(observations)
        return in_blocks(lambda tensors, _: function(tensors), self._family.policy, batch)

    def _last_hidden(self, observations: Any) -> Any:
        seen: list[Any] = []
        last = last_linear(self._family)
        with last.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
            self._family.outputs(observations)
        return seen[-1]


def network(family: Family, inputs: Inputs, *, hidden: bool = False) -> Compiled | InTorch:
    """From a batch of raw observations to the actor's outputs, or to its last hidden layer."""
    require_finite(family.policy)
    layers = perceptron(family, inputs.space, hidden)
    return Compiled(layers, inputs) if layers else InTorch(family, inputs, hidden)


def require_finite(policy: nn.Module) -> None:
    if not all(np.isfinite(each.detach().cpu().numpy()).all() for each in policy.parameters()):
        raise ValueError("The model's weights are not all finite. Its training has diverged.")


def last_linear(family: Family) -> nn.Linear:
    return [each for each in family.modules()[-1].modules() if isinstance(each, nn.Linear)][-1]


def in_blocks(
    function: Callable[[Any, slice], torch.Tensor], policy: Any, batch: Prepared
) -> Matrix:
    """`function(tensors, rows)` over a prepared batch, without gradients."""
    columns = batch if isinstance(batch, dict) else {None: batch}
    n, results = len(next(iter(columns.values()))), []
    with torch.no_grad():
        for start in range(0, n, BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            tensors = {
                key: torch.tensor(column[rows], dtype=torch.float32, device=policy.device)
                for key, column in columns.items()
            }
            results.append(function(tensors.get(None, tensors), rows).cpu().numpy())
    if not results:
        raise ValueError("The batch of observations is empty. Give the model at least one.")
    return np.concatenate(results, dtype=np.float64)


def perceptron(family: Family, space: Space, hidden: bool = False) -> list[Layer] | None:
    """The actor, if it is made only of what the kernel has."""
    policy, (extractor, *parts) = family.policy, family.modules()
    if (
        not all(is_standard(each) and not has_forward_hooks(each) for each in policy.modules())
        or type(extractor) not in (FlattenExtractor, CombinedExtractor)
        or any(map(is_image, leaves(space)))
        or any(True for _ in extractor.parameters())
    ):
        return None
    layers: list[Layer] = []
    # A batch norm, which is folded into the layer after it. `before` is the last layer's.
    norm = before = None
    # One activation may serve in several places.
    for _, module in nn.Sequential(*parts).named_modules(remove_duplicate=False):
        kind = type(module)
        if kind is nn.Linear:
            layers.append(_layer(module, norm))
            norm, before = None, norm
        elif norm is None and is_instance(module, *BATCH_RENORM):
            norm = module
        elif _is_known(module) and layers and not (layers[-1].activation or norm):
            code, name = ACTIVATIONS[kind]
            layers[-1] = layers[-1]._replace(activation=code, constant=getattr(module, name, 0.0))
        elif kind is not nn.Sequential:
            return None
    if hidden:
        return None if before else layers[:-1]
    weights, bias = layers[-1][:2]
    if family.averaged > 1:
        sets = (part.reshape(*part.shape[:-1], family.averaged, -1) for part in (weights, bias))
        layers[-1] = Layer(*(part.mean(axis=-2) for part in sets))
    if (beside := family.log_deviation()) is None:
        return layers
    if isinstance(noise := family.actor.action_dist, StateDependentNoiseDistribution):
        variances = _array(noise.get_std(beside)) ** 2
        floor = np.full_like(bias, noise.epsilon)
        return None if before else [*layers, Layer(variances, floor, mlp.DEVIATION)]
    is_layer = isinstance(beside, nn.Linear)
    more = _layer(beside, before) if is_layer else Layer(0 * weights, _array(beside))
    return [*layers[:-1], Layer(np.hstack([weights, more.weights]), np.hstack([bias, more.bias]))]


def _is_known(activation: nn.Module) -> bool:
    if isinstance(activation, nn.Hardtanh) and activation.min_val != -activation.max_val:
        return False
    return type(activation) in ACTIVATIONS and getattr(activation, "approximate", "none") == "none"


def _layer(linear: nn.Linear, norm: Any) -> Layer:
    weights = _array(linear.weight).T
    bias = 0 * weights[0] if linear.bias is None else _array(linear.bias)
    if norm is None:
        return Layer(weights, bias)
    scale, shift = (_array(norm.scale), _array(norm.bias)) if norm.affine else (1, 0)
    slope = scale / np.sqrt(_array(norm.ra_var) + norm.eps)
    return Layer(slope[:, None] * weights, bias + (shift - slope * _array(norm.ra_mean)) @ weights)


def _array(tensor: torch.Tensor) -> mlp.Floats:
    return np.array(tensor.detach().cpu().numpy(), np.float32)


def flat_rows(space: Space, batch: Any) -> Matrix:
    """Rows as SB3's flattening extractors give them, with each category one-hot."""
    if isinstance(space, Dict):
        return np.hstack([flat_rows(part, batch[key]) for key, part in space.items()])
    rows = batch.reshape(len(batch), int(np.prod(space.shape or 1)))
    if isinstance(space, Discrete | MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, Discrete) else space.nvec)
        rows = np.hstack([rows[:, [i]] == np.arange(size) for i, size in enumerate(sizes)])
    return np.ascontiguousarray(rows, np.float64)


def frozen_copy(policy: Any, memo: dict[int, object]) -> Any:
    """A deep copy, less the optimisers and the last step's graph, which cannot be copied."""
    values = [value for module in policy.modules() for value in vars(module).values()]
    for each in [value for value in values if isinstance(value, Distribution)]:
        values += vars(each).values()
        for name in "distribution", "distributions":
            memo[id(getattr(each, name, None))] = None
    for value in values:
        if isinstance(value, torch.optim.Optimizer | torch.distributions.Distribution):
            memo[id(value)] = None
        elif isinstance(value, torch.Tensor) and not value.is_leaf:
            memo[id(value)] = value.detach()
    frozen = copy.deepcopy(policy, memo)
    frozen.set_training_mode(False)
    return frozen
