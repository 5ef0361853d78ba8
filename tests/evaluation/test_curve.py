import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sketch_pe as spe

STATES = np.arange(1, 13)
TRUTH = spe.TrueValues(STATES, -2.0 * STATES, np.zeros(12), method="exact")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def evaluate(**options):
    return spe.evaluate(gym.make("sketch_pe/BoyanChain-v0"), seed=0, **options)


def test_each_point_is_the_error_of_a_run_that_stopped_there():
    def td():
        return spe.TD(4, alpha=0.1)

    result = evaluate(agent=td(), steps=3000, truth=TRUTH)
    assert [steps for steps, _ in result.curve] == list(range(150, 3001, 150))
    for steps, error in result.curve[::6]:
        assert_allclose(error, TRUTH.rmse(evaluate(agent=td(), steps=steps)))


def test_a_curve_does_not_change_the_default_answer():
    plain, scored = evaluate(steps=500), evaluate(steps=500, truth=(STATES, -2 * STATES))
    assert plain.curve is None
    assert_allclose(scored.agent.weights, plain.agent.weights)
    assert scored.curve[-1] == (500, pytest.approx(TRUTH.rmse(plain)))


def test_wrong_truth_is_refused_before_anything_is_learned():
    agent = spe.TD(4, alpha=0.1)
    beyond = ([99], [0.0])
    for truth, message in ([0.0] * 13, "truth must be"), (beyond, "99"):
        with pytest.raises(ValueError, match=message):
            evaluate(agent=agent, truth=truth)
    assert not agent.weights.any()
