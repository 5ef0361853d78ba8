"""A model's own critic, as state values in raw reward units."""

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.vec_env import VecNormalize

from sketch_pe.core.arrays import Vector
from sketch_pe.core.private_names import raw_observations
from sketch_pe.sources.policies.base import Batch
from sketch_pe.sources.policies.sb3.acting import policy_of
from sketch_pe.sources.policies.sb3.families import family_of
from sketch_pe.sources.policies.sb3.inputs import Inputs, Prepared
from sketch_pe.sources.policies.sb3.networks import in_blocks


def gamma_of(model: BaseAlgorithm) -> float:
    """Every algorithm with a critic has one, though their base class does not."""
    return float(model.gamma)  # type: ignore[attr-defined]


class Critic:
    """Reads the model's networks when asked. A Q is averaged over the actor's actions."""

    def __init__(
        self,
        model: BaseAlgorithm,
        vec_normalize: VecNormalize | None = None,
        deterministic: bool = False,
    ) -> None:
        self._inputs, self._family = Inputs(model, vec_normalize), family_of(model)
        if not self._family.critic_estimates:
            raise ValueError(
                f"{type(model).__name__} has no critic. Use `evaluate` for its values."
            )
        # Its policy may need no statistics, where only rewards were scaled, but its critic does.
        had_some = isinstance(model, OnPolicyAlgorithm) and raw_observations(model) is not None
        if had_some and vec_normalize is None and model.get_vec_normalize_env() is None:
            raise ValueError(
                "This model was trained under VecNormalize, whose statistics are not in its file. "
                "Pass them as vec_normalize=VecNormalize.load(path, venv)."
            )
        self._model, self._deterministic = model, deterministic
        self.gamma = gamma_of(model)
        self.estimates = f"{self._family.critic_estimates}, at gamma = {self.gamma:g}"

    def scaling_notes(self) -> list[str]:
        inputs = self._inputs
        if inputs.reward_scale != 1:
            return [
                f"Its values are multiplied by {inputs.reward_scale:.4g}, to undo VecNormalize."
            ]
        if inputs.statistics:
            return ["VecNormalize has norm_reward=False. If training had it on, turn it back on."]
        return []

    def predict(self, observations: Batch) -> Vector:
        policy, batch = self._family.policy, self._inputs.prepare(observations)
        was_training = policy.training
        policy.set_training_mode(False)
        try:
            values = [self._values(batch, actions) for actions in self._draws(observations)]
        finally:
            policy.set_training_mode(was_training)
        return np.asarray(np.mean(values, axis=0) * self._inputs.reward_scale)

    def _draws(self, observations: Batch) -> list[torch.Tensor | None]:
        if not self._family.critic_draws:
            return [None]
        actor = policy_of(self._model, self._deterministic, self._inputs, seed=0)
        policy, draws = self._family.policy, range(self._family.critic_draws)
        scaled = (policy.scale_action(actor.actions(observations)) for _ in draws)
        return [torch.as_tensor(each).float().flatten(1).to(policy.device) for each in scaled]

    def _values(self, batch: Prepared, actions: torch.Tensor | None) -> Vector:
        def values(tensors: PyTorchObs, rows: slice) -> torch.Tensor:
            return self._family.values(tensors, None if actions is None else actions[rows])

        return in_blocks(values, self._family.policy, batch)
