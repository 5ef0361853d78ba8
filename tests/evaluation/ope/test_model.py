"""Rollouts in a learned model, and the answer that they give with LSTD-Q."""

import sys
import warnings

import numpy as np
import pytest
import torch

import sketch_pe as spe
from sketch_pe.core.problems import Problem
from sketch_pe.core.statistics import Statistic
from sketch_pe.evaluation.ope.combining import Misses, combine

NOISE = 0.2


def regulator(explores=0.6, episodes=150, length=20):
    """x′ = 0.9x + u + noise, at a cost of x²."""
    rng = np.random.default_rng(0)
    x, rows = rng.normal(size=episodes), []
    for _ in range(length):
        u = -0.3 * x + explores * rng.normal(size=episodes)
        rows.append((x, u, -(x**2), x := 0.9 * x + u + NOISE * rng.normal(size=episodes)))
    x, u, reward, reached = np.transpose(rows, (1, 2, 0)).reshape(4, -1)
    cut = np.arange(len(x)) % length == length - 1
    log = spe.Log(
        observations=x, actions=u, rewards=reward, next_observations=reached, truncations=cut
    )
    return log, np.mean(x[::length] ** 2)


def feedback(gain):
    return lambda x: np.array([-gain * x])


def costs(gain, start, steps):
    """E x² at each step."""
    decay = (0.9 - gain) ** (2 * np.arange(steps))
    return start * decay + NOISE**2 * (np.cumsum(decay) - decay)


@pytest.mark.parametrize(
    ("question", "weights"),
    [
        ({"gamma": 0.9}, 0.9 ** np.arange(200)),
        ({"horizon": 5}, np.ones(5)),
        ({"average": True}, np.eye(200)[-1]),
    ],
)
def test_each_estimator_gives_a_regulators_closed_form(question, weights):
    log, start = regulator()
    result = spe.evaluate(log, feedback(0.6), seed=0, **question)
    true = -weights @ costs(0.6, start, len(weights))
    assert list(result.estimators) == ["combined", "model", "lstd-q"]
    for method in "combined", "model":
        value, low, high = result.estimators[method]
        assert value == pytest.approx(true, rel=0.15, abs=0.015)
        assert low < true < high
    assert result.start_value == result.estimators["combined"][0]


def test_a_return_too_long_for_lstd_comes_from_the_model_and_states_values_warn(tmp_path):
    log, start = regulator()
    result = spe.evaluate(log, feedback(0.6), gamma=0.997, seed=0)
    true = -(0.997 ** np.arange(5000)) @ costs(0.6, start, 5000)
    assert result.problem is None
    assert result.start_value == pytest.approx(true, rel=0.15)
    spe.save(tmp_path / "result.npz", result)
    for each in result, spe.load(tmp_path / "result.npz"):
        with pytest.warns(RuntimeWarning, match="single states"):
            each.value(0.0)


