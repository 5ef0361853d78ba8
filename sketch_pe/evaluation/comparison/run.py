"""`compare`: which of several policies is the best, in an env or on a log?"""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from sketch_pe.agents.base import Agent
from sketch_pe.core.checks import count
from sketch_pe.core.problems import joined
from sketch_pe.core.seeds import derive_seed
from sketch_pe.core.types import FeaturesLike, Options, PolicyLike
from sketch_pe.envs import time_limit
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.comparison.discounted import compare_discounted
from sketch_pe.evaluation.comparison.episodes import compare_episodes
from sketch_pe.evaluation.comparison.logged import compare_on_log
from sketch_pe.evaluation.comparison.results import Comparison
from sketch_pe.evaluation.comparison.workers import Workers, about
from sketch_pe.evaluation.episodic.playing import LEAST_EPISODES, Rules
from sketch_pe.evaluation.episodic.run import StateValuer, episodic_gamma
from sketch_pe.evaluation.recipe import AUTO, Recipe
from sketch_pe.evaluation.warm_up import WarmUp
from sketch_pe.sources.env_kinds import is_vec_env
from sketch_pe.sources.logs.log import Log
from sketch_pe.sources.opening import DEFAULT_STEPS, is_log
from sketch_pe.sources.policies.adapting import as_actor, is_model
from sketch_pe.sources.policies.base import Actor

if TYPE_CHECKING:
    from minari import MinariDataset

N_STATES, N_ROLLOUTS = 50, 8
STATISTICS_HINT = " Give a model any statistics as in sb3.policy(model, vec_normalize=...)."


