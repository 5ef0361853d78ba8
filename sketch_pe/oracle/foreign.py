"""The oracle for any env: find a way to restore it, prove that way, and step it."""

import copy
import dataclasses
import itertools
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sketch_pe.core.arrays import Indices, Matrix
from sketch_pe.core.checks import memory_limit, require_memory
from sketch_pe.core.seeds import derive_seed, generator
from sketch_pe.core.spaces import as_batch
from sketch_pe.envs.base import Env
from sketch_pe.oracle.copies import Unfit
from sketch_pe.oracle.episodes import Driver, Moment, Twin, walk
from sketch_pe.oracle.forwarding import FORWARDING
from sketch_pe.oracle.history import UNDECLARED_MEMORY, depends_on_history
from sketch_pe.oracle.independence import Hidden, Independence
from sketch_pe.oracle.limits import ignorable_limits, unseen_limits
from sketch_pe.oracle.recorders import files_muted
from sketch_pe.oracle.restoring import Restorer, Snapshot, kept, restorers
from sketch_pe.oracle.rollouts import RolloutSettings
from sketch_pe.oracle.stepping import MAX_ABREAST, POLICY, STEP_BUDGET, Stepper
from sketch_pe.oracle.streams import streams_put_back
from sketch_pe.oracle.tabular import Tabular, checked_model
from sketch_pe.oracle.trial import prove_faithful, prove_restoring
from sketch_pe.oracle.truth import TrueValues
from sketch_pe.oracle.workshop import Changed, Workshop
from sketch_pe.sources.normalisers import normalisers_held

# States are picked from a run this many times as long as their number.
THINNING = 50
# The steps of each proof are this share of the rollouts', within limits.
PROOF_SHARE, SHORTEST_PROOF, LONGEST_PROOF = 1 / 1_000, 100, 500
WARM_UP_STEPS = 20
# The global generators, and the user's env, can serve only one call at a time.
ONE_AT_A_TIME = threading.RLock()


class Pair(NamedTuple):
    """The user's own way to restore an unwrapped env."""

    snapshot: Callable[[Any], Any]
    restore: Callable[[Any, Any], object]


class StateSelection(NamedTuple):
    """The states to value: those given, or `n_states` that the policy visits or starts from."""

    n_states: int
    states: Matrix | None
    starts: bool

    def visits(self, seed: int) -> Indices:
        """The steps of a run, in order, whose states are picked."""
        rng = generator(seed, "visits")
        return np.sort(rng.choice(THINNING * self.n_states, self.n_states, replace=False))

    def resets(self, seed: int) -> Iterator[tuple[int, dict[str, Any] | None]]:
        """A seed and options for each start. Policies share them, if they share `seed`."""
        for index in range(self.n_states):
            options = None if self.states is None else {"state": self.states[index]}
            yield derive_seed(seed, "starts", index), options

    def moments(self, twin: Twin, actor: Driver, seed: int) -> Iterator[Moment]:
        if self.starts or self.states is not None:
            yield from itertools.starmap(twin.begin, self.resets(seed))
            return
        run = walk(twin, actor, generator(seed, "walk"))
        for gap in np.diff(self.visits(seed), prepend=-1):
            yield next(itertools.islice(run, int(gap) - 1, None))[0]


class Proven(NamedTuple):
    twin: Twin
    restorer: Restorer
    hidden: Hidden | None
    model: Tabular | None


