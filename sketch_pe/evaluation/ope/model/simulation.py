"""Policies' returns in a learned model."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.evaluation.ope.model.dynamics import MEMBERS, Dynamics

# A rollout is over once its probability of going on is below this.
NEGLIGIBLE = 1e-4
SAMPLED_STEPS = 1024

# From flat states to flat actions.
Act = Callable[[Matrix], Matrix]


class Returns(NamedTuple):
    """Weighted sums over each rollout's steps, as (policies, members, rollouts).

    Attributes:
        steps: Of 1.
        deviation: Of the error that the model expects of itself.
        unlogged: Of whether the action lies outside those of the log.
        later: Of the rewards of the later half of the steps that count.
        alive: The probability that the episode is still going on at the end.
    """

    reward: Matrix
    steps: Matrix
    deviation: Matrix
    unlogged: Matrix
    later: Matrix
    later_steps: Matrix
    alive: Matrix

    def of(self, policy: int) -> "Returns":
        return Returns._make(each[policy] for each in self)


def simulate(
    model: Dynamics,
    policies: Sequence[Act],
    states: Matrix,
    rows: Indices,
    weights: Vector,
    rng: np.random.Generator,
) -> tuple[Returns, list[Matrix]]:
    """Roll each policy out from these `rows` of the log and their `states`, all in one batch.

    Also gives some of each policy's states and actions, drawn in proportion to their weights.
    """
    visited, rate = [], SAMPLED_STEPS / (len(rows) * weights.sum())
    policy, rows = np.repeat(np.arange(len(policies)), len(rows)), np.tile(rows, len(policies))
    states = np.tile(states, (MEMBERS, len(policies), 1))
    sums, half = np.zeros((7, MEMBERS, len(rows))), np.median(np.flatnonzero(weights))
    live, alive = np.arange(len(rows)), np.ones((MEMBERS, len(rows)))
    for t, weight in enumerate(weights):
        each = np.split(states, np.searchsorted(policy[live], np.arange(1, len(policies))), axis=1)
        actions = [
            act(own.reshape(-1, own.shape[-1])).reshape(*own.shape[:2], -1)
            for act, own in zip(policies, each, strict=True)
            if own.size
        ]
        pairs = np.dstack([states, np.hstack(actions)])
        found = model.step(pairs, rows[live] + t)
        drawn = rng.random(len(live)) < rate * weight * alive[0]
        visited.append(np.column_stack([policy[live[drawn]], pairs[0, drawn]]))
        terms = np.array([found.reward, np.ones_like(alive), found.deviation, found.unlogged])
        sums[:6, :, live] += weight * alive * np.vstack([terms, (t >= half) * terms[:2]])
        alive = alive * found.survival
        goes_on = alive.max(axis=0) > NEGLIGIBLE
        states, alive, live = found.states[:, goes_on], alive[:, goes_on], live[goes_on]
        if not len(live):
            break
    sums[6][:, live] = alive
    sample = np.vstack(visited)
    returns = Returns(*sums.reshape(7, MEMBERS, len(policies), -1).swapaxes(1, 2))
    return returns, [sample[sample[:, 0] == at, 1:] for at in range(len(policies))]
