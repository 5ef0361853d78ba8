"""Every learner's time and memory on the paper's features: a run from new, with one read."""

import subprocess
import sys
import tracemalloc
from functools import partial

from benchmarks.harness import Figure, best_times
from benchmarks.workloads import DOMAINS, domain, encoded, feed, preset, user_arrays
from sketch_pe.agents import AGENTS, make_agent

STEPS = 2000
# A square matrix on more features than this takes half a gigabyte, and seconds to solve.
LARGEST_SQUARE = 4096
SQUARE = ("lstd", "brm")

WHOLE_PROCESS = """
import gymnasium, sketch_pe
env = gymnasium.make("sketch_pe/Acrobot-v0")
for agent in ("td", "lstd-p", "lstd-l", "atd-p", "atd-l", "tlstd", "atd-svd"):
    sketch_pe.evaluate(env, agent=agent, features="rbf", steps=5000, seed=0)
# getrusage would count the parent's memory at the time of the fork.
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


def cost(name, d, arrays):
    def run():
        return feed(make_agent(name, d, seed=0), arrays).weights

    (seconds,) = best_times(run, repeats=1)
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    microseconds = 1e6 * seconds / STEPS
    return f"{microseconds:,.{1 if microseconds < 100 else 0}f} ({peak / 1e6:,.1f})"


def column(name, features):
    env = domain(name)
    encoder = preset(env, features)
    d = encoder.n_features
    measure = partial(cost, d=d, arrays=user_arrays(encoded(env, encoder, STEPS)))
    cells = ["–" if each in SQUARE and d > LARGEST_SQUARE else measure(each) for each in AGENTS]
    return [f"{name} {features}, d = {d:,}", "---", *cells]


def figures():
    kibibytes = int(subprocess.check_output([sys.executable, "-c", WHOLE_PROCESS]))
    yield Figure("Peak memory of a process on Acrobot's RBFs", kibibytes * 1.024e-6, " GB", None, 1)
    columns = [["µs a step (MB)", "---", *AGENTS]]
    for name in DOMAINS:
        known = domain(name).unwrapped.feature_presets
        columns += [column(name, features) for features in ("rbf", "tiles") if features in known]
    print("", *(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True)), sep="\n")