@dataclass
class SteppedOracle:
    """One request. `layers` are those of `env` that count, and `may_solve` allows exact values."""

    env: Env
    layers: list[Env]
    actor: Driver
    selection: StateSelection
    n_rollouts: int | None
    settings: RolloutSettings
    pair: Pair | None
    may_solve: bool

    def __post_init__(self) -> None:
        # The paths of objects that were taken to be constant until they were seen to change.
        self._changing: set[str] = set()
        self._undeclared_memory = False
        rollouts = self.selection.n_states * (self.n_rollouts or STEP_BUDGET)
        steps = PROOF_SHARE * rollouts * min(self.settings.horizon, 100)
        self._budget = int(np.clip(steps, SHORTEST_PROOF, LONGEST_PROOF))

    def true_values(self) -> TrueValues:
        with ONE_AT_A_TIME, normalisers_held(self.env), files_muted(), self._pair_put_back():
            while True:
                try:
                    return self._attempt()
                except Changed as found:
                    self._changing |= found.paths

    def _attempt(self) -> TrueValues:
        shop = Workshop(
            self.env, self.layers, self.actor.policy, self._changing, paired=bool(self.pair)
        )
        require_memory(memory_limit() - shop.room, "Copies of this env", "Use a smaller env.")
        causes = []
        with shop.open(self.settings.seed):
            for place in shop.copies, shop.borrowed:
                with ExitStack() as stack:
                    try:
                        proven = self.trial(shop, stack.enter_context(place()))
                    except Unfit as cause:
                        causes.append(str(cause))
                        continue
                    try:
                        return self._measure(shop, proven)
                    except (ValueError, LookupError, AssertionError):
                        shop.check()  # A table that proves to change may be what went wrong.
                        raise
            raise self._refusal(causes, shop.shared_state())

    def trial(self, shop: Workshop, twins: list[Twin]) -> Proven:
        """Prove all that the rollouts will assume, or raise `Unfit`."""
        twin, rng = twins[0], generator(self.settings.seed, "trial")
        with self._aside(shop) as actor:
            observations = self._warm_up(shop, twin, actor, rng)
            # Only a policy that does not look at the env can be shown observations out of turn.
            if not (actor.policy.has_memory or twin.borrowed or POLICY in self._changing):
                self._undeclared_memory = depends_on_history(shop, twin, actor, observations)
            if not twin.borrowed and not shop.hidden_part:
                prove_faithful(shop, twins[1], actor, self._budget, rng)
        shop.around.ignored = set() if self.settings.episodic else unseen_limits(twin)
        restorer = self._restorer(shop, twins)
        with self._aside(shop) as actor:
            if not self.settings.episodic:
                shop.around.ignored = ignorable_limits(twin, actor, restorer, rng)
            solves = self.may_solve and not (self._undeclared_memory or twin.borrowed)
            model = checked_model(twin, actor, rng) if solves else None
            length = max(self.settings.horizon, SHORTEST_PROOF)
            search = Independence(twin, actor, restorer, self._budget, length, rng)
            return Proven(twin, restorer, search.hidden_chance(), model)

    @contextmanager
    def _aside(self, shop: Workshop) -> Iterator[Driver]:
        """The policy for a proof, which leaves the draws that it makes elsewhere as they were."""
        with streams_put_back(shop.policy_generators, shop.space):
            yield self.actor.seeded(derive_seed(self.settings.seed, "aside"))

    def _warm_up(
        self, shop: Workshop, twin: Twin, actor: Driver, rng: np.random.Generator
    ) -> list[Any]:
        """A few steps, to see what changes before much is built on it. Return the observations."""
        observations = []
        try:
            for moment, act in itertools.islice(walk(twin, actor, rng), WARM_UP_STEPS):
                reads = FORWARDING.reads
                observations.append(copy.deepcopy(moment.observation))
                if not actor.policy.has_memory:
                    act(moment.observation)
                self._changing |= {POLICY} if FORWARDING.reads != reads else set()
        except Exception as error:
            if twin.borrowed or shop.hidden_part:
                raise
            # If the fault is not the copy's, the env itself will raise it again.
            raise Unfit(f"a copy raised {error!r}") from error
        shop.check()
        shop.find_generators_outside()
        twin.find_generators()
        return observations

    def _restorer(self, shop: Workshop, twins: list[Twin]) -> Restorer:
        """The cheapest way that is exact, over a few short stretches and one long one."""
        given = Restorer(shop, "snapshot", len(self.layers) - 1, *self.pair) if self.pair else None
        causes, seed, room = [], self.settings.seed, shop.room / self.selection.n_states
        for way in [given] if given else restorers(shop, twins[0]):
            try:
                prove_restoring(way, twins, self.actor, generator(seed, "proof"), room=room)
                with self._aside(shop) as actor:
                    steps, rng = min(self._budget, self.settings.horizon), generator(seed, "long")
                    prove_restoring(way, twins, actor, rng, depths=[1], steps=steps)
                return way
            except Unfit as cause:
                causes.append(str(cause))
                shop.check()
        raise Unfit("; ".join(dict.fromkeys(causes)))

    def _measure(self, shop: Workshop, proven: Proven) -> TrueValues:
        twin, restorer, settings = proven.twin, proven.restorer, self.settings
        snapshots: list[Snapshot] = []
        taken, room = memory_limit() - shop.room, shop.room
        for moment in self.selection.moments(twin, self.actor, settings.seed):
            snapshots.append(restorer.snapshot(twin, moment))
            room, taken = room - snapshots[-1].size, taken + snapshots[-1].size
            require_memory(taken, f"The first {len(snapshots):,} states", "Lower n_states.")
        shop.check()
        moments = [each.moment for each in snapshots]
        observations = as_batch(twin.env.observation_space, [each.observation for each in moments])
        ages = np.array([each.age for each in moments])
        if proven.model:
            left = settings.steps_left(ages, min(shop.around.limits.values(), default=None))
            if (values := proven.model.values(observations, settings.gamma, left)) is not None:
                return settings.exact(observations, ages, values)
        twins = self._abreast(shop, proven, room, len(snapshots))
        summary = Stepper(twins, self.actor, restorer, snapshots, settings).summary(self.n_rollouts)
        shop.check()
        truth = settings.truth(observations, ages, summary, restorer.method)
        if self._undeclared_memory:
            _warn(UNDECLARED_MEMORY)
        if summary.truncated:
            _warn(
                f"{self.env} truncated {summary.truncated:,} rollouts itself, and cannot be "
                f"stepped past that. A value may be off by horizon_error, "
                f"{truth.horizon_error:.3g}. For the return of an episode as the env ends it, "
                "pass episodic=True."
            )
        return _doubted(truth, proven.hidden, self.env) if proven.hidden else truth

    def _abreast(self, shop: Workshop, proven: Proven, room: float, n_states: int) -> list[Twin]:
        """As many twins as the policy can act in at once, and the memory limit allows."""
        twin, resets = proven.twin, proven.restorer.method in ("replay", "snapshot")
        alone = twin.borrowed or shop.moving or POLICY in self._changing
        # A reset could undo, unseen, what another twin had done to a table.
        if alone or not self.actor.policy.batched or (resets and shop.has_large_tables):
            return [twin]
        wanted = min(MAX_ABREAST, n_states * (self.n_rollouts or MAX_ABREAST))
        others = [shop.another(twin) for _ in range(int(min(wanted - 1, room / shop.state_size)))]
        for each in others:
            each.begin(0)
        return [twin, *others]

    @contextmanager
    def _pair_put_back(self) -> Iterator[None]:
        """The caller's env may be borrowed, or may share a simulator with its copies."""
        with ExitStack() as stack:
            # An env that was never reset may have no state to take.
            with suppress(Exception):
                if self.pair:
                    state = kept(self.pair.snapshot(self.layers[-1]))
                    stack.callback(self.pair.restore, self.layers[-1], state)
            yield

    def _refusal(self, causes: list[str], shared: list[str]) -> ValueError:
        if shared:
            causes.append(f"all copies share {', '.join(shared[:3])}, which changed")
        why = "; ".join(dict.fromkeys(part for cause in causes for part in cause.split("; ")))
        if self.pair:
            return ValueError(
                f"restore(env, snapshot(env)) does not restore {self.env}: {why}. The snapshot "
                "must hold all of the env's state, and its randomness must come from its np_random."
            )
        return ValueError(
            f"The oracle cannot restore {self.env} to an earlier state: {why}. Pass snapshot= and "
            "restore= functions, and draw the env's randomness from its np_random."
        )


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def _doubted(truth: TrueValues, hidden: Hidden, env: Env) -> TrueValues:
    """Each value is for one draw of what is hidden, so its rollouts understate its error."""
    may_be_state = hidden is Hidden.GENERATOR_OR_STATE and truth.method in ("copy", "borrow")
    # Rollouts that are all alike can still differ by rounding.
    alike = not (truth.stderr > 1e-12 * np.abs(truth.values)).any()
    unbounded = alike or not may_be_state
    _warn(
        f"Rollouts of {env} may not be independent: {hidden.value}. Each value is for one draw of "
        f"what is hidden, so stderr {'is infinite' if unbounded else 'leaves that draw out'}. "
        "An env should draw from its np_random as it steps."
    )
    return (
        dataclasses.replace(truth, stderr=np.full_like(truth.stderr, np.inf))
        if unbounded
        else truth
    )
