"""Where each family of SB3 policy keeps its actor and its critic."""

from typing import Any, ClassVar

import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.distributions import SquashedDiagGaussianDistribution
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN
from torch import Tensor, nn

from sketch_pe.core.private_names import POLICY_PREDICT, has_forward_hooks
from sketch_pe.sources.env_kinds import is_instance
from sketch_pe.sources.policies.sb3.heads import (
    Bits,
    Categorical,
    Clipped,
    EpsilonGreedy,
    Gaussian,
    Head,
    MultiCategorical,
    Squashed,
)

LIBRARIES = ("stable_baselines3.", "sb3_contrib.", "torch.nn.")


class Family:
    """A view of one `model.policy`, whose tensors are batches."""

    # The module and name of the policy's class. sb3-contrib need not be installed.
    base: ClassVar[tuple[str, str]]
    critic_estimates: ClassVar[str]
    # How many of the policy's actions to average the critic over, if it takes one.
    critic_draws: ClassVar[int] = 0

    def __init__(self, policy: Any) -> None:
        self.policy = policy

    @property
    def averaged(self) -> int:
        """How many sets of outputs the last layer gives, whose mean is what the head takes."""
        return 1

    @property
    def actor(self) -> Any:
        inner = (getattr(self.policy, name, None) for name in ("actor", "q_net", "quantile_net"))
        return next((each for each in inner if each is not None), self.policy)

    def acts_as_usual(self) -> bool:
        """Whether the library's own code leads from `outputs` to an action."""
        policy, actor = self.policy, self.actor
        if not all(has_standard(each, "predict", POLICY_PREDICT) for each in (policy, actor)):
            return False
        # With nothing to sample from, the outputs are just what the actor's `forward` gives.
        if not hasattr(actor, "action_dist"):
            return True
        if actor is policy:
            squashes = isinstance(policy.action_dist, SquashedDiagGaussianDistribution)
            return is_standard(policy.action_dist) and not squashes
        unchanged = has_standard(actor, "forward") and not has_forward_hooks(actor)
        return is_standard(actor.action_dist) and unchanged

    def head(self, model: Any) -> Head:
        raise NotImplementedError

    def outputs(self, observations: PyTorchObs) -> Tensor:
        """What the head turns into actions."""
        raise NotImplementedError

    def modules(self) -> list[nn.Module]:
        """The feature extractor, then all that leads from it to the action or its mean."""
        raise NotImplementedError

    def log_deviation(self) -> Any:
        """Where the outputs go on past the mean: a layer beside the last one, or a constant."""
        return None

    def values(self, observations: PyTorchObs, actions: Tensor | None) -> Tensor:
        """The critic's opinion. `actions` are scaled to [−1, 1], for the critics that take them."""
        return torch.cat(self.policy.critic(observations, actions), dim=1).amin(dim=1)


class ActorCritic(Family):
    base = "stable_baselines3.common.policies", "ActorCriticPolicy"
    critic_estimates = "the value of the stochastic policy"

    def head(self, model: Any) -> Head:
        space = model.action_space
        if isinstance(space, Box):
            return Gaussian(space, self.policy.squash_output, None)
        if isinstance(space, Discrete):
            return Categorical(space, int(space.n))
        if isinstance(space, MultiDiscrete):
            return MultiCategorical(space, space.nvec)
        return Bits(space, space.shape[0])

    def outputs(self, observations: PyTorchObs) -> Tensor:
        return _parameters(self.policy.get_distribution(observations).distribution)

    def modules(self) -> list[nn.Module]:
        policy, extractor = self.policy, self.policy.mlp_extractor
        middle = extractor.policy_net if is_standard(extractor) else extractor
        return [policy.pi_features_extractor, middle, policy.action_net]

    def log_deviation(self) -> Any:
        return getattr(self.policy, "log_std", None)

    def values(self, observations: PyTorchObs, actions: Tensor | None) -> Tensor:
        return torch.flatten(self.policy.predict_values(observations))


class Maskable(ActorCritic):
    """Its outputs are the logits before any mask."""

    base = "sb3_contrib.common.maskable.policies", "MaskableActorCriticPolicy"

    def head(self, model: Any) -> Head:
        head = super().head(model)
        return MultiCategorical(head.space, [2] * head.width) if isinstance(head, Bits) else head

    def outputs(self, observations: PyTorchObs) -> Tensor:
        whole = self.policy.get_distribution(observations)
        return _parameters(getattr(whole, "distributions", None) or whole.distribution)


class QLearning(Family):
    base = "stable_baselines3.dqn.policies", "DQNPolicy"
    critic_estimates = "max Q*, the value of the best policy, which need not be this one"

    def head(self, model: Any) -> Head:
        return EpsilonGreedy(model.action_space, float(model.exploration_rate))

    def outputs(self, observations: PyTorchObs) -> Tensor:
        return torch.as_tensor(self.policy.q_net(observations))

    def modules(self) -> list[nn.Module]:
        return [self.policy.q_net.features_extractor, self.policy.q_net.q_net]

    def values(self, observations: PyTorchObs, actions: Tensor | None) -> Tensor:
        return self.outputs(observations).amax(dim=1)


