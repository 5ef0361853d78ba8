"""The `krylov` topic with a million features, and with ten times the steps. One seed."""

from benchmarks.krylov import ETAS, against_atd
from benchmarks.tuned import grid
from benchmarks.workloads import DOMAINS


def figures():
    settings = grid(lambda_=[0.8, 0.95], eta=[ETAS[0] / 4, *ETAS])
    for d, steps in [(2**20, 50_000), (32_768, 500_000), (2**20, 500_000)]:
        for name in DOMAINS[:2]:
            yield from against_atd(name, d, steps, [10], settings)
