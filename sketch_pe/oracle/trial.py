"""Proofs of what rollouts assume: that a copy is the user's env, and that restoring is exact."""

import copy
import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from sketch_pe.oracle.copies import Unfit
from sketch_pe.oracle.episodes import Driver, Step, Twin, new_seed, play, same, walk
from sketch_pe.oracle.restoring import Restorer
from sketch_pe.oracle.streams import reseed
from sketch_pe.oracle.workshop import Workshop

# A twin is restored at these steps of a run, and must then repeat so many more.
DEPTHS, STEPS = (2, 9, 30, 70), 12
# A reset counts as this many steps of a proof's budget.
RESET_COST = 2


class _Episode(NamedTuple):
    seed: int
    start: Any
    steps: list[Step]


def prove_restoring(
    restorer: Restorer,
    twins: list[Twin],
    actor: Driver,
    rng: np.random.Generator,
    *,
    depths: Iterable[int] = DEPTHS,
    steps: int = STEPS,
    room: float = np.inf,
) -> None:
    """Raise `Unfit` unless episodes of `twins[0]` go on in the same way once restored in the last.

    `room` is the most bytes that a snapshot may take.
    """
    original, restored = twins[0], twins[-1]
    restored.begin(new_seed(rng))
    for depth in depths:
        moment, act = next(itertools.islice(walk(original, actor, rng), depth, None))
        snapshot = restorer.snapshot(original, moment)
        if snapshot.size > room:
            raise Unfit(
                f"snapshots of {snapshot.size / 2**30:.2g} GiB each would pass the memory limit "
                "(lower n_states, or raise SKETCH_PE_MAX_GIB)"
            )
        original.lift_limits()
        record = play(original, act, moment.observation, steps, rng)
        # Twice, since a snapshot must outlast its use.
        for _ in range(2):
            try:
                restorer.restore(restored, snapshot)
                if restored is not original:
                    # Copies that share a simulator are found out here.
                    original.begin(new_seed(rng))
                    snapshot.in_place.put_back()
                restored.lift_limits()
                if restored.repeats(record):
                    continue
            except Exception as error:
                if restorer.method == "snapshot":
                    raise
                raise Unfit(f"after a {restorer.method} it raised {error!r}") from error
            raise Unfit("once restored, it did not go on as it had before")


def prove_faithful(
    shop: Workshop, twin: Twin, actor: Driver, budget: int, rng: np.random.Generator
) -> None:
    """Raise `Unfit` unless the user's env, and the policy in it, do just what they do in `twin`.

    `twin` must be a new copy. The user's env is given only actions that it has survived.
    """
    seed, episodes = new_seed(rng), []
    shop.outside.put_back()
    while budget > 0:
        moment = twin.begin(new_seed(rng))
        start, act = copy.deepcopy(moment.observation), repeatable(shop, actor, twin, seed)
        episodes.append(_Episode(moment.seed, start, play(twin, act, start, budget, rng)))
        budget -= len(episodes[-1].steps) + RESET_COST
    shop.check()
    taken = [step.action for episode in episodes for step in episode.steps]
    chosen = _choices_in_users_env(shop, actor, episodes, seed)
    # A policy that draws where no seed reaches does not even repeat itself, which proves nothing.
    if not same(chosen, taken) and same(chosen, _choices_in_users_env(shop, actor, episodes, seed)):
        raise Unfit("the policy does not act in a copy as it does in the env itself")


def _choices_in_users_env(
    shop: Workshop, actor: Driver, episodes: list[_Episode], seed: int
) -> list[Any]:
    """What the policy would have done at each step of these episodes."""
    chosen = []
    shop.outside.put_back()
    with shop.borrowed(briefly=True) as (own,):
        for episode in episodes:
            observation = own.begin(episode.seed).observation
            act, faithful = repeatable(shop, actor, own, seed), same(observation, episode.start)
            for step in episode.steps if faithful else ():
                chosen.append(copy.deepcopy(act(observation)))
                outcome = own.seeded_step(step.action, step.seed).outcome
                if not (faithful := outcome.matches(step.outcome)):
                    break
                observation = outcome.observation
            if not faithful:
                raise Unfit("with the same seeds and actions, a copy and the env itself differ")
    return chosen


def repeatable(shop: Workshop, actor: Driver, twin: Twin, seed: int) -> Any:
    """The policy, with the same draws in any twin."""
    act, seeds = actor.seeded(seed).playing(twin.env), itertools.count(seed)

    def choose(observation: Any) -> Any:
        own_seed = next(seeds)
        reseed(shop.policy_generators, own_seed)
        shop.space.seed(own_seed)
        return act(copy.deepcopy(observation))

    return choose
