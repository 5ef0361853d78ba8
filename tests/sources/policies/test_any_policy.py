"""Torch modules, batched functions and policies with memory, in every kind of env."""

import random
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.distributions import Categorical

from sketch_pe.core.experience import Experience
from sketch_pe.sources.collect import collect
from sketch_pe.sources.policies.adapting import as_actor
from tests.sources.test_vector_envs import CONVENTIONS
from tests.support.models import global_streams
from tests.support.toy_envs import Walk

CARTPOLE = partial(gym.make, "CartPole-v1")
KINDS = {"single": lambda makers: makers[0](), **CONVENTIONS}
each_kind = pytest.mark.parametrize("build", KINDS.values(), ids=KINDS)
UNEVEN = [partial(Walk, length=length) for length in (5, 2, 3)]


def run(env, policy, steps=60, seed=0):
    return Experience.concatenate(list(collect(env, policy, steps=steps, seed=seed)))


class Net(nn.Module):
    """Scores action 1 by the pole's angle, and chooses by `choose`."""

    def __init__(self, choose, *more):
        super().__init__()
        self.layers, self.choose = nn.Sequential(nn.Linear(4, 2, bias=False), *more), choose
        self.layers[0].weight.data = torch.tensor([[0.0, 0, 0, 0], [0, 0, 1, 0]])

    def forward(self, x):
        return self.choose(self.layers(x))


SCORES = Net(lambda scores: scores)
LEANERS = {
    "module": Net(lambda scores: scores.argmax(-1)),
    "module for batches": Net(lambda scores: scores.argmax(1, keepdim=True)),
    "module for one": Net(lambda scores: scores.argmax()),
    "module that misreads a batch": Net(lambda scores: scores.softmax(0).argmax(-1)),
    "module that mixes rows": Net(lambda s: (s.view(-1, 2)[:, 1].cumsum(0) > 0).long()),
    "float64 module": Net(lambda scores: scores.argmax(-1)).double(),
    "module in training": Net(lambda s: s.argmax(1), nn.Dropout(), nn.BatchNorm1d(2)),
    "batched function": lambda batch: (batch[:, 2] > 0).astype(int),
    "function on tensors": lambda x: SCORES(x).argmax(-1),
    "tensor out": lambda observation: torch.tensor(observation[2] > 0),
}


@pytest.mark.parametrize("kind", ["single", "SAME_STEP"])
@pytest.mark.parametrize("name", LEANERS)
def test_every_form_of_a_rule_acts_by_that_rule(name, kind):
    steps = run(KINDS[kind]([CARTPOLE] * 3), LEANERS[name])
    assert_array_equal(steps.actions, steps.origins()[:, 2] > 0)
    assert 0 < steps.actions.mean() < 1


def test_a_module_is_called_on_whole_batches_and_is_left_as_it_was():
    sizes, module = [], Net(lambda s: sizes.append(len(s)) or s.argmax(1), nn.BatchNorm1d(2))
    policy = as_actor(module, CARTPOLE(), 0)
    policy(np.zeros(4))
    policy.actions(np.ones((50, 4)))
    assert sizes[-1] == 50
    assert all(each.training for each in module.modules())
    assert module.layers[1].num_batches_tracked == 0


def test_a_plain_network_gives_continuous_actions():
    network, env = nn.Linear(3, 1), gym.make("Pendulum-v1")
    steps = run(env, network, 10)
    expected = network(torch.tensor(steps.origins()).float()).detach()
    assert_allclose(steps.actions, expected, atol=1e-6)


@pytest.mark.parametrize("kind", ["single", "NEXT_STEP"])
@pytest.mark.parametrize(
    "policy",
    [
        Net(lambda scores: Categorical(logits=scores).sample()),
        lambda x: Categorical(logits=SCORES(x)),
        lambda observation: np.random.randint(2),  # noqa: NPY002
        lambda observation: random.randrange(2),
    ],
    ids=["module", "distribution", "numpy", "python"],
)
def test_the_seed_covers_global_draws_and_leaves_them_as_they_were(policy, kind):
    before = global_streams()
    first, again, other = (run(KINDS[kind]([CARTPOLE] * 2), policy, seed=s) for s in (0, 0, 1))
    assert global_streams() == before
    assert_array_equal(first.actions, again.actions)
    assert (first.actions != other.actions).any()


def test_global_draws_go_on_from_one_chunk_to_the_next():
    def actions(size):
        pieces = collect(
            CARTPOLE(), lambda _: random.randrange(2), steps=40, seed=0, chunk_steps=size
        )
        return np.concatenate([piece.actions for piece in pieces])

    assert_array_equal(actions(4), actions(40))


def test_scores_are_not_taken_for_actions():
    with pytest.raises(ValueError, match=r"argmax\(-1\)"):
        run(CARTPOLE(), SCORES)
    with pytest.raises(ValueError, match="one action of Discrete"):
        run(CARTPOLE(), nn.Sequential(nn.Linear(4, 1), nn.Sigmoid()))


def test_a_policys_own_error_comes_through():
    with pytest.raises(IndexError, match="index 7"):
        run(CARTPOLE(), lambda observation: int(observation[7]))


class Counting:
    """Takes action 1 on the second step of an episode, and only then."""

    def reset(self):
        self.seen = []

    def __call__(self, observation):
        self.seen.append(observation)
        return int(len(self.seen) == 2)


class CountingInState:
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        count = np.where(episode_start, 0, 0 if state is None else state) + 1
        return (count == 2).astype(int), count


class CountingInItself:
    count = 0

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        self.count = np.where(episode_start, 0, self.count) + 1
        return (self.count == 2).astype(int), None


@each_kind
@pytest.mark.parametrize("kind", [Counting, CountingInState, CountingInItself])
def test_memory_is_per_episode_and_per_sub_environment(kind, build):
    steps = run(build(UNEVEN), kind())
    assert_array_equal(steps.actions, steps.age == 1)
    policy = as_actor(kind(), Walk(), 0)
    assert policy.has_memory
    with pytest.raises(ValueError, match="has memory"):
        policy.actions([[0.0]])


def test_a_predictor_that_keeps_nothing_has_no_memory():
    class Leaning:
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            return (observation[:, 2] > 0).astype(int), None

    policy = as_actor(Leaning(), CARTPOLE(), 0)
    assert not policy.has_memory
    assert_array_equal(policy.actions(np.eye(4)), [0, 0, 1, 0])


def test_copies_of_a_policy_with_memory_do_not_draw_alike():
    class Tossing:
        def __init__(self):
            self.rng = np.random.default_rng(0)

        def reset(self):
            pass

        def __call__(self, observation):
            return int(self.rng.integers(2))

    (run,) = collect(CONVENTIONS["SB3"]([Walk] * 2), Tossing(), steps=80, seed=0)
    draws = np.random.default_rng(0)
    assert_array_equal(run.actions.reshape(2, -1).T.ravel(), [draws.integers(2) for _ in range(80)])


def test_the_steps_before_an_error_can_be_salvaged():
    actions = iter([0] * 7)
    pieces = collect(
        Walk(), lambda _: next(actions, None) + 0, steps=99, chunk_steps=5, salvage=True
    )
    assert [next(pieces).steps, next(pieces).steps] == [5, 2]
    with pytest.raises(TypeError):
        next(pieces)
