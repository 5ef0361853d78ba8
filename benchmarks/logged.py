"""Accuracy from another policy's data, on Puddle World and FrozenLake."""

import os
import tempfile
from collections.abc import Iterator

import gymnasium as gym
import numpy as np

import sketch_pe as spe
from benchmarks.harness import Figure
from benchmarks.trained import trained
from sketch_pe import sb3
from tests.support.lake import GAMMA, STATES, exact_values, lake, nearly_best

SEEDS, PUDDLE_STEPS = range(5), 100_000
LEARNERS = [
    ("atd-l", "rbf"),
    ("lstd-l", "rbf"),
    ("lstd", "tiles"),
    ("atd-l", "tiles"),
    ("tdc", "tiles"),
]
PLACES = np.float32([[0.1, 0.1], [0.2, 0.5], [0.4, 0.6], [0.7, 0.3], [0.8, 0.8]])


def figures() -> Iterator[Figure]:
    yield from puddle_world()
    yield from frozen_lake()


def puddle_world() -> Iterator[Figure]:
    env, (model, normaliser) = gym.make("PuddleWorld-v0"), trained("PuddleWorld-v0")
    target, behaviour = sb3.policy(model, vec_normalize=normaliser), spe.behaviour_policy(env)
    own = spe.true_values(env, gamma=model.gamma, n_states=200, n_rollouts=200, seed=0)
    oracle = {"gamma": model.gamma, "n_rollouts": 100, "seed": 0}
    truth = spe.true_values(env, target, states=own.observations, **oracle)
    yield Figure("PPO on Puddle World: spread of the true values", truth.values.std(), "")
    yield Figure("Standard error of the oracle", _rms(truth.stderr), "")
    yield Figure("RMSE of the behaviour's own true values", _rms(own.values - truth.values), "")

    with tempfile.TemporaryDirectory() as folder:
        os.environ["MINARI_DATASETS_PATH"] = folder
        log = spe.record(env, behaviour, dataset_id="puddle-v0", steps=PUDDLE_STEPS, seed=0)
        result = spe.evaluate(log, target, gamma=model.gamma, seed=0)
    yield Figure("RMSE from the Minari log, with defaults", truth.rmse(result), "")
    yield Figure("Effective sample size", result.effective_sample_size, "")
    mean = result.predict(truth.observations).mean()
    yield Figure("Mean value", mean, "", detail=f"oracle {truth.values.mean():.1f}")
    places = spe.true_values(env, target, states=PLACES, **oracle)
    for place, value, stderr in zip(PLACES, places.values, places.stderr, strict=True):
        detail = f"oracle {value:.1f} ± {stderr:.1f}"
        yield Figure(f"Value at {place}", result.value(place), "", detail=detail)

    # These are the steps that a log with the same seed holds, without the cost of reading it.
    run = {"behaviour": behaviour, "gamma": model.gamma, "steps": PUDDLE_STEPS}
    for agent, features in LEARNERS:
        errors = [
            truth.rmse(spe.evaluate(env, target, agent=agent, features=features, seed=seed, **run))
            for seed in SEEDS
        ]
        yield _median(f"RMSE of {agent} on {features}", errors)


def frozen_lake() -> Iterator[Figure]:
    target = nearly_best(0)
    exact = exact_values(target)
    gap = _rms(exact - exact_values(nearly_best(0.5)))
    yield Figure("FrozenLake: RMSE of the behaviour's own exact values", gap, "")
    for agent in ("lstd", "atd-l"):
        for steps in (1_000, 10_000, 50_000):
            run = {"gamma": GAMMA, "agent": agent, "steps": steps}
            results = [
                spe.evaluate(lake(), target, behaviour=nearly_best(0.5, seed), seed=seed, **run)
                for seed in SEEDS
            ]
            errors = [_rms(result.predict(STATES) - exact) for result in results]
            yield _median(f"RMSE of {agent} after {steps:,} steps", errors)


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _median(work: str, errors: list[float]) -> Figure:
    detail = f"median of {len(errors)} seeds, from {min(errors):.3g} to {max(errors):.3g}"
    return Figure(work, float(np.median(errors)), "", detail=detail)
