"""Whether the memory of `evaluate` and `SketchedEvaluator`, with ATD-L, grows with the steps."""

import tracemalloc
from collections.abc import Iterator

import gymnasium as gym

import sketch_pe as spe
from benchmarks.harness import Figure
from benchmarks.wrapper import SMALL, drive, evaluator, good_actions


def peak_bytes(job) -> int:
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def figures() -> Iterator[Figure]:
    def evaluate(steps: int) -> int:
        env = gym.make("sketch_pe/MountainCar-v0")
        return peak_bytes(
            lambda: spe.evaluate(env, steps=steps, agent="atd-l", features="tiles", seed=0)
        )

    def wrap(steps: int) -> int:
        actions = good_actions(1000) * (steps // 1000)
        return peak_bytes(lambda: drive(evaluator(SMALL), actions))

    for work, peak in (("`evaluate`", evaluate), ("`SketchedEvaluator`", wrap)):
        _, short, long = peak(1000), peak(10**5), peak(10**6)
        detail = f"{long / 2**20:.2f} MiB against {short / 2**20:.2f}"
        work = f"Peak memory of {work}, 10⁶ steps"
        yield Figure(work, long / short, "× that of 10⁵", at_most=1.05, detail=detail)
