"""The work itself. A job takes all its input as arguments, so it can run on any machine."""

import functools
import time
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from typing import Any, cast

import numpy as np
import scipy.linalg  # noqa: F401  (SciPy's BLAS must be loaded before it can be limited)
from threadpoolctl import ThreadpoolController

from sketch_pe.agents import as_learner
from sketch_pe.agents.base import Agent
from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.experience import IndexedChunk
from sketch_pe.core.seeds import derive_seed, seeded
from sketch_pe.core.transitions import Chunk
from sketch_pe.evaluation.curve import pauses
from sketch_pe.evaluation.request import AUTO
from sketch_pe.evaluation.run import evaluate
from sketch_pe.evaluation.trainer import WARM_UP_STEPS
from sketch_pe.experiments.studies.feature_maps import build_features
from sketch_pe.experiments.studies.grids import BLOW_UPS, make_learner
from sketch_pe.experiments.studies.inputs import files_read
from sketch_pe.experiments.studies.own import Own
from sketch_pe.experiments.studies.study import Grid, Setting, Setup, Task
from sketch_pe.experiments.studies.subjects import opened
from sketch_pe.experiments.work.shared_run import SharedRun
from sketch_pe.experiments.work.store import Record, as_json, stamped
from sketch_pe.experiments.work.truths import observations_of, probes_of

# The clock times this many samples, after as many untimed, by when a low-rank learner is full.
CLOCK_SAMPLES = 300
CLOCK_SECONDS = 5.0
# Small tasks travel together, to encode their run once. Large ones go alone, to spread evenly.
SETTINGS_PER_JOB = 50
# A run has diverged once its error is this many times the largest that is to be expected.
BLOWN_UP = 1000

_thread_pools = functools.cache(ThreadpoolController)


def one_thread() -> AbstractContextManager[object]:
    """The order of a sum, and so its last digits, can depend on how many threads BLAS has."""
    return cast(AbstractContextManager[object], _thread_pools().limit(limits=1))


def run_tasks(tasks: list[Task], truth: Record) -> list[tuple[Task, Record]]:
    """Do some tasks of one run. Each is charged an equal part of the time to encode that run."""
    finished = []
    with one_thread():
        start = time.thread_time()
        with files_read() as shared:
            run = EncodedRun(tasks[0].setup, tasks[0].seed, truth)
        share = (time.thread_time() - start) / len(tasks)
        for task in tasks:
            start = time.thread_time()
            with files_read() as files:
                if task.measure == "clock":
                    record: Record = {"seconds_per_sample": run.seconds_per_sample(task.grid)}
                else:
                    record = {"rmse": as_json(run.errors(task.grid)), "l1_norm": run.l1_norm}
            # The earliest hash of a file wins, so that a change during the sweep shows next time.
            files |= shared | truth.get("files", {}) | task.files
            seconds = share + time.thread_time() - start
            finished.append((task, stamped(record, seconds, files if task.observed else {})))
    return finished


