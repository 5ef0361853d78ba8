"""Rollouts of a built-in env and policy, compiled, on all cores, and remembered on disk."""

import hashlib
import inspect
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event

import joblib
import numba
import numpy as np

from sketch_pe.arrays import Matrix
from sketch_pe.envs.simulation import Model, rollout_kernel
from sketch_pe.files import atomic_write, cache_folder
from sketch_pe.jit import PACKAGE
from sketch_pe.oracle.truth import Tally, Terms, mean_and_stderr
from sketch_pe.seeds import generator

# A kernel returns after about this many steps, so that Ctrl-C is heard.
PAUSE_AFTER = 2**18
# Less work than this is quicker to redo than it is worth a file.
WORTH_CACHING = 10**6


def roll_out(
    model: Model, action_size: int, states: Matrix, n_rollouts: int, terms: Terms
) -> Tally:
    """Each state has its own random stream, so the number of threads changes nothing."""
    kernel, stop = rollout_kernel(), Event()

    def from_state(index: int) -> tuple[float, ...]:
        rng, returns = generator(terms.seed, "rollouts", index), np.zeros(n_rollouts)
        setting = (rng, states[index], np.empty(action_size), terms.gamma, terms.horizon)
        done, steps, cut, largest = 0, 0, 0, 0.0
        while done < n_rollouts and not stop.is_set():
            more, taken, hit, reward = kernel(*model, *setting, PAUSE_AFTER, returns[done:])
            done, steps, cut, largest = done + more, steps + taken, cut + hit, max(largest, reward)
            if cut and terms.must_end:
                raise terms.never_ended()
        if not np.isfinite(returns).all():
            raise ValueError(f"Returns from {states[index]} overflow. Is the policy unstable?")
        return *mean_and_stderr(returns), steps, cut, largest

    rows = []
    pool = ThreadPoolExecutor(joblib.cpu_count())
    try:
        for row in pool.map(from_state, range(len(states))):
            rows.append(row)
            terms.report(len(rows) * n_rollouts, len(states) * n_rollouts)
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
    values, stderr, steps, cut, largest = np.array(rows).T.copy()
    return Tally(values, stderr, n_rollouts, int(steps.sum()), int(cut.sum()), float(largest.max()))


def cached_roll_out(
    model: Model, action_size: int, states: Matrix, n_rollouts: int, terms: Terms
) -> Tally:
    """Processes that race each write the same whole file, so there is no lock."""
    folder, key = cache_folder("truth"), _key(model, states, n_rollouts, terms)
    if folder is None or key is None:
        return roll_out(model, action_size, states, n_rollouts, terms)
    path = folder / f"{key}.npz"
    tally = _read(path, key)
    if tally is None:
        tally = roll_out(model, action_size, states, n_rollouts, terms)
        if tally.steps >= WORTH_CACHING:
            with suppress(OSError), atomic_write(path) as file:
                np.savez(file, key=key, **tally._asdict())
    return tally


def _key(model: Model, states: Matrix, n_rollouts: int, terms: Terms) -> str | None:
    """A hash of all that the result depends on, code included. None for a user's own env."""
    kernels = (model.advance.py_func, model.behave.py_func)
    if any(Path(inspect.getfile(each)).parent != PACKAGE / "envs" for each in kernels):
        return None
    sources = [*sorted(PACKAGE.glob("envs/*.py")), Path(__file__), PACKAGE / "oracle/truth.py"]
    digest = hashlib.sha256()
    for path in *sources, PACKAGE / "seeds.py", PACKAGE / "jit.py":
        digest.update(path.read_bytes())
    arrays = (model.parameters, model.policy_parameters, states)
    for array in arrays:
        digest.update(array.tobytes())
    facts = (
        [each.__qualname__ for each in kernels],
        [array.shape for array in arrays],
        (model.epsilon, model.n_actions, n_rollouts),
        (terms.gamma, terms.horizon, terms.must_end, terms.seed),
        (np.__version__, numba.__version__),
    )
    digest.update(repr(facts).encode())
    return digest.hexdigest()[:32]


def _read(path: Path, key: str) -> Tally | None:
    # Damage shows as any of a dozen errors from zipfile and NumPy, and all mean "compute it".
    with suppress(Exception), zipfile.ZipFile(path) as archive:
        if archive.testzip() is None:
            with np.load(path) as saved:
                values, stderr, *numbers = (saved[name] for name in Tally._fields)
                if saved["key"] == key:
                    return Tally(values, stderr, *(number.item() for number in numbers))
    return None
