"""How good is a model's critic? Its values, the sketched ones and the true ones, side by side."""

import warnings
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from sketch_pe.agents.base import Agent
from sketch_pe.core.arrays import Vector
from sketch_pe.core.checks import unit_interval
from sketch_pe.core.problems import joined
from sketch_pe.core.report import Record, Report, Reported
from sketch_pe.core.tables import figure
from sketch_pe.core.types import FeaturesLike, Options
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.diagnostics import MATTERS, REMEDY
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.request import Request
from sketch_pe.evaluation.run import estimate_policy
from sketch_pe.oracle.routing import values_of
from sketch_pe.oracle.truth import TrueValues
from sketch_pe.sb3.critics import Critic
from sketch_pe.sources.encoded import encoder_of
from sketch_pe.sources.normalisers import reward_scale
from sketch_pe.sources.opening import DEFAULT_STEPS, actor_for
from sketch_pe.sources.policies.sb3.acting import policy
from sketch_pe.sources.signals import require_one_signal

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class CriticAudit(Reported):
    """Three opinions of the same states, in raw reward units. Print it for a summary.

    Attributes:
        truth: The states, and their values by rollouts.
        critic_values: The model's critic at those states.
        values: The sketched estimate at those states.
        estimate: That estimate, for any other state.
        notes: What the critic estimates, and where that is not what the other two measure.

    Example:
        >>> import sketch_pe.sb3, stable_baselines3
        >>> model = stable_baselines3.PPO("MlpPolicy", "CartPole-v1", n_steps=64)
        >>> env = gym.make("CartPole-v1")
        >>> audit = spe.sb3.audit_critic(env, model, steps=999, n_states=9, n_rollouts=4, seed=0)
        >>> audit.rmse < audit.critic_rmse  # The critic is untrained.
        True
    """

    truth: TrueValues
    critic_values: Vector = field(repr=False)
    values: Vector = field(repr=False)
    estimate: Estimate
    notes: tuple[str, ...]

    @property
    def critic_rmse(self) -> float:
        """Of the model's critic."""
        return _rms(self.critic_values - self.truth.values)

    @property
    def rmse(self) -> float:
        """Of the sketched estimate."""
        return _rms(self.values - self.truth.values)

    @property
    def spread(self) -> float:
        """The standard deviation of the true values, which is the best constant's RMSE."""
        return float(np.std(self.truth.values))

    @property
    def problem(self) -> str | None:
        """Why not to trust the sketched estimate, if its returns or the rollouts give a reason."""
        bound = max(MATTERS * _rms(self.truth.values), 2 * self.spread) + 2 * _rms(
            self.truth.stderr
        )
        far = f"The sketched values are {self.rmse:.3g} from the rollouts'. {REMEDY}"
        return self.estimate.problem or (far if self.rmse > bound else None)

    def _opinions(self) -> list[tuple[str, Vector, float]]:
        """Each one's name, values and error."""
        return [
            ("Critic", self.critic_values, self.critic_rmse),
            ("Sketched", self.values, self.rmse),
            ("Rollouts", self.truth.values, _rms(self.truth.stderr)),
        ]

    def _records(self) -> list[Record]:
        return [
            {"method": name, "value": float(values.mean()), "rmse": error, "spread": self.spread}
            for name, values, error in self._opinions()
        ]

    def _report(self) -> Report:
        spread = self.spread
        rows = [
            [
                name,
                figure(values.mean(), 4),
                figure(error, 4),
                f"{error / spread:.2f}" if spread else "",
            ]
            for name, values, error in self._opinions()
        ]
        title = (
            f"{len(self.values):,} states, gamma = {self.estimate.gamma:g}, "
            f"spread of the true values {spread:.4g}"
        )
        floor = "The rollouts' own standard error is a floor under the other two errors."
        notes = [floor, *self.notes, self.problem and f"Problem: {self.problem}"]
        return Report(title, ["", "Mean value", "RMSE", "RMSE / spread"], rows, notes)

    def _draw(self, panels: "list[Axes]") -> None:
        panel, truth = panels[0], self.truth.values
        panel.axline((truth.mean(), truth.mean()), slope=1, color="grey", linewidth=0.8)
        for name, values, error in self._opinions()[:2]:
            panel.plot(truth, values, ".", label=f"{name}, RMSE {figure(error)}")
        panel.set(xlabel="Value by rollouts", ylabel="Estimated value")
        panel.legend(frameon=False)


