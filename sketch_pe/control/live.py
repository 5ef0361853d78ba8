"""LSPI in a live env: collect, iterate, and choose the policy to return."""

import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.wrappers import TransformReward

from sketch_pe.control import samples
from sketch_pe.control.episodes import TrialEpisodes
from sketch_pe.control.exploring import Explorer, TableExplorer
from sketch_pe.control.greedy import iterate
from sketch_pe.control.linear import exploring, iterate_gains, start_value
from sketch_pe.control.lstdq import Blocks, NamedLearner, Samples
from sketch_pe.control.predictions import PredictedValue, prediction_problem
from sketch_pe.control.result import Iterations, LSPIResult
from sketch_pe.control.settings import NEARLY_EXACT, Settings, made_for_control
from sketch_pe.core.experience import Experience
from sketch_pe.core.progress import progress_bar
from sketch_pe.core.seeds import derive_seed
from sketch_pe.envs import builtin, time_limit
from sketch_pe.envs.base import Env
from sketch_pe.envs.lqr import LQR, gain_of
from sketch_pe.evaluation.request import Request
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.policies.fitted import GreedyPolicy, LinearPolicy
from sketch_pe.sources.weighting import action_indices

STEPS, N_ROLLOUTS, HORIZON = 100_000, 20, 1_000
# The steps are collected in so many rounds, of no fewer steps than this.
ROUNDS, FEWEST_STEPS = 5, 2_000
# Landmarks leave near ties, at which this share of the steps may go on changing their action.
TOLERANCE = 0.002
# A ξ has failed if so many iterations do not converge.
PATIENCE = 10


