"""Check a request for true values, and answer it in the fastest way that is right."""

import dataclasses
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.checks import count, require_memory
from sketch_pe.core.progress import progress_bar
from sketch_pe.core.seeds import derive_seed, seeded
from sketch_pe.core.types import PolicyLike
from sketch_pe.envs import builtin, discount_of, time_limit
from sketch_pe.envs.base import Env
from sketch_pe.oracle.builtin_states import BuiltinStates, exact_formula, picked_states, plain_copy
from sketch_pe.oracle.loan import ONE_AT_A_TIME, loan_of
from sketch_pe.oracle.recorders import is_passive, needed_layers
from sketch_pe.oracle.restoring import Pair
from sketch_pe.oracle.rollouts import RolloutSettings, default_horizon
from sketch_pe.oracle.selection import StateSelection
from sketch_pe.oracle.stepped import Answer, SteppedOracle
from sketch_pe.oracle.stepping import BYTES_A_RETURN
from sketch_pe.oracle.truth import TrueValues
from sketch_pe.sources.encoded import Encoder, own_encoder
from sketch_pe.sources.policies.adapting import as_actor
from sketch_pe.sources.policies.base import NO_STATE_VALUES, Actor
from sketch_pe.sources.policies.behaviour import BehaviourPolicy, compiled_model

N_STATES, N_STEPPED_STATES = 2_000, 100
# The steps after which a policy is taken never to end.
PATIENCE, STEPPED_PATIENCE = 100_000, 10_000
MAX_HORIZON = 1_000_000
# What a state costs beyond its returns: a task for the threads, or a snapshot.
BYTES_A_STATE = 2_500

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
    """The values of `policy` at states that it visits.

    Afterwards `env` is as it was, unless its state could not be saved, and `method` is "replay".
    Then it has been reset.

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

    Notes:
        **Exact values.** A table `P` and the policy's probabilities are first tested against 10,000
        real steps. Rollouts are used if that test fails, if a wrapper could change a value, if the
        probabilities depend on the env's state, and for a vector reward.

        **Compiled rollouts** use every core, or `LOKY_MAX_CPU_COUNT` of them, with the same result
        on any number. With a `seed`, runs of a million steps or more are cached.

        **States and ends.** States are picked uniformly from a run 50 times as long as `n_states`.
        With episodic=True, `states` that you give are at step 0. Near γ = 1 a rollout must end
        within 100,000 steps if it is compiled, and otherwise within 10,000 or twice the time limit.
        `horizon` may be up to 1,000,000. A rollout stops, with a warning, where the env itself
        truncates, and at a time limit that a wrapper depends on, as `TimeAwareObservation` does.

        **Policies.** One with `reset()`, or a recurrent one, needs episodic=True. Memory with no
        `reset()` is saved with each state, and is refused if it cannot be. A policy or a reward
        function that holds the env sees the state of the rollout. A policy that takes batches and
        does not hold the env acts in up to 64 copies at once.

        **The test of a restored env** repeats 200 to 1,000 recorded steps from snapshots, with the
        same actions and random draws. A fault that shows only in rare episodes can pass it. Your
        own env is stepped, so no other thread may use it meanwhile. Calls from several threads take
        turns. Your own snapshot need not hold `np_random` or the state of any wrapper.

        **Randomness.** Each rollout reseeds the global generators of NumPy, Python and torch, and
        any of their generators or JAX keys that the env holds. All are put back afterwards. Atari's
        sticky actions are drawn by NumPy. An env that draws from a generator in an installed
        package's globals is refused. A generator that cannot be reached, such as one in C++, gives
        a warning and an infinite `stderr`. It goes unnoticed if it is seeded from `np_random` at
        each reset and no two starts are alike.

        **Recorders** of Gymnasium, SB3 and Minari, and `SketchedEvaluator`, do not see these steps.
        Your own wrappers do. What they add to objects that they hold is undone, but what they write
        to files, loggers, databases or globals stays written.

    Example:
        >>> env = gym.make("CliffWalking-v1")  # Walking into its left wall costs 1 a step.
        >>> spe.true_values(env, lambda state: 3, gamma=0.5, n_states=2).values.round(2)
        array([-2., -2.])
    """
    _require_single(env)
    truth, problems = values_of(
        env,
        as_actor(policy, env, None),
        gamma=gamma,
        episodic=episodic,
        n_states=n_states,
        n_rollouts=n_rollouts,
        states=states,
        horizon=horizon,
        pair=_checked_pair(snapshot, restore),
        seed=seed,
        progress=progress,
    )
    for problem in problems:
        warnings.warn(problem.message, RuntimeWarning, stacklevel=2)
    return truth


