"""Earlier rows as part of the state."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from sketch_pe.core.arrays import Indices, Matrix
from sketch_pe.core.checks import require_memory
from sketch_pe.core.experience import Experience
from sketch_pe.sources.logs.columns import places
from sketch_pe.sources.logs.inference import state_space
from sketch_pe.sources.logs.schema import Schema, SchemaEntry

# With fewer episodes, a count of the earlier rows would only set the starts apart from all others.
FEWEST_EPISODES = 20


def with_history(
    schema: Schema, rows: int, pieces: Iterable[Experience], n_episodes: int
) -> Schema:
    """`pieces` hold states with no history. What never changes within an episode is not lagged,
    and nor is a date, whose own row says enough.
    """
    n_current = len(schema.entries)
    require_memory(8.0 * 4096 * n_current * (rows + 1), f"history={rows}", "Ask for fewer rows.")
    moves = np.zeros(n_current, bool)
    for steps in pieces:
        left, reached = steps.observations[steps.source], steps.observations[steps.source + 1]
        moves |= (left != reached).any(axis=0)
    moves[schema.width + len(schema.blanks) :] = False
    for column, at in places(schema.observations):
        moves[at] &= column.kind != "date"
    lagged = np.flatnonzero(moves)
    earlier = [*(schema.entries[at] for at in lagged), *schema.action_entries]
    counted = SchemaEntry("earlier rows", "whole", np.arange(rows + 1.0))
    entries = schema.entries + [counted] * (n_episodes >= FEWEST_EPISODES)
    entries += [each._replace(lag=lag) for lag in range(1, rows + 1) for each in earlier]
    return replace(schema, space=state_space(entries), entries=entries, history=rows, lagged=lagged)


def lagging(schema: Schema, pieces: Iterable[Experience]) -> Iterator[Experience]:
    """Widens each state of a stream of whole episodes, in place.

    Before an episode's first row, that row's observation stands in, with a constant action.
    """
    n_seen = len(schema.lagged)
    tail: Matrix = np.zeros((schema.history, n_seen + len(schema.no_action)))
    for steps in pieces:
        assert steps.actions is not None
        own = [steps.origins()[:, schema.lagged], steps.actions.reshape(steps.steps, -1)]
        past = np.vstack([tail, np.hstack(own)])
        tail = past[-schema.history :]
        # For each observation, the place in `past` of the row that it opens, and that row's age.
        at, age = np.zeros((2, len(steps.observations)), np.int64)
        for shift in 1, 0:
            at[steps.source + shift] = schema.history + np.arange(steps.steps) + shift
            age[steps.source + shift] = steps.age + shift
        lags = [_lag(schema, past, at, age, lag) for lag in range(1, schema.history + 1)]
        known = np.minimum(age, schema.history)[:, None].repeat(schema.counts_rows, axis=1)
        steps.observations = np.hstack([steps.observations, known, *lags])
        yield steps


def _lag(schema: Schema, past: Matrix, at: Indices, age: Indices, lag: int) -> Matrix:
    rows = past[at - np.minimum(lag, age)]
    rows[age < lag, len(schema.lagged) :] = schema.no_action
    return rows
