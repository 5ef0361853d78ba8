"""Taking the user's env for the oracle's steps, and giving it back as it was, or reset."""

import copy
import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import gymnasium as gym
import numpy as np

from sketch_pe.core.checks import memory_limit, require_memory
from sketch_pe.core.pickling import parts_of
from sketch_pe.core.private_names import SPACE_GENERATOR
from sketch_pe.core.seeds import seeded
from sketch_pe.envs import wrappers_of
from sketch_pe.envs.base import Env
from sketch_pe.oracle.checkpoint import Checkpoint, is_whole, size_of
from sketch_pe.oracle.randomness import outside_generators
from sketch_pe.oracle.recorders import recorders_bypassed
from sketch_pe.oracle.restoring import Pair, own_copy
from sketch_pe.oracle.sharing import SharedParts, either
from sketch_pe.oracle.simulation import Common, EpisodeRecord, Simulation, View, limits_of, new_seed
from sketch_pe.oracle.simulators import emulator_replaced
from sketch_pe.sources.normalisers import normalisers_held
from sketch_pe.sources.policies.base import Actor

WARM_UP_STEPS = 20
# The global generators, and the user's env, can serve only one call at a time.
ONE_AT_A_TIME = threading.RLock()


class Loan:
    """The user's env, in the oracle's hands.

    Attributes:
        room: The bytes that are left for snapshots and copies.
        needs_reset: Whether some of its state may lie where it cannot be put back.
    """

    def __init__(self, own: Simulation, pair: Pair | None) -> None:
        self.own, self.needs_reset, self._pair = own, False, pair
        shared, core = own.common.shared, own.layers[-1]
        n_bytes = size_of(parts_of(own.layers, either(shared, is_whole)))
        require_memory(n_bytes, "A copy of this env", "Use a smaller env.")
        self.room = memory_limit() - n_bytes

        def is_left_out(part: object) -> bool:
            return shared(part) and not isinstance(part, gym.Space)

        own.reset_sources = own.find_sources()
        # What belongs to a simulator or a connection must not be wound back without it.
        self._whole = Checkpoint(own.layers, is_left_out) if own.can_copy() else None
        around = (own.layers, own.sources.generators, own.sources.spaces)
        self._around = Checkpoint(around, either(is_left_out, lambda part: part is core))
        self._generator = getattr(core, SPACE_GENERATOR)
        self._restore: Callable[[], object] | None = None
        # An env that was never reset may have no state to take.
        with suppress(Exception):
            self._restore = pair and partial(pair.restore, core, own_copy(pair.snapshot(core)))

    def warm_up(self, rng: np.random.Generator) -> None:
        """Take a few steps, to bring out the env's tables and generators, and a policy's memory."""
        own = self.own
        episodes = (EpisodeRecord(new_seed(rng), None, isolated=False) for _ in itertools.count())
        moments = itertools.chain.from_iterable(own.record(own.reset(each)) for each in episodes)
        view = own.common.view or copy.deepcopy
        seen = [view(each.observation) for each in itertools.islice(moments, WARM_UP_STEPS)]
        own.actor = own.actor.tried_on(seen)
        own.common.shared.find_tables(own.layers)
        own.reset_sources = own.find_sources()

    def put_back(self) -> bool:
        """Return whether that took in the unwrapped env."""
        if self._whole and self.own.can_copy():
            self._whole.put_back()
            return True
        self._around.put_back()
        setattr(self.own.layers[-1], SPACE_GENERATOR, self._generator)
        return False

    def end(self) -> None:
        is_back = self.put_back() and not self.needs_reset
        if self._restore:
            self._restore()
        elif not is_back:
            # Whatever stops it from resetting has already been raised, or soon will be.
            with suppress(Exception):
                self.own.env.reset()


@contextmanager
def loan_of(
    env: Env, layers: list[Env], actor: Actor, view: View | None, pair: Pair | None, seed: int
) -> Iterator[Loan]:
    """`layers` are those of `env` that count. The global generators follow `seed` meanwhile."""
    with ExitStack() as stack:
        stack.enter_context(ONE_AT_A_TIME)
        bypassed: list[Env] = [w for w in wrappers_of(env) if not any(w is k for k in layers)]
        stack.enter_context(normalisers_held(env))
        stack.enter_context(recorders_bypassed(layers))
        stack.enter_context(emulator_replaced(layers[-1]))
        stack.enter_context(seeded(seed, env.action_space))
        shared = SharedParts(bypassed)
        streams = stack.enter_context(seeded(seed, generators=outside_generators(layers, shared)))
        common = Common(shared, view, streams, limits_of(layers))
        loan = Loan(Simulation(layers, actor, common), pair)
        stack.callback(loan.end)
        yield loan
