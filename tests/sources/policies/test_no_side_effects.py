"""Scoring changes no network of the user's, and a policy changes none of our data."""

import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import SyncVectorEnv
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

import sketch_pe as spe
from sketch_pe.sources.policies.adapting import as_actor


class Paid(gym.Env):
    """Shows its own state array, which is 2, and pays the action times the state, three times."""

    observation_space, action_space = Box(-9, 9, (1,)), Box(-99, 99, (1,))

    def reset(self, *, seed=None, options=None):
        self.state, self.steps = np.float32([2]), 0
        return self.state, {}

    def step(self, action):
        self.steps += 1
        return self.state, float(action[0] * self.state[0]), self.steps == 3, False, {}


def worth(policy, env=None):
    return spe.evaluate(env or Paid(), policy, episodic=True, steps=60, agent="td").start_value


class Jittery(nn.Module):
    def forward(self, x):
        return x + 5 if self.training else x


class OwnSwitch(nn.Module):
    offset = 7.0

    def train(self, mode=True):
        self.offset = 7.0 * mode
        return super().train(mode)

    def forward(self, x):
        return x + self.offset


def network():
    """The identity in eval mode, and far from it in training."""
    layers = [nn.Unflatten(-1, (1, 1)), nn.Flatten(0, -2), nn.BatchNorm1d(1), nn.Dropout()]
    return nn.Sequential(*layers, Jittery(), nn.Identity().eval())


class Holder:
    def __init__(self, net):
        self.parts = {"actor": net}

    def act(self, x):
        return self.parts["actor"](x)

    __call__ = act


class Predictor:
    def __init__(self, net):
        self.net = net

    def predict(self, observation, state=None, episode_start=None):
        return self.net(torch.tensor(observation).float()), None


NET = network()


@torch.no_grad()
def by_a_global(x):
    return NET(x)


HOLDERS = {
    "itself": lambda net: net,
    "closure": lambda net: lambda x: net(x),
    "attribute": Holder,
    "bound method": lambda net: Holder(net).act,
    "predictor": Predictor,
    "partial": lambda net: partial(nn.Module.__call__, net),
}


@pytest.mark.parametrize("script", [False, True], ids=["plain", "scripted"])
@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_a_module_acts_in_eval_mode_and_is_left_as_it_was(hold, script):
    net = torch.jit.script(network()) if script else network()
    modes = [each.training for each in net.modules()]
    assert worth(hold(net)) == pytest.approx(12, 1e-4)
    assert worth(hold(net), SyncVectorEnv([Paid] * 2)) == pytest.approx(12, 1e-4)
    assert [each.training for each in net.modules()] == modes
    assert net.state_dict()["2.num_batches_tracked"] == 0


def test_a_networks_method_acts_in_eval_mode_or_is_refused_if_it_cannot():
    assert worth(network().forward) == pytest.approx(12, 1e-4)
    scripted = torch.jit.script(network())
    with pytest.raises(ValueError, match=r"Call the network's eval\(\)"):
        worth(scripted.forward)
    assert worth(scripted.eval().forward) == pytest.approx(12, 1e-4)


def test_a_module_in_a_global_or_with_its_own_switch_acts_in_eval_mode():
    assert worth(by_a_global) == pytest.approx(12, 1e-4)
    assert worth(own := OwnSwitch()) == pytest.approx(12)
    assert (NET.training, own.training, own.offset) == (True, True, 7)


def test_an_actor_that_is_sent_to_another_process_keeps_eval_mode():
    actor = pickle.loads(pickle.dumps(as_actor(Holder(network()), Paid(), None)))
    assert_allclose(actor(np.float32([2])), [2], 1e-4)


def test_a_module_is_left_as_it_was_after_an_error():
    net = network()
    with pytest.raises(ZeroDivisionError):
        worth(lambda x: 1 / 0 + net(x))
    assert net.training


def halving(x):
    x /= 2
    return x


class HalvingBatches:
    __call__ = actions = staticmethod(halving)


class HalvingPredictor:
    def predict(self, observation, state=None, episode_start=None):
        return halving(observation), None


@pytest.mark.parametrize("policy", [halving, HalvingBatches(), HalvingPredictor()])
def test_a_policy_that_edits_its_input_changes_no_env_or_batch(policy):
    assert worth(policy) == worth(policy, SyncVectorEnv([Paid] * 2)) == pytest.approx(6)
    batch = np.full((70, 1), 2, np.float32)
    assert_array_equal(as_actor(policy, Paid(), 0).actions(batch), np.ones((70, 1)))
    assert (batch == 2).all()


def test_the_parts_of_a_dict_are_copied_too():
    env, seen = Paid(), {"x": np.float32([2])}
    env.observation_space = Dict(x=env.observation_space)
    actor = as_actor(lambda x: halving(x.pop("x")), env, 0)
    assert_array_equal([actor(seen), actor(seen), *actor.actions([seen])], np.ones((3, 1)))


def test_a_policy_may_reuse_the_array_that_it_returns():
    out = np.zeros(1, np.float32)
    actor = as_actor(lambda x: np.negative(x, out=out), Paid(), 0)
    assert_array_equal(actor.actions(np.float32([[1], [2], [3]])), [[-1], [-2], [-3]])


def test_probabilities_get_a_copy_and_a_bad_row_is_placed():
    class Leaning:
        def __call__(self, x):
            return 0

        def probabilities(self, batch):
            return np.c_[halving(batch), 1 - batch]

    env, batch, place = Paid(), np.float32([[1], [2], [4]]), "row {}".format
    env.action_space = space = Discrete(2)
    actor = as_actor(Leaning(), env, 0)
    assert_array_equal(actor.checked_probabilities(batch[:2], space, place), [[0.5, 0.5], [1, 0]])
    with pytest.raises(ValueError, match=r"at row 2 is \[ 2. -1.\]"):
        actor.checked_probabilities(batch, space, place)
