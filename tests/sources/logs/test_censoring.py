"""Customers pay 1 a month and leave with probability 0.3, in a table that stops too soon."""

import numpy as np
import pandas as pd
import pytest

import sketch_pe as spe

RISK, GAMMA, CUSTOMERS = 0.3, 0.9, 20_000
NAMES = {"actions": "offer", "rewards": "paid", "episodes": "customer", "terminations": "left"}


def panel(observed, stays=None):
    rng = np.random.default_rng(0)
    stays = rng.geometric(RISK, CUSTOMERS) if stays is None else stays
    months = np.minimum(stays, observed)
    table = pd.DataFrame({"customer": np.arange(len(months)).repeat(months), "paid": 1.0})
    table["month"] = table.groupby("customer").cumcount()
    table["left"] = table.month + 1 == stays.repeat(months)
    return table.assign(plan=table.customer % 2, offer=rng.integers(2, size=len(table)))


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("observed", [2, 3, np.arange(CUSTOMERS) // 2 % 5 + 1])
def test_a_short_table_does_not_overstate_the_risk_of_leaving(observed, shifted):
    table = panel(observed)
    table["later"] = table.groupby("customer").plan.shift(-1)
    more = {"next_observations": "later"} if shifted else {}
    log = spe.Log.from_table(table, observations="plan", **NAMES, **more)
    for policy in None, lambda _: 1:
        result = spe.evaluate(log, policy, gamma=GAMMA, seed=0)
        assert result.start_value == pytest.approx(1 / (1 - GAMMA * (1 - RISK)), rel=0.025)


def test_one_cut_leaves_the_ends_of_a_process_of_fixed_length():
    table = panel(np.append(3, np.full(999, 9)), stays=np.append(9, np.full(999, 3)))
    log = spe.Log.from_table(table, observations="month", **NAMES)
    result = spe.evaluate(log, lambda _: 1, gamma=1, seed=0)
    assert result.start_value == pytest.approx(3, abs=0.01)
