"""Scoring policies from steps that another policy took."""

from collections.abc import Callable, Mapping

from sketch_pe.core.experience import first_steps
from sketch_pe.core.progress import progress_bar
from sketch_pe.core.spaces import ARRAY_SPACES, n_dimensions
from sketch_pe.core.statistics import Statistic
from sketch_pe.evaluation.ope import problems
from sketch_pe.evaluation.ope.actions import AskedParts, ExpectedTerms
from sketch_pe.evaluation.ope.basis import ActionValues, PairBasis
from sketch_pe.evaluation.ope.breakdown import Breakdown
from sketch_pe.evaluation.ope.combining import NEEDS_TORCH, OF_LSTD, combine
from sketch_pe.evaluation.ope.coverage import Coverage
from sketch_pe.evaluation.ope.defaults import default_basis, has_torch
from sketch_pe.evaluation.ope.history import CurrentRow, timing_problems
from sketch_pe.evaluation.ope.importance import weighted_estimates
from sketch_pe.evaluation.ope.learners import learn, learner_for, widened_to
from sketch_pe.evaluation.ope.lstd import lstd_q
from sketch_pe.evaluation.ope.model.run import model_values, suits_a_model
from sketch_pe.evaluation.ope.parts import Parts
from sketch_pe.evaluation.ope.question import Question
from sketch_pe.evaluation.ope.readings import Readings
from sketch_pe.evaluation.ope.result import LogEstimate, LogFindings
from sketch_pe.evaluation.request import Request
from sketch_pe.sources.logs.schema import needed
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.source import Source

# The exact solution holds a few square matrices of this size, or sparse ones of a table's.
MOST_EXACT_FEATURES = 4096
# A user's features are checked on this many steps, if observations are no wider than this.
CHECKED_STEPS, CHECKED_DIMENSIONS = 50_000, 256


def evaluate_actions(
    env: object, actor: Actor, request: Request, behaviour: Actor | None = None
) -> LogEstimate:
    """One policy's result from a log, or from the steps of `behaviour` in an env."""
    source = Source(env, behaviour, steps=request.steps, seed=request.seed)
    return score_policies(source, {"": actor}, request)[""]


