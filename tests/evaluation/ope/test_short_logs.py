"""Short logs with many columns, on which smooth features alone would give the logger's value."""

import numpy as np
import pytest

import sketch_pe as spe
from sketch_pe.core.statistics import Statistic
from sketch_pe.evaluation.ope import defaults, run
from sketch_pe.evaluation.ope.combining import Misses, combine

EFFECTS = {
    "bent": lambda x: 1.5 * (abs(x[0]) - 0.8),
    "product": lambda x: x[0] * x[1],
    "wave": lambda x: 1.5 * np.sin(3 * x[0]),
}


@pytest.fixture
def no_torch(monkeypatch):
    monkeypatch.setattr(defaults, "has_torch", lambda: False)
    monkeypatch.setattr(run, "model_values", lambda *_: None)


def decided(name, rows, columns, noise=0.3):
    """The result for the rule that takes action 1 where it pays, and each row's true value."""
    rng, effect = np.random.default_rng(0), EFFECTS[name]
    x, action = rng.normal(size=(rows, columns)), rng.integers(2, size=rows)
    reward = rng.normal((2 * action - 1) * effect(x.T), noise)
    log = spe.Log(observations=x, actions=action, rewards=reward, terminations=np.ones(rows, bool))
    result = spe.evaluate(log, lambda row: int(effect(row) > 0), gamma=0.9, seed=0)
    return result, x, abs(effect(x.T))


def test_a_kernel_finds_one_column_among_many(no_torch):
    result, x, values = decided("bent", 1500, 50)
    assert result.start_value == pytest.approx(values.mean(), abs=0.06)
    assert np.std(result.predict(x) - values) < 0.5 * values.std()


def test_a_network_finds_two_columns_that_show_nothing_alone():
    result, x, values = decided("product", 1500, 10)
    assert result.start_value == pytest.approx(values.mean(), abs=0.06)
    assert np.std(result.predict(x) - values) < 0.5 * values.std()


def test_what_the_features_blur_is_put_back_into_the_start_value(no_torch):
    result, x, values = decided("wave", 3000, 100)
    assert result.start_value == pytest.approx(values.mean(), abs=0.08)
    assert result.interval[0] < values.mean() < result.interval[1]
    with pytest.warns(RuntimeWarning, match="values of single states"):
        result.predict(x)


def test_a_model_that_learned_nothing_is_found_out():
    result, _, values = decided("wave", 1500, 30, noise=1.0)
    assert result.estimators["model"][2] < values.mean() / 2
    assert result.start_value == pytest.approx(values.mean(), abs=0.15)
    assert result.problem is None


def test_the_action_is_found_among_the_noise_of_many_moving_columns():
    rng, shape = np.random.default_rng(0), (150, 10)
    x, action = rng.normal(size=(*shape, 50)), rng.integers(2, size=shape)
    x[:, 1:, 0] = 2 * action[:, :-1] - 1 + 0.3 * x[:, 1:, 0]
    log = spe.Log(
        observations=x.reshape(-1, 50),
        actions=action.ravel(),
        rewards=rng.normal(x[..., 0], 0.3).ravel(),
        truncations=np.arange(1500) % 10 == 9,
    )
    result = spe.evaluate(log, lambda _: 1, gamma=0.8, seed=0)
    for value, *_ in result.estimators.values():
        assert value == pytest.approx(x[:, 0, 0].mean() + 0.8 / (1 - 0.8), abs=0.4)


@pytest.mark.parametrize(
    ("rerun", "value", "is_settled"), [(10.0, 0.0, True), (0.0, 10.0, True), (5.0, 5.0, False)]
)
def test_a_rerun_on_the_models_steps_shows_which_is_at_fault(rerun, value, is_settled):
    lstd, model, rerun = (Statistic.of_stderr(0.1, value=each) for each in (10.0, 0.0, rerun))
    model = Statistic(model.value, np.append([0, 0], model.influence), model.dof)
    answer, problems, _ = combine(lstd, [], model, [], Misses.of(lstd, model, rerun))
    assert answer.value == pytest.approx(value, abs=0.01)
    assert (not problems) == is_settled
