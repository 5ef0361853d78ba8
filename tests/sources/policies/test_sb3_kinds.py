"""sb3-contrib's models, and models that act in ways of their own."""

import copy
import functools

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, MultiBinary, MultiDiscrete
from numpy.testing import assert_allclose, assert_array_equal
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.distributions import SquashedDiagGaussianDistribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.sac.policies import Actor, SACPolicy

import sketch_pe as spe
from sketch_pe import sb3
from sketch_pe.sources.policies.sb3.acting import ModelPolicy
from sketch_pe.sources.policies.sb3.families import family_of
from sketch_pe.sources.policies.sb3.inputs import Inputs
from sketch_pe.sources.policies.sb3.lstm import LstmPolicy
from sketch_pe.sources.policies.sb3.networks import Compiled, network
from tests.sources.policies.test_any_policy import (
    UNEVEN,
    Counting,
    CountingInItself,
    CountingInState,
    each_kind,
    run,
)
from tests.support.models import PAIR, Noise, global_streams
from tests.support.toy_envs import Walk

OFF_POLICY = {"buffer_size": 8, "policy_kwargs": {"net_arch": [8, 8]}}
LSTM = {"policy_kwargs": {"lstm_hidden_size": 8, "n_lstm_layers": 2}}
CONTRIB = {
    TQC: ("MlpPolicy", "Pendulum-v1", OFF_POLICY),
    CrossQ: ("MlpPolicy", "Pendulum-v1", OFF_POLICY),
    QRDQN: ("MlpPolicy", "CartPole-v1", OFF_POLICY),
    TRPO: ("MlpPolicy", "CartPole-v1", {}),
    ARS: ("LinearPolicy", "Pendulum-v1", {"zero_policy": False}),
    MaskablePPO: ("MlpPolicy", "CartPole-v1", {}),
    RecurrentPPO: ("MlpLstmPolicy", "Pendulum-v1", LSTM),
}


@functools.cache
def contrib(algorithm):
    network, env, options = CONTRIB[algorithm]
    return algorithm(network, env, seed=0, **copy.deepcopy(options))


def points(model, n=50):
    shape = model.observation_space.shape
    return np.random.default_rng(1).uniform(-1, 1, (n, *shape)).astype(np.float32)


def assert_acts_as(model, observations):
    policy = sb3.policy(model, deterministic=True)
    expected = model.predict(observations, deterministic=True)[0]
    assert_allclose(policy.actions(observations), expected, atol=1e-5)
    assert_allclose(policy(observations[0]), expected[0], atol=1e-5)
    return policy


@pytest.mark.parametrize("algorithm", [TQC, CrossQ, QRDQN, TRPO, ARS])
def test_contrib_models_act_as_predict_does(algorithm):
    policy = assert_acts_as(model := contrib(algorithm), points(model))
    assert isinstance(policy, ModelPolicy)


def assert_compiled_as_torch(model):
    """All the outputs, which for a Gaussian include its deviations."""
    family, observations = family_of(model), points(model)
    compiled = network(family, Inputs(model, None))
    model.policy.set_training_mode(False)
    assert isinstance(compiled, Compiled)
    expected = family.outputs(torch.tensor(observations)).detach()
    assert_allclose(compiled(observations), expected, atol=2e-5)
    assert isinstance(assert_acts_as(model, observations), ModelPolicy)


def shaken(model):
    """With weights and running statistics that are far from how they start."""
    torch.manual_seed(0)
    for name, tensor in model.policy.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5 if "ra_var" in name else -1, 1)
    return model


@pytest.mark.parametrize("name", ["LeakyReLU", "ELU", "GELU", "SiLU", "Hardtanh"])
def test_common_activations_are_compiled(name):
    options = {"activation_fn": getattr(torch.nn, name), "net_arch": [9, 6]}
    assert_compiled_as_torch(shaken(PPO("MlpPolicy", "Pendulum-v1", policy_kwargs=options)))


@pytest.mark.parametrize("algorithm", [PPO, SAC, TQC])
@pytest.mark.parametrize("options", [{}, {"use_expln": True}, {"net_arch": []}], ids=str)
def test_gsde_is_compiled_with_its_deviations(algorithm, options):
    options = {"net_arch": [9, 6], **options}
    model = algorithm("MlpPolicy", Noise(PAIR, PAIR), use_sde=True, policy_kwargs=options)
    assert_compiled_as_torch(shaken(model))


def test_crossqs_batch_norms_are_folded_into_its_layers():
    model = shaken(CrossQ("MlpPolicy", "Pendulum-v1", **copy.deepcopy(OFF_POLICY)))
    assert_compiled_as_torch(model)


