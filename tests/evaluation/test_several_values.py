"""Several signals and several gammas: each value is what it would have been alone."""

import pickle

import gymnasium as gym
import mo_gymnasium as mo
import numpy as np
import pytest
from gymnasium.wrappers import TransformReward
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe
from tests.support.ring import Ring
from tests.support.toy_envs import Spy, counter, dive, drive, stay

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
GAMMAS, STATES = [0.5, 0.9], np.arange(8)


def three(step):
    return [step.reward, 1000.0 * (step.next_observation == 3), -1e-3]


def ring(**options):
    return Ring(offset=1, ending=0.1, **options)


def evaluated(env=None, **options):
    usual = {"gamma": GAMMAS, "signals": three, "steps": 3000, "seed": 0}
    return spe.evaluate(env or ring(), stay, **usual | options)


def exact(env, gamma, rewards):
    env.rewards = rewards
    return env.values(gamma)


def assert_same(one, other):
    assert_allclose(one.predict(STATES), other.predict(STATES), rtol=1e-7, atol=1e-12)
    assert_allclose(one.start_value, other.start_value, rtol=1e-7)
    assert_allclose(one.interval, other.interval, rtol=1e-6)
    assert (one.problem, one.steps, one.gamma) == (other.problem, other.steps, other.gamma)


@pytest.mark.parametrize("agent", ["td", "lstd", "lstd-l", "atd-l"])
def test_each_value_and_each_verdict_is_that_of_a_run_of_its_own(agent):
    result = evaluated(agent=agent)
    assert result.value(0).shape == result.start_value.shape == (2, 3)
    assert result.agent[0].weights.shape == (8, 3)
    for (at, signal), record in zip(np.ndindex(2, 3), result.records(), strict=True):
        alone = evaluated(agent=agent, gamma=GAMMAS[at], signals=lambda s, j=signal: three(s)[j])
        assert_allclose(result.predict(STATES)[:, at, signal], alone.predict(STATES), rtol=1e-6)
        assert_allclose(np.array(result.interval)[:, at, signal], alone.interval, rtol=1e-5)
        assert (record["gamma"], record["signal"]) == (GAMMAS[at], signal)
        assert (record["value"], record["problem"]) == (
            pytest.approx(alone.start_value),
            alone.problem,
        )


@pytest.mark.parametrize(
    ("gamma", "signals", "shape"),
    [(0.9, None, ()), ([0.9], None, (1,)), (np.array(GAMMAS), None, (2,)), (0.9, three, (3,))],
)
@pytest.mark.parametrize("agent", [None, "lstd"])
def test_an_axis_comes_only_with_its_option(agent, gamma, signals, shape):
    result = evaluated(gamma=gamma, signals=signals, agent=agent, steps=300)
    for value in result.value(0), result.start_value, *result.interval:
        assert value.shape == shape if shape else type(value) is float
    assert result.predict([0, 1]).shape == (2, *shape)
    assert result.predict([]).shape == (0, *shape)


def test_the_default_tunes_each_gamma_as_it_would_alone():
    env = ring(sensor=lambda ring: ring.position, shape=(2,))
    both, alone = (evaluated(env, gamma=gamma, signals=None) for gamma in (GAMMAS, 0.9))
    assert both.start_value[1] == alone.start_value
    assert (both.interval[0][1], both.interval[1][1]) == alone.interval
    more = evaluated(env, signals=None, agent=both.agent, features=both.features, seed=1)
    assert more.agent[1] is both.agent[1]
    assert_allclose(more.start_value, [env.values(gamma)[0] for gamma in GAMMAS], rtol=0.05)


@pytest.mark.parametrize("n_signals", [3, 20])
@pytest.mark.parametrize("sensor", [None, lambda ring: ring.position], ids=["table", "landmarks"])
def test_the_default_learns_signals_of_any_units_with_intervals_that_hold(sensor, n_signals):
    rng, env = np.random.default_rng(0), ring(sensor=sensor, shape=(2,))
    pay = (1 + rng.normal(size=(8, n_signals))) * 10.0 ** rng.uniform(-6, 6, n_signals)
    env.rewards = STATES
    result = evaluated(env, gamma=0.9, signals=lambda step: pay[int(step.reward)], steps=8000)
    truth = exact(env, 0.9, pay)
    seen = [ring(start=state, sensor=sensor).reset()[0] for state in STATES]
    errors = np.sqrt(np.mean((result.predict(seen) - truth) ** 2, axis=0))
    assert (errors < 0.06 * np.abs(truth).max(axis=0)).all()
    low, high = result.interval
    assert np.mean((low < truth[0]) & (truth[0] < high)) >= 2 / 3
    assert (high - low < 0.3 * np.abs(truth).max(axis=0)).all()
    assert result.held_out_error.shape == result.interval_at(seen)[0].shape == (n_signals,)
    assert result.problem is None


