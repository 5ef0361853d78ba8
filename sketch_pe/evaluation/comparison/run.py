"""`compare`: which of several policies is the best, in an env or on a log?"""

import math
import warnings
from collections.abc import Callable, Container, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import gymnasium as gym

from sketch_pe.agents.base import Agent
from sketch_pe.core.checks import count
from sketch_pe.core.types import FeaturesLike, Options, PolicyLike
from sketch_pe.envs import time_limit
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.comparison.discounted import score_discounted
from sketch_pe.evaluation.comparison.episodes import score_episodes
from sketch_pe.evaluation.comparison.logged import LogScores
from sketch_pe.evaluation.comparison.race import Budget
from sketch_pe.evaluation.comparison.results import Comparison
from sketch_pe.evaluation.comparison.runs import by_method
from sketch_pe.evaluation.comparison.scores import Score
from sketch_pe.evaluation.comparison.standings import Mode, Standings, Subject
from sketch_pe.evaluation.comparison.workers import Workers, about
from sketch_pe.evaluation.episodic.run import StateValuer
from sketch_pe.evaluation.ope.history import with_chosen_history
from sketch_pe.evaluation.request import Request
from sketch_pe.evaluation.trainer import Trainer
from sketch_pe.sources.env_kinds import is_vec_env
from sketch_pe.sources.episodes import LEAST_EPISODES
from sketch_pe.sources.logs.log import Log
from sketch_pe.sources.opening import DEFAULT_STEPS, actor_for, is_log
from sketch_pe.sources.policies.base import Actor

if TYPE_CHECKING:
    from minari import MinariDataset

N_STATES, N_ROLLOUTS = 50, 8
STATISTICS_HINT = " Give a model any statistics as in sb3.policy(model, vec_normalize=...)."


def compare(
    env: "Env | Log | MinariDataset",
    policies: Mapping[str, PolicyLike | Sequence[PolicyLike] | None],
    *,
    episodic: bool = False,
    early_stop: bool = False,
    average: bool = False,
    minimise: bool = False,
    gamma: float | None = None,
    steps: int | None = None,
    agent: str | Agent | None = None,
    agent_kwargs: Options | None = None,
    features: FeaturesLike | None = None,
    n_states: int | None = None,
    n_rollouts: int | None = None,
    horizon: int | None = None,
    seed: int | None = None,
    progress: bool = False,
) -> Comparison:
    """Value several policies from the same starts, and say which can be told apart.

    In an env, a discounted value is both learned and rolled out. A policy whose value is missing
    or unsound gets a warning and a `problem`, and the others are still valued.

    Args:
        env: One Gymnasium env, which is reset and never closed. Or a `Log` or Minari dataset.
        policies: By name, whatever `evaluate` takes. None is a built-in env's behaviour policy.
            A list is several training runs of one method, whose spread is then in its intervals.
        episodic: Compare the returns of whole episodes, as the env ends them, time limit included.
        early_stop: With episodic=True, stop playing a policy once it is clearly beaten.
        average: On a log of a process that never ends, compare the long-run reward of a step.
        minimise: The rewards are costs, so the lowest value is the best. No value changes.
        gamma: The discount. By default 1 with episodic=True, or a built-in env's own.
        steps: For each policy or run: 10,000 by default, or the whole of a log.
        agent: A learner's name, or an instance, of which each policy gets a copy. By default it
            is chosen. With episodic=True, states get values only if this or `features` is given.
        agent_kwargs: As in `evaluate`.
        features: As in `evaluate`.
        n_states: How many start states the rollouts have: 50 by default.
        n_rollouts: Rollouts from each: 8 by default. With episodic=True, give it to play that many
            episodes (times `n_states`) in place of a number of steps.
        horizon: The steps after which to cut a rollout or an episode. On a log, compare the total
            over so many steps, for which gamma is 1 unless it is given.
        seed: Covers all that it does in `evaluate` and `true_values`.
        progress: Show progress bars on stderr.

    Returns:
        Each policy's `PolicyValue` by name, with the `best` and their paired `difference`.

    Notes:
        **Episodes.** Each policy plays until `steps` or `n_rollouts` runs out, and always finishes
        two episodes. The episode that the budget cuts is left out, which causes no bias. With no
        time limit, a policy whose episode passes 100,000 steps gets a `problem` and no value.
        Action masks are obeyed. Shared seeds cover SB3 models, the action space and the global
        generators, but not a generator of the policy's own. If the seed does not fix the env's
        start, policies take turns in a random order, or each gets a copy of the env, and none stops
        early.

        **Intervals** are Student's, lengthened on the side of a long tail. Where most of n returns
        are equal, they also reach 3/n of the returns' size (the rule of three). If another policy
        played more of the seeds and its returns are correlated with this one's, they serve as a
        control variate. Only then does an episodic `value` differ from `monte_carlo`.

        **Early stopping** plays in rounds, to 3, 4, 7, 10, 15, … episodes, and a policy can stop
        after seven. One that is far below a leader whose value is still uncertain waits, and is
        shown as tied if that never changes. Half of the 5% risk is shared among the rounds. It
        takes no lists.

        **Training runs** each get the whole budget. Intervals are Student's over the runs and
        Welch's for a difference, plus the error that all runs share. The interquartile mean has
        Tukey and McLaughlin's interval. If one run has a `problem`, so has the method.

        **Discounted values in an env.** The learner restarts after H steps, where γᴴ ≤ 0.01 and H ≥
        10, so that its steps go where the starts' values are decided. `horizon` cuts only the
        rollouts. A policy gets a `problem` if `evaluate` finds one, if it never ends at γ = 1, if
        its learner diverges, or if its two intervals are over 5% of the values apart. One with
        memory gets only the rollouts' value. Vector rewards are refused.

        **On a log**, the logger is scored as a policy of the state alone. If the logged returns
        show that it also went by the step, their mean is used instead, with cut episodes filled in
        from those that went on. That check needs 20 episodes. All outcomes share one fit. A group's
        value is the mean over its own starts. A saved comparison keeps no steps, so it has no `by`,
        and its report has no groups.

    Example:
        >>> env = gym.make("CartPole-v1")
        >>> policies = {"left": lambda seen: 0, "catch": lambda seen: int(seen[2] + seen[3] > 0)}
        >>> results = spe.compare(env, policies, episodic=True, seed=0)
        >>> results.best, results.difference("catch", "left")[1] > 0
        ('catch', True)
    """
    options = dict(locals())
    del options["env"], options["policies"]
    return ComparisonPlan(env, **options).run(policies)


