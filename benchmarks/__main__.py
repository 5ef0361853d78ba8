"""Run the named topics on one BLAS thread: `python -m benchmarks learners oracle`."""

import argparse
import importlib
import sys
from pathlib import Path

import scipy.linalg  # noqa: F401  (SciPy's BLAS must be loaded before it can be limited)
from threadpoolctl import threadpool_limits

TOPICS = sorted(
    path.stem
    for path in Path(__file__).parent.glob("[!_]*.py")
    if "def figures(" in path.read_text(encoding="utf-8")
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("topics", nargs="+", choices=TOPICS)
missed = False
with threadpool_limits(1):
    for topic in parser.parse_args().topics:
        print(f"\n## {topic}\n\n| Work | Measured | Target | Detail |\n|---|---|---|---|")
        for figure in importlib.import_module(f"benchmarks.{topic}").figures():
            print(figure, flush=True)
            missed |= figure.missed
sys.exit(missed)