class QuantileQLearning(QLearning):
    base = "sb3_contrib.qrdqn.policies", "QRDQNPolicy"

    @property
    def averaged(self) -> int:
        return int(self.policy.n_quantiles)

    def outputs(self, observations: PyTorchObs) -> Tensor:
        return torch.mean(self.policy.quantile_net(observations), dim=1)

    def modules(self) -> list[nn.Module]:
        return [self.policy.quantile_net.features_extractor, self.policy.quantile_net.quantile_net]


class SoftActorCritic(Family):
    base = "stable_baselines3.sac.policies", "SACPolicy"
    critic_estimates = (
        "the value of the stochastic policy plus its entropy bonus, as the least of its Qs"
    )
    critic_draws = 16

    def head(self, model: Any) -> Head:
        limits = None if model.use_sde else (LOG_STD_MIN, LOG_STD_MAX)
        return Gaussian(model.action_space, True, limits)

    def outputs(self, observations: PyTorchObs) -> Tensor:
        actor = self.policy.actor
        mean, log_std, more = actor.get_action_dist_params(observations)
        return _parameters(actor.action_dist.proba_distribution(mean, log_std, **more).distribution)

    def modules(self) -> list[nn.Module]:
        actor = self.policy.actor
        return [actor.features_extractor, actor.latent_pi, actor.mu]

    def log_deviation(self) -> Any:
        return self.policy.actor.log_std


class CrossQ(SoftActorCritic):
    base = "sb3_contrib.crossq.policies", "CrossQPolicy"


class TruncatedQuantiles(SoftActorCritic):
    base = "sb3_contrib.tqc.policies", "TQCPolicy"
    critic_estimates = (
        "the value of the stochastic policy plus its entropy bonus, as the mean of its quantiles"
    )

    def values(self, observations: PyTorchObs, actions: Tensor | None) -> Tensor:
        return torch.mean(self.policy.critic(observations, actions), dim=(1, 2))


class TwinDelayed(Family):
    base = "stable_baselines3.td3.policies", "TD3Policy"
    critic_estimates = "the value of the policy under target noise, as the least of its Qs"
    critic_draws = 1

    def head(self, model: Any) -> Head:
        return Squashed(model.action_space)

    def outputs(self, observations: PyTorchObs) -> Tensor:
        return torch.as_tensor(self.policy.actor(observations))

    def modules(self) -> list[nn.Module]:
        return [self.policy.actor.features_extractor, self.policy.actor.mu]


class RandomSearch(Family):
    """It has no critic, and never acts at random."""

    base = "sb3_contrib.ars.policies", "ARSPolicy"
    critic_estimates = ""

    def acts_as_usual(self) -> bool:
        return super().acts_as_usual() and has_standard(self.policy, "forward")

    def head(self, model: Any) -> Head:
        if isinstance(space := model.action_space, Discrete):
            return EpsilonGreedy(space, 0.0)
        return Squashed(space) if self.policy.squash_output else Clipped(space)

    def outputs(self, observations: PyTorchObs) -> Tensor:
        features = self.policy.extract_features(observations, self.policy.features_extractor)
        return torch.as_tensor(self.policy.action_net(features))

    def modules(self) -> list[nn.Module]:
        return [self.policy.features_extractor, self.policy.action_net]


FAMILIES = (
    *(ActorCritic, Maskable, QLearning, QuantileQLearning),
    *(SoftActorCritic, CrossQ, TruncatedQuantiles, TwinDelayed, RandomSearch),
)


def find_family(model: BaseAlgorithm) -> Family | None:
    found = (family(model.policy) for family in FAMILIES if is_instance(model.policy, *family.base))
    return None if is_recurrent(model) else next(found, None)


def family_of(model: BaseAlgorithm) -> Family:
    if family := find_family(model):
        return family
    raise ValueError(
        f"The critic and hidden layer of a {type(model.policy).__name__} cannot be read: it has "
        "memory, or is laid out in a way of its own. The model still serves as a policy."
    )


def is_recurrent(model: BaseAlgorithm) -> bool:
    recurrent = "sb3_contrib.common.recurrent.policies", "RecurrentActorCriticPolicy"
    return is_instance(model.policy, *recurrent)


def is_standard(thing: object) -> bool:
    return type(thing).__module__.startswith(LIBRARIES)


def has_standard(thing: object, *methods: str) -> bool:
    """Whether neither a subclass nor the object itself puts its own in place of these."""
    owners = (getattr(getattr(thing, name), "__module__", "") for name in methods)
    return not vars(thing).keys() & methods and all(each.startswith(LIBRARIES) for each in owners)


def _parameters(distribution: Any) -> Tensor:
    """Logits, or means and then log deviations. For gSDE, those of one step's noise by itself."""
    if isinstance(distribution, torch.distributions.Normal):
        return torch.cat([distribution.loc, distribution.scale.log()], dim=1)
    parts = distribution if isinstance(distribution, list) else [distribution]
    return torch.cat([part.logits for part in parts], dim=1)
