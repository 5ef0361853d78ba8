"""A check of each part of a panel, and a short run of the user's own, before any work.

The run shows what their code does, which may have changed though the code has not: it may read a
file, a database or an environment variable. Steps are taken only where they are needed, so that a
finished study of built-in parts loads no kernel.
"""

import sys
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy import sparse

from sketch_pe.agents import as_learner
from sketch_pe.core import checks
from sketch_pe.core.experience import Experience
from sketch_pe.core.rows import Rows, public_rows
from sketch_pe.core.seeds import seeded
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.request import AUTO
from sketch_pe.experiments.studies import inputs
from sketch_pe.experiments.studies.feature_maps import build_features, l1_norms
from sketch_pe.experiments.studies.fingerprint import Fingerprint
from sketch_pe.experiments.studies.grids import BLOW_UPS, check_grid, make_learner
from sketch_pe.experiments.studies.own import Own
from sketch_pe.experiments.studies.study import Grid, Observed, Setup, Truth
from sketch_pe.experiments.studies.subjects import open_env, opened, subjects_in
from sketch_pe.experiments.studies.values import within
from sketch_pe.features.base import Features

# Not a share of the study's steps, so that studies of any length can share true values.
OBSERVED_STEPS = 100
# With fewer steps than this for each feature, the projection removes none of their noise.
STEPS_A_FEATURE = 10


def preflight(
    setup: Setup, grids: dict[str, Grid], files: inputs.Files
) -> tuple[Setup, dict[str, Grid]]:
    """Both, with what was observed of their own code. `files` were read to make env and policy."""
    truth, observed = setup.truth, None
    if truth.own_parts:
        truth = replace(truth, observed=_observed(partial(_trajectories, truth), files))
    if isinstance(truth.env, Own):
        _require_one_problem(truth)
    steps = cache(partial(_steps, truth))

    def built() -> Features:
        with closing(open_env(truth.env)) as env, seeded(0):
            return build_features(setup.features, env, 0, lambda: steps().origins())

    def rows() -> Rows:
        with seeded(0):
            return built().encode(steps().observations)

    if truth.behaviour:
        steps()  # Its actions must have probabilities.
    with within("Features"):
        if isinstance(setup.features["kind"], Own):
            observed = _observed(lambda: [public_rows(rows())])
        features = built()
    _check_sizes(setup, features)
    checked = dict(grids)
    for label, grid in grids.items():
        with within(f"Agent {label!r}"):
            if grid.agent == AUTO and truth.score != "rmse":
                raise ValueError('It chooses its own features, so use score = "rmse".')
            if grid.agent == AUTO and truth.behaviour is not None:
                raise ValueError("It is tuned by the policy's own returns, so name a learner.")
            with inputs.files_read() as read:
                check_grid(grid, features.n_features, setup.checkpoints)
            if isinstance(grid.agent, Own):
                learn = partial(_predictions, grid, steps(), rows(), truth.gamma)
                checked[label] = replace(grid, observed=_observed(learn, read))
    return replace(setup, truth=truth, observed=observed), checked


def _observed(run: Callable[[], list[object]], files: inputs.Files | None = None) -> Observed:
    """It is run twice, since outputs that do not repeat can tell nothing of a change."""
    modules, hashes = set(sys.modules), set()
    with inputs.files_read() as read:
        for _ in range(2):
            with seeded(0), np.errstate(all="ignore"):
                hashes.add(_digest(run()))
    read |= (files or {}) | inputs.note_imports(modules)
    return Observed(hashes.pop() if len(hashes) == 1 else None, read)


def _require_one_problem(truth: Truth) -> None:
    """Each run makes its own env, and all are scored by the true values of yet another."""

    def played(env: Env) -> str:
        with subjects_in(env, truth, 0) as subjects, np.errstate(all="ignore"):
            return _digest(_columns(subjects.steps(OBSERVED_STEPS, 0)))

    with opened(truth, 0) as one:
        first, again = played(one.env), played(one.env)
    with opened(truth, 1) as other:
        # An env that does not repeat itself shows nothing by differing from another.
        if first == again != played(other.env):
            raise ValueError(
                f"{truth.env} is a different problem each time that it is made, so no true values "
                "hold for all the runs. Fix its layout or seed in env_kwargs, or give a made env."
            )


def _digest(outputs: list[object]) -> str:
    return Fingerprint([_rounded(each) for each in outputs]).digest


def _rounded(output: object) -> object:
    """The last digits depend on the processor, and on how many threads BLAS has."""
    if isinstance(output, sparse.csr_array):
        return output.indptr.tolist(), output.indices.tolist(), _rounded(output.data)
    if isinstance(output, np.ndarray) and not output.dtype.hasobject:
        return (output.astype(np.float32) if output.dtype.kind == "f" else output).tobytes()
    return output


def _steps(truth: Truth) -> Experience:
    with opened(truth, 0) as subjects:
        return subjects.steps(OBSERVED_STEPS, 0)


def _trajectories(truth: Truth) -> list[object]:
    """The steps that are learned from, and those that true values are made of."""
    runs = map(_steps, dict.fromkeys([truth, replace(truth, behaviour=None)]))
    return [each for run in runs for each in _columns(run)]


def _columns(run: Experience) -> list[object]:
    return [run.observations, run.reward, run.terminated, run.rho]


def _predictions(grid: Grid, steps: Experience, rows: Rows, gamma: float) -> list[object]:
    """Those of the first setting that stays finite."""
    l1_norm = float(l1_norms(rows).mean()) or 1.0
    for setting in grid.covering_settings():
        agent = make_learner(grid.agent, rows.shape[1], 0, grid.scaled(setting, l1_norm))
        with suppress(*BLOW_UPS):
            learner = as_learner(agent)
            learner.learn(steps.indexed(rows, gamma).between(0, steps.steps))
            return [learner.predict_rows(rows)]
    return []


def _check_sizes(setup: Setup, features: Features) -> None:
    d, n_states, is_bellman = (
        features.n_features,
        setup.truth.n_states or 0,
        setup.truth.score == "rmspbe",
    )
    n_bytes = (setup.steps + n_states) * (8.0 * features.row_entries + 100)
    checks.require_memory(
        n_bytes + (48.0 * d * d if is_bellman else 0),
        f"A run of {setup.steps:,} steps on {d:,} features",
        "Lower steps or n_states, or use fewer features.",
    )
    if is_bellman and n_states < STEPS_A_FEATURE * d:
        raise ValueError(
            f"The projected Bellman error on {d:,} features cannot be told from {n_states:,} "
            f"steps. Raise n_states to {STEPS_A_FEATURE * d:,} or more."
        )