@pytest.mark.parametrize(("size", "agent"), [(1024, "lstd"), (4096, "atd-l")])
def test_on_given_features_the_default_chooses_a_learner_that_takes_signals(size, agent):
    env = gym.make("PuddleWorld-v0")
    features = spe.TileCoder(env.observation_space, tilings=4, tiles=40, size=size)
    result = spe.evaluate(
        env, features=features, signals=lambda step: [step.reward, -2 * step.reward], steps=600
    )
    assert result.choice.agent == agent
    assert_allclose(result.start_value[1], -2 * result.start_value[0], rtol=1e-6)


def test_a_problem_names_its_signal_and_spares_the_others():
    with pytest.warns(RuntimeWarning, match="^For signal 1 at gamma=0.5, signal 1 at gamma=0.9: E"):
        result = evaluated(signals=lambda step: [step.reward, 0.0])
    assert [bool(each["problem"]) for each in result.records()] == [False, True] * 2
    assert_array_equal(np.isinf(result.interval), [[[False, True]] * 2] * 2)
    assert [line.endswith("yes") for line in repr(result).splitlines()[-5:-1]] == [False, True] * 2
    panels = result.plot().axes
    assert panels[0].get_yticklabels()[1].get_text() == "signal 1 at gamma=0.5"
    assert_allclose(panels[2].lines[0].get_ydata(), result.predict(STATES)[:, 0, 1])


def test_the_summary_of_many_problems_stays_short():
    slow = {"agent": "td", "agent_kwargs": {"alpha": 1e-5}}
    result = evaluated(signals=lambda step: np.arange(1, 101) * step.reward, **slow)
    assert "signal 10 at gamma=0.5 and 189 more" in result.problem
    assert "And 180 more" in repr(result)
    assert len(repr(result)) < 3000
    assert all(each["problem"] for each in result.records())


@pytest.mark.parametrize("agent", [None, "atd-l"])
def test_vector_rewards_are_signals(agent):
    closed_form = [[11.5 * g**4, -(1 - g**5) / (1 - g)] for g in GAMMAS]
    options = {"gamma": GAMMAS, "seed": 0} | ({"agent": agent} if agent else {})
    single = mo.make("deep-sea-treasure-v0")
    vector = mo.wrappers.vector.MOSyncVectorEnv([lambda: mo.make("deep-sea-treasure-v0")] * 2)
    results = [spe.evaluate(env, dive, steps=3000, **options) for env in (single, vector)]
    results.append(drive(spe.SketchedEvaluator(single, **options), 3000, dive))
    for result in results:
        assert_allclose(result.value([0, 0]), closed_form, rtol=0.03)


def test_the_wrapper_learns_what_evaluate_does_however_it_is_read():
    options = {"gamma": GAMMAS, "signals": three, "agent": "atd-l", "seed": 0}
    quiet, read = (spe.SketchedEvaluator(ring(), **options) for _ in range(2))
    assert_array_equal(read.value(0), [0, 0])
    drive(quiet, 700)
    drive(read, 700, after_step=lambda step, seen: read.value(seen))
    assert_same(quiet.estimate, read.estimate)
    assert_same(pickle.loads(pickle.dumps(read)).estimate, read.estimate)


def test_a_log_shows_the_function_its_steps():
    log = spe.Log(observations=[0] * 400, actions=["stop", "go"] * 200, rewards=[3] * 400)
    result = spe.evaluate(log, gamma=[0, 0.5], signals=lambda s: [s.reward, s.action == "go"])
    assert_allclose(result.value(0), [[3, 0.5], [6, 1]], rtol=0.02)


def test_another_policy_s_steps_are_weighted_for_every_signal():
    env, options = gym.make("sketch_pe/ChainWalk-v0"), {"agent": "lstd", "steps": 2000, "seed": 0}
    options |= {"behaviour": spe.behaviour_policy(env), "gamma": 0.5}
    result = spe.evaluate(
        env, lambda state: 1, signals=lambda s: [s.action, 1 - s.action], **options
    )
    assert_allclose(result.start_value, [2, 0], atol=0.02)


@pytest.mark.parametrize("options", [{}, {"agent": "atd-l"}, {"gamma": 0.9, "half_life": 500}])
def test_they_save_and_load(tmp_path, options):
    result = evaluated(**options)
    spe.save(tmp_path / "file", result)
    loaded = spe.load(tmp_path / "file")
    assert_same(loaded, result)
    assert repr(loaded) == repr(result)