def test_episodes_end_at_a_bound_and_by_chance():
    """A walker is paid 1 a step until it passes 1, or drops out with probability 0.05."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(500):
        x, ended = rng.uniform(0, 0.02), False
        while not ended:
            u = rng.uniform(0.05, 0.35)
            ended = x + u > 1 or rng.random() < 0.05
            rows.append((x, u, 1.0, x := x + u, ended))
    names = "observations", "actions", "rewards", "next_observations", "terminations"
    log = spe.Log(**dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True)))
    with warnings.catch_warnings(action="ignore"):
        result = spe.evaluate(log, lambda x: np.array([0.18]), gamma=1, seed=0)
    assert result.estimators["model"][0] == pytest.approx(sum(0.95 ** np.arange(6)), abs=0.2)


def test_a_logger_that_never_explores_leaves_a_problem():
    with pytest.warns(RuntimeWarning):
        result = spe.evaluate(regulator(explores=0)[0], feedback(0.8), gamma=0.9, seed=0)
    assert "In a learned model of the log" in result.problem


def test_a_seed_gives_one_answer_whatever_torchs_settings_and_leaves_them_alone():
    log, _ = regulator(episodes=60)
    first = spe.evaluate(log, feedback(0.5), gamma=0.5, seed=1).estimators["model"]
    torch.set_default_dtype(torch.float64)
    try:
        state, threads = torch.get_rng_state(), torch.get_num_threads()
        with torch.inference_mode():
            assert spe.evaluate(log, feedback(0.5), gamma=0.5, seed=1).estimators["model"] == first
            assert torch.is_inference_mode_enabled()
        assert torch.equal(torch.get_rng_state(), state)
        assert (torch.get_default_dtype(), torch.get_num_threads()) == (torch.float64, threads)
    finally:
        torch.set_default_dtype(torch.float32)


def test_without_torch_lstd_answers_alone_and_names_the_extra_where_it_fails(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    log, _ = regulator()
    result = spe.evaluate(log, feedback(0.6), gamma=0.9, seed=0)
    assert (list(result.estimators), result.problem) == (["lstd-q"], None)
    with pytest.warns(RuntimeWarning, match=r"\[tables\]"):
        spe.evaluate(log, feedback(0.6), gamma=0.997, seed=0)


def test_the_answer_weighs_by_inverse_variance_and_a_wide_gap_is_a_problem():
    lstd, model = Statistic.of_stderr(1.0, value=10.0), Statistic(12.5, bias=np.array([2.0]))
    answer, problems, _ = combine(lstd, [], model, [], Misses())
    assert (answer.value, problems) == (pytest.approx(0.8 * 10 + 0.2 * 12.5), [])
    _, problems, _ = combine(lstd, [], model.at(30.0), [], Misses())
    assert [each.code for each in problems] == ["disagreement"]


@pytest.mark.parametrize(("stderr", "warns"), [(2.0, False), (20.0, True)])
def test_states_are_not_vouched_for_by_an_lstd_q_that_agrees_only_by_being_unsure(stderr, warns):
    lstd, model = Statistic.of_stderr(stderr, value=10.0), Statistic(11.0, bias=np.array([1.0]))
    assert combine(lstd, [], model, [], Misses()).is_by_model == warns


def test_an_error_that_both_estimators_make_does_not_move_their_weights():
    shared = Statistic.of_stderr(30.0).influence
    lstd, model = (Statistic(v, shared, bias=np.array([e])) for v, e in [(10, 1.0), (12.5, 2.0)])
    assert combine(lstd, [], model, [], Misses()).statistic.value == pytest.approx(
        0.8 * 10 + 0.2 * 12.5
    )


@pytest.mark.parametrize(("code", "stays"), [("coverage", False), ("actions", True)])
def test_a_model_answers_for_thin_states_but_not_for_untried_actions(code, stays):
    model = Statistic.of_stderr(2.0, value=3.0)
    answer, problems, _ = combine(
        Statistic.of_stderr(1.0), [Problem(code, "Thin.")], model, [], Misses()
    )
    assert (answer.value, bool(problems)) == (3.0, stays)


def test_a_model_that_misses_what_each_of_many_codes_does_is_left_out():
    rng, n = np.random.default_rng(0), 6000
    x, offer, slopes = rng.normal(size=(n, 2)), rng.integers(60, size=n), rng.normal(size=60)
    reward = slopes[offer] * x[:, 0] + rng.normal(0, 0.3, n)
    log = spe.Log(observations=x, actions=offer, rewards=reward, terminations=np.ones(n))
    result = spe.evaluate(log, lambda seen: (slopes * seen[0]).argmax(), gamma=1, seed=0)
    true = np.outer(x[:, 0], slopes).max(axis=1).mean()
    assert (result.start_value, result.problem) == (pytest.approx(true, abs=0.15), None)


def test_the_model_finds_two_columns_among_many():
    rng = np.random.default_rng(0)
    x, action = rng.normal(size=(4000, 300)), rng.integers(2, size=4000)
    reward = rng.normal((2 * action - 1) * x[:, 0] + x[:, 1], 0.3)
    ends = np.ones(4000, bool)
    log = spe.Log(observations=x, actions=action, rewards=reward, terminations=ends)
    result = spe.evaluate(log, lambda row: int(row[0] > 0), gamma=0.9, seed=0)
    true = np.mean(abs(x[:, 0]) + x[:, 1])
    assert result.estimators["model"][0] == pytest.approx(true, abs=0.03)


@pytest.mark.parametrize(("stderr", "stays"), [(2.0, True), (20.0, False)])
def test_thin_coverage_stays_a_problem_if_a_fairly_sure_lstd_contradicts_the_model(stderr, stays):
    lstd, model = Statistic.of_stderr(stderr, value=3.0), Statistic.of_stderr(1.0)
    answer, problems, _ = combine(lstd, [Problem("coverage", "Thin.")], model, [], Misses())
    assert (answer.value, bool(problems)) == (0.0, stays)
