"""The part of a log's interval that allows for features that do not fit."""

import numpy as np
import pytest

import sketch_pe as spe
from sketch_pe.evaluation.ope import lstd
from sketch_pe.evaluation.ope.diagnostics import UNCANCELLED, Diagnostics
from tests.evaluation.ope.support import scored


def test_coarser_features_with_other_errors_of_the_same_size_widen_the_interval(monkeypatch):
    seen, rng, steps = [], np.random.default_rng(0), 2000
    monkeypatch.setattr(
        lstd, "Diagnostics", lambda *given: seen.append(given) or Diagnostics(*given)
    )
    states, actions = rng.normal(size=(steps, 3)), rng.integers(2, size=steps)
    rows = {"observations": states, "actions": actions, "rewards": np.sin(3 * states[:, 0])}
    log = spe.Log(**rows, next_observations=np.roll(states, -1, axis=0))
    scored(log, lambda _: 1, 0.9)
    ((solver, parts, own, sums),) = seen

    def judged(fine, coarse):
        errors = np.column_stack([fine] * (len(own.values) - 1) + [coarse])
        return Diagnostics(solver, parts, own, sums._replace(error_products=errors.T @ errors))

    errors = rng.choice([-100.0, 100.0], steps)
    # One in eight changes its sign, so the two differ by 200/√8 in root mean square.
    alike, apart = judged(errors, errors), judged(errors, errors * np.resize([-1] + [1] * 7, steps))
    added = np.sqrt(apart.statistic.hidden**2 - alike.statistic.hidden**2)
    assert added == pytest.approx(UNCANCELLED * apart.horizon * 200 / np.sqrt(8))
