"""Whether a greedy policy earns what its Q-function predicts."""

import math
from typing import NamedTuple, Self

import numpy as np
from gymnasium.spaces import Discrete

from sketch_pe.control.episodes import TrialEpisodes
from sketch_pe.control.samples import as_log
from sketch_pe.core.experience import Experience
from sketch_pe.core.problems import Problem
from sketch_pe.core.rows import Rows
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.ope.run import evaluate_actions
from sketch_pe.evaluation.request import Request
from sketch_pe.sources.opening import actor_for
from sketch_pe.sources.policies.fitted import GreedyPolicy

# A prediction fails if it is off by this share of the values' size, and beyond chance.
SHARE, STANDARD_ERRORS = 0.25, 3
PROBED_STEPS = 1000
REMEDY = "Use more steps, a policy that explores more, or other features."


class PredictedValue(NamedTuple):
    """Q's mean at the sampled starts, and if states are discrete, the action in each."""

    value: float
    actions: dict[int, int] | None

    @classmethod
    def of(cls, policy: GreedyPolicy, run: Experience, rows: Rows) -> Self:
        """From the features of `run`'s observations, which are not made a second time."""
        starts, actions = run.source[run.age == 0][:PROBED_STEPS], None
        if isinstance(policy.features.space, Discrete):
            states, at = np.unique(run.observations, return_index=True)
            best = policy.best_actions(rows[at])
            actions = dict(zip(states.tolist(), best.tolist(), strict=True))
        best = policy.best_actions(rows[starts]) - policy.first_action
        values = (rows[starts] @ policy.weights)[np.arange(len(starts)), best]
        return cls(values.mean(), actions)


def prediction_problem(
    policy: GreedyPolicy,
    prediction: PredictedValue | None,
    env: Env,
    run: Experience,
    episodes: TrialEpisodes,
    *,
    is_own: bool,
) -> Problem | None:
    """Unless Q `is_own`, it is that of the policy before, which this one may well beat."""
    gamma = episodes.gamma
    predicted = (
        prediction.value if prediction else episodes.predicted_and_earned[policy][:, 0].mean()
    )
    horizon = 1 / (1 - gamma) if gamma < 1 else run.steps
    low, high = min(run.reward.min(), 0) * horizon, max(run.reward.max(), 0) * horizon
    if not low - SHARE * (high - low) <= predicted <= high + SHARE * (high - low):
        return Problem(
            "impossible",
            f"Q predicts {predicted:.4g} at the start, but the rewards seen allow only returns "
            f"from {low:.4g} to {high:.4g}. {REMEDY}",
        )
    if not episodes.n_rollouts:
        return None
    if (
        policy not in episodes.returns
        and prediction
        and _samples_bear_out(prediction, env, run, gamma)
    ):
        return None
    episodes.test([policy])
    predictions, earnings = episodes.predicted_and_earned[policy].T
    gaps, size = predictions - earnings, max(abs(predictions).mean(), abs(earnings).mean())
    stderr = gaps.std(ddof=1) / math.sqrt(len(gaps)) if len(gaps) > 1 else 0.0
    gap = abs(gaps.mean()) if is_own else gaps.mean()
    if gap <= max(SHARE * size, STANDARD_ERRORS * stderr):
        return None
    return Problem(
        "calibration",
        f"Q predicts {predictions.mean():.4g} at the start, but {len(gaps)} test episodes "
        f"earned {earnings.mean():.4g}, discounted. Judge it by those, and not by Q. {REMEDY}",
    )


def _samples_bear_out(prediction: PredictedValue, env: Env, run: Experience, gamma: float) -> bool:
    """Where states are discrete, a table on the samples can spare the test episodes."""
    predicted, actions = prediction
    if actions is None:
        return False
    log = as_log(run, env)
    actor = actor_for(lambda state: actions[int(state)], log)
    found = evaluate_actions(log, actor, Request(log, gamma=gamma, seed=0))
    ends = np.array(found.interval or [math.inf])
    return not found.problem and bool(abs(ends - predicted).max() <= SHARE * abs(predicted))
