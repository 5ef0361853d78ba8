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
        reward: Of one outcome.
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
) -> tuple[list[Returns], list[Matrix]]:
    """Roll each policy out from these `rows` of the log and their `states`, all in one batch.

    Gives the returns for each outcome, and some of each policy's states and actions, drawn in
    proportion to their weights.
    """
    visited, rate = [], SAMPLED_STEPS / (len(rows) * weights.sum())
    policy, rows = np.repeat(np.arange(len(policies)), len(rows)), np.tile(rows, len(policies))
    states = np.tile(states, (MEMBERS, len(policies), 1))
    n_outcomes, half = model.n_outcomes, np.median(np.flatnonzero(weights))
    # Over the earlier and the later half: 1, the deviation, what is unlogged, and the outcomes.
    sums, last = np.zeros((2, 3 + n_outcomes, MEMBERS, len(rows))), np.zeros((MEMBERS, len(rows)))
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
        terms = [
            np.ones_like(alive),
            found.deviation,
            found.unlogged,
            *found.rewards.transpose(2, 0, 1),
        ]
        sums[int(t >= half)][..., live] += weight * alive * terms
        alive = alive * found.survival
        goes_on = alive.max(axis=0) > NEGLIGIBLE
        states, alive, live = found.states[:, goes_on], alive[:, goes_on], live[goes_on]
        if not len(live):
            break
    last[:, live], whole, later, sample = alive, sums.sum(axis=0), sums[1], np.vstack(visited)
    returns = [
        Returns._make(
            each.reshape(MEMBERS, len(policies), -1).swapaxes(0, 1)
            for each in (whole[at], *whole[:3], later[at], later[0], last)
        )
        for at in range(3, 3 + n_outcomes)
    ]
    return returns, [sample[sample[:, 0] == at, 1:] for at in range(len(policies))]
