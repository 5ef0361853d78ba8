"""The values of trained PPO policies: by `evaluate` with no options, and by their own critics.

The first run trains the models and rolls out their true values, which takes about five minutes.
"""

from collections.abc import Iterator

import gymnasium as gym
import numpy as np

import sketch_pe as spe
from benchmarks.harness import Figure
from benchmarks.trained import ORACLE, trained, truth
from sketch_pe import sb3
from sketch_pe.sb3.critics import Critic

STEPS = 50_000
WITH_TARGETS = ("CartPole-v1", "Pendulum-v1", "Acrobot-v1")
UNIT = " of the spread"


def figures_for(env_id: str) -> Iterator[Figure]:
    (model, normaliser), true = trained(env_id), truth(env_id)
    policy, spread = sb3.policy(model, vec_normalize=normaliser), true.values.std()
    critic = true.rmse(Critic(model, normaliser)) / spread
    noise = np.sqrt(np.mean(true.stderr**2)) / spread
    detail = f"γ = {model.gamma}, spread {spread:.3g}, the oracle's own error {noise:.2f}"
    yield Figure(f"{env_id}: RMSE of PPO's critic", critic, UNIT, detail=detail)

    options = {"gamma": model.gamma, "steps": STEPS}
    results = (spe.evaluate(gym.make(env_id), policy, seed=seed, **options) for seed in range(3))
    errors = [true.rmse(result) / spread for result in results]
    yield Figure(
        f"{env_id}: RMSE of the default",
        float(np.median(errors)),
        UNIT,
        at_most=round(min(0.4, critic), 3) if env_id in WITH_TARGETS else None,
        detail="by seed: " + ", ".join(f"{error:.2f}" for error in errors),
    )


def figures() -> Iterator[Figure]:
    for env_id in ORACLE:
        yield from figures_for(env_id)
