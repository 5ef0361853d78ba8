"""Taking two biases out of the start value, once the last step has been learned."""

import math

import numpy as np

from sketch_pe.agents.lstd import LSTD
from sketch_pe.core.arrays import Vector
from sketch_pe.evaluation.residuals import Starts, starts
from sketch_pe.evaluation.tuning.result import TunedFit

MOST_SHRINKING, NEGLIGIBLE = 1000, 0.005
FEW_HORIZONS = 50


def correct_start_value(fit: TunedFit) -> None:
    """Only where the features were left to the tuning, whose learner is then LSTD."""
    evidence, returns, agent = fit.evidence, fit.returns, fit.agent
    if evidence.replicates is None or not (evidence.exact or evidence.fitted):
        return
    assert isinstance(agent, LSTD)
    began = starts(returns, agent.predict_rows, [0.0] * math.prod(fit.signal_shape))
    if not began:
        return
    row, horizons = began[0].row, returns.seen()[0].horizons
    if evidence.fitted and began[0].can_judge:
        errors = np.array([each.gap.value * each.leverage for each in began])
        excess = [_excess_of_gap(fit, each) for each in began]
        _shrink(agent, row, began[0].difference, errors, excess)
    if returns.endings and horizons < FEW_HORIZONS:
        excess = [min(_excess_of_value(fit, each), 1 / horizons) for each in began]
        _shrink(agent, row, row, -np.ravel(row @ agent.weights), excess)
    fit.reassess()


def _excess_of_gap(fit: TunedFit, began: Starts) -> float:
    """How far the gap from the episodes' mean return is beyond what noise can explain."""
    variance = began.gap.variance
    noise = max(variance - fit.jackknife(began).variance, variance / 4, 1e-300)
    return min(began.gap.value**2 / noise - 1, MOST_SHRINKING)


def _excess_of_value(fit: TunedFit, began: Starts) -> float:
    """With k random endings a value goes as 1/k, which is biased. The jackknife sees that."""
    values, learned = fit.evidence.replicated(began.row, began.signal), began.learned.value
    return float((len(values) - 1) * (values.mean() / learned - 1)) if learned else 0.0


def _shrink(
    agent: LSTD, x: Vector, difference: Vector, errors: Vector, excess: list[float]
) -> None:
    """Divide each signal's TD error on the step from x by 1 + `excess`, as learning it would.

    Adding c·x to b takes cs from the error, and a trial finds s. The signals share A, so it stays
    as it is.
    """

    def taken_by(amounts: Vector) -> Vector:
        before, target = agent.weights, np.outer(x, amounts)
        agent.add_sums(np.zeros((len(x), len(x))), target.reshape(before.shape), 0)
        return np.ravel(difference @ (agent.weights - before))

    wanted = errors * [each / (1 + each) if each > NEGLIGIBLE else 0.0 for each in excess]
    if wanted.any():
        slopes = taken_by(wanted) / np.where(wanted, wanted, np.inf)
        taken_by(wanted / np.where(slopes > 1e-9, slopes, np.inf) - wanted)
