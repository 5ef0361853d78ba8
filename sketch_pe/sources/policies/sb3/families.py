"""Where each family of SB3 policy keeps its actor and its critic."""

from typing import Any, ClassVar

import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN, SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import Tensor, nn

from sketch_pe.core.private_names import POLICY_PREDICT
from sketch_pe.sources.policies.sb3.heads import (
    Bits,
    Categorical,
    EpsilonGreedy,
    Gaussian,
    Head,
    MultiCategorical,
    Squashed,
)


class Family:
    """A view of one `model.policy`, whose tensors are batches."""

    base: ClassVar[Any]
    critic_estimates: ClassVar[str]
    # How many of the policy's actions to average the critic over, if it takes one.
    critic_draws: ClassVar[int] = 0

    def __init__(self, policy: Any) -> None:
        self.policy = policy

    def head(self, model: Any) -> Head:
        raise NotImplementedError

    def outputs(self, observations: Any) -> Any:
        """What the head turns into actions."""
        raise NotImplementedError

    def modules(self) -> list[Any]:
        """The feature extractor, then all that leads from it to the action or its mean."""
        raise NotImplementedError

    def log_deviation(self) -> Any:
        """Where the outputs go on past the mean: a layer beside the last one, or a constant."""
        return None

    def values(self, observations: Any, actions: Tensor | None) -> Tensor:
        """The critic's opinion. `actions` are scaled to [−1, 1], for the critics that take them."""
        return torch.cat(self.policy.critic(observations, actions), dim=1).amin(dim=1)


class ActorCritic(Family):
    base = ActorCriticPolicy
    critic_estimates = "the value of the stochastic policy"

    def head(self, model: Any) -> Head:
        space = model.action_space
        if isinstance(space, Box):
            return Gaussian(space, self.policy.squash_output, None)
        if isinstance(space, Discrete):
            return Categorical(space, int(space.n))
        if isinstance(space, MultiDiscrete):
            return MultiCategorical(space, int(space.nvec.sum()))
        return Bits(space, space.shape[0])

    def outputs(self, observations: Any) -> Any:
        return _parameters(self.policy.get_distribution(observations).distribution)

    def modules(self) -> list[Any]:
        policy, extractor = self.policy, self.policy.mlp_extractor
        middle = extractor.policy_net if is_standard(extractor) else extractor
        return [policy.pi_features_extractor, middle, policy.action_net]

    def log_deviation(self) -> Any:
        return getattr(self.policy, "log_std", None)

    def values(self, observations: Any, actions: Tensor | None) -> Any:
        return self.policy.predict_values(observations)[:, 0]


class QLearning(Family):
    base = DQNPolicy
    critic_estimates = "max Q*, the value of the best policy, which need not be this one"

    def head(self, model: Any) -> Head:
        return EpsilonGreedy(model.action_space, float(model.exploration_rate))

    def outputs(self, observations: Any) -> Any:
        return self.policy.q_net(observations)

    def modules(self) -> list[Any]:
        return [self.policy.q_net.features_extractor, self.policy.q_net.q_net]

    def values(self, observations: Any, actions: Tensor | None) -> Any:
        return self.outputs(observations).amax(dim=1)


class SoftActorCritic(Family):
    base = SACPolicy
    critic_estimates = (
        "the value of the stochastic policy plus its entropy bonus, as the least of its Qs"
    )
    critic_draws = 16

    def head(self, model: Any) -> Head:
        limits = None if model.use_sde else (LOG_STD_MIN, LOG_STD_MAX)
        return Gaussian(model.action_space, True, limits)

    def outputs(self, observations: Any) -> Any:
        actor = self.policy.actor
        mean, log_std, more = actor.get_action_dist_params(observations)
        return _parameters(actor.action_dist.proba_distribution(mean, log_std, **more).distribution)

    def modules(self) -> list[Any]:
        actor = self.policy.actor
        return [actor.features_extractor, actor.latent_pi, actor.mu]

    def log_deviation(self) -> Any:
        return self.policy.actor.log_std


class TwinDelayed(Family):
    base = TD3Policy
    critic_estimates = "the value of the policy under target noise, as the least of its Qs"
    critic_draws = 1

    def head(self, model: Any) -> Head:
        return Squashed(model.action_space)

    def outputs(self, observations: Any) -> Any:
        return self.policy.actor(observations)

    def modules(self) -> list[Any]:
        return [self.policy.actor.features_extractor, self.policy.actor.mu]


def family_of(model: Any) -> Family:
    policy = model.policy
    for family in ActorCritic, QLearning, SoftActorCritic, TwinDelayed:
        # A subclass that chooses actions in its own way would be taken for another policy.
        if isinstance(policy, family.base) and all(
            getattr(type(policy), name) is getattr(family.base, name)
            for name in ("predict", POLICY_PREDICT)
        ):
            return family(policy)
    raise ValueError(
        f"{type(policy).__name__} does not act as a policy of PPO, A2C, DQN, SAC, TD3 or DDPG "
        "does. If it keeps no memory, pass `lambda observation: model.predict(observation)[0]`."
    )


def is_standard(module: nn.Module) -> bool:
    return type(module).__module__.startswith(("stable_baselines3.", "torch.nn."))


def _parameters(distribution: Any) -> Tensor:
    """Logits, or means and then log deviations. For gSDE, those of one step's noise by itself."""
    if isinstance(distribution, torch.distributions.Normal):
        return torch.cat([distribution.loc, distribution.scale.log()], dim=1)
    parts = distribution if isinstance(distribution, list) else [distribution]
    return torch.cat([part.logits for part in parts], dim=1)
