"""The work itself. A job takes all its input as arguments, so it can run on any machine."""

import functools
import time
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  (SciPy's BLAS must be loaded before it can be limited)
from threadpoolctl import ThreadpoolController

from sketch_pe.agents import make_agent
from sketch_pe.core.arrays import Matrix
from sketch_pe.core.checks import DivergenceError
from sketch_pe.core.experience import IndexedChunk
from sketch_pe.core.rows import Rows, SparseRows
from sketch_pe.core.seeds import derive_seed
from sketch_pe.core.spaces import as_batch
from sketch_pe.core.transitions import Chunk
from sketch_pe.envs import make_env
from sketch_pe.evaluation.curve import pauses
from sketch_pe.experiments.studies.study import Grid, Problem, Task, Truth
from sketch_pe.experiments.work.shared_run import SharedRun
from sketch_pe.experiments.work.store import Record, as_json, versions
from sketch_pe.features import make_features
from sketch_pe.oracle.routing import true_values
from sketch_pe.sources.collect import collect

# The clock times this many samples, after as many untimed, by when a low-rank learner is full.
CLOCK_SAMPLES = 300
CLOCK_SECONDS = 5.0
# Small tasks travel together, to encode their run once. Large ones go alone, to spread evenly.
SETTINGS_PER_JOB = 50

_thread_pools = functools.cache(ThreadpoolController)


def one_thread() -> Any:
    """The order of a sum, and so its last digits, can depend on how many threads BLAS has."""
    return _thread_pools().limit(limits=1)


def compute_truth(truth: Truth) -> list[tuple[Truth, Record]]:
    start = time.process_time()  # of every thread, as rollouts use several
    with make_env(truth.env) as env:
        found = true_values(
            env,
            gamma=truth.gamma,
            n_states=truth.n_states,
            n_rollouts=truth.n_rollouts,
            horizon=truth.horizon,
            seed=truth.seed,
        )
    record = {
        "observations": np.asarray(found.observations).tolist(),
        "values": found.values.tolist(),
        # With one rollout there is no standard error.
        "stderr": as_json(np.sqrt(np.mean(found.stderr[None] ** 2, axis=1, keepdims=True)))[0][0],
        "cpu_seconds": time.process_time() - start,
        "versions": versions(),
    }
    return [(truth, record)]


def run_tasks(tasks: list[Task], truth: Record) -> list[tuple[Task, Record]]:
    """Do some tasks of one run. Each is charged an equal part of the time to encode that run."""
    finished = []
    with one_thread():
        start = time.thread_time()
        run = EncodedRun(tasks[0].problem, tasks[0].seed, truth)
        share = (time.thread_time() - start) / len(tasks)
        for task in tasks:
            start = time.thread_time()
            if task.measure == "clock":
                record: Record = {"seconds_per_sample": run.seconds_per_sample(task.grid)}
            else:
                record = {"rmse": as_json(run.errors(task.grid)), "l1_norm": run.l1_norm}
            seconds = share + time.thread_time() - start
            finished.append((task, record | {"cpu_seconds": seconds, "versions": versions()}))
    return finished


class EncodedRun:
    """One trajectory and the scored states, as features, for every learner of the run.

    The seeds are derived as `evaluate` derives them, so that it can repeat any run.
    """

    def __init__(self, problem: Problem, seed: int, truth: Record) -> None:
        with make_env(problem.truth.env) as env:
            (experience,) = collect(env, steps=problem.steps, seed=seed, chunk_steps=problem.steps)
        space = env.observation_space
        options: dict[str, Any] = {"seed": derive_seed(seed, "features"), **problem.features}
        features = make_features(space=space, **options)
        rows = features._encode(experience.observations)
        self._steps = experience.indexed(rows, problem.truth.gamma)
        self._probes = features._encode(as_batch(space, truth["observations"]))
        self._values, self._seed = np.array(truth["values"]), derive_seed(seed, "agent")
        self._checkpoints = problem.scored_steps
        self._shared = SharedRun(self._steps, self._probes, self._checkpoints, self._seed)
        self.l1_norm = _mean_l1_norm(self._probes) or 1.0

    def thin(self) -> None:
        """Keep one checkpoint's worth of steps, from all over the run, to time a grid on."""
        kept: list[Any] = [column[:: len(self._checkpoints)].copy() for column in self._steps[1:]]
        self._steps = IndexedChunk(self._steps.rows, *kept)
        self._checkpoints = [len(self._steps.reward)]
        self._shared = SharedRun(self._steps, self._probes, self._checkpoints, self._seed)

    def errors(self, grid: Grid) -> Matrix:
        """The RMSE of each setting at each checkpoint, not finite from where it diverged."""
        settings = [grid.scaled(setting, self.l1_norm) for setting in grid.settings()]
        errors = np.full((len(settings), len(self._checkpoints)), np.nan)
        for index, predictions in self._shared.predictions(grid.agent, settings):
            with np.errstate(over="ignore", invalid="ignore"):
                misses = predictions - self._values
                errors[index] = np.sqrt(np.einsum("ij,ij->i", misses, misses) / len(self._values))
        return errors

    def seconds_per_sample(self, grid: Grid) -> float | None:
        """The CPU time to learn from one sample and have the weights; None if they diverge."""
        setting = grid.scaled(grid.settings()[0], self.l1_norm)
        learner = make_agent(grid.agent, self._probes.shape[1], seed=self._seed, **setting)
        times: list[float] = []

        def learn(sample: Chunk) -> None:
            start = time.thread_time()
            learner._learn(sample)
            _ = learner.weights
            times.append(time.thread_time() - start)

        samples = range(1, min(2 * CLOCK_SAMPLES, self._steps.steps) + 1)
        try:
            for _ in pauses([self._steps], samples, learn):
                if sum(times[1:]) > 2 * CLOCK_SECONDS:  # the first may have compiled
                    break
        except DivergenceError:
            return None
        return float(np.mean(times[len(times) // 2 :]))


def _mean_l1_norm(rows: Rows) -> float:
    if isinstance(rows, SparseRows):
        return float(np.abs(rows.tocsr().data).sum() / len(rows))
    return float(sum(np.abs(row).sum() for row in rows) / len(rows))  # with no copy of them all
