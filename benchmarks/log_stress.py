"""`compare` on logs of ten times the usual rows, actions or policies, under caps.

Each is a process of its own. The system is x′ = 0.8x + g(a) + noise with reward x, where g is the
mean of an action's parts, each from −1 to 1. So a policy is worth γE[g]/((1 − γ)(1 − 0.8γ)).
"""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Iterator

import joblib
import numpy as np
from scipy.signal import lfilter

import sketch_pe as spe
from benchmarks.harness import Figure

GAMMA, DECAY, LENGTH, MOST_GB, MOST_SECONDS = 0.9, 0.8, 100, 2, 120
USUAL = {"rows": 50_000, "choices": 4, "parts": 1, "policies": 6, "states": 0}
# No choices means a continuous action. With states, the observation is one of so many levels of x.
CASES = {
    "The usual size": {},
    "500,000 rows": {"rows": 500_000, "policies": 2},
    "60 policies": {"policies": 60},
    "250 actions": {"choices": 250},
    "Actions of 60 numbers": {"choices": 0, "parts": 60},
    "Actions of 30 switches": {"choices": 2, "parts": 30},
    "A table of 700 states and 250 actions": {"rows": 200_000, "choices": 250, "states": 700},
}


class Leaning:
    """Draws each part with a density of 1 + lean·g, and rounds it down to one of the choices."""

    def __init__(self, lean: float, choices: int, parts: int) -> None:
        self._lean, self._choices, self._parts = lean, choices, parts
        self._rng = np.random.default_rng(0)
        self.mean = lean / 3 * (1 - 1 / choices**2 if choices else 1)

    def __call__(self, observation):
        return self.actions([observation])[0]

    def actions(self, observations):
        g, chance = self._rng.uniform(-1, 1, (2, len(observations), self._parts))
        g = np.where(chance < self._lean * g, g, -g)
        return ((g + 1) / 2 * self._choices).astype(int) if self._choices else g


def score(rows: int, choices: int, parts: int, policies: int, states: int) -> dict:
    actions = Leaning(0, choices, parts).actions(range(rows))
    g = ((2 * actions + 1) / choices - 1 if choices else actions).mean(axis=1)
    pushes = g + 0.1 * np.random.default_rng(1).normal(size=rows)
    x = lfilter([0, 1], [1, -DECAY], pushes.reshape(-1, LENGTH)).ravel()
    seen = ((x - x.min()) / np.ptp(x) * (states - 1)).astype(int) if states else x
    leans = np.linspace(0, 1 / np.sqrt(parts), policies)
    scored = {f"{lean:.3f}": Leaning(lean, choices, parts) for lean in leans}
    started = time.process_time()
    log = spe.Log(observations=seen, actions=actions, rewards=x, episodes=np.arange(rows) // LENGTH)
    with joblib.parallel_config(n_jobs=2):
        results = spe.compare(log, scored, gamma=GAMMA, seed=0)
    worth = GAMMA / (1 - GAMMA) / (1 - DECAY * GAMMA)
    truths = {name: worth * each.mean for name, each in scored.items()}
    return {
        "seconds": time.process_time() - started,
        "gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
        "error": max(abs(results[n].value - truths[n]) for n in scored) / max(truths.values()),
        "problems": sum(bool(each.problem) for each in results.values()),
    }


def figures() -> Iterator[Figure]:
    for name, changes in CASES.items():
        command = [sys.executable, "-m", "benchmarks.log_stress", json.dumps(USUAL | changes)]
        found = json.loads(subprocess.check_output(command))
        detail = f"largest error {found['error']:.3f} of the range; {found['problems']} problems"
        yield Figure(f"{name}: CPU", found["seconds"], " s", at_most=MOST_SECONDS, detail=detail)
        yield Figure(f"{name}: memory", found["gb"], " GB", at_most=MOST_GB)


if __name__ == "__main__":
    # Twice the targets, so that a miss is measured and a runaway is stopped.
    resource.setrlimit(resource.RLIMIT_DATA, (2 * MOST_GB * 10**9,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (2 * MOST_SECONDS,) * 2)
    print(json.dumps(score(**json.loads(sys.argv[1]))))
