"""A policy's turn of whole episodes, within a budget, and their returns."""

import copy
import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from sketch_pe.core.arrays import Vector
from sketch_pe.core.experience import Experience
from sketch_pe.core.problems import Problem
from sketch_pe.core.seeds import seeded
from sketch_pe.envs import time_limit
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.episodic.monitors import Monitored, as_monitored, vector_as_monitored
from sketch_pe.evaluation.request import Request
from sketch_pe.sources.collect import entered
from sketch_pe.sources.env_kinds import AnyVectorEnv, representative_env
from sketch_pe.sources.episodes import LEAST_EPISODES, VectorEpisodes, begin_episode
from sketch_pe.sources.normalisers import normalisers_held
from sketch_pe.sources.policies.adapting import as_actor
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.recorder import Recorder
from sketch_pe.sources.rollout import Observation, rollout

# With no time limit, an episode this long is taken never to end.
PATIENCE = 100_000

Learn = Callable[[Experience], None]
Advance = Callable[[float], None]


class Turn(NamedTuple):
    """Play episodes `first` to `stop`, within so many steps. Either bound may be infinite."""

    first: int
    stop: float
    steps: float


class Played(NamedTuple):
    """The episodes that count, and what they and any other took.

    Attributes:
        problem: Set if an episode never ended.
        lengths, infos: In a single env, each one's steps and the numbers in its last info.
    """

    returns: Vector
    steps: int
    seconds: float = 0.0
    problem: Problem | None = None
    lengths: Sequence[int] = ()
    infos: Sequence[Mapping[str, float]] = ()


class Player:
    """Plays one turn in a single env, an episode at a time. It counts those that end within it.

    Leaving out the one that is cut does not bias their mean, since, given how many ended, they
    could have come in any order (Glynn and Heidelberger, 1990). Finishing it would: a long episode
    is the likelier to be the last.

    Attributes:
        starts: The first observations of the first few episodes.
    """

    def __init__(
        self,
        env: Env,
        actor: Actor,
        request: Request,
        turn: Turn,
        learn: Learn | None = None,
        advance: Advance = lambda steps: None,
    ) -> None:
        self._actor = as_actor(actor, env, None)
        self._monitored = as_monitored(self._actor.wrap(env))
        self._env = request.limited(self._monitored)
        self._request, self._turn, self._learn, self._advance = request, turn, learn, advance
        self._streams, self._limit = seeded(request.seed, env.action_space), time_limit(self._env)
        self._recorder = Recorder(env.observation_space, keeps_actions=False) if learn else None
        self.starts: list[Observation] = []
        self._returns: list[float] = []
        self._lengths: list[int] = []
        self._infos: list[Mapping[str, float]] = []
        self._steps, self._longest, self._seconds = 0, 0, 0.0
        self._problem: Problem | None = None

    def ready(self) -> ExitStack:
        """The context in which to play."""
        return entered([normalisers_held(self._env), self._streams])

    def play_next(self) -> bool:
        """Play an episode if one is due, and say whether the turn may go on."""
        turn, recorder, began = self._turn, self._recorder, time.perf_counter()
        index, patience = turn.first + len(self._returns), self._limit or PATIENCE
        left = math.inf if index < LEAST_EPISODES else turn.steps - self._steps
        if index >= turn.stop or left <= 0:
            return False
        # One that has outlasted all the others must show that it ends, even if it cannot count.
        room = int(left) if left <= (self._limit or self._longest) else patience
        act, start = begin_episode(self._env, self._actor, self._streams, self._request.seed, index)
        if index < LEAST_EPISODES:
            self.starts.append(copy.deepcopy(start))
        if recorder:
            recorder.begin(start)
        run = rollout(self._env, act, start, room, watch=self._watch if recorder else None)
        self._steps, self._longest = self._steps + run.length, max(self._longest, run.length)
        self._advance(run.length)
        if counts := run.ended and run.length <= left:
            self._returns.append(run.discounted(self._request.gamma))
            counted = self._monitored if isinstance(self._monitored, Monitored) else run
            self._lengths.append(counted.length)
            self._infos.append(_numbers_in(run.info or {}))
        elif not run.ended and room == patience:
            self._problem = endless(room)
        self._seconds += time.perf_counter() - began
        return counts

    def _watch(self, *step: Any) -> None:
        if self._recorder and self._recorder.add(*step):
            self._hand_over()

    def _hand_over(self) -> None:
        if self._recorder and self._learn and self._recorder.steps:
            self._learn(self._recorder.drain())

    def played(self) -> Played:
        self._hand_over()
        cost, episodes = (self._steps, self._seconds), (self._lengths, self._infos)
        return Played(np.array(self._returns), *cost, self._problem, *episodes)


def _numbers_in(info: Mapping[str, object]) -> dict[str, float]:
    numbers = {}
    for key, entry in info.items():
        if isinstance(entry, np.ndarray | np.generic) and entry.size == 1:
            entry = entry.item()
        if isinstance(entry, int | float) and abs(entry) <= sys.float_info.max:
            numbers[str(key)] = float(entry)
    return numbers


def play(
    env: Env,
    actor: Actor,
    request: Request,
    turn: Turn,
    learn: Learn | None = None,
    advance: Advance = lambda steps: None,
) -> Played:
    player = Player(env, actor, request, turn, learn, advance)
    with player.ready():
        while player.play_next():
            pass
    return player.played()


def play_in_vector_env(
    env: AnyVectorEnv, actor: Actor, request: Request, steps: int, learn: Learn, advance: Advance
) -> Played:
    # An env in which no limit can be seen is cut where a single one would be.
    cut = None if time_limit(representative_env(env)) else time_limit(request.limited(gym.Env()))
    env = vector_as_monitored(env)
    episodes = VectorEpisodes(env, actor, steps, cut or max(PATIENCE, steps), request.seed)
    for experience in episodes:
        learn(experience)
        advance(experience.steps)
        if not cut and (longest := int(experience.age.max()) + 1) >= max(PATIENCE, steps):
            return Played(np.empty(0), episodes.steps, problem=endless(longest))
    returns = [each.discounted(request.gamma) for each in episodes.finished]
    return Played(np.array(returns), episodes.steps)


def endless(steps: int) -> Problem:
    return Problem(
        "endless",
        f"An episode had not ended after {steps:,} steps, and the env has no time limit, so this "
        "policy may have no finite return. Give the env one, however long, as "
        "gym.make(id, max_episode_steps=1000) does.",
    )