class ComparisonPlan:
    """A `Request` with the options that only `compare` has, all checked before any long work."""

    def __init__(
        self,
        env: object,
        *,
        early_stop: bool = False,
        n_states: int | None = None,
        n_rollouts: int | None = None,
        make_env: Callable[[], Env] | None = None,
        **options: Any,
    ) -> None:
        """With `make_env`, which builds another env like `env`, long work runs on all cores."""
        if not (is_log(env) or isinstance(env, gym.Env)):
            raise ValueError(
                "compare needs one Gymnasium env, such as gym.make gives, or a log, "
                f"not {env!r}.{STATISTICS_HINT * is_vec_env(env)}"
            )
        if early_stop not in (True, False):
            raise ValueError(f"early_stop must be True or False, but is {early_stop!r}.")
        self._env, self.request = with_chosen_history(env, Request(env, **options))
        self._make_env = make_env
        self.early_stop, episodic = early_stop, self.request.episodic
        self.n_states = None if n_states is None else count("n_states", n_states)
        fewest = 1 if episodic and n_states else 2
        self.n_rollouts = (
            None if n_rollouts is None else count("n_rollouts", n_rollouts, least=fewest)
        )
        self._mode: Mode = "log" if is_log(env) else "episodic" if episodic else "discounted"
        self._check()

    def _check(self) -> None:
        request = self.request
        if self._mode == "log":
            for name in "early_stop", "n_states", "n_rollouts":
                if self.options[name]:
                    raise ValueError(f"{name} is about rollouts, and a log has none. Leave it out.")
        elif self._mode == "episodic":
            StateValuer(self._env, request)
        elif self.early_stop:
            raise ValueError("early_stop stops episodes, so it needs episodic=True (--episodic).")
        else:
            self.request = request.changed(self._env, steps=request.steps or DEFAULT_STEPS)
            self.n_states, self.n_rollouts = (
                self.n_states or N_STATES,
                self.n_rollouts or N_ROLLOUTS,
            )
            # This builds a learner, which checks its own options.
            Trainer(request)

    @property
    def gamma(self) -> float:
        return self.request.gamma

    @property
    def options(self) -> dict[str, object]:
        """What the comparison runs with. None is an option that plays no part."""
        request = self.request
        return {
            "agent": request.agent if request.names_learner or self._mode == "discounted" else None,
            "features": request.features,
            "steps": request.steps,
            "seed": request.seed,
            "n_states": self.n_states,
            "n_rollouts": self.n_rollouts,
            "horizon": request.horizon,
            "episodic": request.episodic,
            "early_stop": self.early_stop,
            "average": request.average,
            "minimise": request.minimise,
        }

    def actors(self, policies: object) -> dict[str, dict[str, Actor]]:
        """Each policy's runs, under keys of their own, as Actors that suit the env or the log."""
        if not (isinstance(policies, Mapping) and policies):
            raise ValueError(
                f"policies must be a dict from names to policies, such as {{'ppo': model}}, "
                f"but is {policies!r}."
            )
        actors: dict[str, dict[str, Actor]] = {}
        for name, policy in policies.items():
            if not isinstance(name, str):
                raise ValueError(
                    f"A policy's name must be text, but one is {name!r}. Use {str(name)!r}."
                )
            actors[name] = {}
            for key, run in self._runs(name, policy, policies).items():
                with about(key):
                    actors[name][key] = actor_for(run, self._env)
        return actors

    def _runs(self, name: str, policy: object, names: Container[str]) -> dict[str, object]:
        if not isinstance(policy, list | tuple) or callable(policy):
            return {name: policy}
        if not policy:
            raise ValueError(f"{name!r} is an empty list. It needs a policy for each training run.")
        if self.early_stop and len(policy) > 1:
            raise ValueError(
                f"early_stop races single policies, but {name!r} is a list of training runs, of "
                "which every one must be played out. Leave early_stop out."
            )
        if len(policy) == 1:
            return {name: policy[0]}
        return {_unused(f"{name}[{at}]", names): run for at, run in enumerate(policy)}

    def run(self, policies: object, unusable: Sequence[tuple[str, str]] = ()) -> Comparison:
        """Each of the `unusable`, a name with its problem, gets a row with no value."""
        methods, request = self.actors(policies), self.request
        actors = {key: actor for runs in methods.values() for key, actor in runs.items()}
        runs = {name: list(each) for name, each in methods.items()}
        title = self._title() + ", lower is better" * request.minimise
        asked = request.minimise, request.horizon, request.average
        subject = Subject(title, self.gamma, self._mode, *asked)
        fit = None
        if self._mode == "log":
            subject = subject._replace(baseline=_unused("logged", methods))
            fit = LogScores(self._env, actors, runs, subject, request)
            outcomes, background = fit.outcomes, fit.background
        else:
            scores = {
                key: score.spoiled_by(actors[key].problems_in(self._env))
                for key, score in self._scores_in_env(actors).items()
            }
            outcomes, background = [Standings.of(subject, by_method(scores, runs))], None
        for name, result in outcomes[0].rows.items():
            problem = next(filter(None, (each.rows[name].problem for each in outcomes)), None)
            # The baseline's matters only if there is a gain to be trusted.
            if problem and (name in methods or outcomes[0].best):
                where = "" if result.problem else ", on a further outcome"
                warnings.warn(f"{name}{where}: {problem}", RuntimeWarning, stacklevel=3)
        return Comparison([each.with_unvalued(unusable) for each in outcomes], background, fit)

    def _scores_in_env(self, actors: Mapping[str, Actor]) -> dict[str, Score]:
        request, n_states, n_rollouts = self.request, self.n_states or 1, self.n_rollouts or 1
        workers = Workers(cast(Env, self._env), self._make_env)
        if self._mode == "discounted":
            return score_discounted(workers, actors, request, n_states, n_rollouts)
        budget = Budget(request.steps or DEFAULT_STEPS, math.inf)
        if self.n_states or self.n_rollouts:
            budget = Budget(request.steps or math.inf, max(n_states * n_rollouts, LEAST_EPISODES))
        return score_episodes(workers, actors, request, budget, self.early_stop)

    def _title(self) -> str:
        env, discount = cast(Env, self._env), f", gamma = {self.gamma:g}"
        if self.request.average:
            return "From a log: long-run average of a step"
        if self._mode == "log" and (steps := self.request.horizon):
            total = f"mean total over {steps:,} step{'s' * (steps > 1)}"
            return f"From a log: {total}{discount if self.gamma < 1 else ''}"
        if self._mode == "log":
            measure = "episode return" if self.request.episodic else "value of the start states"
            return f"From a log: mean {measure}{discount}"
        label = env.spec.id if env.spec else type(env.unwrapped).__name__
        if self._mode == "discounted":
            return f"{label}: mean value of {self.n_states:,} start states{discount}"
        limit = time_limit(self.request.limited(env))
        cut = f", time limit {limit:,}" if limit else ""
        return f"{label}: mean episode return{cut}{discount if self.gamma < 1 else ''}"


def _unused(name: str, taken: Container[str]) -> str:
    return _unused(f"as {name}", taken) if name in taken else name