def values_of(
    env: Env,
    actor: Actor,
    *,
    gamma: float | None = None,
    episodic: bool = False,
    n_states: int | None = None,
    n_rollouts: int | None = None,
    states: ArrayLike | None = None,
    at_starts: bool = False,
    horizon: int | None = None,
    pair: Pair | None = None,
    seed: int | None = None,
    progress: bool = False,
) -> Answer:
    """`true_values` for an Actor, with problems in place of warnings.

    `at_starts` values states that episodes start from. Policies share them, given the same `seed`.
    """
    _require_single(env)
    if not isinstance(episodic, bool | np.bool_):
        raise ValueError(f"episodic must be True or False, but is {episodic!r}.")
    gamma = discount_of(env, 1 if episodic and gamma is None else gamma)
    given = None if states is None else _checked_states(env, states)
    n_states, n_rollouts = _optional("n_states", n_states), _optional("n_rollouts", n_rollouts)
    horizon = _optional("horizon", horizon)
    if horizon and horizon > MAX_HORIZON:
        raise ValueError(f"horizon must be {MAX_HORIZON:,} at most, but is {horizon:,}.")
    if actor.declares_memory and not (episodic or at_starts or given is not None):
        raise ValueError(NO_STATE_VALUES)
    own_seed, limit = derive_seed(seed, "oracle"), time_limit(env)
    layers, actor, encoder = _beneath_features(env, as_actor(actor, env, own_seed))
    view = encoder.encode if encoder and not isinstance(actor, BehaviourPolicy) else None
    may_solve = not (horizon or n_rollouts or at_starts)

    plain = plain_copy(layers) if pair is None and view is None else None
    model = compiled_model(plain, actor) if plain else None
    may_use_formula = not (horizon or at_starts or episodic or actor.has_memory)
    exact = exact_formula(plain, actor, gamma) if plain and may_use_formula else None
    fast = bool(model or exact)
    n_states = len(given) if given is not None else n_states
    n_states = n_states or (N_STATES if fast else N_STEPPED_STATES)
    selection = StateSelection(n_states, given, at_starts or actor.declares_memory)
    _require_room(n_states, 0 if exact else n_rollouts or 0, all_at_once=not fast)
    patience = PATIENCE if fast else STEPPED_PATIENCE
    if episodic or not fast:
        patience = max(patience, 2 * (limit or 0))
    cut = (horizon, False) if horizon else default_horizon(gamma, patience)

    with progress_bar("True values", 1, progress) as report:
        settings = RolloutSettings(gamma, *cut, bool(episodic), own_seed, report)
        if plain and fast:
            # Compiled steps share no stream with the caller, so threads may take them side by side.
            with nullcontext() if model and not at_starts else _seeded_streams(env, own_seed):
                points, ages = picked_states(plain, actor, selection, limit, own_seed)
            found = BuiltinStates(plain, points, ages, settings.steps_left(ages, limit), settings)
            truth = found.exact(exact) if exact else found.solved(actor) if may_solve else None
            if truth is None:
                assert model is not None
                truth = found.compiled(model, n_rollouts, cached=seed is not None)
            answer = Answer(truth, [])
        else:
            with loan_of(env, layers, actor, view, pair, own_seed) as loan:
                oracle = SteppedOracle(env, loan, selection, n_rollouts, settings, pair)
                answer = oracle.answer(may_solve=may_solve)
    features = encoder.map if encoder else None
    return answer._replace(truth=dataclasses.replace(answer.truth, features=features))


def _require_single(env: object) -> None:
    if not isinstance(env, gym.Env):
        raise ValueError(
            f"The oracle needs a single Gymnasium env, such as gym.make gives, not {env!r}."
        )


def _checked_states(env: Env, states: ArrayLike) -> Matrix:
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


def _checked_pair(snapshot: object, restore: object) -> Pair | None:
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


def _beneath_features(env: Env, actor: Actor) -> tuple[list[Env], Actor, Encoder | None]:
    """The layers to step, less a `FeatureObservation`: learners predict from raw observations."""
    layers = needed_layers(env)
    top = next((each for each in layers[:-1] if not is_passive(each)), None)
    if not isinstance(top, gym.Wrapper) or not (encoder := own_encoder(top)):
        return layers, actor, None
    if isinstance(actor, BehaviourPolicy):
        actor = actor.acting_in(top.env)
    return [each for each in layers if each is not top], actor, encoder


@contextmanager
def _seeded_streams(env: Env, seed: int) -> Iterator[None]:
    with ONE_AT_A_TIME, seeded(seed, env.action_space):
        yield
