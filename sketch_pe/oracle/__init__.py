"""Ground truth: exact values where they are known, and otherwise the mean of many rollouts."""

from collections.abc import Callable
from typing import Any

from sketch_pe.envs.base import Env
from sketch_pe.oracle.routing import measure
from sketch_pe.oracle.truth import TrueValues

__all__ = ["TrueValues", "start_values", "true_values"]


def true_values(
    env: Env,
    policy: Any = None,
    *,
    gamma: float | None = None,
    n_states: int | None = None,
    n_rollouts: int | None = None,
    states: Any = None,
    horizon: int | None = None,
    snapshot: Callable[[Any], Any] | None = None,
    restore: Callable[[Any, Any], object] | None = None,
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
    """
    return measure(
        env,
        policy,
        gamma=gamma,
        n_states=n_states,
        n_rollouts=n_rollouts,
        states=states,
        horizon=horizon,
        snapshot=snapshot,
        restore=restore,
        seed=seed,
        progress=progress,
    )


def start_values(env: Env, policy: Any = None, *, seed: int, **options: Any) -> TrueValues:
    """`true_values` at states from `env.reset`, always by rollouts.

    The same `seed` and `n_states` give the same states, whatever the policy.
    """
    return measure(env, policy, seed=seed, starts=True, **options)
