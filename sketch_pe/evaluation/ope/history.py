"""Earlier rows in a log's states: when they join, and what an observation is then worth."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from gymnasium.spaces import Discrete
from scipy import sparse
from scipy.sparse.linalg import spsolve

from sketch_pe.core.arrays import Vector
from sketch_pe.core.experience import Experience, first_steps
from sketch_pe.core.problems import Problem
from sketch_pe.core.seeds import generator
from sketch_pe.core.spaces import leaves, n_dimensions, points
from sketch_pe.evaluation.ope.basis import ActionValues, DenseOrSparse, is_sparse
from sketch_pe.evaluation.ope.defaults import default_basis
from sketch_pe.evaluation.ope.parts import BLOCK_STEPS, Parts
from sketch_pe.evaluation.ope.readings import Readings
from sketch_pe.evaluation.request import Request
from sketch_pe.sources.logs.held import HeldSteps
from sketch_pe.sources.logs.log import Log
from sketch_pe.sources.logs.markov import STEP_NUMBER, examine
from sketch_pe.sources.logs.schema import SchemaEntry
from sketch_pe.sources.source import Source

# A table is averaged over this many steps, since a state that is not among them has no value.
TABLE_STEPS = 2**17
RIDGE = 1e-3


def with_chosen_history(env: object, request: Request) -> tuple[object, Request]:
    """The log with the earlier rows that it was found to need, and the request on that.

    A user's own features, learner or signals expect the observations as they were given.
    """
    is_default = request.is_auto and request.features is None and not request.online_options
    if not (isinstance(env, Log) and env.reader.needed_history and is_default):
        return env, request
    log = Log.of(env.reader.with_history(env.reader.needed_history))
    return log, request.changed(log)


def timing_problems(source: Source, log: Parts) -> list[Problem]:
    """Whether the step number matters, for a dataset or an env. A `Log` has been examined."""
    if isinstance(source.log, HeldSteps):
        return []
    space, entries = source.observation_space, []
    for leaf in leaves(space) + leaves(source.action_space):
        is_label = isinstance(leaf, Discrete)
        entries += [SchemaEntry("", "label" if is_label else "amount")] * n_dimensions(leaf)
    flat = (replace(p.steps, observations=points(space, p.steps.observations)) for p in log)
    return [each for each in examine(flat, log.steps, entries).problems if each == STEP_NUMBER]


class CurrentRow:
    """Values of states with history, as their means over the pasts that an observation has had.

    Attributes:
        schema: Of the states without history, which those means are fitted to.
    """

    def __init__(self, source: Source, log: Parts, gamma: float, seed: int) -> None:
        held, self.schema = source.log, source.log.schema if source.log else None
        self._has_history = bool(self.schema and self.schema.history)
        if not (isinstance(held, HeldSteps) and self._has_history):
            return
        narrow = held.with_history(0)
        self.schema, source = narrow.columns, Source(Log.of(narrow), steps=TABLE_STEPS)
        own = Parts(source.read(unlinked=True), source.steps, seed)
        readings = Readings(source, own, gamma, seed)
        terms = readings.terms(both=not readings.is_table)
        self._basis, steps = default_basis(readings, terms, own, gamma, seed), log.sample
        if readings.is_table:
            steps = Experience.concatenate([*first_steps((p.steps for p in log), TABLE_STEPS)])
        # The logged action depends on the past, and the one that is asked about does not.
        actions = generator(seed, "actions").permutation(np.asarray(steps.actions))
        self._steps = replace(steps, actions=actions)
        rows = points(held.columns.space, steps.observations)[:, : len(self.schema.entries)]
        x, pairs, _ = self._basis.encode(replace(self._steps, observations=self.schema.batch(rows)))
        self._fit_states, self._fit_pairs = _fitting(x[steps.source]), _fitting(pairs)

    def averaged(self, values: ActionValues, weights: Vector) -> tuple[ActionValues, Vector]:
        """The action values, and the weights that give the state values, on the current row."""
        if not self._has_history:
            return values, weights
        q, v, basis = [], [], values.basis
        for block in self._steps.blocks(BLOCK_STEPS):
            x, pairs, _ = basis.encode(block)
            q.append(pairs @ values.theta)
            v.append(x[block.source][:, basis.is_table :] @ weights)
        theta, weights = self._fit_pairs(np.concatenate(q)), self._fit_states(np.concatenate(v))
        return ActionValues(self._basis, theta, values.labels), self._basis.folded(weights)


def _fitting(rows: DenseOrSparse) -> Callable[[Vector], Vector]:
    """Least squares on these rows, for any targets."""
    rows = rows.astype(float)
    gram = rows.T @ rows + RIDGE * sparse.eye_array(rows.shape[1])
    solve = spsolve if is_sparse(rows) else np.linalg.solve
    return lambda targets: np.asarray(solve(gram, rows.T @ targets))
