"""Whole episodes: each from a seed of its own in a single env, or as they come in a vector env."""

import copy
from collections.abc import Callable, Iterator
from itertools import count, pairwise
from typing import Any

import numpy as np

from sketch_pe.core.arrays import Mask
from sketch_pe.core.experience import Experience, step_columns
from sketch_pe.core.seeds import derive_seed, env_seed, seeded
from sketch_pe.envs.base import Env
from sketch_pe.sources.collect import contexts_of, entered
from sketch_pe.sources.env_kinds import AnyVectorEnv, single_space
from sketch_pe.sources.policies.adapting import as_actor
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.rollout import Action, Observation, Rollout, vector_rollout
from sketch_pe.sources.vector import Infos, VectorRecorder, last_info

# An interval needs this many episodes, so they are finished whatever the budget.
LEAST_EPISODES = 2
# A vector env whose budget is used is stepped this many times between looks at what has ended.
ROUNDS_A_LOOK = 16


def begin_episode(
    env: Env, actor: Actor, streams: seeded, seed: int, index: int
) -> tuple[Callable[[Observation], Action], Observation]:
    """What `rollout` needs for an episode that depends on `seed` and `index`, and not on others.

    Call it inside `streams`. Policies then share their own noise as well as the env's.
    """
    noise = derive_seed(seed, "episode's actions", index)
    streams.reseed(noise)
    observation, _ = env.reset(seed=env_seed(seed, "episode", index))
    playing = actor.seeded(noise).playing_in([env])
    playing.begin()
    return playing.act_one, observation


class VectorEpisodes:
    """Every episode of a vector env that begins within `steps`, played to its end or `horizon`.

    Stopping at once would cut an episode in each sub-environment, and most of them long ones.

    Attributes:
        finished: The episodes that count. One that was cut at the horizon has not `ended`.
        steps: All that were taken.
    """

    def __init__(
        self, env: AnyVectorEnv, actor: Actor, steps: int, horizon: int, seed: int
    ) -> None:
        self._env, self._actor, self._seed = env, as_actor(actor, env, seed), seed
        self._budget, self._horizon = steps, horizon
        self._contexts = contexts_of(env, self._actor, seed)
        self.finished: list[Rollout] = []
        self.steps = 0
        # By episode, the rewards of those that count and are under way.
        self._open: dict[int, list[float]] = {}

    def __iter__(self) -> Iterator[Experience]:
        """Play, and yield the steps that lie within the horizon."""
        env, playing = self._env, self._actor.playing_in(self._env)
        recorder, first_tick = VectorRecorder(env, single_space(env)), 0
        for restart in count():
            seed = env_seed(self._seed, "env", *[restart] if restart else [])
            rounds, is_stuck = vector_rollout(env, playing, recorder, int(seed)), False
            # Not every vector env can reset one of its own, so all wait until each is past the cut.
            while not is_stuck:
                n_rounds = max(-((self.steps - self._budget) // env.num_envs), ROUNDS_A_LOOK)
                infos: list[Infos] = []
                with entered(self._contexts):
                    while len(infos) < min(n_rounds, self._horizon) and not recorder.full:
                        infos.append(next(rounds)[-1])
                for steps in recorder.segments():
                    self._note(steps, infos, first_tick)
                    is_stuck = not (self._open or (steps.terminated | steps.truncated).any())
                    if (within := steps.age < self._horizon).any():
                        yield self._cut(steps, within)
                first_tick += len(infos)
                if not (self._open or self._wants_more(self.steps)):
                    return

    def _wants_more(self, steps: int) -> bool:
        return steps < self._budget or len(self.finished) + len(self._open) < LEAST_EPISODES

    def _note(self, steps: Experience, infos: list[Infos], first_tick: int) -> None:
        assert steps.tick is not None and steps.stream is not None  # noqa: PT018
        starts = np.flatnonzero(np.diff(steps.episode, prepend=-1))
        before = self.steps + np.sort(steps.tick).searchsorted(steps.tick[starts])
        pieces = zip(before.tolist(), pairwise([*starts.tolist(), steps.steps]), strict=True)
        for taken, (start, stop) in sorted(pieces):
            episode, age = steps.episode.item(start), steps.age.item(start)
            if age == 0 and self._wants_more(taken):
                self._open[episode] = []
            if (rewards := self._open.get(episode)) is None:
                continue
            last = min(stop, start + self._horizon - age) - 1
            rewards += steps.reward[start : last + 1].tolist()
            flags = steps.terminated.item(last), steps.truncated.item(last)
            if any(flags) or len(rewards) == self._horizon:
                info = last_info(infos[steps.tick[last] - first_tick], steps.stream.item(last))
                reached = copy.deepcopy(steps.observations[steps.source[last] + 1])
                self.finished.append(Rollout(reached, rewards, len(rewards), *flags, info))
                del self._open[episode]
        self.steps += steps.steps

    def _cut(self, steps: Experience, within: Mask) -> Experience:
        steps.truncated |= steps.age == self._horizon - 1
        columns: list[Any] = [
            None if each is None else each[within] for each in step_columns(steps)
        ]
        return Experience(steps.observations, steps.source[within], *columns)
