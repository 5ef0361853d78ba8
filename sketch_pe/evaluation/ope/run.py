"""Scoring policies from steps that another policy took."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gymnasium.spaces import Discrete

from sketch_pe.agents.td import TD
from sketch_pe.core.checks import canonical_name
from sketch_pe.core.experience import first_steps
from sketch_pe.core.progress import progress_bar
from sketch_pe.core.spaces import ARRAY_SPACES, n_dimensions
from sketch_pe.evaluation.ope import learners, problems
from sketch_pe.evaluation.ope.basis import PairBasis, default_basis
from sketch_pe.evaluation.ope.coverage import Coverage
from sketch_pe.evaluation.ope.fitting import Fitting
from sketch_pe.evaluation.ope.importance import weighted_estimates
from sketch_pe.evaluation.ope.judging import Judgement
from sketch_pe.evaluation.ope.parts import Parts
from sketch_pe.evaluation.ope.passes import Found, Passes
from sketch_pe.evaluation.ope.result import Findings, LogEstimate
from sketch_pe.evaluation.ope.targets import Target
from sketch_pe.evaluation.ope.terms import ActionTerms
from sketch_pe.evaluation.ope.uncertainty import Uncertainty
from sketch_pe.evaluation.recipe import AGENT_NAMES, AUTO, Recipe
from sketch_pe.sources.encoded import encoder_of
from sketch_pe.sources.env_kinds import representative_env, single_action_space, single_space
from sketch_pe.sources.logs.others import OthersSteps
from sketch_pe.sources.opening import is_log, reader_of
from sketch_pe.sources.policies.adapting import as_actor

# The exact solution holds a few square matrices of this size, or sparse ones of a table's.
MOST_EXACT_FEATURES = 4096
CHECKED_STEPS, CHECKED_DIMENSIONS = 50_000, 256


def needs_action_values(
    env: Any, policy: Any, behaviour: Any, agent: Any, options: Any, episodic: bool
) -> bool:
    """Whether one policy is scored from another's steps, and not by a learner weighted by ρ."""
    if policy is None if is_log(env) else behaviour is None:
        return False
    if episodic:
        return True
    if not is_log(env) and encoder_of(representative_env(env), single_space(env)):
        return False
    if _is_left_to_us(agent, options):
        return True
    log = reader_of(env)
    spaces = log.env if log else env
    if not isinstance(single_action_space(spaces), Discrete):
        return True
    if behaviour is None:
        return not (log and log.has_probabilities)
    return not as_actor(behaviour, spaces, None, check=False).gives_probabilities


def _is_left_to_us(agent: Any, options: Any) -> bool:
    if agent is None:
        return not options
    return isinstance(agent, str) and canonical_name("agent", agent, AGENT_NAMES) == AUTO


def evaluate_actions(env: Any, policy: Any, **options: Any) -> LogEstimate:
    return score_policies(env, {"": policy}, **options)[""]


def score_policies(
    env: Any,
    policies: Mapping[str, Any],
    *,
    behaviour: Any = None,
    gamma: float | None = None,
    steps: int | None = None,
    agent: Any = None,
    agent_kwargs: Any = None,
    features: Any = None,
    episodic: bool = False,
    seed: int | None = None,
    progress: bool = False,
) -> dict[str, LogEstimate]:
    """Each policy's result, from shared features and passes. It warns of no `problem`."""
    source = OthersSteps(env, behaviour, steps, seed)
    source.check_features(features)
    gamma = 1.0 if episodic and gamma is None else gamma
    learner = {"agent": agent, "agent_kwargs": agent_kwargs}
    recipe = Recipe(source.env, gamma=gamma, features=features, seed=seed, **learner)
    if not isinstance(recipe.agent, str) and len(policies) > 1:
        raise ValueError("One agent cannot learn several policies' values. Pass its name.")
    targets = [
        Target(name, source.target(each), source.observation_space, source.labels, source.inferred)
        for name, each in policies.items()
    ]
    with progress_bar("Reading", source.steps, progress) as advance:
        parts = Parts(source, source.steps, seed, advance)
    limit = problems.episode_limit(parts, source.time_limit, recipe.gamma) if episodic else None
    exact, own = _bases(source, parts, recipe, features, seed)
    # Features that are too many for the exact solution need a sketch.
    is_exact = recipe.is_auto and own is exact
    agents = [None if is_exact else learners.learner_for(recipe, own, exact) for _ in targets]
    passes = Passes(parts, exact, targets, source.log_chances)
    with progress_bar("Learning", parts.steps, progress) as advance:
        fitting, found = passes.run(recipe.gamma, seed, advance)
    checks = None
    if features is not None and exact.features is own.features and not exact.is_table:
        checks = _second_opinions(source, parts, exact.terms, targets, recipe.gamma, seed)
    scoring = Scoring(source, passes, fitting, own, recipe.gamma, limit, checks)
    return {name: scoring.result(at, found[at], agents[at]) for at, name in enumerate(policies)}


