"""Importance ratios ρ = π(a|s)/μ(a|s), for a target policy π and a behaviour policy μ."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from sketch_pe.core.arrays import Indices, Mask, Vector
from sketch_pe.core.checks import float_array
from sketch_pe.core.experience import Experience
from sketch_pe.core.seeds import derive_seed
from sketch_pe.sources.env_kinds import representative_env, single_space
from sketch_pe.sources.policies.adapting import as_policy
from sketch_pe.sources.policies.base import FunctionPolicy, Policy
from sketch_pe.sources.policies.behaviour import BehaviourPolicy
from sketch_pe.sources.policies.fitted import action_space_of

# Says where a row of some experience is in the whole run or dataset.
Place = Callable[[int], str]

# A float32 softmax over many actions sums to 1 this closely.
SUM_TOLERANCE = 1e-4


class ActionProbabilities:
    """How likely one policy was to take the actions that were taken.

    A target that gives no probabilities is asked for its action, and scores 1 where that is the one
    taken. The mean of that score is π(a|s), so ρ stays unbiased even if the policy is random.
    """

    def __init__(self, role: str, policy: Any, env: Any, seed: int | None) -> None:
        self._role, self._observed, self._space = role, single_space(env), _discrete_actions(env)
        self.policy = as_policy(policy, representative_env(env), derive_seed(seed, role))
        self._exact = gives_probabilities(self.policy)
        if role == "behaviour" and not self._exact:
            raise ValueError(
                f"The behaviour policy, {policy!r}, does not say how likely its actions are. Give "
                "it a method probabilities(observations) that returns an (n, n_actions) array."
            )
        if isinstance(self.policy, BehaviourPolicy) and self.policy.watched:
            raise ValueError(
                "A built-in policy's probabilities need the env's raw observations. Remove the "
                "wrappers that change them, and pass any feature map as features=."
            )

    def of(self, experience: Experience, place: Place) -> Vector:
        steps = experience.steps
        taken = action_indices("The action", self._space, experience.actions, steps, place)
        observations = as_given(experience.origins(), self._observed)
        if self._exact:
            return self._table(observations, place)[np.arange(steps), taken]
        own = self.policy.actions(observations)
        chosen = action_indices("The target's action", self._space, own, steps, place)
        return np.asarray(taken == chosen, float)

    def _table(self, observations: Any, place: Place) -> Vector:
        name = f"The {self._role} policy's probabilities"
        # Not through FunctionPolicy, whose own check cannot say where in the data a NaN arose.
        source = getattr(self.policy, "function", self.policy)
        table = float_array(name, source.probabilities(observations))
        if table.shape != (shape := (len(observations), int(self._space.n))):
            raise ValueError(
                f"{name} have shape {table.shape}, not {shape}: one row for each observation, "
                f"and one column for each action of {self._space}."
            )
        valid = (table >= 0).all(axis=1) & (abs(table.sum(axis=1) - 1) <= SUM_TOLERANCE)
        rule = "They must be 0 or more, and sum to 1."
        require(valid, f"The row of {self._role} probabilities", table, place, rule)
        return table


def action_indices(
    name: str, space: "Discrete[Any]", actions: Any, steps: int, place: Place = "step {}".format
) -> Indices:
    """Checked actions, counted from 0."""
    values = float_array(name, actions).reshape(-1)
    if len(values) != steps:
        raise ValueError(f"{name} must be one number a step, not {len(values)} for {steps}.")
    indices = values - space.start
    valid = (indices >= 0) & (indices < space.n) & (indices == np.floor(indices))
    require(valid, name, values, place, f"It must lie in {space}.")
    return np.asarray(indices, np.int64)


def weighted(
    steps: Experience, place: Place, target: ActionProbabilities, actor: ActionProbabilities | None
) -> Experience:
    """With their ratios. With no `actor`, μ is the probability that was logged."""
    wanted, taken = target.of(steps, place), actor.of(steps, place) if actor else steps.probability
    steps.rho = wanted / possible(taken, place)
    return steps


def placed(experiences: Iterable[Experience]) -> Iterator[tuple[Experience, Place]]:
    done = 0
    for experience in experiences:
        yield experience, lambda row, done=done: f"step {done + row}"  # type: ignore[misc]
        done += experience.steps


def possible(chances: Any, place: Place) -> Vector:
    # Below the smallest normal number, ρ could overflow.
    valid = (chances >= np.finfo(float).tiny) & (chances <= 1 + SUM_TOLERANCE)
    rule = "An action that was taken must have a probability above 0, and at most 1."
    require(valid, "The behaviour's probability of the action", chances, place, rule)
    return np.asarray(chances)


def require(valid: Mask, name: str, values: Any, place: Place, rule: str) -> None:
    if not valid.all():
        row = int(np.argmin(valid))
        raise ValueError(f"{name} at {place(row)} is {values[row]}. {rule}")


def gives_probabilities(policy: Policy) -> bool:
    if isinstance(policy, FunctionPolicy):
        return callable(getattr(policy.function, "probabilities", None))
    return type(policy).probabilities is not Policy.probabilities


def _discrete_actions(env: Any) -> "Discrete[Any]":
    if not isinstance(space := action_space_of(env), Discrete):
        raise ValueError(
            f"Scoring one policy from another's data needs Discrete actions, not {space}. "
            "Evaluate the policy on its own data."
        )
    return space


def as_given(batch: Any, space: Any) -> Any:
    """A batch of observations, in the type that the env gave them."""
    return batch.astype(space.dtype, copy=False) if isinstance(batch, np.ndarray) else batch
