"""Check a request for true values, and answer it in the fastest way that is right."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.checks import count, require_memory
from sketch_pe.core.progress import progress_bar
from sketch_pe.core.seeds import derive_seed
from sketch_pe.core.types import PolicyLike
from sketch_pe.envs import builtin, discount_of, plain_builtin, time_limit, wrappers_of
from sketch_pe.envs.base import Env, ValueFunction
from sketch_pe.oracle.compiled import cached_roll_out, roll_out
from sketch_pe.oracle.copies import CannotCopy, clone, is_bystander, streams_put_back
from sketch_pe.oracle.foreign import THINNING, StateSelection, stepped_values
from sketch_pe.oracle.restoring import Restorer
from sketch_pe.oracle.stepping import Actor
from sketch_pe.oracle.truth import RolloutSettings, TrueValues, default_horizon
from sketch_pe.sources.collect import collect
from sketch_pe.sources.encoded import own_encoder
from sketch_pe.sources.policies.adapting import as_policy
from sketch_pe.sources.policies.base import FunctionPolicy, Policy
from sketch_pe.sources.policies.behaviour import BehaviourPolicy, compiled_model

N_STATES, N_STEPPED_STATES, N_ROLLOUTS = 2_000, 100, 1_000
# The steps after which a policy is taken never to end.
PATIENCE, STEPPED_PATIENCE = 100_000, 10_000
MAX_HORIZON = 1_000_000
# What a state costs beyond its returns: a task for the threads, or a snapshot.
BYTES_A_STATE = 2_500
# Given as `states`, this asks for states that episodes start from. It is not public.
EPISODE_STARTS: Any = object()

Core = TypeVar("Core")
State = TypeVar("State")


def true_values(
    env: gym.Env[Any, Any],
    policy: PolicyLike | None = None,
    *,
    gamma: float | None = None,
    n_states: int | None = None,
    n_rollouts: int | None = None,
    states: ArrayLike | None = None,
    horizon: int | None = None,
    snapshot: Callable[[Core], State] | None = None,
    restore: Callable[[Core, State], object] | None = None,
    seed: int | None = None,
    progress: bool = False,
) -> TrueValues:
    """The values of `policy` at states that it visits. `env` is left as it was.

    Args:
        env: One Gymnasium env. Wrappers count, but values ignore any time limit.
        policy: A callable or an SB3 model. A built-in env has a default.
        gamma: The discount. A built-in env has a default.
        n_states: How many states: 2,000 by default, or 100 if the real env must be stepped.
        n_rollouts: Rollouts from each: 1,000 by default, or, if the real env must be stepped,
            as many as fit in 500,000 steps and at least 4.
        states: The states to value, in place of visited ones. For built-in envs only.
        horizon: The steps after which to cut a rollout. By default it is where γ has hidden all
            but 1e-4 of the return; at γ = 1 a rollout that does not end raises ValueError.
        snapshot: `snapshot(unwrapped_env) -> state`, for an env that cannot be restored otherwise.
        restore: `restore(unwrapped_env, state)`, its inverse.
        seed: Makes the result repeatable, and lets compiled rollouts be cached on disk.
        progress: Show a progress bar on stderr.

    Returns:
        The states, and the value of each with its standard error.

    Example:
        >>> env = gym.make("CliffWalking-v1")  # Walking into its left wall costs 1 a step.
        >>> spe.true_values(env, lambda state: 3, gamma=0.5, n_states=2).values.round(2)
        array([-2., -2.])
    """
    if not isinstance(env, gym.Env):
        raise ValueError(
            f"The oracle needs a single Gymnasium env, such as gym.make gives, not {env!r}."
        )
    gamma, starts = discount_of(env, gamma), states is EPISODE_STARTS
    given = None if starts or states is None else _checked_states(env, states)
    n_states, n_rollouts = _optional("n_states", n_states), _optional("n_rollouts", n_rollouts)
    horizon, pair = _optional("horizon", horizon), _checked_pair(snapshot, restore)
    if horizon and horizon > MAX_HORIZON:
        raise ValueError(f"horizon must be {MAX_HORIZON:,} at most, but is {horizon:,}.")
    own_seed, limit = derive_seed(seed, "oracle"), time_limit(env)
    inner, actor = _beneath_features(env, as_policy(policy, env, own_seed))

    plain = _plain_copy(inner) if pair is None and actor.view is None else None
    model = compiled_model(plain, actor.policy) if plain else None
    exact = _exact(plain, actor.policy, gamma) if plain and not (horizon or starts) else None
    fast = bool(model or exact)
    n_states = n_states or (N_STATES if fast else N_STEPPED_STATES)
    selection = StateSelection(n_states if given is None else len(given), given, starts)
    _require_room(selection.n_states, 0 if exact else n_rollouts or 0, all_at_once=not fast)
    patience = PATIENCE if fast else max(STEPPED_PATIENCE, 2 * (limit or 0))
    reach = (horizon, False) if horizon else default_horizon(gamma, patience)

    # Compiled rollouts share no stream with the caller, so threads may run them side by side.
    guard = nullcontext() if model and not starts else streams_put_back(env, own_seed)
    with guard, progress_bar("True values", 1, progress) as report:
        settings = RolloutSettings(gamma, *reach, own_seed, report)
        if plain is None or not fast:
            return stepped_values(inner, actor, selection, n_rollouts, settings, limit, pair)
        points = _builtin_states(plain, actor.policy, selection, limit, own_seed)
        observations = points if plain.observation_space.shape else points[:, 0].astype(np.int64)
        if exact:
            return TrueValues(observations, exact(points), np.zeros(len(points)), method="exact")
        assert model is not None
        run = roll_out if seed is None else cached_roll_out
        (action_size,) = plain.action_space.shape or (1,)
        summary = run(model, action_size, points, n_rollouts or N_ROLLOUTS, settings)
        return settings.truth(observations, summary, "compiled")


def _checked_states(env: Env, states: Any) -> Matrix:
    core = builtin(env)
    if core is None:
        raise ValueError(
            f"states= needs a sketch_pe env, and {env} cannot be started from an observation. "
            "Leave it out to value states that the policy visits."
        )
    checked = [core.checked_state(state) for state in states] if np.iterable(states) else []
    if not checked:
        raise ValueError(f"states must be a list of one or more states, but is {states!r}.")
    return np.array(checked)


def _optional(name: str, value: int | None) -> int | None:
    return None if value is None else count(name, value)


def _checked_pair(snapshot: Any, restore: Any) -> Restorer | None:
    if snapshot is None and restore is None:
        return None
    if not (callable(snapshot) and callable(restore)):
        raise ValueError(
            "Give both snapshot(env) -> state and restore(env, state) as functions, "
            f"not {snapshot!r} and {restore!r}."
        )
    return Restorer("snapshot", snapshot, restore)


def _require_room(n_states: int, n_rollouts: int, *, all_at_once: bool) -> None:
    n_bytes = n_states * BYTES_A_STATE + 24 * n_rollouts * (n_states if all_at_once else 1)
    what = f"{n_states:,} states with {n_rollouts:,} rollouts" if n_rollouts else "The states"
    require_memory(n_bytes, what, "Lower n_states or n_rollouts.")


def _beneath_features(env: Env, policy: Policy) -> tuple[Env, Actor]:
    """Look under a `FeatureObservation`, since learners predict from raw observations."""
    top: Any = next((each for each in wrappers_of(env) if not is_bystander(each)), None)
    encoded = own_encoder(top) is not None
    inner = top.env if encoded else env
    if isinstance(policy, BehaviourPolicy) and policy.watched:
        # It must watch whichever copy it is acting in, and not the caller's env.
        changed = policy._acting_in(inner).watched
        view: Any = (lambda copy, _: copy.unwrapped.observe()) if changed else None
        return inner, Actor(policy._acting_in(env.unwrapped), view, env.unwrapped.observation_space)
    view = (lambda _, observation: top.observation(observation)) if encoded else None
    return inner, Actor(policy, view, env.observation_space)


def _plain_copy(env: Env) -> Env | None:
    """A copy of a built-in env, if nothing around it changes its values."""
    if plain_builtin(env.unwrapped) and all(map(is_bystander, wrappers_of(env))):
        with suppress(CannotCopy):
            return clone(env)
    return None


def _exact(env: Env, policy: Policy, gamma: float) -> ValueFunction | None:
    core = builtin(env)
    assert core is not None
    if type(policy) is BehaviourPolicy and policy._suits(env):
        own = policy.core
        if own.epsilon == core.epsilon and np.array_equal(
            own.policy_parameters, core.policy_parameters
        ):
            return core.exact_values(None, gamma)
    return core.exact_values(policy.function if type(policy) is FunctionPolicy else policy, gamma)


def _builtin_states(
    env: Env, policy: Policy, selection: StateSelection, limit: int | None, seed: int
) -> Matrix:
    if selection.states is not None:
        return selection.states
    if selection.starts:
        picked = [moment.observation for moment in selection.start_moments(env, seed)]
    else:
        timed = gym.wrappers.TimeLimit(env, limit) if limit else env
        picked, visits, done = [], selection.visits(seed), 0
        for chunk in collect(timed, policy, steps=THINNING * selection.n_states, seed=seed):
            start, stop = np.searchsorted(visits, [done, done + chunk.steps])
            picked.extend(chunk.observations[chunk.source[visits[start:stop] - done]])
            done += chunk.steps
    return np.array(picked, np.float64).reshape(selection.n_states, -1)
