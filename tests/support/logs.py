"""Minari datasets in a temporary folder, a made-up table, and what a log holds."""

import warnings

import minari
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Discrete
from minari.data_collector import EpisodeBuffer


@pytest.fixture(autouse=True)
def datasets_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    return tmp_path / "datasets"


def episode(steps=3, **changes):
    """A walk round three states that always takes action 1, with chance a half, and earns 1."""
    columns = {
        "observations": np.arange(steps + 1) % 3,
        "actions": np.ones(steps, int),
        "rewards": np.ones(steps),
        "terminations": np.arange(steps) == steps - 1,
        "truncations": np.zeros(steps, bool),
        "infos": {"action_probability": np.full(steps + 1, 0.5)},
    }
    return EpisodeBuffer(**columns | changes)


def dataset_of(episodes, name="made-v0", **changes):
    spaces = {"observation_space": Discrete(3), "action_space": Discrete(2)} | changes
    with warnings.catch_warnings(action="ignore"):
        return minari.create_dataset_from_buffers(name, episodes, **spaces)


def steps_of(log):
    """Each step as (episode, age, observation, action, reward, next observation, how it ends)."""
    found = []
    for each in log.reader.read(actions=True, probabilities=True):
        ends = np.where(each.terminated, "end", np.where(each.truncated, "cut", ""))
        columns = (each.episode, each.age, each.origins(), each.actions, each.reward)
        reached = each.observations[each.source + 1]
        found += zip(*(column.tolist() for column in (*columns, reached, ends)), strict=True)
    return sorted(found)


def views_of(log):
    """What a function of one observation is shown at each step, in order, with None for NaN."""
    schema, found = log.reader.schema, []
    for each in log.reader.read(actions=True, probabilities=False):
        shown = schema.shown(each.origins())
        found += shown.tolist() if isinstance(shown, np.ndarray) else shown
    return [
        {name: None if value != value else value for name, value in view.items()}
        if isinstance(view, dict)
        else view
        for view in found
    ]


def customers(n=60, seed=0, leaving=0.25):
    """A table with a column of each kind, in which each customer's rows adjoin, oldest first."""
    rng = np.random.default_rng(seed)
    lengths = rng.geometric(leaving, n)
    who = np.repeat(np.arange(n), lengths)
    month, rows = np.concatenate([np.arange(each) for each in lengths]), len(who)
    return pd.DataFrame(
        {
            "customer": who + 100,
            "day": pd.Timestamp("2024-01-20") + pd.to_timedelta(9 * month, unit="D"),
            "plan": rng.choice(["free", "paid", 'it\'s a "trial", 50%', None], n)[who],
            "store": rng.choice([7001, 12, 430], n)[who],
            "spend": np.where(rng.random(rows) < 0.2, np.nan, rng.integers(800, size=rows) / 8),
            "member": rng.random(rows) < 0.5,
            "offer": rng.choice(["call", "mail", "none"], rows),
            "margin": rng.integers(-40, 40, rows) / 4,
            "left": month == lengths[who] - 1,
        }
    )


CUSTOMERS = {
    "observations": ["day", "plan", "store", "spend", "member"],
    "actions": "offer",
    "rewards": "margin",
    "episodes": "customer",
    "terminations": "left",
    "time": "day",
    "categories": ["store"],
}
