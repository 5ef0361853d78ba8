"""Under a half-life the values follow a change, and so does all that is said of them."""

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sketch_pe as spe
from sketch_pe.evaluation import returns
from sketch_pe.evaluation.fading import Fading
from tests.support.ring import Ring
from tests.support.toy_envs import counter, drive, stay

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
HALF_LIFE, STATES = 500, np.arange(8)


def ring(**options):
    return Ring(**{"offset": 1, "ending": 0.1} | options)


def changed(env, factor, before, after, **options):
    """Rewards are multiplied by `factor` after so many half-lives, and some more of them follow."""
    env.clock = 0

    def paid(step):
        return step.reward * (factor if env.clock > before * HALF_LIFE else 1)

    usual = {"gamma": 0.9, "signals": paid, "half_life": HALF_LIFE, "seed": 0}
    return spe.evaluate(env, stay, steps=int((before + after) * HALF_LIFE), **usual | options)


@pytest.mark.parametrize("agent", [None, "lstd", "lstd-l", "atd-l"])
@pytest.mark.parametrize("sensor", [None, lambda ring: ring.position], ids=["states", "vectors"])
def test_ten_half_lives_after_rewards_double_it_is_as_if_they_always_were(agent, sensor):
    env = ring(sensor=sensor, shape=(2,))
    seen = [ring(start=state, sensor=sensor).reset()[0] for state in STATES]
    drifted, always = (changed(env, 2, *spans, agent=agent) for spans in [(6, 10), (0, 16)])
    errors = [
        np.linalg.norm(each.predict(seen) - 2 * env.values(0.9)) for each in (drifted, always)
    ]
    assert errors[0] < 1.5 * errors[1] < 0.3 * np.linalg.norm(2 * env.values(0.9))
    assert drifted.problem is None
    assert_allclose(drifted.interval, always.interval, rtol=0.01)


@pytest.mark.parametrize("kept", [512, 8])
@pytest.mark.parametrize("factor", [1e-3, -1, 1e3])
def test_an_old_scale_of_rewards_leaves_no_mark_on_the_checks(factor, kept, monkeypatch):
    monkeypatch.setattr(returns, "RECENT_EPISODES", kept)
    drifted, always = (
        changed(ring(), factor, *spans, agent="lstd") for spans in [(5, 22), (0, 27)]
    )
    assert drifted.problem is None
    assert_allclose(drifted.interval, always.interval, rtol=0.01)


@pytest.mark.parametrize("after", [0.3, 1, 2])
@pytest.mark.parametrize("ending", [0.0, 0.1])
def test_values_that_lag_behind_a_change_are_not_vouched_for(ending, after):
    env = ring(ending=ending, offset=3)
    result = changed(env, 2, 8, after, agent="lstd")
    assert result.start_value < 0.9 * 2 * env.values(0.9)[0] < result.interval[1]
    assert result.problem or after == 2


def test_the_interval_is_as_wide_as_the_episodes_that_count_allow():
    long, longer = (changed(ring(), 1, 0, after, agent="lstd") for after in (10, 60))
    plain = changed(ring(), 1, 0, 2 / np.log(2), agent="lstd", half_life=None)
    widths = [np.ptp(each.interval) for each in (long, longer, plain)]
    assert max(widths) < 1.3 * min(widths)
    assert longer.effective_sample_size == pytest.approx(plain.steps, abs=1)


def test_the_start_value_is_of_the_latest_starts():
    env = spe.SketchedEvaluator(ring(), gamma=0.9, half_life=100, agent="lstd")
    drive(env, 5000)
    env.unwrapped.start = 5
    assert drive(env, 1500).estimate.start_value == pytest.approx(env.value(5), rel=1e-3)


def test_a_start_that_the_run_has_left_for_good_is_forgotten():
    env = spe.SketchedEvaluator(counter(10**6), gamma=0.5, half_life=100, agent="lstd")
    assert drive(env, 500).estimate.interval is None
    for _ in range(1000):
        env.step(0)
    assert env.estimate.start_value is env.estimate.problem is None


@pytest.mark.parametrize(
    "sensor", [None, lambda ring: ring.position + ring.np_random.random(2) / 9]
)
def test_a_start_that_the_run_comes_by_is_not(sensor):
    env = ring(ending=0.0, sensor=sensor, shape=(2,))
    result = changed(env, 2, 5, 10)
    assert result.problem is None
    assert result.interval[0] < 2 * env.values(0.9)[0] < result.interval[1] < 35


def test_a_half_life_too_short_for_gamma_is_named_as_the_cause():
    result = changed(ring(ending=0.0), 1, 0, 4, gamma=0.999, half_life=50)
    assert "fewer than two whole returns" in result.problem
    assert "At this half_life, the steps so far count as 144" in result.problem


def test_the_checks_forget_with_a_learner_that_was_built_to():
    given = changed(ring(), 2, 6, 10, agent=spe.LSTD(8, half_life=HALF_LIFE), half_life=None)
    assert given.interval == changed(ring(), 2, 6, 10, agent="lstd").interval


def test_importance_ratios_count_for_as_long_as_their_steps_do():
    env = gym.make("sketch_pe/ChainWalk-v0")
    options = {"behaviour": spe.behaviour_policy(env), "agent": "lstd", "steps": 9000, "seed": 0}
    plain, brief = (spe.evaluate(env, lambda s: 1, half_life=h, **options) for h in (None, 500))
    share = plain.effective_sample_size / 9000
    assert brief.effective_sample_size == pytest.approx(share * 1000 / np.log(2), rel=0.1)


def test_the_steps_that_count_are_kish_s():
    weights = 0.5 ** (np.arange(300) / 70)
    assert Fading(70).remembered(300) == pytest.approx(weights.sum() ** 2 / (weights @ weights))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"half_life": 0}, "half_life must be a finite number, above 0"),
        ({"half_life": 0.5, "signals": lambda step: 1 / 0}, "must be 1 or more"),
        ({"agent": "td"}, "half_life"),
        ({"agent": spe.LSTD(8)}, "the agent's own is None"),
        ({"agent": "lstd", "agent_kwargs": {"half_life": 9}}, "the agent's own is 9"),
        ({"episodic": True}, "does not take .*half_life="),
    ],
)
def test_a_half_life_is_never_ignored(options, message):
    with pytest.raises(ValueError, match=message):
        changed(ring(), 1, 0, 1, **options)
