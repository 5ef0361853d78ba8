"""`compare`: learn each policy's values, and check them by rollouts from the same start states."""

import copy
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TimeLimit
from scipy.special import stdtrit

from sketch_pe.agents.base import Agent
from sketch_pe.core.checks import DivergenceError, count
from sketch_pe.core.report import Interval
from sketch_pe.core.seeds import derive_seed
from sketch_pe.core.types import FeaturesLike, Options, PolicyLike
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.auto.result import TunedEstimate
from sketch_pe.evaluation.comparison.results import Comparison, PolicyValue
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.recipe import Recipe
from sketch_pe.evaluation.run import evaluate
from sketch_pe.evaluation.warm_up import WarmUp
from sketch_pe.oracle.routing import EPISODE_STARTS, true_values
from sketch_pe.oracle.truth import NeverEnded, TrueValues
from sketch_pe.sources.opening import DEFAULT_STEPS
from sketch_pe.sources.policies.adapting import as_policy
from sketch_pe.sources.policies.base import Policy

N_STATES, N_ROLLOUTS = 50, 8
# A learner's episode is cut once γ has shrunk its steps' weight to this, but never this soon.
TAIL, SHORTEST_EPISODE = 0.01, 10
# Intervals can be as narrow as a point, so a gap between them counts only above this share.
TOLERANCE = 0.05
DISAGREEMENT = (
    "The sketched value is far from the rollouts', so do not trust it. Use more steps, or other "
    "features."
)


def compare(
    env: Env,
    policies: Mapping[str, PolicyLike | None],
    *,
    gamma: float | None = None,
    steps: int = DEFAULT_STEPS,
    agent: str | Agent = "auto",
    agent_kwargs: Options | None = None,
    features: FeaturesLike | None = None,
    n_states: int = N_STATES,
    n_rollouts: int = N_ROLLOUTS,
    horizon: int | None = None,
    seed: int | None = None,
    progress: bool = False,
) -> Comparison:
    """Each policy's mean value over the same start states, sketched and by Monte Carlo.

    A policy that never ends at γ = 1, or whose learner diverges, gets a warning and a `problem`,
    and the others are still valued.

    Args:
        env: One Gymnasium env. It is reset, and never closed.
        policies: By name, whatever `evaluate` takes. None is a built-in env's behaviour policy.
        gamma: The discount. Only a built-in env has a default.
        steps: How many steps each sketched value learns from.
        agent: A learner's name, or an instance, of which each policy gets a copy.
        agent_kwargs: As in `evaluate`.
        features: As in `evaluate`.
        n_states: How many start states.
        n_rollouts: Rollouts from each, 2 or more.
        horizon: As in `true_values`. It cuts the rollouts, and not the sketched values.
        seed: Covers all that it does in `evaluate` and `true_values`.
        progress: Show progress bars on stderr.

    Returns:
        Each policy's `PolicyValue`, by name.

    Example:
        >>> policies = {"up": lambda _: 0, "off the cliff": lambda _: 1}
        >>> results = spe.compare(gym.make("CliffWalking-v1"), policies, gamma=0, steps=99)
        >>> [each.monte_carlo for each in results.values()]
        [-1.0, -100.0]
    """
    # Without a seed there must still be one, for the policies to share their start states.
    seed = derive_seed(None) if seed is None else seed
    learning: dict[str, Any] = {"steps": steps, "agent_kwargs": agent_kwargs, "features": features}
    rolling: dict[str, Any] = {"n_states": n_states, "n_rollouts": n_rollouts, "horizon": horizon}
    gamma = check_options(env, gamma=gamma, agent=agent, seed=seed, **learning, **rolling)
    shared = {"gamma": gamma, "seed": seed, "progress": progress}
    results = {}
    for name, policy in checked_policies(env, policies).items():
        with _about(name):
            learning["agent"] = copy.deepcopy(agent)
            results[name] = _value(env, policy, learning | shared, rolling | shared)
        if problem := results[name].problem:
            warnings.warn(f"{name}: {problem}", RuntimeWarning, stacklevel=2)
    label = env.spec.id if env.spec else type(env.unwrapped).__name__
    title = f"{label}: mean value of {n_states:,.0f} start states, gamma = {gamma:g}"
    return Comparison(results, gamma, title)


def check_options(env: Env, steps: int, n_states: int, n_rollouts: int, **recipe: Any) -> float:
    """Refuse mistakes before any long work, and return the discount."""
    if not isinstance(env, gym.Env):
        raise ValueError(f"compare needs one Gymnasium env, such as gym.make gives, not {env!r}.")
    count("steps", steps)
    count("n_states", n_states)
    count("n_rollouts", n_rollouts, least=2)
    if (horizon := recipe.pop("horizon")) is not None:
        count("horizon", horizon)
    checked = Recipe(env, **recipe)
    # This builds a learner, which checks its own options.
    WarmUp(checked)
    return checked.gamma


def checked_policies(env: Env, policies: Any) -> dict[str, Policy]:
    named = isinstance(policies, Mapping) and all(isinstance(name, str) for name in policies)
    if not (named and policies):
        raise ValueError(
            f"policies must be a dict from names to policies, such as {{'ppo': model}}, "
            f"but is {policies!r}."
        )
    checked = {}
    for name, policy in policies.items():
        with _about(name):
            checked[name] = as_policy(policy, env, None)
    return checked


@contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"While valuing {name!r}: {error}") from error


def _value(env: Env, policy: Policy, learning: Any, rolling: Any) -> PolicyValue:
    estimate, problem = _learned(env, policy, learning)
    try:
        truth = true_values(env, policy, states=EPISODE_STARTS, **rolling)
    except NeverEnded as error:
        return PolicyValue(problem=str(error))
    rolled, interval = monte_carlo_interval(truth), None
    if isinstance(estimate, TunedEstimate):
        interval = estimate.interval_at(truth.observations)
    if interval and not problem:
        gap = max(interval[0] - rolled[1], rolled[0] - interval[1]) - truth.horizon_error
        problem = DISAGREEMENT if gap > TOLERANCE * np.abs([*interval, *rolled]).max() else None
    return PolicyValue(
        value=float(estimate.predict(truth.observations).mean()) if estimate else None,
        interval=interval,
        steps=estimate.steps if estimate else None,
        monte_carlo=float(truth.values.mean()),
        monte_carlo_interval=rolled,
        monte_carlo_steps=int(truth.steps),
        estimate=estimate,
        truth=truth,
        problem=problem,
    )


def _learned(env: Env, policy: Policy, options: Any) -> tuple[Estimate | None, str | None]:
    """The estimate, and what is wrong with it. The caller warns of that, with the policy's name."""
    if (gamma := options["gamma"]) < 1:
        # A long episode spends its steps where the start states' values do not depend on them.
        env = TimeLimit(env, max(SHORTEST_EPISODE, math.ceil(math.log(TAIL, gamma or TAIL))))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=RuntimeWarning, module=__name__)
            estimate = evaluate(env, policy, **options)
    except DivergenceError as error:
        return None, str(error)
    return estimate, estimate.problem


def monte_carlo_interval(truth: TrueValues) -> Interval:
    """Student's 95% interval for the mean over these states, with Welch's degrees of freedom."""
    mean, largest = float(truth.values.mean()), truth.stderr.max()
    if not largest:
        return mean, mean
    shares = (truth.stderr / largest) ** 2
    freedom = (truth.n_rollouts - 1) * shares.sum() ** 2 / (shares @ shares)
    reach = float(stdtrit(freedom, 0.975) * np.linalg.norm(truth.stderr) / len(shares))
    return mean - reach, mean + reach
