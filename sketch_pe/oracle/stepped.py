"""The oracle for any env: find a way to restore it, prove that way, and step it."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from sketch_pe.core.arrays import Indices
from sketch_pe.core.checks import memory_limit, require_memory
from sketch_pe.core.problems import Problem
from sketch_pe.core.seeds import generator
from sketch_pe.core.spaces import as_batch
from sketch_pe.envs.base import Env
from sketch_pe.oracle.checkpoint import Checkpoint
from sketch_pe.oracle.copying import Copying
from sketch_pe.oracle.independence import Hidden, Independence
from sketch_pe.oracle.limits import liftable_limits
from sketch_pe.oracle.loan import Loan
from sketch_pe.oracle.proof import Proof
from sketch_pe.oracle.randomness import RandomSources
from sketch_pe.oracle.restoring import (
    Pair,
    Replaying,
    Restorer,
    Snapshot,
    UsersPair,
    WritingBack,
)
from sketch_pe.oracle.rollouts import RolloutSettings
from sketch_pe.oracle.selection import THINNING, StateSelection
from sketch_pe.oracle.sharing import PolicyParts
from sketch_pe.oracle.simulation import EpisodeRecord, Moment, PolicyDiffers, ReadsOriginal, Unfit
from sketch_pe.oracle.simulators import is_well_known
from sketch_pe.oracle.stepping import MAX_ABREAST, STEP_BUDGET, RolloutRunner
from sketch_pe.oracle.tabular import checked_model
from sketch_pe.oracle.truth import TrueValues
from sketch_pe.sources.policies.base import NO_STATE_VALUES, Batch

# The proof records this share of the rollouts' steps, within limits, and at least one episode.
PROOF_SHARE, SHORTEST_PROOF, LONGEST_PROOF = 1 / 100, 200, 1_000
# About as many snapshots as the proof keeps.
PROOF_SNAPSHOTS = 30
# The search for hidden generators takes this share of that.
INDEPENDENCE_SHARE = 1 / 2


class Answer(NamedTuple):
    truth: TrueValues
    problems: list[Problem]


class TableChanged(Exception):
    """A part that was shared as a constant is not one, so the attempt must start again."""


@dataclasses.dataclass
class SteppedOracle:
    """One request. `env` is as the user gave it, and `loan` has the layers of it that count."""

    env: Env
    loan: Loan
    selection: StateSelection
    n_rollouts: int | None
    settings: RolloutSettings
    pair: Pair | None

    def __post_init__(self) -> None:
        self._own = self.loan.own
        self._failures: list[Unfit] = []
        rollouts = self.selection.n_states * (self.n_rollouts or STEP_BUDGET)
        steps = PROOF_SHARE * rollouts * min(self.settings.horizon, 100)
        self._budget = int(np.clip(steps, SHORTEST_PROOF, LONGEST_PROOF))

    def answer(self, *, may_solve: bool) -> Answer:
        """It `may_solve` a model that the env shows, in place of rollouts."""
        self.loan.warm_up(generator(self.settings.seed, "warm-up"))
        self._find_policy_parts()
        if may_solve and (truth := self._solved()):
            return Answer(truth, [])
        for way in self._ways():
            for isolated in False, True:
                try:
                    return self._attempt(partial(way, isolated=isolated))
                except Unfit as failure:
                    self._failures.append(failure)
                    if isinstance(failure, ReadsOriginal):
                        break
        raise self._refusal()

    def _find_policy_parts(self) -> None:
        own = self._own
        self._policy = PolicyParts(own.actor, own.layers, own.common.shared)
        own.common.policy_sources = RandomSources.of(own.actor, self._policy.is_foreign)
        self._keeps_memory = own.actor.has_memory and not self.selection.from_starts
        self._batches = own.actor.batched and not (self._policy.holds_env or self._keeps_memory)

    def _ways(self) -> Iterator[Callable[..., Restorer]]:
        """Those that may work, the fastest first. Each is yielded once those before have failed."""
        own, memory = self._own, self._keeps_memory
        if self.pair:
            yield partial(UsersPair, self.pair, keeps_memory=memory)
            return
        is_known, in_place = is_well_known(own.layers[-1]), memory or self._policy.holds_env
        if self._batches or not (is_known or in_place):
            yield Copying
            # A policy that cannot be shown to act alike in a copy must act in the env itself.
            in_place = isinstance(self._failures[-1], PolicyDiffers)
        if (is_known or in_place) and own.can_copy():
            yield partial(WritingBack, keeps_memory=memory)
        self.loan.needs_reset = True
        yield partial(Replaying, keeps_memory=memory)

    def _attempt(self, way: Callable[..., Restorer]) -> Answer:
        while True:
            restorer = way(self._own, self._policy)
            try:
                try:
                    return self.measure(restorer, *self.trial(restorer))
                except (ValueError, LookupError, AssertionError):
                    self._check_tables(restorer)  # One that changed may be what went wrong.
                    raise
            except TableChanged:
                self.loan.put_back()
                self._find_policy_parts()

    def _check_tables(self, restorer: Restorer) -> None:
        """Do this where an episode is well under way, since a reset may undo a change."""
        if restorer.shares_tables and self._own.common.shared.drop_changed_tables():
            raise TableChanged

    @contextmanager
    def _policy_aside(self) -> Iterator[None]:
        """Afterwards the policy's own generators go on from where they were."""
        sources = Checkpoint(self._own.common.policy_sources, lambda part: False)
        try:
            yield
        finally:
            sources.put_back()

    def trial(self, restorer: Restorer) -> tuple[Proof, Hidden | None]:
        """Prove all that the rollouts will assume, or raise `Unfit`."""
        settings, common = self.settings, self._own.common
        rng, from_starts = generator(settings.seed, "trial"), self.selection.from_starts
        latest = 0 if from_starts else THINNING * self.selection.n_states
        with self._policy_aside():
            common.lifted = set() if settings.episodic else liftable_limits(restorer, rng)
            proof = Proof(
                restorer,
                rng,
                budget=self._budget,
                longest=min([latest, *common.limits.values()]) + settings.horizon,
                from_starts=from_starts,
                room=self.loan.room / (self.selection.n_states + PROOF_SNAPSHOTS),
            )
            self._check_tables(restorer)
            if proof.was_cut and settings.must_end:
                raise settings.never_ended()
            proof.check(abreast=self._batches and isinstance(restorer, Copying))
            budget, length = int(INDEPENDENCE_SHARE * self._budget), max(settings.horizon, 100)
            return proof, Independence(restorer, budget, length, rng).hidden()

    def measure(self, restorer: Restorer, proof: Proof, hidden: Hidden | None) -> Answer:
        settings, room = self.settings, self.loan.room
        snapshots: list[Snapshot] = []
        for moment in self.selection.moments(self._own, restorer.begin, settings.seed):
            snapshots.append(restorer.snapshot(moment))
            room -= snapshots[-1].n_bytes
            what = f"The first {len(snapshots):,} states"
            require_memory(memory_limit() - room, what, "Lower n_states.")
        self._check_tables(restorer)
        abreast = 1
        if self._batches and isinstance(restorer, Copying):
            wanted = min(MAX_ABREAST, len(snapshots) * (self.n_rollouts or MAX_ABREAST))
            abreast = max(1, int(min(wanted, room / snapshots[-1].n_bytes)))
        runner = RolloutRunner(restorer, snapshots, settings, abreast, self.env.observation_space)
        try:
            with restorer.rolling_out():
                summary = runner.summary(self.n_rollouts)
        except Exception:
            proof.check_again()  # If that fails, the error may be the oracle's doing.
            raise
        self._check_tables(restorer)
        proof.check_again()
        observations, ages = self._states([each.moment for each in snapshots])
        truth, problems = settings.truth(observations, ages, summary, restorer.method), []
        if summary.truncated:
            message = (
                f"{self.env} truncated {summary.truncated:,} rollouts itself, and cannot be "
                f"stepped past that. A value may be off by horizon_error, "
                f"{truth.horizon_error:.3g}. For the return of an episode as the env ends it, "
                "pass episodic=True."
            )
            problems.append(Problem("truncated", message))
        if hidden:
            truth, problem = _with_hidden_draws(truth, hidden, self.env)
            problems.append(problem)
        return Answer(truth, problems)

    def _states(self, moments: list[Moment]) -> tuple[Batch, Indices]:
        space = self._own.env.observation_space
        observations = as_batch(space, [each.observation for each in moments])
        return observations, np.array([each.age for each in moments])

    def _solved(self) -> TrueValues | None:
        own, settings = self._own, self.settings
        with self._policy_aside():
            model = checked_model(own, generator(settings.seed, "model"))
        if model is None:
            return None
        moments = self.selection.moments(
            own, lambda seed, options: own.reset(EpisodeRecord(seed, options, False)), settings.seed
        )
        observations, ages = self._states(list(moments))
        left = settings.steps_left(ages, min(own.common.limits.values(), default=None))
        values = model.values(np.asarray(observations), settings.gamma, left)
        return None if values is None else settings.exact(observations, ages, values)

    def _refusal(self) -> ValueError:
        if isinstance(self._failures[-1], PolicyDiffers):
            return ValueError(NO_STATE_VALUES)
        why = "; ".join(dict.fromkeys(map(str, self._failures)))
        if self.pair:
            return ValueError(
                f"restore(env, snapshot(env)) does not restore {self.env}: {why}. The snapshot "
                "must hold all of the env's state, and its randomness must come from its np_random."
            )
        return ValueError(
            f"The oracle cannot restore {self.env} to an earlier state: {why}. Draw all of the "
            "env's randomness from its np_random. If it keeps state that reset() does not clear, "
            "in a global, a file or a simulator, pass snapshot= and restore= functions."
        )


def _with_hidden_draws(truth: TrueValues, hidden: Hidden, env: Env) -> tuple[TrueValues, Problem]:
    """Each value is for one draw of what is hidden, so its rollouts understate its error."""
    may_be_state = hidden is Hidden.GENERATOR_OR_STATE and truth.method in ("copy", "setter")
    # Rollouts that are all alike can still differ by rounding.
    is_unbounded = not (may_be_state and (truth.stderr > 1e-12 * np.abs(truth.values)).any())
    if is_unbounded:
        truth = dataclasses.replace(truth, stderr=np.full_like(truth.stderr, np.inf))
    message = (
        f"Rollouts of {env} may not be independent: {hidden.value}. Each value is for one draw of "
        f"what is hidden, so stderr {'is infinite' if is_unbounded else 'leaves that draw out'}. "
        "An env should draw from its np_random as it steps."
    )
    return truth, Problem("dependent rollouts", message)
