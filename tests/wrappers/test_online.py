"""Reading after every step, against learners that are given the same steps by hand."""

import copy
import pickle
import weakref

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TimeLimit, TransformReward
from numpy.testing import assert_allclose
from scipy import sparse

import sketch_pe as spe
from sketch_pe.agents import AGENTS, lstd_l, make_agent
from sketch_pe.agents.engine import curvature
from sketch_pe.agents.engine.stepper import Stepper
from sketch_pe.evaluation import trainer
from sketch_pe.evaluation.feed import Feed
from sketch_pe.sources import recorder, vector
from tests.support.reading import COSINES, GAMMA, TILES, Logged, drift, reader, teach
from tests.support.toy_envs import Drift, counter, drive

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_reads_follow(agent, features, logged, steps, every=1):
    """Each value that is read must be that of a clone's weights, after the same steps."""
    clone = copy.deepcopy(agent)
    env = spe.SketchedEvaluator(logged, gamma=GAMMA, agent=agent, features=features)
    read, expected = [], []

    def compare(t, reached):
        if t % every == 0:
            read.append(env.value(reached))
            teach(clone, features, logged.steps)
            expected.append((features([reached]) @ clone.weights)[0])
            logged.steps.clear()

    drive(env, steps, after_step=compare)
    assert np.any(expected)
    assert_allclose(read, expected, rtol=1e-7, atol=1e-8)


@pytest.fixture
def ordinary_steps(monkeypatch):
    """Counts the steps that reach a learner as blocks, and as single rows that are not fused."""
    counts = {"blocks": 0, "rows": 0}
    learn, advance = Feed.learn, Stepper.advance

    def counted_learn(self, experience):
        counts["blocks"] += experience.steps
        learn(self, experience)

    def counted_advance(*arguments):
        counts["rows"] += 1
        return advance(*arguments)

    monkeypatch.setattr(Feed, "learn", counted_learn)
    monkeypatch.setattr(Stepper, "advance", counted_advance)
    return counts


@pytest.mark.parametrize("features", [TILES, COSINES], ids=["sparse", "dense"])
@pytest.mark.parametrize(
    "options",
    [{}, {"eta": 0.01, "xi": 0.1, "k": 3}, {"half_life": 70}, {"initial_weights": np.ones(37)}],
    ids=str,
)
def test_atd_l_reads_the_same_through_pauses_and_refreshes(
    features, options, ordinary_steps, monkeypatch
):
    monkeypatch.setattr(curvature, "REFRESH_STEPS", 90)
    monkeypatch.setattr(curvature, "REFRESH_STEPS_A_COLUMN", 0)
    agent = spe.LeftSketchedATD(37, seed=0, **{"k": 13} | options)
    assert_reads_follow(agent, features, drift(), 300)
    assert ordinary_steps["blocks"] == 1
    assert ordinary_steps["rows"] < 40


@pytest.mark.parametrize("name", AGENTS)
def test_every_learner_reads_the_same(name, ordinary_steps):
    assert_reads_follow(make_agent(name, 37, seed=0), TILES, drift(), 40)
    assert ordinary_steps["blocks"] == 1


@pytest.mark.parametrize("options", [{"trace": "replacing"}, {"sketch": "count"}], ids=str)
def test_options_that_the_fused_step_lacks_are_kept(options):
    assert_reads_follow(spe.LeftSketchedATD(37, k=8, seed=0, **options), TILES, drift(), 60)


@pytest.mark.parametrize("active", [7, 1100])
def test_lone_sparse_rows_teach_and_predict_as_a_block_does(active):
    rng, steps = np.random.default_rng(0), 60
    columns, bounds = rng.integers(37, size=steps * active), np.arange(steps + 1) * active
    x = sparse.csr_array((rng.random(steps * active), columns, bounds), (steps, 37))
    reward, discount, rho = rng.normal(size=steps), rng.random(steps), 2 * rng.random(steps)
    alone, together = (spe.LeftSketchedATD(37, k=8, seed=0) for _ in range(2))
    together.update(spe.Transitions(x[:-1], reward[:-1], discount[:-1], x[1:], rho=rho[:-1]))
    for t in range(steps - 1):
        now = slice(t, t + 1)
        alone.update(spe.Transitions(x[now], reward[now], discount[now], x[[t + 1]], rho=rho[now]))
        alone = pickle.loads(pickle.dumps(alone)) if t == 40 else alone
    assert_allclose([alone.predict(x[[t]])[0] for t in range(steps)], x @ together.weights)
    weights = weakref.ref(alone.system.transposed)
    del alone
    assert weights() is None, "it must not wait for the garbage collector"


@pytest.mark.parametrize("every", [3, 7])
def test_reading_after_several_steps(every):
    assert_reads_follow(spe.LeftSketchedATD(37, k=8, seed=0), TILES, drift(), 100, every)


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda: counter(5, end=7), "one-hot"),
        (lambda: gym.make("CliffWalking-v1"), "random-fourier"),
        (lambda: gym.make("Blackjack-v1"), "one-hot"),
        (lambda: gym.make("Blackjack-v1"), "tiles"),
        (lambda: gym.make("Blackjack-v1"), "random-fourier"),
        (lambda: gym.make("Acrobot-v1"), "random-fourier"),
        *(
            (lambda: gym.make("MountainCar-v0"), kind)
            for kind in ("rbf", "spline", "tiled-rbf", "fourier", "polynomial", "quadratic")
        ),
    ],
)
def test_each_kind_of_space_and_features(make, kind):
    features = spe.FeatureObservation(make(), kind).features
    agent = spe.LeftSketchedATD(features.n_features, k=2, seed=0)
    assert_reads_follow(agent, features, Logged(make()), 30)


