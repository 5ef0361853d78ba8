"""What learners are scored against: true values, or the projected Bellman equation."""

import time
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import eigh

from sketch_pe.core.arrays import Indices, Vector
from sketch_pe.core.experience import picked
from sketch_pe.core.problems import joined
from sketch_pe.core.rows import Rows, SparseRows, as_rows, public_rows
from sketch_pe.core.seeds import derive_seed
from sketch_pe.core.spaces import ARRAY_SPACES, Batch, Space, as_batch
from sketch_pe.envs import builtin, plain_builtin
from sketch_pe.envs.tabular import TabularEnv
from sketch_pe.experiments.studies.feature_maps import l1_norms
from sketch_pe.experiments.studies.inputs import files_read
from sketch_pe.experiments.studies.study import Truth
from sketch_pe.experiments.studies.subjects import Subjects, opened
from sketch_pe.experiments.work.store import Record, as_json, stamped
from sketch_pe.features.base import Features
from sketch_pe.oracle.routing import values_of
from sketch_pe.sources.opening import actor_for

BLOCK_ROWS = 1024
# Directions with less than this share of the strongest one's energy are rounding.
NULL_ENERGY = 1e-12
STEP_COLUMNS = ("source", "reached", "reward", "discount", "rho", "share")


def compute_truth(truth: Truth) -> list[tuple[Truth, Record]]:
    start = time.process_time()  # of every thread, as rollouts use several
    with files_read() as files, opened(truth, truth.seed) as subjects:
        observations, record = (_values if truth.score == "rmse" else _steps)(truth, subjects)
    space = subjects.env.observation_space
    is_array = isinstance(space, ARRAY_SPACES)
    stored = np.asarray(observations).tolist() if is_array else space.to_jsonable(observations)
    files = files | truth.files if truth.observed else {}
    return [(truth, stamped({"observations": stored} | record, time.process_time() - start, files))]


def observations_of(record: Record, space: Space) -> Batch:
    stored = record["observations"]
    is_array = isinstance(space, ARRAY_SPACES)
    batch: Batch = as_batch(space, stored if is_array else space.from_jsonable(stored))
    return batch


def _values(truth: Truth, subjects: Subjects) -> tuple[Batch, Record]:
    env, policy, behaviour = subjects
    values = partial(values_of, env, gamma=truth.gamma, n_states=truth.n_states, seed=truth.seed)
    if behaviour is not None and builtin(env):
        # Off-policy, errors count where the behaviour goes. Only a built-in env can start there.
        visited, _ = values(behaviour, n_rollouts=1, horizon=1)
        values = partial(values, states=visited.observations, n_states=None)
    actor = policy or actor_for(None, env)
    found, problems = values(actor, n_rollouts=truth.n_rollouts, horizon=truth.horizon)
    # With one rollout there is no standard error.
    ((stderr,),) = as_json(np.sqrt(np.mean(found.stderr**2)).reshape(1, 1))
    record = {"values": found.values.tolist(), "stderr": stderr, "method": found.method}
    return found.observations, record | ({"problem": joined(problems)} if problems else {})


def _steps(truth: Truth, subjects: Subjects) -> tuple[Batch, Record]:
    """Steps, each with its `share` of all steps: a tabular env's every one, or else a sample."""
    env, policy, behaviour = subjects
    core = plain_builtin(env)
    columns: tuple[Vector | Indices, ...] = ()
    if isinstance(core, TabularEnv):
        flows, followed = core.flows(policy), core.flows(policy if behaviour is None else behaviour)
        if flows and followed:
            occupancy = core.occupancy(followed)
            observations: Batch = np.arange(len(occupancy))
            shares = occupancy[flows.state] * flows.probability
            ends = flows.state, flows.next_state, flows.reward, truth.gamma * flows.continues
            columns = (*ends, np.ones(len(shares)), shares)
    stderr = 0.0 if columns else None
    if not columns:
        run = subjects.steps(truth.n_states, derive_seed(truth.seed, "steps"))
        observations, ones = run.observations, np.ones(run.steps)
        ends = run.source, run.source + 1, run.reward, run.discount(truth.gamma)
        columns = (*ends, ones if run.rho is None else run.rho, ones / run.steps)
    stored = {name: column.tolist() for name, column in zip(STEP_COLUMNS, columns, strict=True)}
    return observations, stored | {"stderr": stderr}


class Probes(NamedTuple):
    """The error of the weights w is the root mean square of `rows @ w − values`."""

    rows: Rows
    values: Vector
    l1_norm: float


def probes_of(record: Record, features: Features) -> Probes:
    observations = observations_of(record, features.space)
    if "values" not in record:
        return _bellman_probes(record, features, observations)
    rows = features.encode(observations)
    return Probes(rows, np.array(record["values"]), float(l1_norms(rows).mean()))


def _bellman_probes(record: Record, features: Features, observations: Batch) -> Probes:
    """MSPBE(w) = ‖C^(−½)(Aw − b)‖², with A = E[ρx(x − γ′x′)ᵀ], b = E[ρrx] and C = E[xxᵀ]."""
    d, l1_norm = features.n_features, 0.0
    a, b, c = np.zeros((d, d)), np.zeros(d), np.zeros((d, d))
    for start in range(0, len(record["share"]), BLOCK_ROWS):
        block = (np.array(record[name][start : start + BLOCK_ROWS]) for name in STEP_COLUMNS)
        source, reached, reward, discount, rho, share = block
        rows, next_rows = (features.encode(picked(observations, at)) for at in (source, reached))
        x: Any = public_rows(rows)
        left = (sparse.diags_array(share * rho) @ x).T
        a += left @ (x - sparse.diags_array(discount) @ public_rows(next_rows))
        b += left @ reward
        c += (sparse.diags_array(share) @ x).T @ x
        l1_norm += share @ l1_norms(rows)
    energy, directions = eigh(c, driver="evd")
    kept = energy > NULL_ENERGY * energy[-1]
    if not kept.any():
        raise ValueError("The features are 0 wherever the policy goes. Use other features.")
    # The count turns the mean of the squares into their sum.
    whiten = (directions[:, kept] * np.sqrt(kept.sum() / energy[kept])).T
    probes = sparse.csr_array(whiten @ a) if isinstance(rows, SparseRows) else whiten @ a
    return Probes(as_rows("A", probes), whiten @ b, float(l1_norm))