def audit_critic(
    env: Env,
    model: BaseAlgorithm,
    *,
    gamma: float | None = None,
    deterministic: bool = False,
    vec_normalize: VecNormalize | None = None,
    steps: int = DEFAULT_STEPS,
    agent: str | Agent = "auto",
    agent_kwargs: Options | None = None,
    features: FeaturesLike | None = None,
    n_states: int | None = None,
    n_rollouts: int | None = None,
    horizon: int | None = None,
    seed: int | None = None,
    progress: bool = False,
) -> CriticAudit:
    """Score a model's critic, and a sketched estimate, against rollouts of its policy.

    Args:
        env: One Gymnasium env, with raw rewards.
        model, deterministic, vec_normalize: As in `policy`.
        gamma: The discount. By default the model's.
        steps, agent, agent_kwargs, features, seed, progress: As in `evaluate`.
        n_states, n_rollouts, horizon: As in `true_values`.

    Returns:
        The three opinions of the same states.

    Notes:
        The critic of PPO, A2C, TRPO and MaskablePPO is read as V(s), and that of DQN and QRDQN as
        the greatest Q. For SAC, CrossQ and TQC it is the least Q, or TQC's mean quantile, averaged
        over 16 actions. For TD3 and DDPG it is the least Q at the model's action. Under a
        normaliser it is multiplied by the current reward scale, but clipped rewards cannot be
        undone. A recurrent model's critic and hidden layer cannot be read.

    Example:
        >>> import sketch_pe.sb3, stable_baselines3
        >>> model = stable_baselines3.PPO("MlpPolicy", "CartPole-v1", n_steps=64)
        >>> env = gym.make("CartPole-v1")
        >>> len(spe.sb3.audit_critic(env, model, steps=300, n_states=4, n_rollouts=2).values)
        4
    """
    actor = policy(model, deterministic=deterministic, vec_normalize=vec_normalize)
    critic = Critic(model, vec_normalize, deterministic)
    if not isinstance(env, gym.Env):
        raise ValueError(
            f"An audit needs a single Gymnasium env, such as gym.make gives, not {env!r}. "
            "Statistics go in vec_normalize=."
        )
    gamma = critic.gamma if gamma is None else unit_interval("gamma", gamma)
    actor = actor_for(actor, env)
    request = Request(
        env,
        gamma=gamma,
        steps=steps,
        agent=agent,
        agent_kwargs=agent_kwargs,
        features=features,
        seed=seed,
        progress=progress,
        several=True,
    )
    estimate = estimate_policy(env, actor, request)
    require_one_signal(estimate.signal_shape, "An audit")
    truth, problems = values_of(
        env,
        actor,
        gamma=gamma,
        n_states=n_states,
        n_rollouts=n_rollouts,
        horizon=horizon,
        seed=seed,
        progress=progress,
    )
    if message := joined([*estimate.problems, *problems]):
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    states, notes = truth.observations, [f"The critic estimates {critic.estimates}."]
    notes += [each.message for each in problems]
    if gamma != critic.gamma:
        notes.append(f"The other two use gamma = {gamma:g}, so the critic is not meant to agree.")
    if deterministic:
        notes.append("The other two value the deterministic policy.")
    notes += critic.scaling_notes()
    # The oracle looks beneath a `FeatureObservation`, but the critic sees what comes out of it.
    encoder = encoder_of(env, env.observation_space)
    seen = states if encoder is None else [encoder.encode(state) for state in states]
    if (scale := reward_scale(env)) != 1:
        notes.append(f"Its values are multiplied by {scale:.4g}, to undo NormalizeReward.")
    critic_values = scale * critic.predict(seen)
    return CriticAudit(truth, critic_values, estimate.predict(states), estimate, tuple(notes))


def _rms(errors: Vector) -> float:
    return float(np.sqrt(np.mean(errors**2)))
