"""`lspi`: collect once, iterate, and choose the policy to return."""

import warnings
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete

from sketch_pe.control import samples
from sketch_pe.control.episodes import TrialEpisodes
from sketch_pe.control.greedy import iterate
from sketch_pe.control.linear import exploring, iterate_gains, start_value
from sketch_pe.control.lstdq import Blocks, NamedLearner, Samples, require_square
from sketch_pe.control.predictions import PredictedValue, prediction_problem
from sketch_pe.control.result import Iterations, LSPIResult
from sketch_pe.control.settings import NEARLY_EXACT, Settings, made_for_control
from sketch_pe.core.arrays import Indices, Mask
from sketch_pe.core.checks import count
from sketch_pe.core.experience import Experience
from sketch_pe.core.progress import progress_bar
from sketch_pe.core.types import FeaturesLike, Options, PolicyLike
from sketch_pe.envs import builtin, time_limit, wrappers_of
from sketch_pe.envs.base import Env
from sketch_pe.envs.lqr import LQR, gain_of
from sketch_pe.evaluation.request import Request
from sketch_pe.features.base import Features
from sketch_pe.features.one_hot import OneHot
from sketch_pe.oracle.recorders import is_passive
from sketch_pe.sources.encoded import encoder_of
from sketch_pe.sources.policies.adapting import as_actor
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.policies.fitted import GreedyPolicy, LinearPolicy
from sketch_pe.sources.weighting import action_indices

STEPS, MAX_ITERATIONS, N_ROLLOUTS, HORIZON = 100_000, 20, 20, 1_000


def lspi(
    env: Env,
    policy: PolicyLike | None = None,
    *,
    gamma: float | None = None,
    steps: int = STEPS,
    agent: str = "lstd",
    agent_kwargs: Options | None = None,
    features: FeaturesLike | None = None,
    initial_policy: PolicyLike | None = None,
    max_iterations: int = MAX_ITERATIONS,
    n_rollouts: int | None = None,
    horizon: int | None = None,
    seed: int | None = None,
    progress: bool = False,
) -> LSPIResult:
    """Least-squares policy iteration (Lagoudakis and Parr, 2003), on steps collected once.

    Args:
        env: One Gymnasium env with Discrete actions, or `sketch_pe/LQR-v0`. It is reset, and
            never closed.
        policy: Collects the samples. By default random actions, each held for a while. The chain
            walk and the pendulum draw afresh on every step, and LQR adds noise to its own policy.
        gamma: The discount. Only a built-in env has a default.
        steps: How many steps to collect.
        agent: The name of the least-squares learner that evaluates each policy.
        agent_kwargs: Its options.
        features: As in `evaluate`. They describe the observation; each action gets a copy.
        initial_policy: The first policy to be evaluated. By default the one that collected.
        max_iterations: The cap. At 1 this is LSTD-Q for `initial_policy`.
        n_rollouts: Test episodes for each iteration's policy. By default 20, and only to make
            a choice or to check Q. At 0 there are none, and the last policy is returned.
        horizon: The steps after which to cut a test episode. By default the env's time limit,
            or 1,000 if it has none.
        seed: Covers the env, features, sketch, and built-in and SB3 policies.
        progress: Show progress bars on stderr.

    Returns:
        The policy, with how the iteration ended. It warns if the result has a `problem`.

    Example:
        >>> chain = gym.make("sketch_pe/ChainWalk-v0", n_states=4)  # The middle two pay.
        >>> spe.lspi(chain, steps=2_000, seed=0).policy.actions(range(4))
        array([1, 1, 0, 0])
    """
    _check_env(env)
    request = Request(
        env,
        gamma=gamma,
        steps=count("steps", steps),
        features=features,
        horizon=horizon,
        seed=seed,
        progress=progress,
    )
    solver = NamedLearner.checked(agent, agent_kwargs, request.agent_seed)
    job = PolicyIteration(env, request, solver, count("max_iterations", max_iterations))
    rollouts = N_ROLLOUTS if n_rollouts is None else count("n_rollouts", n_rollouts, least=0)
    actor = None if policy is None else as_actor(policy, env, None)
    initial = None if initial_policy is None else as_actor(initial_policy, env, request.seed)
    if isinstance(env.action_space, Discrete):
        horizon = request.horizon or time_limit(env) or HORIZON
        episodes = TrialEpisodes(env, rollouts, horizon, request.gamma, request.seed)
        experience, runs = job.greedy_runs(actor, initial, can_choose=bool(rollouts))
        result = job.best_of(runs, experience, episodes, test_all=bool(n_rollouts))
    elif features is not None:
        raise ValueError(f"LQR has its own quadratic features, so leave out features={features!r}.")
    else:
        result = job.regulate(actor, initial)
    if result.problem:
        warnings.warn(result.problem, RuntimeWarning, stacklevel=2)
    return result


