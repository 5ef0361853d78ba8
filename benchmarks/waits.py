"""All the waits, from the furthest behind its target to the furthest ahead."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import waits_learning, waits_logs
from benchmarks.harness import COMMAND, IMPORTS, Figure, best_times, children_time, process
from benchmarks.sweeps import STUDY


def resumed(runs):
    """The first round does the work, and the later ones find nothing left to do."""
    with tempfile.TemporaryDirectory() as folder:
        study = Path(folder, "study.toml")
        study.write_text(STUDY.format(features="tiles", runs=runs, steps=200))
        sweep = process(COMMAND, "sweep", study, "--out", folder)
        imports, seconds = best_times(process(IMPORTS), sweep, repeats=4, clock=children_time)
    work, detail = (
        f"Resuming a finished sweep of {runs} runs",
        f"{seconds:.2f} against {imports:.2f} s",
    )
    return Figure(work, seconds / imports, "× the imports", None, 3, detail)


def figures() -> Iterator[Figure]:
    found = [*map(resumed, (3, 30)), *waits_learning.figures(), *waits_logs.figures()]
    yield from sorted(found, key=lambda each: -each.gap)
