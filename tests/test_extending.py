"""A toy learner, feature map and env, each one class and one line of registration."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete

import sketch_pe as spe
from sketch_pe.agents import AGENTS
from sketch_pe.agents.engine.descent import Stepping
from sketch_pe.agents.engine.lazy import add, dot
from sketch_pe.agents.engine.rules import step_rule
from sketch_pe.core.numerics.jit import kernel
from sketch_pe.envs import ENVS, Entry
from sketch_pe.envs.base import BuiltinEnv, box
from sketch_pe.features import FEATURES
from sketch_pe.features.base import Features
from tests.support import textbook
from tests.support.streams import learned, random_stream


@step_rule
def plain_step(learned, step):
    delta = step.reward + step.discount * dot(learned.w, step.x_next) - dot(learned.w, step.x)
    add(learned.w, step.alpha * delta, step.x)
    return delta


class PlainTD(Stepping):
    name = "plain-td"
    rule = plain_step
    _default_alpha = 0.5

    def __init__(self, n_features, *, alpha=None, lambda_=0.0):
        super().__init__(n_features, lambda_, None, alpha)


class Affine(Features):
    kind = "affine"

    def __init__(self, space):
        self.space, self.n_features = space, 1 + space.shape[0]

    def encode(self, observations):
        return np.column_stack([np.ones(len(observations)), observations])

    def _state(self):
        return {}

    def _restore(self, saved):
        self.__init__(self.space)


class Walk(BuiltinEnv):
    """Four steps from 0 to 1, each with reward −1, so that V(x) = −4(1 − x)."""

    feature_presets: ClassVar = {"affine": {"kind": "affine"}}

    def __init__(self, *, render_mode=None):
        super().__init__(box([0], [1]), Discrete(1), render_mode)

    @staticmethod
    @kernel
    def start(state, parameters, rng):
        state[0] = 0.0

    @staticmethod
    @kernel
    def advance(state, action, parameters, rng):
        state[0] += 0.25
        return -1.0, state[0] >= 1

    @staticmethod
    @kernel
    def behave(observation, action, parameters):
        action[0] = 0


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_a_step_rule_runs_on_both_layouts(layout):
    stream = random_stream(layout)
    expected = textbook.td(stream, alpha=0.05, lambda_=0)
    assert learned(PlainTD(13, alpha=0.05), stream).weights == pytest.approx(expected)


def test_they_work_with_the_oracle_saved_files_and_sweeps(monkeypatch, tmp_path):
    monkeypatch.setitem(AGENTS, PlainTD.name, PlainTD)
    monkeypatch.setitem(FEATURES, Affine.kind, Affine)
    monkeypatch.setitem(ENVS, "sketch_pe/Walk-v0", Entry("walk:Walk", 10))
    spec = gym.envs.registration.EnvSpec("sketch_pe/Walk-v0", Walk, max_episode_steps=10)
    monkeypatch.setitem(gym.registry, spec.id, spec)

    env = gym.make(spec.id)
    spe.save(tmp_path / "walk.npz", spe.evaluate(env, agent="plain-td", steps=2000))
    result = spe.load(tmp_path / "walk.npz")
    assert result.predict([[0], [0.5]]) == pytest.approx([-4, -2])
    truth = spe.true_values(env, n_states=8, n_rollouts=2)
    assert truth.method == "compiled"
    assert truth.rmse(result) < 1e-6

    study = {"env": spec.id, "agent": "plain-td", "runs": 2, "n_states": 8, "n_rollouts": 2}
    spe.sweep(study, out=tmp_path, workers=1)
    assert any("plain-td" in path.read_text() for path in tmp_path.rglob("*.csv"))