class PolicyIteration:
    """The work of one call."""

    def __init__(
        self, env: Env, request: Request, solver: NamedLearner, max_iterations: int
    ) -> None:
        self.env: Env = TransformReward(env, lambda cost: -float(cost)) if request.minimise else env
        self.request = request
        self.solver, self.max_iterations = solver, max_iterations
        self.gamma, self.steps = request.gamma, request.steps or STEPS
        # Of the last policy of each run.
        self.predictions: dict[GreedyPolicy, PredictedValue] = {}
        # What a round hands to the next: its policy, and how many values of ξ have failed.
        self._latest: GreedyPolicy | None = None
        self._n_failed = 0

    def regulate(self, actor: Actor | None, initial: Actor | None) -> LSPIResult:
        if self.request.features is not None or self.request.minimise:
            raise ValueError(
                "LQR has its own quadratic features and costs, so leave out features and minimise."
            )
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
        seed = self.request.seed
        with progress_bar("Collecting", self.steps, self.request.progress) as advance:
            actor = actor or exploring(core, self.steps, seed)
            experience = samples.gather(self.env, actor, self.steps, seed, advance)
        with progress_bar("Iterating", self.max_iterations, self.request.progress) as advance:
            policies, status, reason = iterate_gains(
                core, experience, solver, first.gain, self.gamma, self.max_iterations, advance
            )
        returns = np.array([start_value(core, each, self.gamma) for each in policies])
        last = [first, *policies][-1]
        problem = reason if status == "stopped" and len(policies) < self.max_iterations else None
        return LSPIResult(last, status, reason, tuple(policies), returns, self.steps, 0, problem)

    def search(
        self, actor: Actor | None, initial: Actor | None, n_rollouts: int | None
    ) -> LSPIResult:
        """With Discrete actions."""
        request, size = self.request, N_ROLLOUTS if n_rollouts is None else n_rollouts
        horizon = request.horizon or time_limit(self.env) or HORIZON
        episodes = TrialEpisodes(self.env, size, horizon, self.gamma, request.seed)
        experience, runs = self._rounds(actor, initial)
        result = self.best_of(runs, experience, episodes, test_all=bool(n_rollouts))
        return replace(result, returns=-result.returns) if request.minimise else result

    def _rounds(
        self, actor: Actor | None, initial: Actor | None
    ) -> tuple[Experience, list[Iterations]]:
        """All the steps, and the runs that are worth testing. Each round is a run on all so far."""
        space, settings, seed = self.env.action_space, self._settings, self.request.seed
        assert isinstance(space, Discrete)
        settings.refuse_early(self.solver, self.steps, int(space.n))
        explorer, n_rounds = None, 1
        if actor is None and not made_for_control(self.env):
            table = settings.table
            actor = explorer = TableExplorer(space, table) if table else Explorer(space)
            if settings.is_automatic and self.max_iterations > 1:
                n_rounds = min(max(self.steps // FEWEST_STEPS, 1), ROUNDS)
        pieces, runs = [], []
        for at in range(n_rounds):
            size = (self.steps + at) // n_rounds
            with progress_bar("Collecting", size, self.request.progress) as advance:
                own_seed = derive_seed(seed, "round", at) if at else seed
                pieces.append(samples.gather(self.env, actor, size, own_seed, advance))
            experience = Experience.concatenate(pieces) if at else pieces[0]
            runs.append(self._run(experience, space, initial))
            self._latest = greedy = runs[-1].policies[-1]
            # Until something tells one step from another, there is nothing to be greedy for.
            reward = experience.reward
            if explorer and (np.ptp(reward) or reward[experience.terminated].any()):
                explorer.follow(greedy)
        _warn_of_untried(greedy)
        # More steps only make a table better.
        return experience, runs[-1:] if settings.table else runs

    def _run(
        self, experience: Experience, space: "Discrete[Any]", initial: Actor | None
    ) -> Iterations:
        seen, source, settings = experience.observations, experience.source, self._settings
        action = action_indices("The action", space, experience.actions, len(source))
        following = samples.following_actions(experience, action)
        tried = np.bincount(action, minlength=space.n) > 0
        errors, discount = experience.reward, experience.discount(self.gamma)
        if self._latest:
            q = self._latest.q_values(seen)
            following, q = q.argmax(axis=1)[source + 1], np.where(self._latest.tried, q, np.nan)
            errors = np.nan_to_num(errors + discount * q[source + 1, following] - q[source, action])
        elif initial is not None:
            own = action_indices("initial_policy's action", space, initial.actions(seen), len(seen))
            following = own[source + 1]
        features, xis = settings.fitted_to(seen)
        rows, tolerance = samples.encode(features, seen), 0.0
        encoded = Samples(rows, source, action, experience.reward, discount, Blocks(len(tried)))
        if settings.table:
            encoded = samples.with_untried_pairs(encoded, tried)
            following = np.pad(following, (0, len(encoded.source) - len(source)))
        elif settings.fits_landmarks:
            assert isinstance(rows, np.ndarray)
            weight, tolerance = samples.precisions(rows, source, errors), TOLERANCE
            encoded = encoded._replace(weight=weight)
        # With more steps, the last ξ that failed gets another try.
        self._n_failed = max(self._n_failed - 1, 0)
        for xi in xis[self._n_failed :]:
            solver, most = self.solver.with_xi(xi), self.max_iterations
            # The user's own ξ is kept, and a few iterations say nothing against one.
            is_final = xi == xis[-1] or solver is self.solver or most < PATIENCE
            most = most if is_final else PATIENCE
            with progress_bar("Iterating", most, self.request.progress) as advance:
                run = iterate(encoded, solver, following, most, advance, tolerance)
            if is_final or run.status == "converged":
                break
            self._n_failed += 1
        found = [GreedyPolicy(features, w, tried, int(space.start)) for w in run.policies]
        self.predictions[found[-1]] = PredictedValue.of(found[-1], experience, encoded.rows)
        return run._replace(policies=found)

    @cached_property
    def _settings(self) -> Settings:
        return Settings(self.env, self.request)

    def best_of(
        self,
        runs: list[Iterations],
        experience: Experience,
        episodes: TrialEpisodes,
        *,
        test_all: bool,
    ) -> LSPIResult:
        """Each run offers its last policy. One that is alone and did not converge offers all."""
        offers = [(run.policies[-1], run) for run in runs]
        if len(runs) == 1 and runs[0].status != "converged":
            offers = [(policy, runs[0]) for policy in runs[0].policies]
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


def _warn_of_untried(policy: GreedyPolicy) -> None:
    if missing := (policy.first_action + np.flatnonzero(~policy.tried)).tolist():
        warnings.warn(
            f"No sample takes the actions {missing}, so the policy never will. "
            "Collect with a policy that explores, or use more steps.",
            RuntimeWarning,
            stacklevel=5,
        )
