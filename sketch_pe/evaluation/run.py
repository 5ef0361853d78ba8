"""`evaluate`: follow a policy, and learn what it is worth."""

import warnings
from collections.abc import Mapping
from typing import Any

from sketch_pe.checks import count
from sketch_pe.estimates.estimate import Estimate
from sketch_pe.estimates.recipe import DEFAULT_AGENT, Recipe
from sketch_pe.estimates.warm_up import WarmUp
from sketch_pe.evaluation.experience import below_normaliser, follow
from sketch_pe.progress import progress_bar

DEFAULT_STEPS = 10_000


def evaluate(
    env: Any,
    policy: Any = None,
    *,
    gamma: float | None = None,
    steps: int = DEFAULT_STEPS,
    agent: Any = DEFAULT_AGENT,
    agent_kwargs: Mapping[str, Any] | None = None,
    features: Any = None,
    seed: int | None = None,
    progress: bool = False,
) -> Estimate:
    """Follow `policy` in `env` for `steps` steps, and return its learned value function.

    It warns if the experience itself shows that the values cannot be right.

    Args:
        env: A Gymnasium env or vector env, or an SB3 VecEnv. It is reset, and never closed.
        policy: A function from observation to action, or an SB3 model. By default a built-in
            env's behaviour policy.
        gamma: The discount. Only a built-in env has a default.
        steps: How many steps to learn from, over all sub-environments.
        agent: A learner's name, or an instance, which is updated in place.
        agent_kwargs: Options for a learner given by name.
        features: A feature map, a function on a batch, a built-in env's preset, or a kind.
        seed: Covers the env, features, sketch, and built-in and SB3 policies.
        progress: Show a progress bar on stderr.
    """
    steps = count("steps", steps)
    env, policy = below_normaliser(env, policy)
    recipe = Recipe(
        env, gamma=gamma, agent=agent, agent_kwargs=agent_kwargs, features=features, seed=seed
    )
    warm_up = WarmUp(recipe)
    with progress_bar("Learning", steps, progress) as advance:
        for experience in follow(env, policy, steps=steps, seed=seed):
            warm_up.learn(experience)
            advance(experience.steps)
    warm_up.finish()
    estimate = warm_up.current()
    if doubt := estimate.doubt():
        warnings.warn(doubt, RuntimeWarning, stacklevel=2)
    return estimate
