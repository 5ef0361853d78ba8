"""Reading a long Parquet table with label columns. Each reading is a process of its own."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import sketch_pe as spe
from benchmarks.harness import Figure

ROWS, LENGTH, GROUP = 10**7, 20, 10**6
LABELS = {
    "region": [f"region {number}" for number in range(40)],
    "plan": ["free", "basic", "family", "business"],
    "offer": ["none", "email", "coupon", "call"],
}
ROLES = {"actions": "offer", "rewards": "margin", "episodes": "customer", "terminations": "left"}
# The observations of each reading, and its other options.
READINGS = {
    "codes": (["region code", "plan code", "spend", "visits"], {"actions": "offer code"}),
    "labels": (["region", "plan", "spend", "visits"], {}),
    "shuffled": (["region", "plan", "spend", "visits"], {"time": "day"}),
}


def write(path: Path, rows: int, *, shuffled: bool) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng, writer = np.random.default_rng(0), None
    order = rng.permutation(rows) if shuffled else np.arange(rows)
    for at in np.array_split(order, max(rows // GROUP, 1)):
        columns = {
            "customer": at // LENGTH,
            "day": np.datetime64("2024", "us") + (at % LENGTH).astype("m8[D]"),
            "left": (at + 1) % LENGTH == 0,
        }
        columns |= {"spend": rng.normal(size=len(at)), "visits": rng.poisson(3, len(at))}
        for name, labels in LABELS.items():
            columns[f"{name} code"] = codes = rng.integers(len(labels), size=len(at))
            columns[name] = pa.array(labels).take(codes)
        table = pa.table(columns | {"margin": rng.normal(size=len(at))})
        writer = writer or pq.ParquetWriter(path, table.schema)
        writer.write_table(table)
    writer.close()


def read(path: str, reading: str) -> dict:
    observations, options = READINGS[reading]
    from_table, began = spe.Log.from_table, time.process_time()
    log = from_table(path, observations=observations, **ROLES | options)
    # Linux counts the memory that a parent held, in ru_maxrss, so the parent must hold little.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return {"cpu": time.process_time() - began, "gb": peak, "steps": log.steps}


def in_a_process(*arguments: object) -> dict:
    command = [sys.executable, "-m", "benchmarks.table_reading", *map(str, arguments)]
    return json.loads(subprocess.check_output(command))


def figures() -> Iterator[Figure]:
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        for reading in READINGS:
            path = Path(folder, f"{reading == 'shuffled'}.parquet")
            if not path.exists():
                in_a_process("write", path, reading)
            found[reading] = in_a_process("read", path, reading)
    for reading in "labels", "shuffled":
        name, detail = f"Peak memory on {ROWS:,} rows, {reading}", f"{found[reading]['cpu']:.1f} s"
        yield Figure(name, found[reading]["gb"], " GB", at_most=1, detail=f"{detail} of CPU")
    ratio = found["labels"]["cpu"] / found["codes"]["cpu"]
    yield Figure("Time with labels, over that with their codes", ratio, "×", at_most=1.5)


if __name__ == "__main__":
    task, path, reading = sys.argv[1:]
    if task == "write":
        write(Path(path), ROWS, shuffled=reading == "shuffled")
    print(json.dumps(read(path, reading) if task == "read" else {}))
