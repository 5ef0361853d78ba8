"""Between a log's observations and actions, and the flat numbers that a model works in."""

import math
from typing import TYPE_CHECKING

import numpy as np
from gymnasium.spaces import Box

from sketch_pe.core.arrays import Mask, Matrix
from sketch_pe.core.experience import UNKNOWN_AGE, Experience
from sketch_pe.core.spaces import Batch, Space, leaves, n_dimensions, points
from sketch_pe.evaluation.ope.model.rows import LoggedRows
from sketch_pe.evaluation.ope.parts import Parts, actions_of
from sketch_pe.sources.logs.layouts import unflattened
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.source import Source
from sketch_pe.sources.weighting import as_given

if TYPE_CHECKING:
    from sketch_pe.evaluation.ope.model.dynamics import Dynamics

# A model learns from at most so many numbers.
MOST_ENTRIES = 2**24


def predicted_steps(
    model: "Dynamics", rows: LoggedRows, source: Source, rng: np.random.Generator
) -> Experience:
    """The log's states and actions, each followed by what one of the members says comes next."""
    from sketch_pe.evaluation.ope.model.dynamics import MEMBERS

    pairs, at = rows.pairs, np.arange(len(rows.states))
    # With a row's own noise, even a bad model would give back that row.
    found = model.step(np.broadcast_to(pairs, (MEMBERS, *pairs.shape)), rng.permutation(at))
    own = at % MEMBERS, at
    states = np.stack([rows.states, found.states[own]], axis=1).reshape(2 * len(at), -1)
    ends = (rng.random(len(at)) >= found.survival[own]) & rows.linked
    return Experience(
        _observations(source, states),
        2 * at,
        found.rewards[own][:, 0],
        terminated=ends,
        truncated=~ends,
        first=np.ones(len(at), bool),
        episode=rows.group,
        age=np.where(rows.begins, 0, UNKNOWN_AGE),
        actions=rows.actions,
        weight=rows.weight,
        outcomes=found.rewards[own][:, 1:],
        unlinked=~rows.linked,
    )


def logged_rows(source: Source, log: Parts, most: int) -> tuple[LoggedRows, Mask]:
    """Evenly spaced parts of the log, and which groups the whole of it has."""
    space, schema = source.observation_space, source.log.schema if source.log else None
    if schema is None:
        is_label = np.append(_labels(space), _labels(source.action_space))
    else:
        is_label = np.array(
            [each.kind == "label" for each in schema.entries + schema.action_entries]
        )
    stride = math.ceil(log.steps / min(most, MOST_ENTRIES / len(is_label)))
    pieces, groups, start = [], np.zeros(log.n_groups, bool), np.zeros(1, np.int64)
    for index, part in enumerate(log):
        groups[part.group], steps = True, part.steps
        begun = np.where(steps.age == 0, part.first + np.arange(steps.steps), start[-1])
        start = np.maximum.accumulate(begun)
        if index % stride == 0:
            flat, linked = points(space, steps.observations), ~part.unlinked(1.0)
            moves = flat[steps.source], actions_of(steps), steps.rewards, flat[steps.source + 1]
            flags = steps.terminated, linked, steps.age == 0
            pieces.append((*moves, *flags, start, part.weight, part.group))
    columns = map(np.concatenate, zip(*pieces, strict=True))
    return LoggedRows._make([*columns, is_label]), groups


def _labels(space: Space) -> Mask:
    return np.array([not isinstance(leaf, Box) for leaf in leaves(space)]).repeat(
        [n_dimensions(leaf) for leaf in leaves(space)]
    )


def _observations(source: Source, states: Matrix) -> Batch:
    schema = source.log.schema if source.log else None
    return schema.batch(states) if schema else unflattened(source.observation_space, states)


def flat_actions(actor: Actor, source: Source, states: Matrix) -> Matrix:
    batch = as_given(_observations(source, states), source.observation_space)
    return actor.checked_actions(
        batch, source.action_space, str, labels=source.labels, open_ended=source.inferred
    )
