"""Several learners on one trajectory, scored against the oracle: the work of the command line."""

import math
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from sketch_pe.agents import AGENTS
from sketch_pe.core.checks import DivergenceError, canonical_name, count, keyword_options
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.curve import CURVE_POINTS, Curve, curve_steps
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.request import AGENT_NAMES, AUTO, Request
from sketch_pe.evaluation.trainer import Trainer, train
from sketch_pe.evaluation.tuning.result import TunedEstimate
from sketch_pe.evaluation.tuning.search import LEAST_STEPS
from sketch_pe.oracle.routing import true_values
from sketch_pe.oracle.truth import TrueValues
from sketch_pe.sources.opening import actor_for
from sketch_pe.sources.policies.base import NO_STATE_VALUES
from sketch_pe.sources.signals import require_one_signal
from sketch_pe.sources.source import Source

# Past this many features a trial solve would cost more than the compiling that it leaves out.
MAX_TRIAL_SOLVE = 4096


class LearnerRun(NamedTuple):
    """How one learner did. If it diverged, it has a `problem` and no `estimate`."""

    agent: str
    curve: Curve
    estimate: Estimate | None
    problem: str | None

    @property
    def tuned(self) -> TunedEstimate | None:
        return self.estimate if isinstance(self.estimate, TunedEstimate) else None


class Trial:
    """Each learner ends with the weights that `evaluate` gives it with the same options."""

    truth: TrueValues

    def __init__(
        self,
        env: Env,
        policy: object,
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
        # None is a built-in env's own policy, whose rollouts are compiled.
        self.actor = None if policy is None else actor_for(policy, env)
        if self._source(steps).has_memory:
            raise ValueError(f"{NO_STATE_VALUES} Try `sketch-pe compare --episodic`.")
        self.runs: list[LearnerRun] = []
        ask = partial(Request, env, gamma=gamma, features=features, seed=seed)
        self._requests = {
            name: ask(agent=name, agent_kwargs=options)
            for name, options in _agent_options(agents, k).items()
        }
        for request in self._requests.values():
            Trainer(request)
        self.gamma = request.gamma
        self.features = request.feature_map(request.stand_in_sample())

    def carry_out(self, *, n_states: int | None, n_rollouts: int | None, with_curves: bool) -> None:
        self.truth = self.true_values(n_states=n_states, n_rollouts=n_rollouts)
        require_one_signal(self.truth.values.shape[1:], "This command")
        checkpoints = curve_steps(self.steps, CURVE_POINTS if with_curves else 1)
        for name, request in self._requests.items():
            curve, source = Curve(self.truth), self._source(self.steps)
            self._load_kernels(request)
            try:
                estimate = curve.follow(request, source, checkpoints, name)
                self.runs.append(LearnerRun(name, curve, estimate, estimate.problem))
            except DivergenceError as error:
                self.runs.append(LearnerRun(name, curve, None, str(error)))

    @property
    def spread(self) -> float:
        """The error of predicting the true values' mean."""
        return float(self.truth.values.std())

    @property
    def noise(self) -> float | None:
        """The true values' own standard error. One rollout from each state gives none."""
        stderr = math.sqrt((self.truth.stderr**2).mean())
        return None if math.isnan(stderr) else stderr

    def true_values(self, **options: Any) -> TrueValues:
        return true_values(
            self.env, self.actor, gamma=self.gamma, seed=self.seed, progress=True, **options
        )

    def _source(self, steps: int) -> Source:
        """Followed again for each learner, by the same seed, so that memory stays flat."""
        return Source(self.env, self.actor, steps=steps, seed=self.seed)

    def _load_kernels(self, request: Request) -> None:
        """So that the time reported is not the compiler's."""
        with suppress(DivergenceError):
            trial = train(request, self._source(LEAST_STEPS), LEAST_STEPS)
            if trial.features.n_features <= MAX_TRIAL_SOLVE:
                _ = trial.agent.weights


def _agent_options(agents: list[str] | None, k: int | None) -> dict[str, dict[str, int]]:
    names = [canonical_name("agent", name, AGENT_NAMES) for name in agents or [AUTO]]
    sketched = [name for name in names if name in AGENTS and "k" in keyword_options(AGENTS[name])]
    if k is not None and not sketched:
        raise ValueError(
            f"--k {k} sizes a sketch, which {' and '.join(names)} lacks. Leave it out, or name a "
            "learner that has one, as with --agent atd-l."
        )
    return {name: {"k": k} if k is not None and name in sketched else {} for name in names}
