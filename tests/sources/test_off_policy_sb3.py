"""SB3 models as the policy scored and as the policy followed."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from stable_baselines3 import PPO

import sketch_pe as spe
from tests.support.models import as_seen, env_for, model

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def own_probabilities(name, episode):
    """The probability of each action taken, as SB3 computes it."""
    policy, seen = model(name).policy, as_seen(name, episode.observations[:-1])
    if name == "dqn":
        epsilon = model(name).exploration_rate
        return (1 - epsilon) * (policy.predict(seen)[0] == episode.actions) + epsilon / 2
    with torch.no_grad():
        distribution = policy.get_distribution(policy.obs_to_tensor(seen)[0])
        return distribution.log_prob(torch.as_tensor(episode.actions)).exp().numpy()


@pytest.mark.parametrize("name", ["ppo", "a2c", "dqn"])
def test_the_logged_probabilities_are_the_models_own(name):
    dataset = spe.record(env_for(name), model(name), dataset_id="own-v0", steps=60, seed=0)
    for each in dataset:
        assert_allclose(each.infos["action_probability"][1:], own_probabilities(name, each), 1e-5)


def test_one_model_is_scored_from_the_log_of_another():
    dataset = spe.record(env_for("dqn"), model("dqn"), dataset_id="dqn-v0", steps=60, seed=0)
    rho = np.concatenate(
        [own_probabilities("a2c", each) / own_probabilities("dqn", each) for each in dataset]
    )
    result = spe.evaluate(dataset, model("a2c"), gamma=0.9, seed=0)
    assert result.effective_sample_size == pytest.approx(rho.sum() ** 2 / (rho @ rho), rel=1e-5)


def test_under_vec_normalize_models_and_callables_both_weigh_normalised_observations():
    class ByHand:
        def __call__(self, observation):
            raise AssertionError("Its probabilities are enough.")

        def probabilities(self, seen):
            policy = model("a2c").policy
            distribution = policy.get_distribution(policy.obs_to_tensor(seen)[0]).distribution
            return distribution.probs.detach().numpy()

    env = model("a2c").get_vec_normalize_env()
    result = spe.evaluate(env, ByHand(), behaviour=model("a2c"), gamma=0.9, steps=60, seed=0)
    assert result.effective_sample_size == pytest.approx(60, rel=1e-9)


def test_a_continuous_policys_densities_are_logged_and_weigh_its_own_steps_evenly():
    env, ppo = gym.wrappers.TimeLimit(gym.make("Pendulum-v1"), 10), PPO("MlpPolicy", "Pendulum-v1")
    dataset = spe.record(env, ppo, dataset_id="swing-v0", steps=100, seed=0)
    for each in dataset:
        with torch.no_grad():
            normal = ppo.policy.get_distribution(torch.as_tensor(each.observations[:-1]))
            density = normal.log_prob(torch.as_tensor(each.actions)).exp().numpy()
        inside = abs(each.actions[:, 0]) < 2
        assert_allclose(each.infos["action_probability"][1:][inside], density[inside], 1e-4)
    returns = [each.rewards @ 0.9 ** np.arange(10) for each in dataset]
    found = spe.evaluate(dataset, ppo, gamma=0.9, seed=0).estimators["importance-sampling"]
    assert found[0] == pytest.approx(np.mean(returns))
