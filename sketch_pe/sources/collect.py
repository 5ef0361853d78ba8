"""Running a policy in one env: step by step, or in compiled code."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from sketch_pe.core.checks import count, require_memory
from sketch_pe.core.experience import Experience
from sketch_pe.core.seeds import derive_seed
from sketch_pe.core.spaces import as_batch
from sketch_pe.envs import builtin, time_limit
from sketch_pe.envs.base import Env, as_members
from sketch_pe.envs.simulation import Model, walk_kernel
from sketch_pe.sources.policies.adapting import as_policy
from sketch_pe.sources.policies.base import Policy
from sketch_pe.sources.policies.behaviour import BehaviourPolicy, compiled_model
from sketch_pe.sources.recorder import Recorder


def collect(
    env: Env, policy: Any = None, *, steps: int, seed: int | None = None, chunk_steps: int = 4096
) -> Iterator[Experience]:
    """Reset `env` and follow `policy` for `steps` steps, yielding `chunk_steps` at a time.

    The trajectory depends on `seed` alone, and is the same whether or not it is compiled.
    """
    steps, chunk_steps = count("steps", steps), count("chunk_steps", chunk_steps)
    actor = as_policy(policy, env, seed)
    env.action_space.seed(derive_seed(seed, "action space"))
    observation, _ = env.reset(seed=derive_seed(seed, "env"))
    sizes = (min(chunk_steps, steps - done) for done in range(0, steps, chunk_steps))
    model = compiled_model(env, actor)
    if model is None:
        return _stepped(env, actor, observation, sizes)
    assert isinstance(actor, BehaviourPolicy)
    return _compiled(env, model, actor.rng, sizes)


def _stepped(
    env: Env, policy: Policy, observation: Any, sizes: Iterator[int]
) -> Iterator[Experience]:
    recorder = Recorder(env.observation_space)
    recorder.begin(observation)
    step, add, act = env.step, recorder.add, policy.__call__
    discrete = isinstance(env.action_space, Discrete)
    for size in sizes:
        for _ in range(size):
            action = act(observation)
            kept = action if discrete else copy.copy(action)
            observation, reward, terminated, truncated, _ = step(action)
            add(observation, reward, terminated, truncated, kept)
            if terminated or truncated:
                observation, _ = env.reset()
                recorder.begin(observation)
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
