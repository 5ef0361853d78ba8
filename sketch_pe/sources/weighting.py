"""Importance ratios ρ = π(a|s)/μ(a|s), for a target policy π and a behaviour policy μ."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.checks import float_array
from sketch_pe.core.experience import Experience
from sketch_pe.core.seeds import derive_seed
from sketch_pe.core.spaces import Space
from sketch_pe.sources.env_kinds import single_action_space, single_space
from sketch_pe.sources.policies.adapting import as_actor
from sketch_pe.sources.policies.base import Actor, FunctionPolicy
from sketch_pe.sources.policies.behaviour import BehaviourPolicy

# Says where a row of some experience is in the whole run or dataset.
Place = Callable[[int], str]

# A float32 softmax over many actions sums to 1 this closely.
SUM_TOLERANCE = 1e-4


class ActionProbabilities:
    def __init__(self, role: str, policy: Any, env: Any, seed: int | None) -> None:
        self._role, self._env = role, env
        self._actor = as_actor(policy, env, derive_seed(seed, role))
        require_weighable(single_action_space(env), self._actor)

    def of(self, experience: Experience, place: Place) -> Vector:
        return probability_of_taken(self._actor, experience, self._env, place, role=self._role)


def probability_of_taken(
    actor: Actor,
    steps: Experience,
    env: Any,
    place: Place,
    *,
    role: str = "behaviour",
    labels: Sequence[str] = (),
    open_ended: bool = False,
) -> Vector:
    """How likely `actor` was to take each Discrete action. If `open_ended`, it may know of more.

    One that gives no probabilities is asked for its action, and scores 1 where that is the one
    taken. The mean of that score is π(a|s), so ρ stays unbiased even if the policy is random.
    """
    n, space = steps.steps, single_action_space(env)
    assert isinstance(space, Discrete)
    taken = action_indices("The action", space, steps.actions, n, place)
    observations = as_given(steps.origins(), single_space(env))
    if actor.gives_probabilities:
        table = probability_table(role, actor, observations, int(space.n), place, open_ended)
        return table[np.arange(n), taken]
    own = numbered("The target's action", actor.actions(observations), labels)
    if open_ended and own.size == n:
        return np.asarray(own.ravel() - space.start == taken, float)
    return np.asarray(taken == action_indices("The target's action", space, own, n, place), float)


def require_weighable(space: Space, behaviour: Actor | None) -> None:
    """Ratios need Discrete actions, and the behaviour's probabilities unless those were logged."""
    if not isinstance(space, Discrete):
        raise ValueError(
            f"Scoring one policy from another's data needs Discrete actions, not {space}. "
            "Evaluate the policy on its own data."
        )
    if behaviour is None:
        return
    if not behaviour.gives_probabilities:
        raise ValueError(
            f"The behaviour policy, {behaviour!r}, does not say how likely its actions are. Give "
            "it a method probabilities(observations) that returns an (n, n_actions) array."
        )
    require_unwatched(behaviour)


def require_unwatched(policy: Actor) -> None:
    if isinstance(policy, BehaviourPolicy) and policy.watched:
        raise ValueError(
            "A built-in policy's probabilities need the env's raw observations. Remove the "
            "wrappers that change them, and pass any feature map as features=."
        )


def numbered(name: str, actions: Any, labels: Sequence[str]) -> Matrix:
    """Actions as numbers, where a label is its place in `labels`, or −1 if it is not there."""
    if labels:
        places = {label: place for place, label in enumerate(labels)}
        given = np.ravel(np.asarray(actions, object)).tolist()
        actions = [places.get(a.strip(), -1) if isinstance(a, str) else a for a in given]
    return float_array(name, actions)


def probability_table(
    role: str, policy: Actor, observations: Any, n: int, place: Place, or_more: bool = False
) -> Matrix:
    """The checked chances of `n` actions at each observation, `or_more` if the policy has more."""
    name = f"The {role} policy's probabilities"
    if isinstance(policy, FunctionPolicy):
        # Not through its own method, whose check cannot say where in the data a NaN arose.
        given = policy._caller.without_tensors(policy.function.probabilities(observations))  # type: ignore[attr-defined]
    else:
        given = policy.probabilities(observations)
    table = float_array(name, given)
    shape = (len(observations), max(n, *table.shape[1:2], 0) if or_more else n)
    if table.shape != shape:
        raise ValueError(
            f"{name} have shape {table.shape}, not {shape}: one row for each observation, "
            "and one column for each action."
        )
    valid = (table >= 0).all(axis=1) & (abs(table.sum(axis=1) - 1) <= SUM_TOLERANCE)
    rule = "They must be 0 or more, and sum to 1."
    require(valid, f"The row of {role} probabilities", table, place, rule)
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


def place_in(steps: Experience, name: str | None = None) -> Place:
    def place(row: int) -> str:
        step = f"step {steps.age[row]}" if steps.age[row] >= 0 else "a step"
        return f"{step} of episode {steps.episode[row]}{f' of {name}' if name else ''}"

    return place


def placed(experiences: Iterable[Experience]) -> Iterator[tuple[Experience, Place]]:
    done = 0
    for experience in experiences:
        yield experience, lambda row, done=done: f"step {done + row}"  # type: ignore[misc]
        done += experience.steps


def possible(chances: Any, place: Place, *, density: bool = False) -> Vector:
    # Below the smallest normal number, ρ could overflow.
    valid = (chances >= np.finfo(float).tiny) & (
        chances < (np.inf if density else 1 + SUM_TOLERANCE)
    )
    rule = "An action that was taken must have a probability above 0" + (
        "." if density else ", and at most 1."
    )
    require(valid, "The behaviour's probability of the action", chances, place, rule)
    return np.asarray(chances)


def require(valid: Any, name: str, values: Any, place: Place, rule: str) -> None:
    if not valid.all():
        row = int(np.argmin(valid))
        raise ValueError(f"{name} at {place(row)} is {values[row]}. {rule}")


def as_given(batch: Any, space: Any) -> Any:
    """A batch of observations, in the type that the env gave them."""
    return batch.astype(space.dtype, copy=False) if isinstance(batch, np.ndarray) else batch