@pytest.mark.parametrize("kind", ["MlpPolicy", "LinearPolicy"])
@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1"])
def test_ars_is_compiled_and_has_no_critic(kind, env):
    model = ARS(kind, env, zero_policy=False, seed=0)
    assert_compiled_as_torch(model)
    assert_array_equal(*(sb3.policy(model, seed=n).actions(points(model)) for n in (0, 1)))
    with pytest.raises(ValueError, match="ARS has no critic"):
        sb3.audit_critic(gym.make(env), model)


@pytest.mark.parametrize("algorithm", CONTRIB)
def test_contrib_models_are_loaded_from_their_files(algorithm, tmp_path):
    env = Turns() if algorithm is MaskablePPO else gym.make(CONTRIB[algorithm][1])
    model = MaskablePPO("MlpPolicy", env) if algorithm is MaskablePPO else contrib(algorithm)
    model.save(tmp_path / "model.zip")
    policies = (
        sb3.load(tmp_path / "model", deterministic=True),
        sb3.policy(model, deterministic=True),
    )
    assert_array_equal(*(run(env, each, 20).actions for each in policies))


@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1"])
def test_an_lstm_in_numpy_remembers_as_torchs_does(env):
    model = shaken(RecurrentPPO("MlpLstmPolicy", env, **copy.deepcopy(LSTM)))
    policy, state = sb3.policy(model, deterministic=True), None
    assert isinstance(policy, LstmPolicy)
    for observation in points(model):
        expected, state = model.predict(observation, state, deterministic=True)
        assert_allclose(policy(observation), expected, atol=1e-5)


class Turns(Walk):
    """Allows each action in turn."""

    def action_masks(self):
        return np.arange(2) == self.count % 2


@each_kind
def test_masks_are_those_of_each_sub_environment_at_each_step(build):
    env = build([functools.partial(Turns, length=length) for length in (5, 2, 3)])
    steps = run(env, MaskablePPO("MlpPolicy", Turns(), seed=0))
    assert_array_equal(steps.actions, steps.age % 2)


@pytest.mark.parametrize("activation", [torch.nn.Tanh, torch.nn.Mish])
@pytest.mark.parametrize("space", [MultiDiscrete([3, 3]), MultiBinary(3)], ids=str)
def test_masked_actions_of_several_parts_are_those_of_predict(space, activation):
    env, mask = Noise(PAIR, space), np.array([1, 0, 1, 1, 0, 1], bool)
    env.action_masks = lambda: mask
    options = {"n_steps": 4, "batch_size": 4, "policy_kwargs": {"activation_fn": activation}}
    model = MaskablePPO("MlpPolicy", env, n_epochs=1, seed=0, **options).learn(4)
    steps = run(env, sb3.policy(model, deterministic=True), 20)
    expected = [model.predict(each, None, None, True, mask)[0] for each in steps.origins()]
    assert_array_equal(steps.actions, expected)


def test_a_masked_policy_never_acts_without_its_masks():
    policy = sb3.policy(contrib(MaskablePPO))
    for unmasked in policy, lambda o: policy.actions([o]), lambda o: policy.probabilities([o]):
        with pytest.raises(ValueError, match="needs the env's action masks"):
            unmasked(np.zeros(4))
    with pytest.raises(ValueError, match="ActionMasker"):
        run(gym.make("CartPole-v1"), policy)


class Steered(gym.ActionWrapper):
    def __init__(self, make):
        super().__init__(make())
        self.action_space = Box(-1, 1, (1,))

    def action(self, action):
        return 0


@each_kind
def test_an_lstm_starts_afresh_in_each_episode_of_each_sub_environment(build):
    model, state, expected = RecurrentPPO("MlpLstmPolicy", Steered(Walk), seed=0, **LSTM), None, []
    for count in range(5):
        action, state = model.predict(np.float32([count]), state, deterministic=True)
        expected.append(action)
    policy = sb3.policy(model, deterministic=True)
    steps = run(build([functools.partial(Steered, make) for make in UNEVEN]), policy, 30)
    assert policy.has_memory
    assert_allclose(steps.actions, np.array(expected)[steps.age], atol=1e-7)
    assert abs(expected[4] - model.predict([4], deterministic=True)[0]) > 1e-5


class Tanh(ActorCriticPolicy):
    def _build(self, schedule):
        self.action_dist = SquashedDiagGaussianDistribution(1)
        super()._build(schedule)


class Halved(ActorCriticPolicy):
    """Only a probe can see this."""

    def get_distribution(self, observations):
        return super().get_distribution(observations / 2)


class Contrary(ActorCriticPolicy):
    def _predict(self, observation, deterministic=False):
        return 1 - super()._predict(observation, deterministic)


