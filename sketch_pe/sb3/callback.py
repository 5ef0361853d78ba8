"""Logging what the policy is worth, and how far off its critic is, while it trains."""

import copy
import warnings
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from sketch_pe.agents.base import Agent
from sketch_pe.core.arrays import Vector
from sketch_pe.core.checks import DivergenceError, count
from sketch_pe.core.experience import Experience
from sketch_pe.core.private_names import last_observations
from sketch_pe.core.rows import public_rows
from sketch_pe.core.types import FeaturesLike, Options
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.request import Request
from sketch_pe.evaluation.trainer import Trainer, train
from sketch_pe.sb3.critics import Critic, gamma_of
from sketch_pe.sources.encoded import encoder_of
from sketch_pe.sources.normalisers import moving_normalisers
from sketch_pe.sources.policies.base import Batch
from sketch_pe.sources.vec_normalize import unnormalised
from sketch_pe.sources.vector import VectorRecorder

# The critic and the estimate are compared on at most this many of a window's states.
PROBES = 256


class SketchedValueCallback(BaseCallback):
    """Logs `value`, `start_value`, `critic_value` and `critic_error` under `sketch_pe/`.

    The policy moves as it trains, so the learner restarts: each entry is learned from one window
    of the model's own experience and nothing older. A window closes at the end of the first
    rollout by which it holds `steps` steps. It takes no env step and does not alter training.

    Args:
        steps: The least steps in a window.
        agent, agent_kwargs, features, seed: As in `evaluate`. Values are in raw reward units.

    Attributes:
        estimate: The latest window's value function, or None if it gave none.
        history: What was logged for each window, with the model's `steps` at its end. An entry
            that its returns do not bear out has a `problem` too.

    Notes:
        `value` and `critic_value` are means over up to 256 of the window's states. `critic_error`
        is the RMS gap between the two. For DQN, SAC and TD3 the value is the exploring policy's.
        The first `problem` is warned of, and a window whose values are impossible gives a warning
        and no entry. Where `VecNormalize` clipped an episode's last observation, the clipped one is
        used.

    Example:
        >>> import sketch_pe.sb3, stable_baselines3
        >>> model = stable_baselines3.PPO("MlpPolicy", "CartPole-v1", n_steps=64)
        >>> callback = spe.sb3.SketchedValueCallback(steps=64)
        >>> _ = model.learn(128, callback=callback)
        >>> [entry["steps"] for entry in callback.history]
        [64, 128]
    """

    def __init__(
        self,
        *,
        steps: int = 2048,
        agent: str | Agent = "lstd-l",
        agent_kwargs: Options | None = None,
        features: FeaturesLike | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        self._steps, self._agent = count("steps", steps), agent
        self._options: dict[str, Any] = {
            "agent_kwargs": agent_kwargs,
            "features": features,
            "seed": seed,
        }
        self.estimate: Estimate | None = None
        self.history: list[dict[str, Any]] = []

    def _request(self) -> Request:
        agent, gamma = copy.deepcopy(self._agent), gamma_of(self.model)
        return Request(self.training_env, gamma=gamma, agent=agent, **self._options)

    def _on_training_start(self) -> None:
        model, env = self.model, self.training_env
        # Both refuse now what they could not do later.
        Critic(model)
        Trainer(request := self._request())
        if names := " and ".join(moving_normalisers(env)):
            message = f"Under {names}, the logged values are on its moving scale, and not raw."
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        normaliser: Any = model.get_vec_normalize_env()
        self._normaliser = normaliser
        self._encoder = encoder_of(env, env.observation_space)
        self._recorder = VectorRecorder(env, request.space)
        # Above a frame stack or a transpose, the normaliser's raw copies have another layout.
        self._has_raw = bool(normaliser) and normaliser.observation_space == env.observation_space
        current = normaliser.old_obs if self._has_raw else self._raw(last_observations(model))
        self._recorder.begin(current, after_reset=model.num_timesteps == 0)
        self._held: list[tuple[Any, ...]] = []

    def _on_step(self) -> bool:
        """Only copies. Between torch's calls the caches are cold, and all work costs more."""
        step, normaliser = self.locals, self._normaliser
        rewards = step["rewards"] if normaliser is None else normaliser.old_reward
        if normaliser is None or self._has_raw:
            seen = step["new_obs"] if normaliser is None else normaliser.old_obs
            kept = copy.deepcopy(seen) if type(seen) is dict else seen.copy()
        else:
            kept = self._raw(step["new_obs"])
        endings = [self._ending(info) for info in step["infos"]]
        # The rewards too must be copied: PPO goes on to add to a timed-out step's.
        self._held.append((kept, rewards.copy(), step["dones"], endings))
        return True

    def _on_rollout_end(self) -> None:
        if len(self._held) * self.training_env.num_envs < self._steps:
            return
        held, self._held = self._held, []
        for step in held:
            self._recorder.add(step)
        window, self.estimate = Experience.concatenate(self._recorder.segments()), None
        try:
            estimate = train(self._request(), [window], window.steps)
            problem = estimate.problem
            impossible = any(each.code == "impossible" for each in estimate.problems)
        except DivergenceError as error:
            problem, impossible = str(error), True
        if impossible:
            # A long training run should not end because one of its log entries failed.
            warnings.warn(f"No sketched value is logged. {problem}", RuntimeWarning, stacklevel=1)
            return
        self.estimate, entry = estimate, self._entry(estimate, window)
        if problem:
            if not any("problem" in each for each in self.history):
                told = f"{problem} Each entry of `history` says whether it has such a problem."
                warnings.warn(told, RuntimeWarning, stacklevel=1)
            entry["problem"] = problem
        for name, value in entry.items():
            self.logger.record(f"sketch_pe/{name}", value)
        self.history.append({"steps": self.model.num_timesteps, **entry})

    def _entry(self, estimate: Estimate, window: Experience) -> dict[str, float | str]:
        states = window.origins(np.random.default_rng(0).permutation(window.steps)[:PROBES])
        values, critic = self._values(estimate, states), Critic(self.model).predict(states)
        entry = {
            "value": values.mean(),
            "critic_value": critic.mean(),
            "critic_error": np.sqrt(np.mean((critic - values) ** 2)),
        }
        if estimate.start_value is not None:
            entry["start_value"] = estimate.start_value
        return {name: float(value) for name, value in entry.items()}

    def _values(self, estimate: Estimate, states: Batch) -> Vector:
        """Under a `FeatureObservation` the states are features, which `predict` does not take."""
        encoder, own = self._encoder, self._options["features"]
        if encoder is None or not (own is None or own is encoder.features):
            return estimate.predict(states)
        return np.asarray(estimate.agent.predict(public_rows(encoder.decode(np.asarray(states)))))

    def _ending(self, info: dict[str, Any]) -> dict[str, Any]:
        """What an info says of an episode's end, with a raw copy of its last observation."""
        if "terminal_observation" not in info:
            return {}
        return info | {"terminal_observation": self._raw(info["terminal_observation"])}

    def _raw(self, observations: Batch) -> Batch:
        return unnormalised(self._normaliser, self.training_env.observation_space, observations)
