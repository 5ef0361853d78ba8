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
        taken = self._indices("The action", experience.actions, experience.steps, place)
        observations = _origins(experience, self._observed)
        if self._exact:
            return self._table(observations, place)[np.arange(len(taken)), taken]
        own = self.policy.actions(observations)
        matches: Mask = taken == self._indices("The target's action", own, len(taken), place)
        return matches.astype(float)

    def _indices(self, name: str, actions: Any, steps: int, place: Place) -> Indices:
        values = float_array(name, actions).reshape(-1)
        if len(values) != steps:
            raise ValueError(f"{name} must be one number a step, not {len(values)} for {steps}.")
        indices = values - self._space.start
        valid = (indices >= 0) & (indices < self._space.n) & (indices == np.floor(indices))
        require(valid, name, values, place, f"It must lie in {self._space}.")
        return np.asarray(indices, np.int64)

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


def weighted(
    experiences: Iterable[Experience], target: ActionProbabilities, behaviour: ActionProbabilities
) -> Iterator[Experience]:
    for each, place in placed(experiences):
        each.rho = ratios(target.of(each, place), behaviour.of(each, place), place)
        yield each


def placed(experiences: Iterable[Experience]) -> Iterator[tuple[Experience, Place]]:
    done = 0
    for experience in experiences:
        yield experience, lambda row, done=done: f"step {done + row}"  # type: ignore[misc]
        done += experience.steps


def ratios(target: Vector, behaviour: Vector, place: Place) -> Vector:
    require_possible(behaviour, place)
    return target / behaviour


def require_possible(chances: Vector, place: Place) -> None:
    # Below the smallest normal number, ρ could overflow.
    valid = (chances >= np.finfo(float).tiny) & (chances <= 1 + SUM_TOLERANCE)
    rule = "An action that was taken must have a probability above 0, and at most 1."
    require(valid, "The behaviour's probability of the action", chances, place, rule)


def require(valid: Mask, name: str, values: Any, place: Place, rule: str) -> None:
    if not valid.all():
        row = int(np.argmin(valid))
        raise ValueError(f"{name} at {place(row)} is {values[row]}. {rule}")


def gives_probabilities(policy: Policy) -> bool:
    if isinstance(policy, FunctionPolicy):
        return callable(getattr(policy.function, "probabilities", None))
    return type(policy).probabilities is not Policy.probabilities


def _discrete_actions(env: Any) -> "Discrete[Any]":
    space = getattr(env, "single_action_space", env.action_space)
    if not isinstance(space, Discrete):
        raise ValueError(
            f"Scoring one policy from another's data needs Discrete actions, not {space}. "
            "Evaluate the policy on its own data."
        )
    return space


def _origins(experience: Experience, space: Any) -> Any:
    """The observations that the steps left, in the type that the env gave them."""
    batch = experience.origins()
    return batch.astype(space.dtype, copy=False) if isinstance(batch, np.ndarray) else batch
