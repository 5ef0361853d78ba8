"""Running a policy in one env: step by step, or in compiled code."""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from sketch_pe.core.checks import count, require_memory
from sketch_pe.core.experience import Experience
from sketch_pe.core.seeds import derive_seed, env_seed, seed_space
from sketch_pe.core.spaces import as_batch
from sketch_pe.envs import builtin, time_limit
from sketch_pe.envs.base import Env, as_members
from sketch_pe.envs.simulation import Model, walk_kernel
from sketch_pe.sources.normalisers import normalisers_held
from sketch_pe.sources.policies.adapting import as_actor
from sketch_pe.sources.policies.base import Players
from sketch_pe.sources.policies.behaviour import BehaviourPolicy, compiled_model
from sketch_pe.sources.recorder import Recorder
from sketch_pe.sources.signals import Signals


def collect(
    env: Env,
    policy: Any = None,
    *,
    steps: int,
    seed: int | None = None,
    chunk_steps: int = 4096,
    salvage: bool = False,
    signals: Signals | None = None,
) -> Iterator[Experience]:
    """Reset `env` and follow `policy` for `steps` steps, yielding `chunk_steps` at a time.

    The trajectory depends on `seed` alone, and is the same whether or not it is compiled. With
    `salvage`, the steps that came before an error are yielded, and the error is raised after them.
    Without `signals`, each reward must be one number.
    """
    steps, chunk_steps = count("steps", steps), count("chunk_steps", chunk_steps)
    actor = as_actor(policy, env, seed)
    seed_space(env.action_space, derive_seed(seed, "action space"))
    players, contexts = actor.playing_in([env]), (normalisers_held(env), actor.drawing())
    with contexts[0], contexts[1]:
        observation, _ = env.reset(seed=env_seed(seed, "env"))
    sizes = (min(chunk_steps, steps - done) for done in range(0, steps, chunk_steps))
    model = compiled_model(env, actor)
    if model is None:
        recorder = Recorder(env.observation_space, signals=signals)
        steps_taken = within(*contexts, _stepped(env, players, recorder, observation, sizes))
        return _salvaged(steps_taken, recorder) if salvage else steps_taken
    assert isinstance(actor, BehaviourPolicy)
    pieces = _compiled(env, model, actor.rng, sizes)
    return (signals.over(each, env.observation_space) for each in pieces) if signals else pieces


def within(
    outer: AbstractContextManager[None], inner: AbstractContextManager[None], steps: Iterator[Any]
) -> Iterator[Any]:
    """Take each piece inside both contexts, so that neither is left open if no more is read."""
    while True:
        with outer, inner:
            piece = next(steps, None)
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
    env: Env, players: Players, recorder: Recorder, observation: Any, sizes: Iterator[int]
) -> Iterator[Experience]:
    recorder.begin(observation)
    players.begin()
    step, add, act = env.step, recorder.add, players.act_one
    discrete = isinstance(env.action_space, Discrete)
    for size in sizes:
        for _ in range(size):
            action = act(observation)
            kept = action if discrete else copy.copy(action)
            observation, reward, terminated, truncated, info = step(action)
            add(observation, reward, terminated, truncated, kept, info)
            if terminated or truncated:
                observation, _ = env.reset()
                recorder.begin(observation)
                players.begin()
        yield recorder.drain()


def _compiled(
    env: Env, model: Model, policy_rng: np.random.Generator, sizes: Iterator[int]
) -> Iterator[Experience]:
    core, limit, age, episode = builtin(env), time_limit(env) or 0, 0, -1
    assert core is not None
    (action_size,) = core.action_space.shape or (1,)
    for size in sizes:
        n_bytes = 8 * size * (3 * len(core.state) + action_size + 3)
        require_memory(n_bytes, f"{size:,} steps at once", "Ask for fewer.")
        states, actions = np.empty((2 * size, len(core.state))), np.empty((size, action_size))
        reward, terminated, first = np.empty(size), np.empty(size, bool), np.empty(size, bool)
        position = (core.start, core.np_random, policy_rng, core.state, age, limit)
        filled, last_age = walk_kernel()(
            *model, *position, states, actions, reward, terminated, first
        )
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
