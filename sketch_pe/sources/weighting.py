"""Importance ratios ρ = π(a|s)/μ(a|s), for a target policy π and a behaviour policy μ."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from sketch_pe.core.arrays import Indices, Vector
from sketch_pe.core.checks import float_array
from sketch_pe.core.experience import Experience
from sketch_pe.core.problems import Problem
from sketch_pe.core.spaces import Space
from sketch_pe.core.types import EnvLike
from sketch_pe.sources.env_kinds import single_action_space, single_space
from sketch_pe.sources.policies.base import Actor, Batch
from sketch_pe.sources.policies.checking import SUM_TOLERANCE, Place, require


def probability_of_taken(
    actor: Actor,
    steps: Experience,
    env: EnvLike,
    place: Place,
    *,
    role: str = "behaviour",
    labels: Sequence[str] = (),
    open_ended: bool = False,
    problems: list[Problem] | None = None,
) -> Vector:
    """How likely `actor` was to take each Discrete action. If `open_ended`, it may know of more.

    One that gives no probabilities is asked for its action, and scores 1 where that is the one
    taken. The mean of that score is π(a|s), so ρ stays unbiased even if the policy is random.
    """
    n, space = steps.steps, single_action_space(env)
    assert isinstance(space, Discrete)
    taken = action_indices("The action", space, steps.actions, n, place)
    observations = as_given(steps.origins(), single_space(env))
    options: dict[str, Any] = {"labels": labels, "open_ended": open_ended, "problems": problems}
    if actor.gives_probabilities:
        table = actor.checked_probabilities(observations, space, place, role=role, **options)
        return table[np.arange(n), taken]
    own = actor.checked_actions(observations, space, place, **options)
    return np.asarray(own[:, 0] - space.start == taken, float)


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


def require_unwatched(actor: Actor) -> None:
    if actor.reads_env:
        raise ValueError(
            "A built-in policy's probabilities need the env's raw observations. Remove the "
            "wrappers that change them, and pass any feature map as features=."
        )


def action_indices(
    name: str, space: "Discrete[Any]", actions: Batch, steps: int, place: Place = "step {}".format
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


def possible(probabilities: Any, place: Place, *, density: bool = False) -> Vector:
    # Below the smallest normal number, ρ could overflow.
    valid = (probabilities >= np.finfo(float).tiny) & (
        probabilities < (np.inf if density else 1 + SUM_TOLERANCE)
    )
    rule = "An action that was taken must have a probability above 0" + (
        "." if density else ", and at most 1."
    )
    require(valid, "The behaviour's probability of the action", probabilities, place, rule)
    return np.asarray(probabilities)


def as_given(batch: Batch, space: Space) -> Batch:
    """A batch of observations, in the type that the env gave them."""
    return batch.astype(space.dtype, copy=False) if isinstance(batch, np.ndarray) else batch