def test_reads_of_other_states_and_steps_from_elsewhere_can_come_between():
    logged, agent = drift(), spe.LeftSketchedATD(37, k=8, seed=0)
    env = spe.SketchedEvaluator(logged, gamma=GAMMA, agent=agent, features=TILES)
    clone = copy.deepcopy(agent)

    def compare(t, reached):
        asked = (reached, reached / 2, reached.tolist())[t % 3]
        value = env.predict([asked])[0] if t % 7 == 0 else env.value(asked)
        teach(clone, TILES, logged.steps[-1:])
        assert value == pytest.approx(clone.predict(TILES([asked]))[0])
        if t % 10 == 0:
            for each in agent, clone:
                teach(each, COSINES, logged.steps[-1:])

    drive(env, 100, after_step=compare)


@pytest.mark.parametrize("features", [TILES, COSINES], ids=["sparse", "dense"])
@pytest.mark.parametrize("every", [1, 3, 7])
def test_lstd_l_reads_the_same_as_its_inverse_is_renewed(
    every, features, ordinary_steps, monkeypatch
):
    monkeypatch.setattr(lstd_l, "LONGEST_TRACKING", 40)
    agent = spe.LeftSketchedLSTD(37, k=11, lambda_=0.8, xi=10, seed=0)
    assert_reads_follow(agent, features, drift(), 200, every)
    assert not ordinary_steps["rows"]


def test_drafts_read_as_if_nobody_had_read_before(monkeypatch, ordinary_steps):
    monkeypatch.setattr(trainer, "WARM_UP_STEPS", 100)
    options = {"gamma": GAMMA, "features": "random-fourier", "seed": 0}
    env, read = spe.SketchedEvaluator(drift(), **options), []
    drive(env, 130, after_step=lambda t, seen: read.append((seen, env.value(seen))))
    # Each draft learns from all the steps so far, and no other step comes in a block.
    assert ordinary_steps["blocks"] == 127 + 100
    for steps in 3, 63, 64, 65, 99, 100, 101, 130:
        quiet = drive(spe.SketchedEvaluator(drift(), **options), steps)
        seen, value = read[steps - 1]
        assert value == pytest.approx(quiet.value(seen))


@pytest.mark.parametrize("features", [TILES, None], ids=["tiles", "in the warm-up"])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_made_between_reads_goes_on_by_itself(features, duplicate):
    env, read = reader(features=features)
    clone = duplicate(drive(env, 45, after_step=read))
    drive(clone, 30, seed=1, after_step=lambda t, seen: clone.value(seen))
    assert (env.estimate.steps, clone.estimate.steps) == (45, 75)
    assert_allclose(drive(env, 30, seed=1).agent.weights, clone.agent.weights, atol=1e-8)


@pytest.mark.parametrize("features", [TILES, COSINES], ids=["sparse", "dense"])
@pytest.mark.parametrize(
    ("name", "options"),
    [("atd-l", {}), ("atd-l", {"eta": 0.01}), ("atd-l", {"half_life": 70}), ("lstd-l", {})],
    ids=str,
)
def test_several_signals(name, options, features, ordinary_steps):
    logged = Logged(TransformReward(TimeLimit(Drift(), 25), lambda r: np.array([r, 1.0, -r * r])))
    assert_reads_follow(make_agent(name, 37, k=8, seed=0, **options), features, logged, 80)
    assert ordinary_steps["blocks"] == 1
    assert ordinary_steps["rows"] < 15


@pytest.mark.parametrize("n_envs", [None, 2])
def test_many_signals_leave_the_buffer_sooner(n_envs, monkeypatch):
    for module in recorder, vector:
        monkeypatch.setattr(module, "MOST_SIGNALS", 100)
    agent, bare = spe.TD(37), SyncVectorEnv([drift] * n_envs) if n_envs else drift()
    env, _ = reader(bare, agent=agent, signals=lambda step: np.ones(10))
    env.reset(seed=0)
    for _ in range(10 // (n_envs or 1)):
        assert not agent.weights.any()
        env.step(np.zeros(n_envs, int) if n_envs else 0)
    assert agent.weights.any()


def test_a_sparse_read_does_not_disturb_dense_steps():
    (env, read), row = reader(features=COSINES), TILES(np.zeros((1, 2)))
    drive(env, 120, after_step=lambda t, seen: (read(t, seen), t == 1 and env.agent.predict(row)))
    assert_allclose(env.agent.weights, drive(reader(features=COSINES)[0], 120).agent.weights)


@pytest.mark.parametrize("features", [TILES, None], ids=["tiles", "in the warm-up"])
@pytest.mark.parametrize("signals", [None, lambda step: step.next_observation])
def test_several_gammas_read_as_a_wrapper_for_each(signals, features):
    def values(gamma):
        env, read = reader(gamma=gamma, signals=signals, features=features, half_life=30)[0], []
        drive(env, 50, after_step=lambda t, seen: read.append(env.value(seen)))
        assert_allclose(env.estimate.predict(np.zeros((1, 2)))[0], env.value(np.zeros(2)))
        return read

    assert_allclose(values([0.5, 0.9]), np.stack([values(0.5), values(0.9)], axis=1), atol=1e-9)
