"""Whether a copy of an env, or one that is made anew, can stand in for the env itself."""

import copy
from collections.abc import Callable, Collection, Mapping
from contextlib import closing

from gymnasium.utils.env_checker import data_equivalence

from sketch_pe.core.pickling import CannotCopy, copy_of
from sketch_pe.core.seeds import seeded
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.episodic.monitors import as_monitored
from sketch_pe.oracle.randomness import outside_generators
from sketch_pe.sources.episodes import begin_episode
from sketch_pe.sources.normalisers import normalisers_held
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.policies.holdings import is_constant
from sketch_pe.sources.rollout import rollout

# A stand-in must repeat this many steps of the env itself.
PROVING_STEPS = 200


def true_copies(env: Env, actors: Mapping[str, Actor], seed: int) -> dict[str, tuple[Env, Actor]]:
    """An env for each policy, all in the same state. Empty unless copies repeat the env itself."""
    try:
        copies = {name: _copy(env, actor) for name, actor in actors.items()}
        for actor in actors.values():
            its_own = _copy(env, actor)
            if not data_equivalence(_trace(env, actor, seed), _trace(*its_own, seed), True):
                return {}
    except CannotCopy:
        return {}
    return copies


def plays_alike_elsewhere(
    env: Env, make_env: Callable[[], Env], actors: Collection[Actor], seed: int
) -> bool:
    """Whether another process, which imports the user's code and makes its own env, plays as here.

    It would repeat the draws of a global generator, or of one that the env seeds as it is made. And
    an env that is made at random would be another problem there.
    """
    if outside_generators([env, *actors], is_constant):
        return False
    try:
        here, there = (copy_of(next(iter(actors)), _is_shared) for _ in range(2))
        with closing(make_env()) as made:
            return bool(data_equivalence(_trace(env, here, seed), _trace(made, there, seed), True))
    except ValueError:
        # If the policy is at fault, playing it here will say so, under its name.
        return False


def _copy(env: Env, actor: Actor) -> tuple[Env, Actor]:
    """They are copied together, so that a policy which holds the env acts on the copy."""
    copied: tuple[Env, Actor] = copy_of((env, actor), _is_shared)
    return copied


def _trace(env: Env, actor: Actor, seed: int) -> list[object]:
    env, left = as_monitored(actor.wrap(env)), PROVING_STEPS
    episodes: list[object] = []
    with normalisers_held(env), seeded(seed, env.action_space) as streams:
        while left:
            act, start = begin_episode(env, actor, streams, seed, len(episodes))
            first, run = copy.deepcopy(start), rollout(env, act, start, left)
            episodes.append([first, run.rewards, copy.deepcopy(run.observation)])
            left -= run.length
    return episodes


def _is_shared(part: object) -> bool:
    # A copy of what closes itself when it is collected would close the original's resource.
    return is_constant(part) or hasattr(type(part), "__del__")
