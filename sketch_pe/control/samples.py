"""The one batch of steps that every iteration reuses: collecting it, and encoding it once."""

import math
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from scipy import sparse

from sketch_pe.control.lstdq import Samples
from sketch_pe.core.arrays import Indices, Mask
from sketch_pe.core.checks import require_memory
from sketch_pe.core.experience import Experience
from sketch_pe.core.rows import Rows, SparseRows, as_rows, dense_rows, public_rows
from sketch_pe.core.seeds import generator
from sketch_pe.envs.base import Env
from sketch_pe.features.base import Features
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.source import Source

LONGEST_HOLD = 32


class HeldRandomPolicy(Actor):
    """Holds each random action for a log-uniform number of steps, 1 to 31.

    Fresh draws on every step cancel out: they never take Mountain Car to its goal.
    """

    _action: int
    _left: int

    def __init__(self, space: "Discrete[Any]", seed: int | None = None) -> None:
        self._space = space
        self.reseed(seed)

    def __call__(self, observation: object) -> int:
        if not self._left:
            self._action = int(self._space.start + self._rng.integers(self._space.n))
            self._left = int(LONGEST_HOLD ** self._rng.random())
        self._left -= 1
        return self._action

    def reseed(self, seed: int | None) -> None:
        self._rng = generator(seed, "held actions")
        self._action = self._left = 0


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


def following_actions(experience: Experience, action: Indices) -> Indices:
    """The action taken after each step. Where the run was cut, the step's own stands in."""
    return np.append(np.where(experience.first[1:], action[:-1], action[1:]), action[-1])


def with_untried_pairs(samples: Samples, tried: Mask) -> Samples:
    """A table's samples, and for each action never tried in a state, a last step that pays badly.

    Its Q would otherwise be 0, which lures the policy wherever values are negative.
    """
    rows, source, action, reward, discount, basis = samples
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