class Shielded(DQN):
    """Steps in at one state, where no probe will fall."""

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        action, state = super().predict(observation, state, episode_start, deterministic)
        return np.where(observation[..., 0] == 0.5, 1 - action, action), state


class Residual(Actor):
    def forward(self, observations, deterministic=False):
        return super().forward(observations, deterministic) / 2 - observations[:, :1] / 2


class ResidualPolicy(SACPolicy):
    def make_actor(self, features_extractor=None):
        return Residual(**self._update_features_extractor(self.actor_kwargs, features_extractor))


def loud(policy, **options):
    model = PPO(policy, "MountainCarContinuous-v0", seed=0, policy_kwargs=options)
    model.policy.action_net.weight.data *= 150
    return model


def patched():
    """A library's class, and no hook, so that only a probe can see this."""
    model = loud("MlpPolicy")
    layer = model.policy.action_net
    layer.forward = functools.partial(torch.nn.functional.linear, weight=-layer.weight.data)
    return model


OWN_WAYS = {
    "distribution": lambda: loud(Tanh),
    "method": lambda: loud(Halved),
    "patched layer": patched,
    "shared activation": lambda: loud("MlpPolicy", activation_fn=lambda one=torch.nn.ReLU(): one),  # noqa: B008
    "policy's predict": lambda: PPO(Contrary, "CartPole-v1", seed=0),
    "algorithm's predict": lambda: Shielded(
        "MlpPolicy", "CartPole-v1", seed=0, **copy.deepcopy(OFF_POLICY)
    ),
    "actor": lambda: SAC(ResidualPolicy, "Pendulum-v1", seed=0, **copy.deepcopy(OFF_POLICY)),
}


@pytest.mark.parametrize("name", OWN_WAYS)
def test_a_model_with_a_way_of_its_own_is_followed_in_it(name):
    observations = points(model := OWN_WAYS[name]())
    observations[0, 0], model.exploration_rate = 0.5, 0.5 * isinstance(model, DQN)
    assert_acts_as(model, observations)

    model.policy.set_training_mode(True)
    before, policy = global_streams(), sb3.policy(model)
    first, other = (policy.seeded(seed).actions(observations) for seed in (0, 1))
    for each in model.policy.parameters():
        each.data *= -1
    assert_array_equal(policy.seeded(0).actions(observations), first)
    assert (first != other).any()
    assert global_streams() == before
    assert model.policy.training


def test_a_model_with_its_own_predict_gives_probabilities_only_if_it_is_deterministic():
    model = OWN_WAYS["algorithm's predict"]()
    observations = points(model)
    observations[0, 0] = 0.5
    greedy = np.eye(2)[model.predict(observations, deterministic=True)[0]]
    assert_array_equal(sb3.policy(model, deterministic=True).probabilities(observations), greedy)
    with pytest.raises(ValueError, match="no table of their probabilities"):
        sb3.policy(model).probabilities(observations)


def test_a_float_image_goes_through_its_convolutions():
    env = Noise(Dict(image=Box(0, 1, (1, 36, 36)), speed=PAIR), PAIR)
    model = PPO("MultiInputPolicy", env, n_steps=64, policy_kwargs={"normalize_images": False})
    observation, policy = env.reset(seed=0)[0], sb3.policy(model, deterministic=True)
    assert isinstance(policy, ModelPolicy)
    assert_allclose(policy(observation), model.predict(observation, None, None, True)[0], atol=1e-6)


@pytest.mark.parametrize(
    "make",
    [Counting, CountingInState, CountingInItself, lambda: MaskablePPO("MlpPolicy", Turns())],
    ids=["reset", "state", "in itself", "masked"],
)
@pytest.mark.filterwarnings("ignore:.*has memory")
def test_episode_returns_heed_memory_and_masks(make):
    """Each takes action 1 on the second step alone, and so earns 1 − 100 + 1."""
    options = {"episodic": True, "seed": 0}
    assert spe.evaluate(Turns(), make(), steps=90, **options).start_value == pytest.approx(-98)
    assert spe.compare(Turns(), {"it": make()}, steps=90, **options)["it"].value == pytest.approx(
        -98
    )
    truth = spe.true_values(Turns(), make(), n_states=6, n_rollouts=4, **options)
    assert_allclose(
        truth.values, [{0: -98, 1: -99, 2: 1}[int(count)] for (count,) in truth.observations]
    )


def test_state_values_of_a_policy_with_memory_come_with_a_problem():
    with pytest.warns(RuntimeWarning, match="has memory"):
        result = spe.evaluate(Walk(), Counting(), gamma=0.5, steps=90, agent="lstd", seed=0)
    assert "episodic=True" in result.problem