def _check_env(env: object) -> None:
    if not isinstance(env, gym.Env):
        raise ValueError(f"lspi needs one Gymnasium env, such as gym.make gives, not {env!r}.")
    if encoder_of(env, env.observation_space):
        raise ValueError("lspi encodes states itself. Pass the env with no FeatureObservation.")
    is_lqr = isinstance(builtin(env), LQR) and all(map(is_passive, wrappers_of(env)))
    if not (is_lqr or isinstance(env.action_space, Discrete)):
        raise ValueError(
            f"lspi needs Discrete actions, but {env} has {env.action_space}. Other actions work "
            "only in sketch_pe/LQR-v0, with no wrapper that changes it. "
            "gymnasium.wrappers.DiscretizeAction makes a Box of actions Discrete."
        )


class PolicyIteration:
    """The work of one call."""

    def __init__(
        self, env: Env, request: Request, solver: NamedLearner, max_iterations: int
    ) -> None:
        self.env, self.request = env, request
        self.solver, self.max_iterations = solver, max_iterations
        self.gamma, self.steps = request.gamma, request.steps or STEPS
        # Of the last policy of each run.
        self.predictions: dict[GreedyPolicy, PredictedValue] = {}

    def _collect(self, actor: Actor | None) -> Experience:
        with progress_bar("Collecting", self.steps, self.request.progress) as advance:
            return samples.gather(self.env, actor, self.steps, self.request.seed, advance)

    def regulate(self, actor: Actor | None, initial: Actor | None) -> LSPIResult:
        core = builtin(self.env)
        assert isinstance(core, LQR)
        if initial is not None and gain_of(initial.unwrapped) is None:
            raise ValueError(
                f"In LQR, initial_policy must be a LinearPolicy, not {initial.unwrapped!r}."
            )
        gains = [*(gain_of(each.unwrapped) for each in (initial, actor) if each), core.gain]
        first = LinearPolicy(next(gain for gain in gains if gain is not None))
        # These refuse a first gain of no finite cost, bad options and too much data, at once.
        start_value(core, first, self.gamma)
        size, solver = sum(core.B.shape), self.solver.with_xi(NEARLY_EXACT)
        samples.require_room(self.steps, size * (size + 9) // 2)
        solver.make(size * (size + 1) // 2 + 1)
        experience = self._collect(actor or exploring(core, self.steps, self.request.seed))
        with progress_bar("Iterating", self.max_iterations, self.request.progress) as advance:
            policies, status, reason = iterate_gains(
                core, experience, solver, first.gain, self.gamma, self.max_iterations, advance
            )
        returns = np.array([start_value(core, each, self.gamma) for each in policies])
        last = [first, *policies][-1]
        problem = reason if status == "stopped" and len(policies) < self.max_iterations else None
        return LSPIResult(last, status, reason, tuple(policies), returns, self.steps, 0, problem)

    def greedy_runs(
        self, actor: Actor | None, initial: Actor | None, *, can_choose: bool
    ) -> tuple[Experience, list[Iterations]]:
        """The steps, and one run on them for each setting."""
        space, settings = self.env.action_space, Settings(self.env, self.request)
        assert isinstance(space, Discrete)
        self._refuse_early(settings.draft(), int(space.n))
        if actor is None and not made_for_control(self.env):
            actor = samples.HeldRandomPolicy(space)
        experience = self._collect(actor)
        seen, source, runs = experience.observations, experience.source, []
        action = action_indices("The action", space, experience.actions, len(source))
        following, tried = samples.following_actions(experience, action), _tried(action, space)
        if initial is not None:
            own = action_indices("initial_policy's action", space, initial.actions(seen), len(seen))
            following = own[source + 1]
        discount = experience.discount(self.gamma)
        steps = (source, action, experience.reward, discount, Blocks(len(tried)))
        options = settings.scaled_from(seen)[: None if can_choose else 1]
        most = self.max_iterations
        with progress_bar("Iterating", len(options) * most, self.request.progress) as advance:
            for features, xi in options:
                encoded = Samples(samples.encode(features, seen), *steps)
                if settings.is_automatic and isinstance(features, OneHot):
                    encoded = samples.with_untried_pairs(encoded, tried)
                first = np.pad(following, (0, len(encoded.source) - len(source)))
                run = iterate(encoded, self.solver.with_xi(xi), first, most, advance)
                advance(most - len(run.policies))
                found = [GreedyPolicy(features, w, tried, int(space.start)) for w in run.policies]
                runs.append(run._replace(policies=found))
                self.predictions[found[-1]] = PredictedValue.of(found[-1], experience, encoded.rows)
                # One setting's rows are freed before the next one's are made.
                del encoded
        return experience, runs

    def _refuse_early(self, draft: Features, n_actions: int) -> None:
        """Raise now what would otherwise be raised after the long work of collecting."""
        exact = self.solver.name == "lstd"
        self.solver.make(1 if exact else n_actions * draft.n_features)
        # These two may turn out to be sparse, and of sparse features only those visited count.
        if draft.kind not in ("custom", "spline"):
            samples.require_room(self.steps, draft.row_entries)
            if exact:
                require_square(n_actions * draft.row_entries)

    def best_of(
        self,
        runs: list[Iterations],
        experience: Experience,
        episodes: TrialEpisodes,
        *,
        test_all: bool,
    ) -> LSPIResult:
        """A run that converged offers its last policy, and any other run offers them all."""
        offers = [
            (policy, run)
            for run in runs
            for policy in (run.policies[-1:] if run.status == "converged" else run.policies)
        ]
        policy, run = offers[-1]
        if episodes.n_rollouts and len(offers) > 1:
            episodes.test([policy for policy, _ in offers], self.request.progress)
            policy, run = max(reversed(offers), key=lambda offer: episodes.returns[offer[0]])
        if test_all:
            episodes.test(run.policies, self.request.progress)
        prediction, is_own = self.predictions.get(policy), run.status == "converged"
        problem = prediction_problem(
            policy, prediction, self.env, experience, episodes, is_own=is_own
        )
        returns = np.array([episodes.returns.get(each, np.nan) for each in run.policies])
        outcome = (run.status, run.reason, tuple(run.policies), returns)
        return LSPIResult(
            policy, *outcome, self.steps, episodes.steps, problem.message if problem else None
        )


def _tried(action: Indices, space: "Discrete[Any]") -> Mask:
    tried = np.bincount(action, minlength=space.n) > 0
    if not tried.all():
        missing = (space.start + np.flatnonzero(~tried)).tolist()
        warnings.warn(
            f"No sample takes the actions {missing}, so the policy never will. "
            "Collect with a policy that explores, or use more steps.",
            RuntimeWarning,
            stacklevel=4,
        )
    return tried
