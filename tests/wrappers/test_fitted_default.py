"""With no options, the wrapper goes over to LSTD-L on features that it has fitted."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TimeLimit, TransformObservation
from numpy.testing import assert_allclose

import sketch_pe as spe
from sketch_pe.evaluation import trainer
from sketch_pe.evaluation.tuning import sketched
from tests.support.reading import GAMMA, PLANE, drift
from tests.support.toy_envs import Drift, drive

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
POINTS = np.random.default_rng(0).normal(size=(20, 2))


@pytest.fixture
def soon(monkeypatch):
    monkeypatch.setattr(trainer, "WARM_UP_STEPS", 100)
    monkeypatch.setattr(sketched, "FIT_STEPS", 400)
    monkeypatch.setattr(sketched, "FIT_STEPS_AN_ENV", 150)


class Circle(gym.Env):
    """Turns by 0.3 a step. It shows its angle, six useless numbers, and a flag that wakes late."""

    observation_space, action_space = Box(-np.inf, np.inf, (9,), np.float64), Discrete(1)

    def __init__(self, wakes_at=np.inf):
        self.wakes_at, self.steps = wakes_at, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.angle, coin = self.np_random.random(2) * (2 * np.pi, 1)
        self.flag = float(self.steps > self.wakes_at and coin < 0.5)
        return self.shown(self.angle, self.flag), {}

    def step(self, action):
        reward = self.pay(self.angle, self.flag) + 0.3 * self.np_random.normal()
        self.angle, self.steps = self.angle + 0.3, self.steps + 1
        return self.shown(self.angle, self.flag), reward, False, self.steps % 100 == 0, {}

    def shown(self, angle, flag):
        return np.array([np.cos(angle), np.sin(angle), flag, *self.np_random.normal(size=6)])

    def pay(self, angle, flag):
        return np.cos(3 * angle) + flag

    def error(self, result, flag=0):
        angles, ahead = np.arange(0, 2 * np.pi, 0.1), np.arange(200)
        true = self.pay(angles[:, None] + 0.3 * ahead, flag) @ GAMMA**ahead
        return np.sqrt(np.mean((result.predict([self.shown(a, flag) for a in angles]) - true) ** 2))


def test_it_finds_the_few_readings_that_matter():
    fitted, fixed = (
        drive(spe.SketchedEvaluator(Circle(), gamma=GAMMA, seed=0, **options), 12_000)
        for options in ({}, {"features": "random-fourier"})
    )
    assert (fitted.agent.name, fixed.agent.name) == ("lstd-l", "atd-l")
    assert fitted.unwrapped.error(fitted) < 0.25 < 0.5 < fixed.unwrapped.error(fixed)


def test_a_reading_that_first_moves_after_the_fit_still_counts():
    env = drive(spe.SketchedEvaluator(Circle(wakes_at=9_000), gamma=GAMMA, seed=0), 25_000)
    # The flag is worth 10.
    assert max(env.unwrapped.error(env, flag) for flag in (0, 1)) < 1


def labelled():
    space = Dict(point=Drift().observation_space, side=Discrete(2))
    return TransformObservation(drift(), lambda at: {"point": at, "side": int(at[0] > 0)}, space)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (drift, {}),
        (drift, {"gamma": [0.5, GAMMA], "signals": lambda step: [step.reward, 1.0]}),
        (labelled, {}),
    ],
    ids=["plain", "signals and gammas", "dict"],
)
def test_each_read_is_as_if_nobody_had_read_before(soon, make, options):
    options, read = {"gamma": GAMMA, "seed": 0} | options, []
    env = spe.SketchedEvaluator(make(), **options)
    drive(env, 600, after_step=lambda t, seen: read.append((seen, env.value(seen))))
    for steps in 129, 399, 400, 401, 600:
        seen, value = read[steps - 1]
        quiet = drive(spe.SketchedEvaluator(make(), **options), steps)
        assert_allclose(value, quiet.value(seen), atol=1e-6)


def test_a_vector_env_gives_each_sub_environment_time_and_reads_change_nothing(soon):
    def run(ticks, read):
        envs = SyncVectorEnv([lambda: TimeLimit(Drift(), 25)] * 4)
        envs = spe.SketchedEvaluator(envs, gamma=GAMMA, seed=0)
        envs.reset(seed=0)
        for _ in range(ticks):
            seen, *_ = envs.step(np.zeros(4, int))
            if read:
                envs.predict(seen)
        return envs

    assert run(140, False).agent.name == "atd-l"
    often, never = run(200, True), run(200, False)
    assert often.agent.name == "lstd-l"
    assert_allclose(often.predict(POINTS), never.predict(POINTS), atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"agent": "atd-l"},
        {"half_life": 500},
        {"agent_kwargs": {"k": 9}},
        {"features": spe.Quadratic(PLANE)},
    ],
    ids=str,
)
def test_options_keep_atd_l(soon, options):
    assert drive(spe.SketchedEvaluator(drift(), gamma=GAMMA, **options), 450).agent.name == "atd-l"


def test_it_saves_copies_and_is_made_again_from_its_spec(soon, tmp_path):
    env = spe.SketchedEvaluator(gym.make("CartPole-v1"), gamma=GAMMA)
    drive(env, 450, after_step=lambda t, seen: env.value(seen))
    states = 0.1 * np.hstack([POINTS, POINTS])
    spe.save(tmp_path / "values.npz", env)
    for other in spe.load(tmp_path / "values.npz"), drive(gym.make(env.spec), 450):
        assert_allclose(other.predict(states), env.predict(states), atol=1e-5)
    clone, before = copy.deepcopy(env), env.predict(states)
    drive(clone, 30, seed=1, after_step=lambda t, seen: clone.value(seen))
    assert (clone.estimate.steps, list(env.predict(states))) == (480, list(before))


def test_one_state_and_no_reward(soon):
    env = TransformObservation(drift(), np.zeros_like, PLANE)
    env = drive(spe.SketchedEvaluator(env, gamma=GAMMA, signals=lambda step: 0.0, seed=0), 450)
    assert env.value([0, 0]) == 0
