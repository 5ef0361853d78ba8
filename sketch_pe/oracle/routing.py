"""Check a request for true values, and answer it in the fastest way that is right."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from sketch_pe.core.arrays import Indices, Matrix
from sketch_pe.core.checks import count, require_memory
from sketch_pe.core.progress import progress_bar
from sketch_pe.core.seeds import EnvSeed, derive_seed
from sketch_pe.core.types import PolicyLike
from sketch_pe.envs import builtin, discount_of, plain_builtin, time_limit
from sketch_pe.envs.base import Env, ValueFunction
from sketch_pe.envs.chain_walk import ChainWalk
from sketch_pe.oracle.compiled import Job, cached_roll_out, roll_out
from sketch_pe.oracle.copies import Copier, Unfit
from sketch_pe.oracle.episodes import Driver
from sketch_pe.oracle.foreign import ONE_AT_A_TIME, THINNING, Pair, StateSelection, SteppedOracle
from sketch_pe.oracle.recorders import is_bystander, needed_layers
from sketch_pe.oracle.rollouts import RolloutSettings, default_horizon
from sketch_pe.oracle.stepping import BYTES_A_RETURN
from sketch_pe.oracle.streams import seed_shared_streams, streams_put_back
from sketch_pe.oracle.tabular import shown_model
from sketch_pe.oracle.truth import TrueValues
from sketch_pe.sources.collect import collect
from sketch_pe.sources.encoded import own_encoder
from sketch_pe.sources.policies.adapting import as_actor
from sketch_pe.sources.policies.base import NO_STATE_VALUES, Actor, FunctionPolicy
from sketch_pe.sources.policies.behaviour import BehaviourPolicy, compiled_model

N_STATES, N_STEPPED_STATES = 2_000, 100
# An episodic rollout runs to the time limit, which no discount shortens.
N_ROLLOUTS, N_EPISODIC_ROLLOUTS = 1_000, 100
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
    episodic: bool = False,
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
        env: One Gymnasium env. Wrappers count, but values ignore a time limit unless a wrapper
            depends on it.
        policy: A callable or an SB3 model. A built-in env has a default.
        gamma: The discount. A built-in env has a default.
        episodic: Value the rest of the episode as the env ends it, time limit included, with
            γ = 1 unless one is given. A policy with memory is then valued at start states.
        n_states: How many states: 2,000 by default, or 100 if the real env must be stepped.
        n_rollouts: Rollouts from each: 1,000 by default (100 if episodic), or, if the real env
            must be stepped, as many as fit in 500,000 steps and at least 4. Leave it and `horizon`
            out to have a toy-text env solved exactly, for a policy with `probabilities`.
        states: The states to value, in place of visited ones. For built-in envs only.
        horizon: The steps after which to cut a rollout. By default it is where γ has hidden all
            but 1e-4 of the return; at γ = 1 a rollout that does not end raises ValueError.
        snapshot: `snapshot(unwrapped_env) -> state`, for an env that cannot be restored otherwise.
        restore: `restore(unwrapped_env, state)`, its inverse.
        seed: Makes the result repeatable, and lets compiled rollouts be cached on disk.
        progress: Show a progress bar on stderr.

    Returns:
        The states, and the value of each with its standard error. A vector reward gives both a
        column for each of its entries.

    Example:
        >>> env = gym.make("CliffWalking-v1")  # Walking into its left wall costs 1 a step.
        >>> spe.true_values(env, lambda state: 3, gamma=0.5, n_states=2).values.round(2)
        array([-2., -2.])
    """
    if not isinstance(env, gym.Env):
        raise ValueError(
            f"The oracle needs a single Gymnasium env, such as gym.make gives, not {env!r}."
        )
    if not isinstance(episodic, bool | np.bool_):
        raise ValueError(f"episodic must be True or False, but is {episodic!r}.")
    gamma = discount_of(env, 1 if episodic and gamma is None else gamma)
    starts = states is EPISODE_STARTS
    given = None if starts or states is None else _checked_states(env, states)
    n_states, n_rollouts = _optional("n_states", n_states), _optional("n_rollouts", n_rollouts)
    horizon, pair = _optional("horizon", horizon), _checked_pair(snapshot, restore)
    if horizon and horizon > MAX_HORIZON:
        raise ValueError(f"horizon must be {MAX_HORIZON:,} at most, but is {horizon:,}.")
    own_seed, limit = derive_seed(seed, "oracle"), time_limit(env)
    layers, actor = _beneath_features(env, as_actor(policy, env, own_seed))
    if actor.policy.has_memory and not (episodic or starts or given is not None):
        raise ValueError(NO_STATE_VALUES)
    may_solve = not (horizon or n_rollouts or starts)

    plain = _plain_copy(layers) if pair is None and actor.view is None else None
    model = compiled_model(plain, actor.policy) if plain else None
    may_use_formula = not (horizon or starts or episodic)
    exact = _exact(plain, actor.policy, gamma) if plain and may_use_formula else None
    fast = bool(model or exact)
    n_states = n_states or (N_STATES if fast else N_STEPPED_STATES)
    starts = starts or actor.policy.has_memory
    selection = StateSelection(n_states if given is None else len(given), given, starts)
    _require_room(selection.n_states, 0 if exact else n_rollouts or 0, all_at_once=not fast)
    patience = PATIENCE if fast else STEPPED_PATIENCE
    if episodic or not fast:
        patience = max(patience, 2 * (limit or 0))
    reach = (horizon, False) if horizon else default_horizon(gamma, patience)

    with progress_bar("True values", 1, progress) as report:
        settings = RolloutSettings(gamma, *reach, bool(episodic), own_seed, report)
        if plain is None or not fast:
            request = (env, layers, actor, selection, n_rollouts, settings, pair, may_solve)
            return SteppedOracle(*request).true_values()
        # Compiled steps share no stream with the caller, so threads may take them side by side.
        with nullcontext() if model and not starts else _seeded_streams(env, own_seed):
            points, ages = _builtin_states(plain, actor.policy, selection, limit, own_seed)
        observations = points if plain.observation_space.shape else points[:, 0].astype(np.int64)
        if exact:
            return settings.exact(observations, ages, exact(points))
        left = settings.steps_left(ages, limit)
        if may_solve and type(plain) is ChainWalk and (chain := shown_model(plain, actor)):
            values = chain.values(observations.astype(np.int64), gamma, left)
            if values is not None:
                return settings.exact(observations, ages, values)
        assert model is not None
        (action_size,) = plain.action_space.shape or (1,)
        n_rollouts = n_rollouts or (N_EPISODIC_ROLLOUTS if episodic else N_ROLLOUTS)
        run = roll_out if seed is None else cached_roll_out
        summary = run(Job(model, action_size, points, left, n_rollouts), settings)
        return settings.truth(observations, ages, summary, "compiled")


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


