"""Rollouts of a built-in env and policy, compiled, on all cores, and remembered on disk."""

import hashlib
import inspect
import math
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import NamedTuple

import numba
import numpy as np

from sketch_pe.core.arrays import Indices, Matrix
from sketch_pe.core.files import atomic_write, cache_folder
from sketch_pe.core.numerics.jit import PACKAGE, code_digest
from sketch_pe.core.seeds import generator
from sketch_pe.envs.simulation import Model, roll
from sketch_pe.oracle.rollouts import RolloutSettings, RolloutSummary

# A kernel returns after about this many steps, so that Ctrl-C is heard.
PAUSE_AFTER = 2**18
# A call costs as much as 10,000 steps, so states go in blocks, but enough to keep every core busy.
FEWEST_BLOCKS, BLOCK_ROLLOUTS = 64, 2**15
# Fewer rollouts than this take less time than finding out how many cores there are.
FEW_ROLLOUTS = 2000
# Less work than this is quicker to redo than it is worth a file.
WORTH_CACHING = 10**6


class CompiledJob(NamedTuple):
    """Rollouts from each of `states`. They end after `steps_left` from each, if that is given."""

    model: Model
    action_size: int
    states: Matrix
    steps_left: Indices | None
    n_rollouts: int


def roll_out(job: CompiledJob, settings: RolloutSettings) -> RolloutSummary:
    """Each block of states has its own random stream, so the number of threads changes nothing."""
    model, action_size, states, steps_left, n_rollouts = job
    kernel, stop = model.running(roll), Event()
    block = max(1, min(len(states) // FEWEST_BLOCKS, BLOCK_ROLLOUTS // n_rollouts))
    # The kernel takes one horizon for a whole block.
    block = block if steps_left is None else 1

    def from_block(first: int) -> RolloutSummary:
        origins, rng = states[first : first + block], generator(settings.seed, "rollouts", first)
        returns = np.zeros((len(origins), n_rollouts))
        left = math.inf if steps_left is None else steps_left[first]
        horizon, is_cut = int(min(left, settings.horizon)), left > settings.horizon
        fixed = (rng, origins, np.empty(action_size), float(settings.gamma), horizon)
        done, steps, cut, largest = 0, 0, 0, 0.0
        while done < returns.size and not stop.is_set():
            done, taken, hit, reward = kernel(*fixed, PAUSE_AFTER, returns, done)
            steps, cut, largest = steps + taken, cut + hit * bool(is_cut), max(largest, reward)
            if cut and settings.must_end:
                raise settings.never_ended()
        if not np.isfinite(returns).all():
            raise ValueError("The returns overflow, so the policy is unstable and has no value.")
        return RolloutSummary.of(returns, steps, cut, largest)

    parts, pool = [], ThreadPoolExecutor(_threads_for(len(states) * n_rollouts))
    try:
        for part in pool.map(from_block, range(0, len(states), block)):
            parts.append(part)
            settings.report(len(part.values) / len(states))
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
    values, stderr, _, steps, cut, largest, *_ = zip(*parts, strict=True)
    return RolloutSummary(
        np.hstack(values), np.hstack(stderr), n_rollouts, sum(steps), sum(cut), max(largest)
    )


def _threads_for(n_rollouts: int) -> int:
    if n_rollouts < FEW_ROLLOUTS:
        return 1
    import joblib

    return int(joblib.cpu_count())


def cached_roll_out(job: CompiledJob, settings: RolloutSettings) -> RolloutSummary:
    """Processes that race each write the same whole file, so there is no lock."""
    folder, key = cache_folder("truth"), _key(job, settings)
    if folder is None or key is None:
        return roll_out(job, settings)
    path = folder / f"{key}.npz"
    summary = _read(path, key)
    if summary is None:
        summary = roll_out(job, settings)
        if summary.steps >= WORTH_CACHING:
            with suppress(OSError), atomic_write(path) as file:
                np.savez(file, key=key, **summary._asdict())
    return summary


def _key(job: CompiledJob, settings: RolloutSettings) -> str | None:
    """A hash of all that the result depends on, code included. None for a user's own env."""
    model, _, states, steps_left, n_rollouts = job
    kernels = (model.advance.py_func, model.behave.py_func)
    sources = [Path(inspect.getfile(each)) for each in kernels]
    if any(path.parent != PACKAGE / "envs" for path in sources):
        return None
    digest = hashlib.sha256("".join(map(code_digest, [*sources, Path(__file__)])).encode())
    arrays = [model.parameters, model.policy_parameters, states]
    arrays += [] if steps_left is None else [steps_left.astype(np.float64)]
    for array in arrays:
        digest.update(array.tobytes())
    facts = (
        [each.__qualname__ for each in kernels],
        [array.shape for array in arrays],
        (model.epsilon, model.n_actions, n_rollouts),
        (settings.gamma, settings.horizon, settings.must_end, settings.seed),
        (np.__version__, numba.__version__),
    )
    digest.update(repr(facts).encode())
    return digest.hexdigest()[:32]


def _read(path: Path, key: str) -> RolloutSummary | None:
    # Damage shows as any of a dozen errors from zipfile and NumPy, and all mean "compute it".
    with suppress(Exception), zipfile.ZipFile(path) as archive:
        if archive.testzip() is None:
            with np.load(path) as saved:
                values, stderr, *numbers = (saved[name] for name in RolloutSummary._fields)
                if saved["key"] == key:
                    return RolloutSummary(values, stderr, *(number.item() for number in numbers))
    return None
