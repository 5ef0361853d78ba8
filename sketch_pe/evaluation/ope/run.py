"""Scoring policies from steps that another policy took."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import compress

from sketch_pe.core.experience import Experience, first_steps
from sketch_pe.core.progress import progress_bar
from sketch_pe.core.spaces import ARRAY_SPACES, n_dimensions
from sketch_pe.core.statistics import Statistic
from sketch_pe.evaluation.ope import problems
from sketch_pe.evaluation.ope.actions import AskedParts, ExpectedTerms
from sketch_pe.evaluation.ope.basis import ActionValues, PairBasis
from sketch_pe.evaluation.ope.breakdown import Breakdown, PolicyEvidence
from sketch_pe.evaluation.ope.combining import NEEDS_TORCH, OF_LSTD, Misses, combine, is_sound
from sketch_pe.evaluation.ope.coverage import Coverage
from sketch_pe.evaluation.ope.defaults import default_basis, has_torch
from sketch_pe.evaluation.ope.history import CurrentRow, timing_problems
from sketch_pe.evaluation.ope.importance import weighted_estimates
from sketch_pe.evaluation.ope.learners import learn, learner_for, widened_to
from sketch_pe.evaluation.ope.lstd import PolicySolution, lstd_q
from sketch_pe.evaluation.ope.model.run import (
    Modelled,
    Simulated,
    could_improve,
    model_values,
    suits_a_model,
)
from sketch_pe.evaluation.ope.parts import Parts
from sketch_pe.evaluation.ope.question import Question
from sketch_pe.evaluation.ope.readings import Readings
from sketch_pe.evaluation.ope.result import LogEstimate, LogFindings
from sketch_pe.evaluation.request import Request
from sketch_pe.sources.logs.lookup import LookupActor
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
    return LogFit(source, {"": actor}, request).results()[0][""]


class LogFit:
    """Features, passes over the log and a model, which all the policies and outcomes share."""

    def __init__(
        self, source: Source, actors: Mapping[str, Actor], request: Request, n_outcomes: int = 1
    ) -> None:
        if not isinstance(request.agent, str) and len(actors) > 1:
            raise ValueError("One agent cannot learn several policies' values. Pass its name.")
        self._source, self._request, seed = source, request, request.seed
        self._actors = actors = {name: source.as_target(actor) for name, actor in actors.items()}

        log = _read(source, request)
        question = Question.of(request, log, source.time_limit)
        readings = Readings(source, log, question.pilot_gamma, seed)
        terms = readings.terms(both=_has_default_features(request) and not readings.is_table)
        policies = [ExpectedTerms(name, each, source, terms) for name, each in actors.items()]
        self._parts = parts = AskedParts(log, policies)
        exact, self._basis = _bases(readings, parts, request, question.pilot_gamma)
        # A learner runs if one was named, or if the features are too many to solve for exactly.
        learns = not (request.is_auto and self._basis is exact)
        if learns and (
            request.horizon or request.average or (question.horizon and not log.n_ended)
        ):
            raise ValueError(
                "Only the exact solution gives an average, or a total over so many steps. Leave "
                "agent out, and use features that are few enough to be solved for, or none."
            )
        questions = [replace(question, outcome=at) for at in range(n_outcomes)]
        if request.features is None:
            questions = [each.centred(log) for each in questions]
        self._agents = [
            [learner_for(request, source, log, self._basis) for _ in actors if learns]
            for _ in questions
        ]

        self._has_probabilities = source.behaviour_log_prob(log.sample) is not None
        n_folds = 2 if self._has_probabilities and question.is_discounted else 1
        with progress_bar("Learning", log.steps, request.progress) as advance:
            self._solutions = lstd_q(parts, exact, questions, seed, n_folds, advance)
        is_users = request.features is not None and exact.features is self._basis.features
        self._checks = (
            _by_default_features(parts, readings, exact, questions, seed) if is_users else []
        )
        is_default = request.is_auto and request.features is None
        self._wants_model = is_default and exact.is_approximate and suits_a_model(source, log)
        self._models: dict[str, list[Simulated]] = {}
        self._reruns: dict[str, list[Statistic]] = {}
        if self._wants_model and (
            model := model_values(source, log, actors, question, request, self._is_settled())
        ):
            self._adopt(model, questions)
        self._current = CurrentRow(source, log, question.pilot_gamma, seed)
        self._problems = [*timing_problems(source, log), *readings.problems(exact.terms)]

    def _is_settled(self) -> bool:
        """Whether LSTD-Q is sound for every policy, and far surer than a model can be."""
        log = self._parts.log
        can_act = [not isinstance(each, LookupActor) for each in self._actors.values()]
        for solutions in self._solutions:
            question = solutions[0].solver.question
            found = [each.diagnostics for each in compress(solutions, can_act)]
            is_unsound = any(any(problems.of_solution(each, log, question)) for each in found)
            if is_unsound or could_improve(found, question, log):
                return False
        return True

    def _adopt(self, model: Modelled, questions: list[Question]) -> None:
        """Keep the model's values, and rerun LSTD-Q for the policies on which the two disagree."""
        self._models, disputed = model.values, set()
        for name, own in self._sound_solutions():
            found, outcome = own.diagnostics, own.solver.question.outcome
            simulated = self._models[name][outcome].sharing(found.of_steps, self._parts.log.steps)
            self._models[name][outcome] = simulated
            if problems.are_apart(found.statistic, simulated.statistic()):
                disputed.add(name)
        if disputed:
            self._reruns = self._rerun(model.predicted_steps(), disputed, questions)

    def _sound_solutions(self) -> Iterator[tuple[str, PolicySolution]]:
        """Of the policies that have a model, for every outcome."""
        for solutions in self._solutions:
            for name, own in zip(self._actors, solutions, strict=True):
                faults = problems.of_solution(own.diagnostics, self._parts.log, own.solver.question)
                if name in self._models and is_sound(own.diagnostics.statistic, [*faults]):
                    yield name, own

    def _rerun(
        self, steps: Experience, names: set[str], questions: list[Question]
    ) -> dict[str, list[Statistic]]:
        """By outcome, what LSTD-Q gives these policies on other steps."""
        asked, seed = zip(self._actors, self._parts.policies, strict=True), self._request.seed
        policies = {name: each for name, each in asked if name in names}
        parts = AskedParts(Parts([steps], steps.steps, seed), [*policies.values()])
        by_policy = zip(*lstd_q(parts, self._basis, questions, seed), strict=True)
        return {
            name: [each.diagnostics.statistic for each in own]
            for name, own in zip(policies, by_policy, strict=True)
        }

    def results(self, outcome: int = 0) -> tuple[dict[str, LogEstimate], Breakdown]:
        """Each policy's result, and what gives them within groups. It warns of no `problem`."""
        source, parts, solutions = self._source, self._parts, self._solutions[outcome]
        log, question, agents = parts.log, solutions[0].solver.question, self._agents[outcome]
        held_out, weighted = [each.held_out for each in solutions], {}
        if self._has_probabilities:
            weighted = weighted_estimates(parts, source, held_out, question)
        results, evidence = {}, []
        for at, (name, actor) in enumerate(self._actors.items()):
            theta, state_weights, found, samples, *_ = solutions[at]
            estimators, effective_steps = {"lstd-q": found.statistic}, found.effective_steps
            faults = [
                *source.problems,
                *parts.policies[at].problems,
                *problems.of_log(log, question),
            ]
            faults += [*source.problems_of(actor), *problems.of_solution(found, log, question)]
            faults += self._problems
            if self._checks:
                faults += problems.of_features(found.without_smoothing, self._checks[outcome][at])
            if (agent := agents[at] if agents else None) is not None:
                theta, state_weights, value = learn(agent, self._basis, parts, at, question)
                method = getattr(agent, "name", type(agent).__name__)
                estimators = {method: widened_to(found.statistic, value)} | estimators
                faults += problems.of_learner(method, value, found.statistic)
            if own := weighted.get(at):
                estimators, effective_steps = estimators | own.estimators, own.effective_steps
                faults += problems.of_estimators(estimators, own.effective_episodes)
            model = self._models[name][outcome] if name in self._models else None
            is_by_model, misses, before_model = False, Misses(), faults
            if model:
                simulated = model.statistic()
                if name in self._reruns:
                    misses = Misses.of(found.statistic, simulated, self._reruns[name][outcome])
                answer, faults, is_by_model = combine(
                    found.statistic, faults, simulated, model.problems, misses
                )
                estimators = {"combined": answer, "model": simulated} | estimators
            elif (
                self._wants_model
                and not has_torch()
                and any(each.code in OF_LSTD for each in faults)
            ):
                faults.append(NEEDS_TORCH)
            evidence.append(PolicyEvidence(before_model, model, misses))
            values = ActionValues(self._basis, theta, list(source.labels))
            values, state_weights = self._current.averaged(values, state_weights)
            findings = LogFindings(
                values,
                next(iter(estimators.values())),
                {method: (each.value, *each.interval()) for method, each in estimators.items()},
                faults,
                effective_steps,
                Coverage.of(source.observation_space, samples, found.index),
                question.horizon if self._request.episodic else self._request.horizon,
                question.average,
                is_by_model or problems.is_far_corrected(found),
            )
            results[name] = LogEstimate(
                findings, state_weights, self._request.gamma, log.steps, agent
            )
            results[name].schema = needed(self._current.schema)
        return results, Breakdown(parts, solutions, evidence)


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
    parts: AskedParts, readings: Readings, given: PairBasis, questions: list[Question], seed: int
) -> list[list[Statistic]]:
    """Each start value on the log's first steps, to check a user's features where that can be."""
    space = readings.space
    if given.is_table or not isinstance(space, ARRAY_SPACES):
        return []
    if n_dimensions(space) > CHECKED_DIMENSIONS:
        return []
    steps = min(parts.log.steps, CHECKED_STEPS)
    some = Parts(first_steps((part.steps for part in parts.log), steps), steps, seed)
    basis = default_basis(readings, given.terms, some, questions[0].pilot_gamma, seed)
    solutions = lstd_q(AskedParts(some, parts.policies), basis, questions, seed)
    return [[each.diagnostics.statistic for each in own] for own in solutions]
