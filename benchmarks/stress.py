"""Ten times the usual size on each axis, against the growth of the job itself."""

import subprocess
import sys
import time
import tracemalloc
from functools import partial

import gymnasium as gym
import numpy as np

import sketch_pe as spe
from benchmarks.harness import Figure, best_times
from benchmarks.workloads import domain

# Room for caches, which hold more of a small job.
SLACK = 1.2


def peak(job):
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def growth(axis, usual, larger, work=10):
    seconds, peaks = best_times(usual, larger, repeats=2), [peak(usual), peak(larger)]
    detail = f"{seconds[1]:.2f} against {seconds[0]:.2f} s"
    yield Figure(f"{axis}: time", seconds[1] / seconds[0], "×", None, SLACK * work, detail)
    detail = f"{peaks[1] / 1e6:.0f} against {peaks[0] / 1e6:.0f} MB"
    yield Figure(f"{axis}: memory", peaks[1] / peaks[0], "×", None, SLACK * 10, detail)


def in_vector_env(n):
    envs = gym.make_vec("sketch_pe/PuddleWorld-v0", n, vectorization_mode="sync")
    return partial(spe.evaluate, envs, agent="atd-l", features="tiles", steps=500 * n, seed=0)


def import_seconds(module):
    command = [sys.executable, "-c", f"import {module}"]
    return partial(subprocess.run, command, check=True)


def figures():
    ours, theirs = best_times(
        import_seconds("sketch_pe"), import_seconds("gymnasium"), clock=time.perf_counter
    )
    yield Figure("import sketch_pe over import gymnasium", ours / theirs, "×", at_most=2)

    env = domain("MountainCar")
    run = partial(spe.evaluate, env, agent="atd-l", steps=10_000, seed=0)
    on_tiles = partial(run, features="tiles")
    yield from growth(
        "10⁶ steps over 10⁵", partial(on_tiles, steps=10**5), partial(on_tiles, steps=10**6)
    )
    grids = (spe.RBF(env.observation_space, centres=(32, n)) for n in (32, 320))
    yield from growth("10,240 RBFs over 1,024", *(partial(run, features=each) for each in grids))
    # A dense step is 6dk + 8k² flops.
    work = (6 * 1024 * 500 + 8 * 500**2) / (6 * 1024 * 50 + 8 * 50**2)
    sizes = (partial(run, agent="atd-l", agent_kwargs={"k": k}) for k in (50, 500))
    yield from growth("k = 500 over 50, RBFs", *sizes, work=work)
    yield from growth("80 sub-environments over 8", in_vector_env(8), in_vector_env(80))

    truth = spe.true_values(env, seed=0)
    errors = [truth.rmse(on_tiles(steps=steps)) for steps in (10**5, 10**7)]
    detail = f"{errors[0]:.1f} after 10⁵; the values' spread is {np.std(truth.values):.1f}"
    yield Figure("ATD-L's RMSE after 10⁷ steps, tiles", errors[1], "", at_most=15, detail=detail)
