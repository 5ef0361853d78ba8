"""Several learners on one trajectory, scored against the oracle: the work of the command line."""

from typing import Any

from sketch_pe.agents import AGENTS
from sketch_pe.core.checks import canonical_name, count, keyword_options
from sketch_pe.core.progress import progress_bar
from sketch_pe.envs import builtin
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.curve import Curve, learning_curve
from sketch_pe.evaluation.recipe import AGENT_NAMES, DEFAULT_AGENT, Recipe
from sketch_pe.evaluation.warm_up import WarmUp
from sketch_pe.oracle.routing import true_values
from sketch_pe.oracle.truth import TrueValues
from sketch_pe.sources.following import follow
from sketch_pe.sources.policies.uniform import RandomPolicy

CURVE_POINTS = 20


class Trial:
    """Each learner ends with the weights that `evaluate` gives it with the same options."""

    truth: TrueValues

    def __init__(
        self,
        env: Env,
        agents: list[str] | None,
        *,
        features: str | None,
        steps: int,
        k: int | None,
        gamma: float | None,
        seed: int,
    ) -> None:
        """Check everything now, so that no mistake waits for the oracle to finish."""
        self.env, self.steps, self.seed = env, count("steps", steps), seed
        self.policy = None if builtin(env) else RandomPolicy(env.action_space)
        self.curves: list[Curve] = []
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
        points = CURVE_POINTS if with_curves else 1
        checkpoints = sorted({-(-self.steps * i // points) for i in range(1, points + 1)})
        for recipe in self._recipes:
            # Followed again for each learner, by the same seed, so that memory stays flat.
            steps = follow(self.env, self.policy, steps=self.steps, seed=self.seed)
            with progress_bar(recipe.agent, self.steps) as advance:
                curve = learning_curve(recipe, steps, checkpoints, self.truth.rmse, advance)
            self.curves.append(curve)

    def true_values(self, **options: Any) -> TrueValues:
        return true_values(
            self.env, self.policy, gamma=self.gamma, seed=self.seed, progress=True, **options
        )


def _agent_options(agents: list[str], k: int | None) -> dict[str, dict[str, Any]]:
    names = [canonical_name("agent", name, AGENT_NAMES) for name in agents]
    sketched = [name for name in names if name in AGENTS and "k" in keyword_options(AGENTS[name])]
    if k is not None and not sketched:
        raise ValueError(
            f"--k {k} sizes a sketch, which {' and '.join(names)} lacks. Leave it out."
        )
    return {name: {"k": k} if k is not None and name in sketched else {} for name in names}