class EncodedRun:
    """One trajectory and the scored states, as features, for every learner of the run.

    The seeds are derived as `evaluate` derives them, so that it can repeat any run.
    """

    def __init__(self, setup: Setup, seed: int, truth: Record) -> None:
        self._setup, self._run_seed, self._truth = setup, seed, truth
        with opened(setup.truth, seed) as subjects:
            experience = subjects.steps(setup.steps, seed)
            sample = functools.partial(experience.origins, slice(WARM_UP_STEPS))
            self._features = build_features(setup.features, subjects.env, seed, sample)
            rows = self._features.encode(experience.observations)
            self._probes, self._values, l1_norm = probes_of(truth, self._features)
        self._steps = experience.indexed(rows, setup.truth.gamma)
        self._seed, self._checkpoints = derive_seed(seed, "agent"), setup.scored_steps
        self._shared = SharedRun(self._steps, self._probes, self._checkpoints, self._seed)
        self.l1_norm = l1_norm or 1.0

    def thin(self) -> None:
        """Keep one checkpoint's worth of steps, from all over the run, to time a grid on."""
        kept: list[Any] = [column[:: len(self._checkpoints)].copy() for column in self._steps[1:]]
        self._steps = IndexedChunk(self._steps.rows, *kept)
        self._checkpoints = [len(self._steps.reward)]
        self._shared = SharedRun(self._steps, self._probes, self._checkpoints, self._seed)

    def errors(self, grid: Grid) -> Matrix:
        """The error of each setting at each checkpoint, not finite from where it diverged."""
        settings = [grid.scaled(setting, self.l1_norm) for setting in grid.settings()]
        errors = np.full((len(settings), len(self._checkpoints)), np.nan)
        with np.errstate(over="ignore", invalid="ignore"):
            for index, predictions in self._predictions(grid, settings):
                errors[index] = self._rmse(predictions)
            # Errors as large as the true values, a reward or the initial error are to be expected.
            limit = BLOWN_UP * max(self._rmse(0.0)[0], np.abs(self._steps.reward).max())
            for index in np.flatnonzero((errors > limit).any(axis=1)).tolist():
                own_limit = max(limit, BLOWN_UP * self._initial_error(grid, settings[index]))
                errors[index, np.logical_or.accumulate(errors[index] > own_limit)] = np.nan
        return errors

    def _rmse(self, predictions: Matrix | float) -> Vector:
        misses = np.atleast_2d(predictions - self._values)
        return np.asarray(np.sqrt(np.einsum("ij,ij->i", misses, misses) / len(self._values)))

    def _initial_error(self, grid: Grid, setting: Setting) -> float:
        if isinstance(grid.agent, Own) or "initial_weights" in setting:
            # A user's learner need not be able to predict before its first update.
            with suppress(Exception), seeded(self._seed):
                untaught = as_learner(self._agent(grid, setting))
                return float(self._rmse(untaught.predict_rows(self._probes))[0])
        return 0.0

    def _predictions(self, grid: Grid, settings: list[Setting]) -> Iterator[tuple[int, Matrix]]:
        if isinstance(grid.agent, str) and grid.agent != AUTO:
            yield from self._shared.predictions(grid.agent, settings)
            return
        follow = self._tuned if grid.agent == AUTO else self._alone
        for index, setting in enumerate(settings):
            found = np.full((len(self._checkpoints), len(self._values)), np.nan)
            with suppress(*BLOW_UPS), seeded(self._seed):
                for position, values in enumerate(follow(grid, setting)):
                    found[position] = values
            yield index, found

    def _agent(self, grid: Grid, setting: Setting) -> Agent:
        return make_learner(grid.agent, self._features.n_features, self._seed, setting)

    def _alone(self, grid: Grid, setting: Setting) -> Iterator[Vector]:
        """The user's own learner, which gets the steps in the blocks that `evaluate` gives."""
        learner, size = as_learner(self._agent(grid, setting)), self._features.block_rows
        for _ in pauses([self._steps], self._checkpoints, learner.learn, size):
            yield learner.predict_rows(self._probes)

    def _tuned(self, grid: Grid, setting: Setting) -> Iterator[Vector]:
        """What is chosen depends on how many steps there are, so each checkpoint starts afresh."""
        setup, seed = self._setup, self._run_seed
        given = self._features if (grid.defaults or {})["features"] == "given" else None
        options: dict[str, Any] = {"agent": AUTO, "agent_kwargs": setting, "features": given}
        options |= {"gamma": setup.truth.gamma, "seed": seed}
        observations = observations_of(self._truth, self._features.space)
        for steps in self._checkpoints:
            # Its problems are beside the point where the true error is known.
            quiet = warnings.catch_warnings(action="ignore", category=RuntimeWarning)
            with opened(setup.truth, seed) as (env, policy, behaviour), quiet:
                estimate = evaluate(env, policy, behaviour=behaviour, steps=steps, **options)
            yield estimate.predict(observations)

    def seconds_per_sample(self, grid: Grid) -> float | None:
        """The CPU time to learn from one sample and have the weights; None if they diverge."""
        if grid.agent == AUTO:
            return None  # It does not learn a sample at a time.
        setting = grid.scaled(grid.settings()[0], self.l1_norm)
        agent = self._agent(grid, setting)
        learner = as_learner(agent)
        times: list[float] = []

        def learn(sample: Chunk) -> None:
            start = time.thread_time()
            learner.learn(sample)
            _ = agent.weights
            times.append(time.thread_time() - start)

        samples = range(1, min(2 * CLOCK_SAMPLES, self._steps.steps) + 1)
        try:
            for _ in pauses([self._steps], samples, learn):
                if sum(times[1:]) > 2 * CLOCK_SECONDS:  # the first may have compiled
                    break
        except BLOW_UPS:
            return None
        return float(np.mean(times[len(times) // 2 :]))
