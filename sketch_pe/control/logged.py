"""LSPI on a log: learn on some of its episodes, and score the policy on the others."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from sketch_pe.control.greedy import improve_until_stable
from sketch_pe.control.result import Iterations, LogLSPIResult
from sketch_pe.control.samples import following_actions, require_room
from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.experience import Experience
from sketch_pe.core.problems import joined
from sketch_pe.core.progress import progress_bar
from sketch_pe.core.seeds import generator
from sketch_pe.evaluation.comparison.logged import score_on_log
from sketch_pe.evaluation.ope.basis import DenseOrSparse, PairBasis, is_sparse
from sketch_pe.evaluation.ope.defaults import default_basis
from sketch_pe.evaluation.ope.factors import Factors
from sketch_pe.evaluation.ope.history import with_chosen_history
from sketch_pe.evaluation.ope.parts import Parts, actions_of
from sketch_pe.evaluation.ope.question import Question
from sketch_pe.evaluation.ope.readings import Readings
from sketch_pe.evaluation.request import Request
from sketch_pe.sources.logs.log import Log
from sketch_pe.sources.logs.policy import Caution, LogPolicy
from sketch_pe.sources.opening import actor_for
from sketch_pe.sources.source import Source

# Half of the log is learned from, or about this many rows, since their features stay in memory.
MOST_ROWS, BLOCK_ROWS = 200_000, 2048
# Actions are discrete if there are no more than so many, with this many rows each on average.
MOST_ACTIONS, ROWS_AN_ACTION = 256, 5
# The ridges of Q. That of its standard error is next to none, so that untried actions stand out.
TABLE_RIDGE, FITTED_RIDGE, ERROR_RIDGE, CONSTANT_PENALTY = 0.01, 0.3, 1e-4, 1e-4
# An action is judged by Q less this many standard errors, which come from so many random fits.
CAUTION, PROBES = 0.5, 32
# Noise counts as at least this share of the rewards' deviation, however well Q fits.
LEAST_NOISE = 0.1
# The best average is that of a discount near enough to 1 (Blackwell, 1962).
AVERAGE_GAMMA = 0.999
TOLERANCE = 0.005


def improve_on_log(log: Log, request: Request, max_iterations: int) -> LogLSPIResult:
    rows = log.steps + log.reader.unlinked_steps
    train, test = log.split(min(0.5, MOST_ROWS / rows), seed=request.seed)
    run = _iterate(Log.of(train.reader.with_history(0)), request, max_iterations)
    policy = run.policies[-1]

    scored, request = with_chosen_history(test, request.changed(test))
    scores, *_ = next(score_on_log(scored, {"lspi": actor_for(policy, scored)}, "logged", request))
    found, logged = scores["lspi"], scores["logged"]
    gain = math.nan, -math.inf, math.inf
    if found.result.statistic and logged.result.statistic:
        gap = found.less(logged)
        gain = gap.value, *gap.interval()
    return LogLSPIResult(
        policy,
        run.status,
        run.reason,
        tuple(run.policies),
        returns=np.full(len(run.policies), np.nan),
        steps=train.steps,
        rollout_steps=0,
        problem=joined([*found.problems, *logged.problems]),
        gain=gain,
        scored_steps=test.steps,
        minimise=request.minimise,
    )


def _iterate(log: Log, request: Request, max_iterations: int) -> Iterations:
    source, seed = Source(log, seed=request.seed), request.seed
    parts = Parts(source.read(unlinked=True), log.steps + log.reader.unlinked_steps, seed)
    question = Question.of(request, parts, source.time_limit)
    steps = Experience.concatenate([part.steps for part in parts])
    choices, action = np.unique(actions_of(steps), axis=0, return_inverse=True)
    if len(choices) > min(MOST_ACTIONS, max(steps.steps // ROWS_AN_ACTION, 2)):
        raise ValueError(
            f"lspi needs discrete actions that recur, at most {MOST_ACTIONS}, but the "
            f"{steps.steps:,} rows that it learns from hold {len(choices):,} different ones. "
            "Round them, or put them into classes."
        )
    readings = Readings(source, parts, question.pilot_gamma, seed)
    terms = readings.terms(both=not readings.is_table)
    basis = default_basis(readings, terms, parts, question.pilot_gamma, seed)

    sign = -1 if request.minimise else 1
    fit = CautiousLSTDQ(steps, sign * steps.reward, basis, choices, action, question, seed)
    moves = steps.source, fit.discount, following_actions(steps, action)
    with progress_bar("Iterating", max_iterations, request.progress) as advance:
        tried = np.ones(len(choices), bool)
        run = improve_until_stable(fit.evaluate, *moves, tried, max_iterations, advance, TOLERANCE)
    schema, caution = log.reader.columns, Caution(basis.folded(fit.probes), fit.scale)
    labels = _as_given(log, choices)
    found = [
        LogPolicy(schema, basis.features, labels, basis.folded(w), caution) for w in run.policies
    ]
    return run._replace(policies=found)


def _as_given(log: Log, actions: Matrix) -> NDArray[Any]:
    """Rows of numbers, as the actions that the log was given."""
    column, *others = log.reader.columns.actions
    shape = (log.action_space.shape or ()) if others or column.shape else ()
    if column.kind in ("label", "boolean") and not shape:
        return np.array(column.values(actions))
    return actions.reshape(-1, *shape).astype(log.action_space.dtype)


class CautiousLSTDQ:
    """Q for one policy after another, as `evaluation.ope.lstd` defines it, less its error.

    Attributes:
        discount: Of each step. It is 0 where the log lacks the next state.
        probes, scale: Those of a `Caution`. The first `evaluate` sets the scale.
    """

    def __init__(
        self,
        steps: Experience,
        reward: Vector,
        basis: PairBasis,
        choices: Matrix,
        action: Indices,
        question: Question,
        seed: int,
    ) -> None:
        """Step t takes the action `choices[action[t]]`."""
        self._steps, self._reward, self._basis, self._action = steps, reward, basis, action
        self._terms, self._horizon = basis.terms(choices), question.horizon
        self._weight = np.ones(steps.steps) if steps.weight is None else steps.weight
        self._x = _states(basis, steps)
        discount = steps.discount(question.gamma)
        discount = AVERAGE_GAMMA * discount if question.average else discount
        is_last = np.zeros(steps.steps, bool) if steps.unlinked is None else steps.unlinked
        is_last = is_last & (discount > 0)
        self.discount = discount * ~is_last

        # φ is linear in the state's features, so θ gives weights on those for each action.
        same: DenseOrSparse = sparse.eye_array(m := basis.n_shared, format="csr")
        same = same if is_sparse(self._x) else same.toarray()
        each_action = (basis.pairs(same, np.tile(each, (m, 1))) for each in self._terms)
        self._by_action = sparse.vstack([sparse.csr_array(each) for each in each_action], "csr")

        penalty = np.append(CONSTANT_PENALTY, np.ones(basis.n_features - 1))
        self._ridge = (TABLE_RIDGE if basis.is_table else FITTED_RIDGE) * penalty
        self._gram, last_gram = (
            self._sum_of_squares(np.flatnonzero(each)) for each in (~is_last, is_last)
        )
        whole = self._gram + last_gram
        self._linked, self._whole = (Factors(each, self._ridge) for each in (self._gram, whole))
        self._reward_fit = self._whole.solve(self._sum_times(reward[:, None])[:, 0])
        rng, ridge = generator(seed, "probes"), ERROR_RIDGE * penalty
        noise = self._sum_times(rng.standard_normal((steps.steps, PROBES)))
        noise += np.sqrt(ridge)[:, None] * rng.standard_normal(noise.shape)
        self.probes, self.scale = self._on_states(Factors(whole, ridge).solve(noise)), 0.0
        self._onward, self._following = 0 * self._gram, np.full(steps.steps, -1)
        self._penalties: Matrix | None = None
        self._theta: Vector | None = None

    def evaluate(self, following: Indices) -> tuple[Matrix, Matrix]:
        """The weights of Q, and for each observation and action, Q less its error."""
        before, self._following = self._following, following
        for at, taken in self._taken(np.flatnonzero((before != following) & (self.discount > 0))):
            reached = _scaled(
                self._x[self._steps.source[at] + 1], (self._weight * self.discount)[at]
            )
            change = self._basis.pairs(reached, self._terms[following[at]])
            if self._penalties is not None:
                change -= self._basis.pairs(reached, self._terms[before[at]])
            self._onward += taken.T @ change
        self._theta = self._total(self._horizon) if self._horizon else self._limit()
        weights = self._on_states(self._theta)
        q = np.asarray(self._x @ weights.astype(self._x.dtype), float)
        if self._penalties is None:
            source = self._steps.source
            gaps = self._reward + self.discount * q[source + 1, following] - q[source, self._action]
            is_known = self.discount > 0 if self.discount.any() else slice(None)
            self.scale = CAUTION * max(gaps[is_known].std(), LEAST_NOISE * self._reward.std())
            self._penalties = Caution(self.probes, self.scale)(self._x)
        return weights, q - self._penalties

    def _limit(self) -> Vector:
        target = self._gram @ self._reward_fit + self._ridge * self._reward_fit
        return Factors(self._gram - self._onward, self._ridge).solve(target)

    def _total(self, horizon: int) -> Vector:
        """A row does not say how many steps are left, so Q is its mean over what like rows had.

        Only advantages are averaged so. An action that was logged early has more steps to come,
        and is no better for that.
        """
        thetas = [self._reward_fit]
        for _ in range(horizon - 1):
            thetas.append(self._reward_fit + self._linked.solve(self._onward @ thetas[-1]))
        by_age, q = np.array(thetas[::-1]), np.empty(self._steps.steps)
        usual = np.bincount(self._action, minlength=len(self._terms)) / len(q)
        values = np.tensordot(usual, self._on_states(by_age.T), (0, 1))
        surplus = values - values.mean(axis=1, keepdims=True)
        for at, taken in self._taken(np.arange(len(q))):
            ages, own = np.unique(self._steps.age[at] % horizon, return_inverse=True)
            each = taken @ by_age[ages].T.astype(taken.dtype)
            each -= self._x[self._steps.source[at]] @ surplus[:, ages].astype(taken.dtype)
            q[at] = each[np.arange(len(at)), own]
        theta = self._whole.solve(self._sum_times(q[:, None])[:, 0])
        # That is no fixed point, so whole steps can overshoot for ever.
        return theta if self._theta is None else (self._theta + theta) / 2

    def _on_states(self, theta: Matrix) -> Matrix:
        weights = (self._by_action @ theta).reshape(len(self._terms), -1, *theta.shape[1:])
        return np.ascontiguousarray(weights.swapaxes(0, 1))

    def _taken(self, steps: Indices) -> Iterator[tuple[Indices, DenseOrSparse]]:
        """Blocks of `steps`, each with φ(s, a)."""
        for at in np.array_split(steps, len(steps) // BLOCK_ROWS + 1):
            x = self._x[self._steps.source[at]]
            yield at, self._basis.pairs(x, self._terms[self._action[at]])

    def _sum_of_squares(self, steps: Indices) -> DenseOrSparse:
        roots = (_scaled(taken, np.sqrt(self._weight[at])) for at, taken in self._taken(steps))
        return sum((each.T @ each).astype(float) for each in roots)

    def _sum_times(self, targets: Matrix) -> Matrix:
        """Σ ωφyᵀ, for a row y of `targets` at each step."""
        weighted, total = self._weight[:, None] * targets, 0.0
        for at, taken in self._taken(np.arange(len(targets))):
            total = total + taken.T @ weighted[at]
        return np.asarray(total)


def _states(basis: PairBasis, steps: Experience) -> DenseOrSparse:
    seen = steps.observations
    blocks = (basis.states(seen[at : at + BLOCK_ROWS]) for at in range(0, len(seen), BLOCK_ROWS))
    if is_sparse(first := next(blocks)):
        return sparse.vstack([first, *blocks], "csr")
    require_room(len(seen), basis.n_shared)
    return np.vstack([first, *blocks])


def _scaled(rows: DenseOrSparse, scales: Vector) -> DenseOrSparse:
    return sparse.diags_array(scales.astype(rows.dtype)) @ rows
