"""Whether a greedy policy earns what its Q-function promises."""

import math
from typing import NamedTuple, Self

import numpy as np
from gymnasium.spaces import Discrete

from sketch_pe.control.episodes import Episodes
from sketch_pe.core.experience import Experience
from sketch_pe.core.rows import Rows
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.ope.run import evaluate_actions
from sketch_pe.evaluation.request import Request
from sketch_pe.sources.logs.log import log_of_arrays
from sketch_pe.sources.opening import actor_for
from sketch_pe.sources.policies.fitted import GreedyPolicy

# A promise is broken if it is off by this share of the values' size, and beyond chance.
SHARE, STANDARD_ERRORS = 0.25, 3
PROBED_STEPS = 1000
REMEDY = "Use more steps, a policy that explores more, or other features."


class Promise(NamedTuple):
    """Q's mean at the sampled starts, and if states are discrete, the action in each."""

    value: float
    actions: dict[int, int] | None

    @classmethod
    def of(cls, policy: GreedyPolicy, run: Experience, rows: Rows) -> Self:
        """From the features of `run`'s observations, which are not made a second time."""
        starts, actions = run.source[run.age == 0][:PROBED_STEPS], None
        if isinstance(policy.features.space, Discrete):
            states, at = np.unique(run.observations, return_index=True)
            best = policy._start + (rows[at] @ policy.weights + policy._barred).argmax(axis=1)
            actions = dict(zip(states.tolist(), best.tolist(), strict=True))
        return cls((rows[starts] @ policy.weights + policy._barred).max(axis=1).mean(), actions)


def broken_promise(
    policy: GreedyPolicy,
    promise: Promise | None,
    env: Env,
    run: Experience,
    episodes: Episodes,
    *,
    is_own: bool,
) -> str | None:
    """Unless Q `is_own`, it is that of the policy before, which this one may well beat."""
    gamma = episodes.gamma
    promised = promise.value if promise else episodes.promised_and_earned[policy][:, 0].mean()
    horizon = 1 / (1 - gamma) if gamma < 1 else run.steps
    low, high = min(run.reward.min(), 0) * horizon, max(run.reward.max(), 0) * horizon
    if not low - SHARE * (high - low) <= promised <= high + SHARE * (high - low):
        return (
            f"Q promises {promised:.4g} at the start, but the rewards seen allow only returns from "
            f"{low:.4g} to {high:.4g}. {REMEDY}"
        )
    if not episodes.n_rollouts:
        return None
    if policy not in episodes.returns and promise and _samples_bear_out(promise, env, run, gamma):
        return None
    episodes.test([policy])
    promises, earnings = episodes.promised_and_earned[policy].T
    gaps, size = promises - earnings, max(abs(promises).mean(), abs(earnings).mean())
    chance = gaps.std(ddof=1) / math.sqrt(len(gaps)) if len(gaps) > 1 else 0.0
    gap = abs(gaps.mean()) if is_own else gaps.mean()
    if gap <= max(SHARE * size, STANDARD_ERRORS * chance):
        return None
    return (
        f"Q promises {promises.mean():.4g} at the start, but {len(gaps)} test episodes "
        f"earned {earnings.mean():.4g}, discounted. Judge it by those, and not by Q. {REMEDY}"
    )


def _samples_bear_out(promise: Promise, env: Env, run: Experience, gamma: float) -> bool:
    """Where states are discrete, a table on the samples can spare the test episodes."""
    promised, actions = promise
    if actions is None:
        return False
    steps = {"observations": run.origins(), "actions": run.actions, "rewards": run.reward}
    steps |= {"terminations": run.terminated, "truncations": run.truncated}
    steps["next_observations"] = run.observations[run.source + 1]
    log = log_of_arrays(steps, env.observation_space, env.action_space)
    actor = actor_for(lambda state: actions[int(state)], log)
    found = evaluate_actions(log, actor, Request(log, gamma=gamma, seed=0))
    ends = np.array(found.interval or [math.inf])
    return not found.problem and bool(abs(ends - promised).max() <= SHARE * abs(promised))