def _bases(
    source: OthersSteps, parts: Parts, recipe: Recipe, features: Any, seed: int | None
) -> tuple[PairBasis, PairBasis]:
    """For the exact solution, and for a named learner: these differ if its are too many."""
    terms, own = ActionTerms.fitted(source.action_space, parts.sample.actions), None
    if features is not None or not isinstance(recipe.agent, str):
        seen = parts.sample.origins()
        own = PairBasis.crossing(recipe.features(seen), terms)
        if exact := own.within(MOST_EXACT_FEATURES, seen):
            return exact, exact if recipe.is_auto else own
    space = source.observation_space
    chosen = default_basis(space, terms, parts.sample, parts.steps, recipe.gamma, seed)
    return chosen, own or chosen


def _second_opinions(
    source: OthersSteps,
    parts: Parts,
    terms: ActionTerms,
    targets: list[Target],
    gamma: float,
    seed: int | None,
) -> list[Uncertainty] | None:
    """Each start value by the default features, on the log's first steps, to check a user's own."""
    space = source.observation_space
    if not isinstance(space, ARRAY_SPACES) or n_dimensions(space) > CHECKED_DIMENSIONS:
        return None
    steps = min(parts.steps, CHECKED_STEPS)
    some = Parts(first_steps((part.steps for part in parts), steps), steps, seed)
    basis = default_basis(space, terms, some.sample, steps, gamma, seed)
    fitting, found = Passes(some, basis, targets, lambda _: None).run(gamma, seed, lambda _: None)
    return [Judgement(fitting, some, each.candidates, each.residuals).uncertainty for each in found]


@dataclass(frozen=True)
class Scoring:
    """What the passes found, on its way to a result. `limit` is an episodic return's time limit."""

    source: OthersSteps
    passes: Passes
    fitting: Fitting
    basis: PairBasis
    gamma: float
    limit: int | None
    checks: list[Uncertainty] | None

    def result(self, index: int, found: Found, agent: Any) -> LogEstimate:
        parts, basis = self.passes.parts, self.basis
        judged = Judgement(self.fitting, parts, found.candidates, found.residuals)
        theta, answer, methods = judged.theta, judged.uncertainty, {}
        doubts = [
            self.source.doubt,
            self.passes.targets[index].doubt,
            *problems.of_log(parts, self.gamma),
        ]
        doubts.append(self.source.doubt_of(self.passes.targets[index].policy))
        doubts += problems.of_solution(judged, parts, self.gamma, self.limit)
        if self.checks:
            doubts.append(problems.of_features(judged.sharp, self.checks[index]))
        if agent is not None and agent.n_features == basis.n_features:
            theta = learners.learn_pairs(agent, basis, self.gamma, self.passes, index)
            value, weights = learners.read_off(basis, theta, self.passes, index)
            name = getattr(agent, "name", type(agent).__name__)
            doubts.append(problems.of_learner(name, value, judged))
            methods[name] = answer = answer.moved_to(value)
            of_states = TD(len(weights), initial_weights=weights)
        elif agent is not None:
            basis, of_states = self.fitting.basis, agent
            learners.learn_states(agent, basis, theta, self.passes, index)
        else:
            weights = self.fitting.state_weights(theta, found.residuals.projected[:, judged.index])
            of_states = TD(len(weights), initial_weights=weights)
        methods["lstd-q"], effective = judged.uncertainty, judged.effective_steps
        if found.log_ratio is not None:
            crossed = [each.crossed for each in found.glimpses if each.crossed is not None]
            more, episodes = weighted_estimates(
                self.passes.timeline, found.log_ratio, crossed, self.gamma
            )
            methods |= more
            doubts.append(problems.of_estimators(methods, episodes))
            effective = found.ratios.effective_size(parts.steps)
        result = LogEstimate(basis.features, of_states, self.gamma)
        result.steps, result.agent = parts.steps, of_states if agent is None else agent
        result._found = Findings(
            *(basis, theta, list(self.source.labels), answer),
            {name: each.bounds() for name, each in methods.items()},
            " ".join(filter(None, doubts)) or None,
            float(effective),
            Coverage.of(self.source.observation_space, found.glimpses, judged.index),
        )
        return result