def compare(
    env: "Env | Log | MinariDataset",
    policies: Mapping[str, PolicyLike | None],
    *,
    episodic: bool = False,
    early_stop: bool = False,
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
    or in doubt gets a warning and a `problem`, and the others are still valued.

    Args:
        env: One Gymnasium env, which is reset and never closed. Or a `Log` or Minari dataset.
        policies: By name, whatever `evaluate` takes. None is a built-in env's behaviour policy.
        episodic: Compare the returns of whole episodes, as the env ends them, time limit included.
        early_stop: With episodic=True, stop playing a policy once it is clearly beaten.
        gamma: The discount. By default 1 with episodic=True, or a built-in env's own.
        steps: For each policy: 10,000 by default, or the whole of a log.
        agent: A learner's name, or an instance, of which each policy gets a copy. By default it
            is chosen. With episodic=True, states get values only if this or `features` is given.
        agent_kwargs: As in `evaluate`.
        features: As in `evaluate`.
        n_states: How many start states the rollouts have: 50 by default.
        n_rollouts: Rollouts from each: 8 by default. With episodic=True, give it to play that many
            episodes (times `n_states`) in place of a number of steps.
        horizon: The steps after which to cut a rollout or an episode.
        seed: Covers all that it does in `evaluate` and `true_values`.
        progress: Show progress bars on stderr.

    Returns:
        Each policy's `PolicyValue` by name, with the `best` and their paired `difference`.

    Example:
        >>> env = gym.make("CartPole-v1")
        >>> policies = {"left": lambda seen: 0, "catch": lambda seen: int(seen[2] + seen[3] > 0)}
        >>> results = spe.compare(env, policies, episodic=True, seed=0)
        >>> results.best, results.difference("catch", "left")[1] > 0
        ('catch', True)
    """
    options = dict(locals())
    del options["env"], options["policies"]
    return Contest(env, **options).run(policies)


@dataclass
class Contest:
    """The options of `compare`, which are checked before any long work.

    With `make_env`, which builds another env like `env`, long work runs on all cores.
    """

    env: Any
    episodic: bool
    early_stop: bool
    gamma: Any
    steps: int | None
    agent: Any
    features: Any
    n_states: int | None
    n_rollouts: int | None
    horizon: int | None
    seed: Any
    progress: bool
    agent_kwargs: Any = None
    make_env: Callable[[], Env] | None = None

    def __post_init__(self) -> None:
        for name in "episodic", "early_stop":
            if getattr(self, name) not in (True, False):
                raise ValueError(f"{name} must be True or False, but is {getattr(self, name)!r}.")
        for name in "steps", "n_states", "n_rollouts", "horizon":
            if (given := getattr(self, name)) is not None:
                paired = name == "n_rollouts" and not (self.episodic and self.n_states)
                setattr(self, name, count(name, given, least=2 if paired else 1))
        # Without a seed there must still be one, for the policies to share their starts.
        self.seed = derive_seed(None) if self.seed is None else count("seed", self.seed, least=0)
        if is_log(self.env):
            self._check_for_log()
        elif not isinstance(self.env, gym.Env):
            raise ValueError(
                "compare needs one Gymnasium env, such as gym.make gives, or a log, "
                f"not {self.env!r}.{STATISTICS_HINT * is_vec_env(self.env)}"
            )
        elif self.episodic:
            self.gamma = episodic_gamma(self.gamma)
            StateValuer(self.env, self._rules, **self._learner)
        else:
            self._check_for_values()

    def _check_for_log(self) -> None:
        for name in "early_stop", "n_states", "n_rollouts", "horizon":
            if getattr(self, name):
                raise ValueError(f"{name} is about rollouts, and a log has none. Leave it out.")

    def _check_for_values(self) -> None:
        if self.early_stop:
            raise ValueError("early_stop stops episodes, so it needs episodic=True (--episodic).")
        self.agent = AUTO if self.agent is None else self.agent
        self.steps, self.n_states = self.steps or DEFAULT_STEPS, self.n_states or N_STATES
        self.n_rollouts = self.n_rollouts or N_ROLLOUTS
        recipe = Recipe(self.env, gamma=self.gamma, seed=self.seed, **self._learner)
        # This builds a learner, which checks its own options.
        WarmUp(recipe)
        self.gamma = recipe.gamma

    @property
    def _learner(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("agent", "agent_kwargs", "features")}

    @property
    def _rules(self) -> Rules:
        return Rules(self.gamma, self.horizon, self.seed)

    def checked(self, policies: Any) -> dict[str, Actor]:
        if not (isinstance(policies, Mapping) and policies):
            raise ValueError(
                f"policies must be a dict from names to policies, such as {{'ppo': model}}, "
                f"but is {policies!r}."
            )
        checked, has_env = dict(policies), not is_log(self.env)
        for name, policy in policies.items():
            if not isinstance(name, str):
                raise ValueError(
                    f"A policy's name must be text, but one is {name!r}. Use {str(name)!r}."
                )
            if has_env or is_model(policy):
                with about(name):
                    checked[name] = as_actor(policy, self.env, None, check=has_env)
        return checked

    def run(self, policies: Any) -> Comparison:
        way = self._by_episodes if self.episodic else self._by_values
        way = self._on_log if is_log(self.env) else way
        checked = self.checked(policies)
        comparison = way(checked)
        for name, policy in checked.items():
            if isinstance(policy, Actor) and (doubt := joined(policy.problems_in(self.env))):
                comparison._doubt(name, doubt)
        for name, result in comparison.items():
            if result.problem:
                warnings.warn(f"{name}: {result.problem}", RuntimeWarning, stacklevel=3)
        return comparison

    def _on_log(self, policies: dict[str, Actor]) -> Comparison:
        names = "gamma", "steps", "episodic", "seed", "progress"
        options = {name: getattr(self, name) for name in names} | self._learner
        results, ranking, gamma = compare_on_log(self.env, policies, **options)
        measure = "episode return" if self.episodic else "value of the start states"
        title = f"From a log: mean {measure}, gamma = {gamma:g}"
        return Comparison(results, gamma, title, ranking, "log")

    def _by_episodes(self, policies: dict[str, Actor]) -> Comparison:
        counted = self.n_states or self.n_rollouts
        episodes = max((self.n_states or 1) * (self.n_rollouts or 1), LEAST_EPISODES)
        steps = self.steps or (math.inf if counted else DEFAULT_STEPS)
        budget = steps, episodes if counted else math.inf
        workers, rules = Workers(self.env, self.make_env), self._rules
        results, ranking = compare_episodes(
            workers,
            policies,
            rules,
            budget,
            self.early_stop,
            self._learner,
            self.progress,
        )
        title = f"{self._label}: mean episode return"
        if limit := time_limit(rules.limited(self.env)):
            title += f", time limit {limit:,}"
        if self.gamma < 1:
            title += f", gamma = {self.gamma:g}"
        return Comparison(results, self.gamma, title, ranking, "episodic")

    def _by_values(self, policies: dict[str, Actor]) -> Comparison:
        shared, n_states = {"gamma": self.gamma, "seed": self.seed}, self.n_states
        learning = shared | self._learner | {"steps": self.steps}
        rolling = shared | {"n_states": n_states, "n_rollouts": self.n_rollouts}
        rolling["horizon"] = self.horizon
        workers = Workers(self.env, self.make_env)
        results, ranking = compare_discounted(workers, policies, learning, rolling, self.progress)
        title = f"{self._label}: mean value of {n_states:,} start states, gamma = {self.gamma:g}"
        return Comparison(results, self.gamma, title, ranking)

    @property
    def _label(self) -> str:
        return str(self.env.spec.id if self.env.spec else type(self.env.unwrapped).__name__)
