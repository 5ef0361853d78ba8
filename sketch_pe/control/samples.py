"""The steps that every iteration of a round reuses: collecting, encoding and weighting them."""

import math
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from sketch_pe.control.lstdq import Samples
from sketch_pe.core.arrays import Indices, Mask, Matrix, Vector
from sketch_pe.core.checks import require_memory
from sketch_pe.core.experience import Experience, picked
from sketch_pe.core.rows import Rows, SparseRows, as_rows, dense_rows, public_rows
from sketch_pe.envs.base import Env
from sketch_pe.features.base import Features
from sketch_pe.sources.logs.log import Log, log_of_arrays
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.source import Source

# Squared errors are fitted on about this many steps, and raised by this share of their mean.
NOISE_STEPS, LEAST_NOISE = 20_000, 1e-4


def require_room(steps: int, numbers_a_step: int) -> None:
    what = f"Holding {steps:,} steps of {numbers_a_step:,} numbers"
    # A step also has its reward, flags and indices, and joining the pieces holds them twice.
    require_memory(steps * (8 * numbers_a_step + 128), what, "Use fewer steps or features.")


def gather(
    env: Env, actor: Actor | None, steps: int, seed: int | None, advance: Callable[[float], None]
) -> Experience:
    """`steps` steps of `actor`, by default a built-in env's own, in one piece."""
    require_room(steps, 2 * math.prod(env.observation_space.shape or ()))
    pieces = []
    for piece in Source(env, actor, steps=steps, seed=seed):
        pieces.append(piece)
        advance(piece.steps)
    return Experience.concatenate(pieces)


def as_log(run: Experience, env: Env) -> Log:
    steps = {"observations": run.origins(), "actions": run.actions, "rewards": run.reward}
    steps |= {"terminations": run.terminated, "truncations": run.truncated}
    steps["next_observations"] = picked(run.observations, run.source + 1)
    return log_of_arrays(steps, env.observation_space, env.action_space)


def following_actions(experience: Experience, action: Indices) -> Indices:
    """The action taken after each step. Where the run was cut, the step's own stands in."""
    return np.append(np.where(experience.first[1:], action[:-1], action[1:]), action[-1])


def with_untried_pairs(samples: Samples, tried: Mask) -> Samples:
    """A table's samples, and for each action never tried in a state, a last step that pays badly.

    Its Q would otherwise be 0, which lures the policy wherever values are negative.
    """
    rows, source, action, reward, discount, basis, _ = samples
    assert isinstance(rows, SparseRows)
    _, seen_at, state = np.unique(rows.tocsr().indices, return_index=True, return_inverse=True)
    untried = np.tile(tried, (len(seen_at), 1))
    untried[state[source], action] = False
    # The last row can begin no step, as none follows it.
    which, actions = np.nonzero(untried & (seen_at < len(rows) - 1)[:, None])
    worst = reward.min() / max(1 - discount.max(), 1 / len(seen_at))
    if worst >= 0:
        return samples
    more = (seen_at[which], actions, np.full(len(which), worst), np.zeros(len(which)))
    joined: list[Any] = [np.append(*pair) for pair in zip(samples[1:5], more, strict=True)]
    return Samples(rows, joined[0], joined[1], joined[2], joined[3], basis)


def precisions(rows: Matrix, source: Indices, errors: Vector) -> Vector | None:
    """Weights that fall where the features fit the steps' `errors` worse than usual (Harvey, 1976).

    Unweighted, a cliff in the rewards or values leaves ripples in the fit far around it, and the
    policy circles on their crests. The weights depend on the state alone, so they add no bias.
    """
    some = slice(None, None, len(source) // NOISE_STEPS + 1)
    if not 0 < (width := np.ptp(errors[some])) < np.inf:
        return None
    x, scaled = rows[source[some]], errors[some] / width
    inverse = np.linalg.inv(x.T @ x + np.eye(x.shape[1]))
    squares = (scaled - x @ (inverse @ (scaled @ x))) ** 2
    logs = np.log(squares / squares.mean() + LEAST_NOISE)
    variance = np.exp(rows @ (inverse @ (logs @ x)))[source]
    weight = 1 / (variance + np.median(variance))
    return np.asarray(weight / weight.mean())


def encode(features: Features, observations: Any) -> Rows:
    """The features of all the observations, made a block at a time so that Ctrl-C is heard."""
    n, size = len(observations), features.block_rows
    blocks = (features.encode(observations[start : start + size]) for start in range(0, n, size))
    first = next(blocks)
    if isinstance(first, SparseRows):
        require_room(n, 4 * len(first.parts[0]) // len(first))
        stacked = sparse.vstack([sparse.csr_array(public_rows(each)) for each in (first, *blocks)])
        return as_rows("The features", stacked)
    require_room(n, features.n_features)
    rows = np.empty((n, features.n_features))
    for index, block in enumerate(chain([first], blocks)):
        rows[index * size : (index + 1) * size] = dense_rows(block)
    return rows
