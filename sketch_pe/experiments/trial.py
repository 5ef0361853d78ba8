"""Several learners on one trajectory, scored against the oracle: the work of the command line."""

from contextlib import suppress
from typing import Any, NamedTuple

from sketch_pe.agents import AGENTS
from sketch_pe.core.checks import DivergenceError, canonical_name, count, keyword_options
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.curve import CURVE_POINTS, Curve, curve_steps
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.recipe import AGENT_NAMES, DEFAULT_AGENT, Recipe
from sketch_pe.evaluation.tuning.search import LEAST_STEPS
from sketch_pe.evaluation.warm_up import WarmUp, learn_from
from sketch_pe.oracle.routing import true_values
from sketch_pe.oracle.truth import TrueValues
from sketch_pe.sources.base import Source
from sketch_pe.sources.opening import open_source
from sketch_pe.sources.policies.adapting import as_actor
from sketch_pe.sources.policies.base import NO_STATE_VALUES
from sketch_pe.sources.signals import require_one_signal

# Past this many features a trial solve would cost more than the compiling that it leaves out.
MAX_TRIAL_SOLVE = 4096


class Entry(NamedTuple):
    """How one learner did. If it diverged, it has a `problem` and no `estimate`."""

    agent: str
    curve: Curve
    estimate: Estimate | None
    problem: str | None


class Trial:
    """Each learner ends with the weights that `evaluate` gives it with the same options."""

    truth: TrueValues

    def __init__(
        self,
        env: Env,
        policy: Any,
        agents: list[str] | None,
        *,
        features: str | None,
        steps: int,
        k: int | None,
        gamma: float | None,
        seed: int,
    ) -> None:
        """Check everything now, so that no mistake waits for the oracle to finish."""
        self.env, self.policy, self.steps, self.seed = env, policy, count("steps", steps), seed
        if as_actor(policy, env, seed).has_memory:
            raise ValueError(f"{NO_STATE_VALUES} Try `sketch-pe compare --episodic`.")
        self.entries: list[Entry] = []
        self._recipes = [
            Recipe(env, gamma=gamma, agent=name, agent_kwargs=options, features=features, seed=seed)
            for name, options in _agent_options(agents or [DEFAULT_AGENT], k).items()
        ]
        for recipe in self._recipes:
            WarmUp(recipe)
        self.gamma = recipe.gamma
        self.features = recipe.features(recipe.stand_in_sample())

    def run(self, *, n_states: int | None, n_rollouts: int | None, with_curves: bool) -> None:
        self.truth = self.true_values(n_states=n_states, n_rollouts=n_rollouts)
        require_one_signal(self.truth.values.shape[1:], "This command")
        checkpoints = curve_steps(self.steps, CURVE_POINTS if with_curves else 1)
        for recipe in self._recipes:
            curve = Curve(self.truth)
            self._load_kernels(recipe)
            try:
                estimate = curve.follow(
                    recipe.request, self._source(self.steps), checkpoints, recipe.agent
                )
                self.entries.append(Entry(recipe.agent, curve, estimate, estimate.problem))
            except DivergenceError as error:
                self.entries.append(Entry(recipe.agent, curve, None, str(error)))

    def true_values(self, **options: Any) -> TrueValues:
        return true_values(
            self.env, self.policy, gamma=self.gamma, seed=self.seed, progress=True, **options
        )

    def _source(self, steps: int) -> Source:
        """Followed again for each learner, by the same seed, so that memory stays flat."""
        return open_source(self.env, self.policy, None, steps, self.seed)

    def _load_kernels(self, recipe: Recipe) -> None:
        """So that the time reported is not the compiler's."""
        with suppress(DivergenceError):
            trial = learn_from(recipe, self._source(LEAST_STEPS), LEAST_STEPS)
            if trial.features.n_features <= MAX_TRIAL_SOLVE:
                _ = trial.agent.weights


def _agent_options(agents: list[str], k: int | None) -> dict[str, dict[str, Any]]:
    names = [canonical_name("agent", name, AGENT_NAMES) for name in agents]
    sketched = [name for name in names if name in AGENTS and "k" in keyword_options(AGENTS[name])]
    if k is not None and not sketched:
        raise ValueError(
            f"--k {k} sizes a sketch, which {' and '.join(names)} lacks. Leave it out."
        )
    return {name: {"k": k} if k is not None and name in sketched else {} for name in names}
