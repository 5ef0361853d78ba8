"""Following a policy for a number of steps in any kind of env, in compiled code where it can be."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from itertools import chain, islice
from typing import TypeVar

import gymnasium as gym
import numpy as np

from sketch_pe.core.checks import count, require_memory
from sketch_pe.core.experience import Experience, first_steps
from sketch_pe.core.seeds import env_seed, seeded
from sketch_pe.core.spaces import as_batch
from sketch_pe.core.types import EnvLike, PolicyLike
from sketch_pe.envs import builtin, time_limit
from sketch_pe.envs.base import Env, as_members
from sketch_pe.envs.simulation import Model, walk
from sketch_pe.sources.env_kinds import (
    AnyVectorEnv,
    single_action_space,
    single_space,
)
from sketch_pe.sources.normalisers import normalisers_held
from sketch_pe.sources.policies.adapting import as_actor
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.policies.behaviour import BehaviourPolicy, compiled_model
from sketch_pe.sources.recorder import Recorder
from sketch_pe.sources.rollout import rollout, vector_rollout
from sketch_pe.sources.signals import Signals
from sketch_pe.sources.vector import VectorRecorder
from sketch_pe.sources.weighting import as_given

Piece = TypeVar("Piece")
Contexts = Sequence[AbstractContextManager[object]]


def collect(
    env: EnvLike,
    policy: PolicyLike | None = None,
    *,
    steps: int,
    seed: int | None = None,
    chunk_steps: int = 4096,
    salvage: bool = False,
    signals: Signals | None = None,
) -> Iterator[Experience]:
    """Reset any kind of `env`, and yield exactly `steps` steps of `policy`.

    The trajectory depends on `seed` alone, and is the same whether or not it is compiled. Without
    `signals`, each reward must be one number. A single env gives `chunk_steps` at a time, and with
    `salvage` the steps that came before an error are yielded, and the error is raised after them.
    """
    steps, chunk_steps = count("steps", steps), count("chunk_steps", chunk_steps)
    actor = as_actor(policy, env, seed)
    contexts = contexts_of(env, actor, seed)
    if not isinstance(env, gym.Env):
        segments = within(contexts, _segments(env, actor, steps, seed, signals))
        return first_steps(chain.from_iterable(segments), steps)
    playing = actor.playing_in([env])
    with entered(contexts):
        observation, _ = env.reset(seed=env_seed(seed, "env"))
    sizes = (min(chunk_steps, steps - done) for done in range(0, steps, chunk_steps))
    model = compiled_model(env, actor)
    if model is None:
        recorder = Recorder(env.observation_space, signals=signals)
        steps_taken = within(contexts, _stepped(env, playing, recorder, observation, sizes))
        return _salvaged(steps_taken, recorder) if salvage else steps_taken
    assert isinstance(actor, BehaviourPolicy)
    pieces = _compiled(env, model, actor.rng, sizes)
    shown = partial(as_given, space=env.observation_space)
    return (signals.over(each, shown) for each in pieces) if signals else pieces


def contexts_of(env: EnvLike, actor: Actor, seed: int | None) -> Contexts:
    """Those in which one run of a seeded `actor` is repeatable, and leaves no trace."""
    return normalisers_held(env), seeded(seed, single_action_space(env)), actor.drawing()


def entered(contexts: Contexts) -> ExitStack:
    with ExitStack() as stack:
        for context in contexts:
            stack.enter_context(context)
        return stack.pop_all()


def within(contexts: Contexts, pieces: Iterator[Piece]) -> Iterator[Piece]:
    """Take each piece inside the contexts, so that none is left open if no more is read."""
    while True:
        with entered(contexts):
            piece = next(pieces, None)
        if piece is None:
            return
        yield piece


def _salvaged(pieces: Iterator[Experience], recorder: Recorder) -> Iterator[Experience]:
    try:
        yield from pieces
    except (Exception, KeyboardInterrupt):
        yield from recorder.segments()
        raise


def _stepped(
    env: Env, playing: Actor, recorder: Recorder, observation: object, sizes: Iterator[int]
) -> Iterator[Experience]:
    recorder.begin(observation)
    playing.begin()
    act, add = playing.act_one, recorder.add
    for left in sizes:
        while left:
            run = rollout(env, act, observation, left, watch=add, check=None)
            observation, left = run.observation, left - run.length
            if run.terminated or run.truncated:
                observation, _ = env.reset()
                recorder.begin(observation)
                playing.begin()
        yield recorder.drain()


def _segments(
    env: AnyVectorEnv, actor: Actor, steps: int, seed: int | None, signals: Signals | None
) -> Iterator[list[Experience]]:
    recorder = VectorRecorder(env, single_space(env), signals)
    rounds = vector_rollout(env, actor.playing_in(env), recorder, int(env_seed(seed, "env")))
    while steps > 0:
        # Counting is put off until there could be enough, since some steps only reset an env.
        while not recorder.full and (missing := steps - recorder.steps) > 0:
            for _ in islice(rounds, -(-missing // env.num_envs)):
                if recorder.full:
                    break
        segments = recorder.segments()
        steps -= sum(each.steps for each in segments)
        yield segments


def _compiled(
    env: Env, model: Model, policy_rng: np.random.Generator, sizes: Iterator[int]
) -> Iterator[Experience]:
    core, limit, age, episode = builtin(env), time_limit(env) or 0, 0, -1
    assert core is not None
    loop = model.running(walk, start=core.start)
    (action_size,) = core.action_space.shape or (1,)
    for size in sizes:
        n_bytes = 8 * size * (3 * len(core.state) + action_size + 3)
        require_memory(n_bytes, f"{size:,} steps at once", "Ask for fewer.")
        states, actions = np.empty((2 * size, len(core.state))), np.empty((size, action_size))
        reward, terminated, first = np.empty(size), np.empty(size, bool), np.empty(size, bool)
        position = (core.np_random, policy_rng, core.state, age, limit)
        filled, last_age = loop(*position, states, actions, reward, terminated, first)
        # Each new episode puts one more observation in the list.
        steps, begun = np.arange(size), np.cumsum(first)
        source = steps + begun - first[0]
        ages = steps - np.append(-age, steps[first])[begun]
        space = core.observation_space
        observations = as_batch(space, as_members(space, states[:filled]))
        taken = as_members(core.action_space, actions)
        flags = (terminated, ages == limit - 1, first)
        yield Experience(observations, source, reward, *flags, episode + begun, ages, taken)
        age, episode = last_age, episode + begun[-1]