@pytest.mark.parametrize("half_life", [None, 700])
def test_merged_shards_are_one_run(tmp_path, half_life):
    def wrapped():
        options = {"gamma": GAMMAS, "signals": three, "half_life": half_life}
        return spe.SketchedEvaluator(ring(), agent="lstd", **options)

    whole, shards = wrapped(), [wrapped() for _ in range(3)]
    for seed, shard in enumerate(shards[1:]):
        for env in whole, shard:
            drive(env, 1500, seed=seed)
    spe.save(tmp_path / "file", shards[1])
    merged = shards[0].estimate.merge(spe.load(tmp_path / "file")).merge(shards[2].estimate)
    assert_allclose(merged.predict(STATES), whole.predict(STATES), rtol=1e-7)
    assert_allclose(merged.start_value, whole.estimate.start_value, rtol=1e-7)
    assert_allclose(merged.interval, whole.estimate.interval, rtol=0.05)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"gamma": [0.5, 0.8]}, "Give every shard the same gamma"),
        ({"gamma": 0.5}, "Give every shard the same gamma"),
        ({"signals": None}, "learn 3 and 1 signals"),
        ({"half_life": 100}, "half_life=None and half_life=100"),
        ({"agent": [spe.LSTD(8), spe.LSTD(8, xi=3)]}, "xi=None and xi=3"),
    ],
)
def test_shards_that_differ_are_refused_and_nothing_changes(other, message):
    options = {"agent": "lstd", "steps": 200}
    result = evaluated(**options)
    with pytest.raises(ValueError, match=message):
        result.merge(evaluated(**options | other))
    assert_same(result, evaluated(**options))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([1.0, 2.0, 3.0], "has length 3, but had length 2"),
        (1.0, "has length 1, but had length 2"),
        ([1.0, np.nan], "is nan in signal 1"),
    ],
)
def test_a_bad_step_is_refused_and_changes_nothing(bad, message):
    given = [[1.0, 2.0]]
    env = spe.SketchedEvaluator(counter(99), gamma=GAMMAS, signals=lambda step: given[0])
    before = drive(env, 20).predict(STATES)
    given[0] = bad
    with pytest.raises(ValueError, match=message):
        env.step(0)
    assert_array_equal(env.predict(STATES), before)
    given[0] = [1.0, 2.0]
    env.step(0)
    assert env.estimate.steps == 21


@pytest.mark.parametrize("agent", ["auto", "atd-l"])
def test_signals_past_the_memory_limit_are_refused_at_the_first_step(monkeypatch, agent):
    monkeypatch.setenv("SKETCH_PE_MAX_GIB", "0.5")
    env = spe.SketchedEvaluator(
        counter(9, size=2000), gamma=GAMMAS, signals=lambda step: np.ones(10_000), agent=agent
    )
    env.reset()
    with pytest.raises(ValueError, match=r"10,000 signals .* would need .* GiB"):
        env.step(0)
    assert env.estimate.steps == 0


def test_gammas_past_the_memory_limit_are_refused_at_once(monkeypatch):
    monkeypatch.setenv("SKETCH_PE_MAX_GIB", "0.5")
    with pytest.raises(ValueError, match="A learner for each of 100 gammas would need"):
        spe.SketchedEvaluator(counter(9, size=1000), gamma=np.linspace(0, 1, 100), agent="lstd")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agent": "tdc"}, "tdc takes one signal"),
        ({"gamma": []}, "the list is empty"),
        ({"gamma": [0.5, 2]}, "gamma must be a number from 0 to 1, but is 2"),
        ({"agent": spe.TD(8)}, "Each of the 2 gammas needs a learner of its own"),
        ({"agent": [Spy()] * 2}, "Each of the 2 gammas needs a learner of its own"),
        ({"features": ["one-hot"]}, "a map for each of 2 gammas"),
        ({"episodic": True}, "episodic=True does not take a list of gammas or signals="),
        ({"behaviour": stay}, "Action values.* do not take a list of gammas"),
        ({"truth": (STATES, np.ones((8, 3)))}, r"it must give shape \(3,\) for each"),
    ],
)
def test_what_cannot_be_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        evaluated(**options)


def test_a_vector_reward_is_refused_where_one_signal_is_taken():
    env = TransformReward(ring(), lambda reward: [reward, reward])
    with pytest.raises(ValueError, match="takes one signal"):
        spe.evaluate(env, stay, episodic=True, steps=100)
