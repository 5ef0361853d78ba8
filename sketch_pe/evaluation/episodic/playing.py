"""Whole episodes of a policy. Episode i depends on the seed and on i, and not on those before."""

import math
import random
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium.wrappers import TimeLimit

from sketch_pe.core.arrays import Vector
from sketch_pe.core.experience import Experience
from sketch_pe.core.global_streams import GlobalStreams
from sketch_pe.core.seeds import derive_seed, env_seed
from sketch_pe.envs import time_limit
from sketch_pe.envs.base import Env
from sketch_pe.sources.normalisers import normalisers_held
from sketch_pe.sources.policies.adapting import as_actor
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.recorder import Recorder, as_reward

# An interval needs this many episodes, so they are finished whatever the budget.
LEAST_EPISODES = 2
# With no time limit, an episode this long is taken never to end.
PATIENCE = 100_000
# With no time limit and γ < 1, an episode is cut once its steps' weight has shrunk to this.
TAIL = 1e-4
CHUNK_STEPS = 1024


class Rules(NamedTuple):
    """What all policies' episodes share. `horizon` is a time limit beside the env's own."""

    gamma: float
    horizon: int | None
    seed: int

    def limited(self, env: Env) -> Env:
        horizon = self.horizon
        if horizon is None and self.gamma < 1 and time_limit(env) is None:
            horizon = math.ceil(math.log(TAIL, self.gamma or TAIL))
        return env if horizon is None else TimeLimit(env, horizon)


class Turn(NamedTuple):
    """Play episodes `first` to `stop`, within so many steps. Either bound may be infinite."""

    first: int
    stop: float
    steps: float


class Played(NamedTuple):
    """`problem` is set if an episode never ended."""

    returns: Vector
    steps: int
    seconds: float = 0.0
    problem: str | None = None


def play(
    env: Env,
    policy: Any,
    rules: Rules,
    turn: Turn,
    learn: Callable[[Experience], None] | None = None,
    advance: Callable[[float], None] = lambda steps: None,
) -> Played:
    """The returns of the episodes that end within the turn's steps.

    Leaving out the one that is cut does not bias their mean, since, given how many ended, they
    could have come in any order (Glynn and Heidelberger, 1990). Finishing it would: a long episode
    is the likelier to be the last.
    """
    began, actor, env = time.perf_counter(), as_actor(policy, env, None), rules.limited(env)
    recorder, limit = Recorder(env.observation_space) if learn else None, time_limit(env)
    patience = limit or PATIENCE
    returns: list[float] = []
    steps, longest, problem = 0, 0, None
    with normalisers_held(env), GlobalStreams(rules.seed):
        while (index := turn.first + len(returns)) < turn.stop:
            left = math.inf if index < LEAST_EPISODES else turn.steps - steps
            if left <= 0:
                break
            # One that has outlasted all the others must show that it ends, even if it cannot count.
            room = int(left) if left <= (limit or longest) else patience
            rewards, ended = _episode(env, actor, rules.seed, index, room, recorder)
            steps, longest = steps + len(rewards), max(longest, len(rewards))
            advance(len(rewards))
            if learn and recorder and recorder.steps >= CHUNK_STEPS:
                learn(recorder.drain())
            if not ended or len(rewards) > left:
                problem = None if ended or room < patience else endless(room)
                break
            returns.append(discounted_sum(rewards, rules.gamma))
    if learn and recorder and recorder.steps:
        learn(recorder.drain())
    return Played(np.array(returns), steps, time.perf_counter() - began, problem)


def discounted_sum(rewards: Any, gamma: float) -> float:
    return math.fsum(rewards if gamma == 1 else gamma ** np.arange(len(rewards)) * rewards)


def _episode(
    env: Env, policy: Actor, seed: int, index: int, room: int, recorder: Recorder | None
) -> tuple[list[float], bool]:
    """Its rewards, and whether it ended. Policies share their own noise as well as the env's."""
    noise = derive_seed(seed, "episode's actions", index)
    env.action_space.seed(noise)
    _seed_global_streams(noise)
    observation, _ = env.reset(seed=env_seed(seed, "episode", index))
    players = policy.seeded(noise).playing_in([env])
    rewards: list[Any] = []
    players.begin()
    if recorder:
        recorder.begin(observation)
    step, act, finite = env.step, players.act_one, math.isfinite
    for _ in range(room):
        observation, reward, terminated, truncated, _ = step(act(observation))
        plain = isinstance(reward, float) and finite(reward)
        rewards.append(reward if plain else as_reward(reward))
        if recorder:
            recorder.add(observation, reward, terminated, truncated)
        if terminated or truncated:
            return rewards, True
    return rewards, False


def _seed_global_streams(seed: int) -> None:
    """Entering `GlobalStreams` anew would cost several times as much as a short episode."""
    np.random.seed(seed % 2**32)  # noqa: NPY002
    random.seed(seed)
    if torch := sys.modules.get("torch"):
        for each in torch.default_generator, *torch.cuda.default_generators:
            each.manual_seed(seed)


def endless(steps: int) -> str:
    return (
        f"An episode had not ended after {steps:,} steps, and the env has no time limit, so this "
        "policy may have no finite return. Give the env one, however long, as "
        "gym.make(id, max_episode_steps=1000) does."
    )
