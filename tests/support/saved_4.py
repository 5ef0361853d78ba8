"""How the files of version 4 were made. Each holds something that earlier versions could not."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd

import sketch_pe as spe

FOLDER = Path(__file__).parents[1] / "fixtures" / "saved-4"
# A call pays 2 on the paid plan and −1 on the free one, and costs a complaint in ten.
BY_PLAN = spe.by_rows(lambda rows: np.where(rows.plan == "paid", "call", "none"))
QUESTION = {"horizon": 3, "seed": 0}


def calls(seen=("plan",), episodes=400):
    rng, n = np.random.default_rng(0), 3 * episodes
    table = pd.DataFrame({"customer": np.arange(n) // 3, "income": rng.normal(50, 10, n)})
    table["plan"] = np.where(table.customer % 2, "paid", "free")
    table["offer"] = rng.choice(["call", "none"], n)
    table["margin"] = (table.offer == "call") * np.where(table.plan == "paid", 2, -1)
    table["complaints"] = (table.offer == "call") / 10
    roles = {"actions": "offer", "rewards": ["margin", "complaints"], "episodes": "customer"}
    return spe.Log.from_table(table, observations=list(seen), **roles)


def training_runs():
    """On a lake of two squares, going right wins at once and going left never does."""
    env = gym.make("FrozenLake-v1", desc=["SG"], is_slippery=False, max_episode_steps=4)
    runs = {"right": [lambda _: 2] * 3, "mixed": [lambda _: 2, lambda _: 0]}
    return spe.compare(env, runs, episodic=True, n_rollouts=5, seed=0)


MAKERS = {
    "log-estimate": lambda: spe.evaluate(calls(("plan", "income")), BY_PLAN, **QUESTION),
    "log-comparison": lambda: spe.compare(calls(), {"by plan": BY_PLAN}, **QUESTION),
    "log-policy": lambda: spe.lspi(calls(), **QUESTION).policy,
    "training-runs": training_runs,
}
