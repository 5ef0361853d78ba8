"""One decision a row, on short logs with many columns, beside boosted trees for each action.

The rule takes action 1 where it pays. The logger's choice leans on a column that moves the reward.
Errors are shares of the rule's gain over the logger. The defaults were chosen partly on these.
"""

import warnings
from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingRegressor

import sketch_pe as spe
from benchmarks.harness import Figure

EFFECTS = {
    "linear": lambda x: x[0],
    "bent": lambda x: 1.5 * (abs(x[0]) - 0.8),
    "product": lambda x: x[0] * x[1],
    "wave": lambda x: 1.5 * np.sin(3 * x[0]),
    "sum of many": lambda x: x.sum(axis=0) / np.sqrt(len(x)),
    "ring": lambda x: np.where(np.hypot(x[0], x[3]) < 1.2, 1.0, -1.0),
    "largest of three": lambda x: 1.5 * (x[:3].max(axis=0) - 0.8),
    "band": lambda x: np.tanh(3 * (1 - abs(x[1] - x[3]))),
}
SIZES, NOISES = ((600, 10), (1500, 50), (4000, 150), (10_000, 20)), (0.3, 1.0)


def by_trees(x, rewards, among):
    trees = HistGradientBoostingRegressor(max_iter=300, early_stopping=True, random_state=0)
    return trees.fit(x[among], rewards[among]).predict(x)


def scored(effect, rows, columns, noise):
    """Our error and the trees', and whether our interval holds."""
    rng = np.random.default_rng([rows, int(10 * noise)])
    x = rng.normal(size=(rows, columns))
    action = (rng.random(rows) < expit(x[:, 2])).astype(int)
    rewards = np.outer([-1, 1], effect(x.T)) + x[:, 2]
    logged, true = rewards[action, np.arange(rows)], rewards.max(axis=0).mean()
    seen = rng.normal(logged, noise)
    log = spe.Log(observations=x, actions=action, rewards=seen, terminations=np.ones(rows, bool))
    result = spe.evaluate(log, lambda row: int(effect(row) > 0), gamma=0.9, seed=0)
    theirs = np.choose(rewards.argmax(axis=0), [by_trees(x, seen, action == a) for a in (0, 1)])
    errors = abs(np.array([result.start_value, theirs.mean()]) - true) / (true - logged.mean())
    return *errors, result.interval[0] <= true <= result.interval[1]


def figures() -> Iterator[Figure]:
    found = []
    for name, effect in EFFECTS.items():
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            own = [scored(effect, *size, noise) for size, noise in product(SIZES, NOISES)]
        found += own
        ours, theirs, held = np.mean(own, axis=0)
        detail = f"trees {theirs:.3f}; {held:.0%} of intervals hold"
        yield Figure(f"{name}: mean error", ours, "", detail=detail)
    ours, theirs, held = np.mean(found, axis=0)
    yield Figure("Mean error, beside the trees'", ours, "", at_most=round(theirs, 3))
    yield Figure("Intervals that hold", 100 * held, "%", at_least=90)
