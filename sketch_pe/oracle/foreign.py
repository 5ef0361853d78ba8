"""The oracle for any env: find a way to restore it, choose the states, and step it."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

import numpy as np

from sketch_pe.core.arrays import Indices, Matrix
from sketch_pe.core.seeds import derive_seed, generator
from sketch_pe.core.spaces import as_batch
from sketch_pe.envs.base import Env
from sketch_pe.oracle.copies import CannotCopy, clone
from sketch_pe.oracle.restoring import Moment, Restorer, begin_episode, restorers
from sketch_pe.oracle.stepping import Actor, Stepper, restores_exactly, walk
from sketch_pe.oracle.truth import RolloutSettings, TrueValues

# States are picked from a run this many times as long as their number.
THINNING = 50


class StateSelection(NamedTuple):
    """The states to value: those given, or `n_states` that the policy visits or starts from."""

    n_states: int
    states: Matrix | None
    starts: bool

    def visits(self, seed: int) -> Indices:
        """The steps of a run, in order, whose states are picked."""
        rng = generator(seed, "visits")
        return np.sort(rng.choice(THINNING * self.n_states, self.n_states, replace=False))

    def start_moments(self, env: Env, seed: int) -> Iterator[Moment]:
        """These depend on the seed and not the policy, so policies can share them."""
        for index in range(self.n_states):
            options = None if self.states is None else {"state": self.states[index]}
            yield begin_episode(env, derive_seed(seed, "starts", index), options)


def stepped_values(
    env: Env,
    actor: Actor,
    selection: StateSelection,
    n_rollouts: int | None,
    settings: RolloutSettings,
    limit: int | None,
    pair: Restorer | None,
) -> TrueValues:
    with ExitStack() as stack:
        if pair is not None:
            stack.enter_context(_put_back(env.unwrapped, pair))
        own, restorer, abreast = _proven_way(env, actor, limit, settings.seed, pair)
        moments = _moments(own, actor, selection, limit, settings.seed)
        snapshots = [restorer.snapshot(own, moment) for moment in moments]
        observations = as_batch(own.observation_space, [s.moment.observation for s in snapshots])
        stepper = Stepper(own, actor, restorer, snapshots, settings, abreast=abreast)
        return settings.truth(observations, stepper.summary(n_rollouts), restorer.method)


def _proven_way(
    env: Env, actor: Actor, limit: int | None, seed: int, pair: Restorer | None
) -> tuple[Env, Restorer, bool]:
    """An env to work in, a restorer that is exact in it, and whether it can be copied again."""
    if pair is None:
        for restorer in restorers(env):
            copies = [clone(env), clone(env)]
            if restores_exactly(restorer, copies, actor, limit, seed):
                return copies[0], restorer, True
        raise ValueError(
            f"The oracle cannot restore {env} to an earlier state: neither a copy nor a replay "
            "of its actions went on as the original did. Pass snapshot= and restore= functions, "
            "and draw the env's randomness from its np_random."
        )
    with suppress(CannotCopy):
        copies = [clone(env), clone(env)]
        if restores_exactly(pair, copies, actor, limit, seed):
            return copies[0], pair, True
    borrowed = clone(env, borrow_core=True)
    if restores_exactly(pair, [borrowed], actor, limit, seed):
        return borrowed, pair, False
    raise ValueError(
        f"After restore(env, snapshot(env)), {env} did not go on as it had before. The snapshot "
        "must hold all of the env's state, and its randomness must come from its np_random."
    )


@contextmanager
def _put_back(core: Env, pair: Restorer) -> Iterator[None]:
    """The caller's env may be borrowed, or may share a simulator with its copies."""
    with ExitStack() as stack:
        # An env that was never reset may have no state to take.
        with suppress(Exception):
            snapshot = pair.snapshot(core, Moment(None, 0, None, [], 0))
            assert pair.put is not None
            stack.callback(pair.put, core, snapshot.core)
        stack.callback(vars(core).update, dict(vars(core)))
        yield


def _moments(
    env: Env, actor: Actor, selection: StateSelection, limit: int | None, seed: int
) -> Iterator[Moment]:
    if selection.starts or selection.states is not None:
        yield from selection.start_moments(env, seed)
        return
    run = walk(env, actor, limit, generator(seed, "walk"))
    for gap in np.diff(selection.visits(seed), prepend=-1):
        yield next(itertools.islice(run, int(gap) - 1, None))
