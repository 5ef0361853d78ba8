"""Several outcomes, and groups of episodes, on a table whose values are known."""

import numpy as np
import pandas as pd
import pytest

import sketch_pe as spe
from tests.support.episodic_envs import Luck, always

MONTHS = 4
POLICIES = {"all": lambda row: "offer", "none": lambda row: "wait"}
# What an offer adds to a month's margin.
EFFECTS = {"new": 1.0, "old": -1.0, "rare": 0.0}


def customers(n=600, seed=0):
    """Half the months bring an offer, or more for those who are cross, and who complain anyway."""
    rng = np.random.default_rng(seed)
    segment = rng.choice([*EFFECTS], n, p=[0.6, 0.37, 0.03]).repeat(MONTHS)
    income, cross = rng.uniform(0, 4, n).repeat(MONTHS), rng.random(n * MONTHS) < 0.5
    offer = rng.random(n * MONTHS) < np.where(cross, 0.8, 0.2)
    noise = rng.normal(scale=0.5, size=(2, n * MONTHS))
    return pd.DataFrame(
        {
            "customer": np.arange(n).repeat(MONTHS),
            "segment": segment,
            "income": income,
            "cross": cross,
            "action": np.where(offer, "offer", "wait"),
            "margin": income + offer * np.array([EFFECTS[each] for each in segment]) + noise[0],
            "complaints": 3 * cross + 0.5 * offer + noise[1],
        }
    )


def compared(table, policies=POLICIES, rewards=("margin", "complaints"), **question):
    log = spe.Log.from_table(
        table,
        observations=["segment", "income", "cross"],
        actions="action",
        rewards=[*rewards],
        episodes="customer",
    )
    return spe.compare(log, policies, seed=0, **question or {"horizon": 3})


@pytest.fixture(scope="module")
def results():
    return compared(customers())


def test_a_further_outcome_is_right_though_the_first_ignores_what_drives_it(results):
    complaints = results.outcome("complaints")
    for other, true in ("none", 1.5), ("logged", 0.75):
        _, low, high = complaints.difference("all", other)
        assert true - 0.7 < low < true < high < true + 0.7
    assert complaints["none"].value == pytest.approx(4.5, abs=0.3)
    assert "all is surely higher than what was done" in str(complaints)
    assert complaints.outcome("margin").records() == results.records()


def test_outcomes_are_side_by_side_and_are_saved(results, tmp_path):
    gain = results.outcome("complaints").difference("all", "logged")[0]
    assert results.records()[0]["complaints.gain"] == gain
    assert {"Gain", "complaints", "Change"} <= {*str(results).splitlines()[1].split()}
    spe.save(tmp_path / "results.npz", results)
    loaded = spe.load(tmp_path / "results.npz")
    assert repr(loaded.outcome("complaints")) == repr(results.outcome("complaints"))
    assert "Change in complaints" in loaded.report(tmp_path / "report.html").read_text()


def test_what_is_no_outcome_is_named(results):
    with pytest.raises(ValueError, match="complaints"):
        results.outcome("complaint")
    with pytest.raises(ValueError, match="Only a comparison on a table"):
        spe.compare(Luck(), {"a": always(0)}, episodic=True, steps=30).outcome("margin")
