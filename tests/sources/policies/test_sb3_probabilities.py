"""How likely an SB3 model is to take an action."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import trapezoid

from sketch_pe import sb3
from sketch_pe.sources.policies.sb3.heads import Gaussian
from tests.support import models


@pytest.mark.parametrize("name", ["ppo", "multi-discrete", "multi-binary", "ppo-box", "sac"])
def test_log_probabilities_within_the_bounds_are_torchs(name):
    model, observations = models.model(name), models.observations_for(name, 30)
    policy, space = sb3.policy(model, seed=0), model.action_space
    for observation, action in zip(observations, policy.actions(observations), strict=True):
        if isinstance(space, Box) and ((action == space.low) | (action == space.high)).any():
            continue
        seen = model.policy.obs_to_tensor(models.as_seen(name, observation))[0]
        if name == "sac":
            actor = model.policy.actor
            drawn = actor.action_dist.proba_distribution(*actor.get_action_dist_params(seen)[:2])
            scaled = torch.tensor(model.policy.scale_action(action))[None]
            expected = drawn.log_prob(scaled).item() - np.log((space.high - space.low) / 2).sum()
        else:
            expected = (
                model.policy.get_distribution(seen)
                .log_prob(torch.tensor(action)[None].float())
                .item()
            )
        assert policy.log_prob([observation], [action])[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("squash", "mean"), [(False, 2.0), (True, 0.5), (True, 9.0)])
def test_the_bounds_have_the_mass_of_the_draws_that_reach_them(squash, mean):
    head, outputs = Gaussian(Box(-1, 3, (1,)), squash, None), np.array([[mean, 0.5]])
    drawn = head.act(outputs, head.noise(np.random.default_rng(0), 100_000))
    masses = np.exp(head.log_probabilities(outputs, np.array([[-1.0], [3.0], [3.1]])))
    assert_allclose(masses, [np.mean(drawn == -1), np.mean(drawn == 3), 0], atol=0.005)
    grid = np.linspace(-0.9, 2.9, 2001)
    inside = trapezoid(np.exp(head.log_probabilities(outputs, grid[:, None])), grid)
    assert inside == pytest.approx(np.mean(abs(drawn - 1) < 1.9), abs=0.005)


def test_a_deterministic_policy_has_no_density_but_has_probabilities():
    assert sb3.policy(models.model("td3")).log_prob([[0, 0]], [[0, 0]]) is None
    policy = sb3.policy(models.model("ppo"), deterministic=True)
    chosen = policy(np.zeros(4))
    assert_array_equal(policy.log_prob(np.zeros((2, 4)), [chosen, 1 - chosen]), [0, -np.inf])