def score_policies(
    source: Source,
    actors: Mapping[str, Actor],
    request: Request,
    keep: Callable[[Breakdown], None] | None = None,
) -> dict[str, LogEstimate]:
    """Each policy's result, from shared features and passes. It warns of no `problem`."""
    gamma, seed = request.gamma, request.seed
    if not isinstance(request.agent, str) and len(actors) > 1:
        raise ValueError("One agent cannot learn several policies' values. Pass its name.")
    actors = {name: source.as_target(actor) for name, actor in actors.items()}

    log = _read(source, request)
    question = Question.of(request, log, source.time_limit)
    readings = Readings(source, log, question.pilot_gamma, seed)
    terms = readings.terms(both=_has_default_features(request) and not readings.is_table)
    policies = [ExpectedTerms(name, each, source, terms) for name, each in actors.items()]
    parts = AskedParts(log, policies)
    exact, basis = _bases(readings, parts, request, question.pilot_gamma)
    # A learner runs if one was named, or if the features are too many to solve for exactly.
    learns = not (request.is_auto and basis is exact)
    if learns and (request.horizon or request.average or (question.horizon and not log.n_ended)):
        raise ValueError(
            "Only the exact solution gives an average, or a total over so many steps. Leave agent "
            "out, and use features that are few enough to be solved for, or none."
        )
    if request.features is None:
        question = question.centred(log, float(log.sample.reward.mean()))
    agents = [learner_for(request, source, log, basis) for _ in actors if learns]

    has_probabilities = source.behaviour_log_prob(log.sample) is not None
    n_folds = 2 if has_probabilities and question.is_discounted else 1
    with progress_bar("Learning", log.steps, request.progress) as advance:
        solutions = lstd_q(parts, exact, question, seed, n_folds, advance)
    if keep:
        keep(Breakdown(parts, solutions))
    held_out = [each.held_out for each in solutions]
    weighted = weighted_estimates(parts, source, held_out, question) if has_probabilities else {}
    is_users = request.features is not None and exact.features is basis.features
    checks = _by_default_features(parts, readings, exact, question, seed) if is_users else []
    is_default = request.is_auto and request.features is None
    wants_model = is_default and exact.is_approximate and suits_a_model(source, log)
    simulated = model_values(source, log, actors, question, request) if wants_model else {}

    current = CurrentRow(source, log, question.pilot_gamma, seed)
    timed = timing_problems(source, log)
    results = {}
    for at, (name, actor) in enumerate(actors.items()):
        theta, state_weights, found, samples, *_ = solutions[at]
        estimators, effective_steps = {"lstd-q": found.statistic}, found.effective_steps
        faults = [*source.problems, *policies[at].problems, *problems.of_log(log, question)]
        faults += [*source.problems_of(actor), *problems.of_solution(found, log, question)]
        faults += [*timed, *readings.problems(exact.terms)]
        if checks:
            faults += problems.of_features(found.without_smoothing, checks[at])
        if agents:
            theta, state_weights, value = learn(agents[at], basis, parts, at, gamma)
            method = getattr(agents[at], "name", type(agents[at]).__name__)
            estimators = {method: widened_to(found.statistic, value)} | estimators
            faults += problems.of_learner(method, value, found.statistic)
        if own := weighted.get(at):
            estimators, effective_steps = estimators | own.estimators, own.effective_steps
            faults += problems.of_estimators(estimators, own.effective_episodes)
        is_by_model = False
        if model := simulated.get(name):
            answer, faults, is_by_model = combine(found.statistic, model, faults)
            estimators = {"combined": answer, "model": model.statistic} | estimators
        elif wants_model and not has_torch() and any(each.code in OF_LSTD for each in faults):
            faults.append(NEEDS_TORCH)
        values = ActionValues(basis, theta, list(source.labels))
        values, state_weights = current.averaged(values, state_weights)
        findings = LogFindings(
            values,
            next(iter(estimators.values())),
            {method: (each.value, *each.interval()) for method, each in estimators.items()},
            faults,
            effective_steps,
            Coverage.of(source.observation_space, samples, found.index),
            question.horizon if request.episodic else request.horizon,
            question.average,
            is_by_model,
        )
        agent = agents[at] if agents else None
        results[name] = LogEstimate(findings, state_weights, gamma, log.steps, agent)
        results[name].schema = needed(current.schema)
    return results


def _read(source: Source, request: Request) -> Parts:
    """The steps, and with them the last rows of cut episodes, whose rewards are known."""
    is_whole = source.log is not None and source.steps == source.log.steps
    expected = source.steps + (source.log.unlinked_steps if source.log and is_whole else 0)
    with progress_bar("Reading", expected, request.progress) as advance:
        return Parts(source.read(unlinked=True), expected, request.seed, advance)


def _bases(
    readings: Readings, parts: AskedParts, request: Request, gamma: float
) -> tuple[PairBasis, PairBasis]:
    """For the exact solution, and for the answer. They differ if a learner takes more features."""
    log, terms = parts.log, parts.policies[0].terms
    given, seen = None, log.sample.origins()
    if not _has_default_features(request):
        given = PairBasis.crossing(request.feature_map(seen), terms)
        if exact := given.within(MOST_EXACT_FEATURES, seen):
            return exact, exact if request.is_auto else given
    exact = default_basis(readings, terms, log, gamma, request.seed, parts, request.progress)
    return exact, given or exact


def _has_default_features(request: Request) -> bool:
    return request.features is None and isinstance(request.agent, str)


def _by_default_features(
    parts: AskedParts, readings: Readings, given: PairBasis, question: Question, seed: int
) -> list[Statistic]:
    """Each start value on the log's first steps, to check a user's features where that can be."""
    space = readings.space
    if given.is_table or not isinstance(space, ARRAY_SPACES):
        return []
    if n_dimensions(space) > CHECKED_DIMENSIONS:
        return []
    steps = min(parts.log.steps, CHECKED_STEPS)
    some = Parts(first_steps((part.steps for part in parts.log), steps), steps, seed)
    basis = default_basis(readings, given.terms, some, question.pilot_gamma, seed)
    solutions = lstd_q(AskedParts(some, parts.policies), basis, question, seed)
    return [each.diagnostics.statistic for each in solutions]
