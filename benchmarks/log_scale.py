"""A long Parquet log, from the file to the answer. Each run is a process of its own.

The system is x′ = 0.9x + 0.1(2u − 1)(1, −1) + noise, with reward −‖x‖² and a random logger.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import joblib
import numpy as np

import sketch_pe as spe
from benchmarks.harness import Figure

ROWS, FEWER_ROWS, LENGTH, GAMMA = 10**7, 10**6, 100, 0.9


class Steering:
    def __call__(self, observation):
        return int(observation[0] < observation[1])

    def actions(self, observations):
        return (observations[:, 0] < observations[:, 1]).astype(int)


def write(path: Path, rows: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq
    from scipy.signal import lfilter

    rng, writer, size = np.random.default_rng(0), None, min(rows, 10**5)
    for first in range(0, rows, size):
        u = rng.integers(2, size=(size // LENGTH, LENGTH))
        pushes = 0.1 * ((2 * u - 1)[..., None] * [1, -1] + rng.normal(size=(*u.shape, 2)))
        x, y = lfilter([0, 1], [1, -0.9], pushes, axis=1).reshape(-1, 2).T
        run = (first + np.arange(size)) // LENGTH
        table = pa.table({"run": run, "x": x, "y": y, "u": u.ravel(), "r": -(x**2) - y**2})
        writer = writer or pq.ParquetWriter(path, table.schema)
        writer.write_table(table)
    writer.close()


def score(path: str, workers: int, features: str | None) -> dict:
    names = {"observations": ["x", "y"], "actions": "u", "rewards": "r", "episodes": "run"}
    options = {"gamma": GAMMA, "features": features, "seed": 0}
    with joblib.parallel_config(n_jobs=workers):
        wall, cpu = time.perf_counter(), time.process_time()
        result = spe.evaluate(spe.Log.from_table(path, **names), Steering(), **options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    times = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
    return times | {"gb": peak, "value": result.start_value}


def run(rows: int, *workers: int, features: str = "") -> list[dict]:
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, "log.parquet"), rows)
        command = [sys.executable, "-m", "benchmarks.log_scale", str(path)]
        return [json.loads(subprocess.check_output([*command, str(n), features])) for n in workers]


def figures() -> Iterator[Figure]:
    one, two = run(FEWER_ROWS, 1, 2)
    detail = f"{one['wall']:.1f} s against {two['wall']:.1f} s, on {FEWER_ROWS:,} rows"
    yield Figure("Speed on two cores", one["wall"] / two["wall"], "×", at_least=1.6, detail=detail)
    (long,) = run(ROWS, 2)
    yield Figure(f"Peak memory on {ROWS:,} rows", long["gb"], " GB", at_most=2)
    growth, detail = long["cpu"] / two["cpu"] * FEWER_ROWS / ROWS, f"{long['cpu']:.0f} s of CPU"
    yield Figure(
        "Time a row, over that on a tenth of them", growth, "×", at_most=1.2, detail=detail
    )


if __name__ == "__main__":
    print(json.dumps(score(sys.argv[1], int(sys.argv[2]), sys.argv[3] or None)))