def _checked_pair(snapshot: Any, restore: Any) -> Pair | None:
    if snapshot is None and restore is None:
        return None
    if not (callable(snapshot) and callable(restore)):
        raise ValueError(
            "Give both snapshot(env) -> state and restore(env, state) as functions, "
            f"not {snapshot!r} and {restore!r}."
        )
    return Pair(snapshot, restore)


def _require_room(n_states: int, n_rollouts: int, *, all_at_once: bool) -> None:
    n_bytes = n_states * BYTES_A_STATE + BYTES_A_RETURN * n_rollouts * (
        n_states if all_at_once else 1
    )
    what = f"{n_states:,} states with {n_rollouts:,} rollouts" if n_rollouts else "The states"
    require_memory(n_bytes, what, "Lower n_states or n_rollouts.")


def _beneath_features(env: Env, policy: Actor) -> tuple[list[Env], Driver]:
    """The layers to step, less a `FeatureObservation`: learners predict from raw observations."""
    layers = needed_layers(env)
    top: Any = next((each for each in layers[:-1] if not is_bystander(each)), None)
    encoded = own_encoder(top) is not None
    layers = [each for each in layers if not (encoded and each is top)]
    if isinstance(policy, BehaviourPolicy):
        changed = policy.watched and policy.acting_in(top.env if encoded else env).watched
        space = env.unwrapped.observation_space if policy.watched else env.observation_space
        # It is shown whichever copy it is acting in, so it needs no hold on the caller's env.
        policy = policy.acting_in(env.unwrapped)
        policy.core = copy.copy(policy.core)
        policy.core.state = policy.core.state.copy()
        return layers, Driver(policy, _raw_observation if changed else None, space)
    view = (lambda _, observation: top.observation(observation)) if encoded else None
    return layers, Driver(policy, view, env.observation_space)


def _raw_observation(env: Any, observation: Any) -> Any:
    return env.unwrapped.observe()


def _plain_copy(layers: list[Env]) -> Env | None:
    """A copy of a built-in env, if nothing around it changes its values."""
    if plain_builtin(layers[-1]) and all(map(is_bystander, layers[:-1])):
        with suppress(Unfit):
            return Copier().clone(layers[-1:])[0]
    return None


@contextmanager
def _seeded_streams(env: Env, seed: int) -> Iterator[None]:
    with ONE_AT_A_TIME, streams_put_back([], env.action_space):
        seed_shared_streams(env.action_space, seed)
        yield


def _exact(env: Env, policy: Actor, gamma: float) -> ValueFunction | None:
    core = builtin(env)
    assert core is not None
    if type(policy) is BehaviourPolicy and policy.suits(env):
        own = policy.core
        if own.epsilon == core.epsilon and np.array_equal(
            own.policy_parameters, core.policy_parameters
        ):
            return core.exact_values(None, gamma)
    return core.exact_values(policy.function if type(policy) is FunctionPolicy else policy, gamma)


def _builtin_states(
    env: Env, policy: Actor, selection: StateSelection, limit: int | None, seed: int
) -> tuple[Matrix, Indices]:
    """The states, and the steps that their episodes had taken."""
    ages = np.zeros(selection.n_states, np.int64)
    if selection.states is not None:
        return selection.states, ages
    if selection.starts:
        picked = [env.reset(seed=EnvSeed(each))[0] for each, _ in selection.resets(seed)]
    else:
        timed = gym.wrappers.TimeLimit(env, limit) if limit else env
        picked, visits, done = [], selection.visits(seed), 0
        for chunk in collect(timed, policy, steps=THINNING * selection.n_states, seed=seed):
            start, stop = np.searchsorted(visits, [done, done + chunk.steps])
            picked.extend(chunk.observations[chunk.source[visits[start:stop] - done]])
            ages[start:stop] = chunk.age[visits[start:stop] - done]
            done += chunk.steps
    return np.array(picked, np.float64).reshape(selection.n_states, -1), ages
