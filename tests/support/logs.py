"""Minari datasets in a temporary folder, written with Minari alone."""

import warnings

import minari
import numpy as np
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
