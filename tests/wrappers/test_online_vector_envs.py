"""Reading a vector env keeps each sub-environment's trace."""

import copy

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit
from numpy.testing import assert_allclose
from stable_baselines3.common.vec_env import DummyVecEnv

import sketch_pe as spe
from sketch_pe.evaluation import trainer
from tests.support.reading import COSINES, GAMMA, TILES, drift, reader, teach
from tests.support.toy_envs import Drift, Spy, counter

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
VECTORISERS = {mode.name: lambda makers, mode=mode: SyncVectorEnv(makers, autoreset_mode=mode)
               for mode in (AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP)}  # fmt: skip


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize(("every", "rounds"), [(1, 60), (7, 60), (1000, 600)])
@pytest.mark.parametrize(
    "vectorise", [*VECTORISERS.values(), DummyVecEnv], ids=[*VECTORISERS, "SB3"]
)
def test_each_sub_environment_keeps_its_trace(vectorise, every, rounds, n_envs):
    """LSTD's sums do not depend on the order of the episodes, if each has its own trace."""
    logs, agent = [drift() for _ in range(n_envs)], spe.LSTD(37, lambda_=0.9, xi=1)
    bare = vectorise([lambda each=each: each for each in logs])
    env, _ = reader(bare, agent=copy.deepcopy(agent))
    for index, each in enumerate(logs):
        each.reset(seed=index)
    seen = env.reset()
    for t in range(rounds):
        seen = env.step(np.zeros(n_envs, int))[0]
        if t % every == 0:
            env.predict(seen)
        if t == 40:
            env.reset()
    for each in logs:
        teach(agent, TILES, each.steps)
    # SB3 rounds the rewards to float32.
    assert_allclose(env.agent.weights, agent.weights, atol=1e-6)


def test_td_on_a_vector_env_is_td_with_a_trace_for_each():
    logs, alpha, lambda_ = [drift() for _ in range(3)], 0.02, 0.8
    bare = VECTORISERS["SAME_STEP"]([lambda each=each: each for each in logs])
    env, _ = reader(bare, agent=spe.TD(37, alpha=alpha, lambda_=lambda_))
    env.reset(seed=0)
    w, traces = np.zeros(37), np.zeros((3, 37))
    for _ in range(60):
        seen = env.step(np.zeros(3, int))[0]
        for e, each in zip(traces, logs, strict=True):
            left, reward, discount, reached, first = each.steps[-1]
            x, x_next = TILES([left, reached]).toarray()
            e[:] = (not first) * GAMMA * lambda_ * e + x
            w += alpha * (reward + discount * x_next @ w - x @ w) * e
        assert env.value(seen[0]) == pytest.approx((TILES(seen) @ w)[0])


def watched(n_envs, rounds, every, **options):
    """An evaluator on `n_envs` envs with episodes of unequal length, read so often."""
    makers = [lambda at=at: TimeLimit(Drift(), 9 + 4 * at) for at in range(n_envs)]
    env = spe.SketchedEvaluator(SyncVectorEnv(makers), gamma=GAMMA, seed=0, **options)
    env.reset(seed=0)
    for t in range(rounds):
        seen = env.step(np.zeros(n_envs, int))[0]
        if t % every == every - 1:
            env.predict(seen)
    return env


@pytest.mark.parametrize(
    "options",
    [
        *({"agent": name, "features": TILES} for name in ("td", "atd-l", "lstd")),
        {"agent": "atd-l", "features": COSINES, "half_life": 50},
        {"agent": "lstd-l", "features": TILES, "half_life": 50},
        {"agent": "td", "features": TILES, "agent_kwargs": {"trace": "replacing"}},
        {"agent": "td", "features": TILES, "signals": lambda step: step.next_observation},
        {"agent": "atd-l"},
        {"agent": "auto"},
    ],
)
def test_reading_changes_nothing_that_is_learned(options, monkeypatch):
    monkeypatch.setattr(trainer, "WARM_UP_STEPS", 50)
    monkeypatch.setattr(trainer, "TUNING_STEPS", 80)
    often, seldom, never = (watched(3, 40, every, **options) for every in (1, 7, 1000))
    for env in often, seldom:
        assert env.estimate.steps == never.estimate.steps
        assert_allclose(env.agent.weights, never.agent.weights, atol=1e-7)


def test_a_users_agent_keeps_its_trace_through_reads_of_one_sub_environment():
    def told(every):
        envs = SyncVectorEnv([lambda: counter(5)])
        env = spe.SketchedEvaluator(envs, gamma=GAMMA, agent=Spy())
        env.reset()
        for t in range(17):
            env.step([0])
            if t % every == 0:
                env.value(0)
        return env.agent.steps

    assert told(1) == told(1000)
    assert sum(step[3] for step in told(1)) == 3
