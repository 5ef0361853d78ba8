"""A network's features, on logs that a kernel is weak on."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import sketch_pe as spe
from sketch_pe.evaluation.ope import defaults
from tests.evaluation.ope.support import scored

N = 8000


def by_column(x, action, reward, chosen, **roles):
    """The result for a policy that is a column, which has LSTD-Q alone."""
    table = pd.DataFrame(x).add_prefix("x").assign(action=action, reward=reward, chosen=chosen)
    named = {"observations": list(table)[:-3], "actions": "action", "rewards": "reward"}
    roles = roles or {"terminations": "done"}
    return scored(
        spe.Log.from_table(table.assign(done=1, run=np.arange(N) // 10), **named | roles),
        "chosen",
        0.8,
    )


def wide():
    rng = np.random.default_rng(0)
    x, action = rng.normal(size=(N, 150)), rng.integers(2, size=N)
    reward = rng.normal((2 * action - 1) * np.sin(2 * x[:, 7]) + abs(x[:, 90]), 0.2)
    values = abs(np.sin(2 * x[:, 7])) + abs(x[:, 90])
    return x, values, by_column(x, action, reward, 1 * (np.sin(2 * x[:, 7]) > 0))


@pytest.fixture(scope="module")
def on_wide():
    return wide()


def test_two_columns_among_many_are_found(on_wide, monkeypatch):
    x, values, result = on_wide
    assert result.start_value == pytest.approx(values.mean(), abs=0.04)
    assert result.interval[0] < values.mean() < result.interval[1]
    assert np.std(result.predict(x) - values) < 0.6 * values.std()
    monkeypatch.setattr(defaults, "has_torch", lambda: False)
    assert wide()[2].start_value == pytest.approx(values.mean(), abs=0.04)


def test_each_of_many_actions_has_a_slope_of_its_own():
    rng = np.random.default_rng(0)
    x, action, slope = rng.normal(size=(N, 6)), rng.integers(60, size=N), rng.uniform(-2, 2, 60)
    chosen = np.where(x[:, 3] > 0, slope.argmax(), slope.argmin())
    result = by_column(x, action, rng.normal(slope[action] * x[:, 3], 0.3), chosen)
    low, high = result.interval
    assert high - 0.4 < low < np.mean(slope[chosen] * x[:, 3]) < high


def test_a_column_may_matter_only_through_later_rewards():
    """An action pays on the next step, where column 0 holds its product with column 5."""
    rng = np.random.default_rng(0)
    x, action = rng.normal(size=(N, 40)), rng.integers(2, size=N)
    x[1:, 0] = ((2 * action - 1) * x[:, 5])[:-1]
    x[::10, 0] = 0
    result = by_column(x, action, x[:, 0], 1 * (x[:, 5] > 0), episodes="run")
    assert result.start_value == pytest.approx(0.8 / 0.2 * np.sqrt(2 / np.pi), rel=0.08)


def test_a_seed_gives_the_same_answer_and_torch_is_left_alone(on_wide):
    before = torch.get_rng_state()
    with torch.no_grad():
        assert wide()[2].interval == on_wide[2].interval
    assert torch.equal(before, torch.get_rng_state())


def test_a_saved_result_opens_without_torch(on_wide, tmp_path):
    spe.save(tmp_path / "result.npz", result := on_wide[2])
    program = (
        "import sys, sketch_pe as spe; "
        "print(spe.load(sys.argv[1]).action_value([0.5] * 150, 1)); "
        "assert 'torch' not in sys.modules"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "result.npz"])
    assert float(printed) == pytest.approx(result.action_value([0.5] * 150, 1))
