"""Following a policy in any kind of env: single, vector or SB3 VecEnv."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorObservationWrapper
from gymnasium.vector.utils import concatenate, create_empty_array

from sketch_pe.core.experience import Experience, first_steps
from sketch_pe.core.seeds import derive_seed, env_seed, seed_space
from sketch_pe.core.spaces import ARRAY_SPACES, Space
from sketch_pe.envs import builtin
from sketch_pe.sources.collect import collect, within
from sketch_pe.sources.env_kinds import (
    autoreset_mode,
    is_vec_env,
    is_vector,
    layers,
    representative_env,
    single_action_space,
    single_space,
)
from sketch_pe.sources.normalisers import normalisers_held
from sketch_pe.sources.policies.adapting import as_actor
from sketch_pe.sources.policies.base import Actor, Players
from sketch_pe.sources.policies.behaviour import BehaviourPolicy
from sketch_pe.sources.signals import Signals
from sketch_pe.sources.vector import VectorRecorder

# Observations of at most this many numbers in all are held at a time.
CHUNK_ENTRIES = 2**22


def follow(
    env: Any, policy: Any, *, steps: int, seed: int | None, signals: Signals | None = None
) -> Iterator[Experience]:
    """Reset `env`, and yield exactly `steps` steps of `policy`, in bounded pieces."""
    if not is_vector(env):
        size = CHUNK_ENTRIES // max(1, int(np.prod(env.observation_space.shape or 1)))
        size = min(max(size, 16), 1024)
        return collect(env, policy, steps=steps, seed=seed, chunk_steps=size, signals=signals)
    actor = as_actor(policy, env, seed)
    require_raw_observations(env, actor)
    segments = _segments(env, actor, steps, seed, signals)
    return first_steps(
        chain.from_iterable(within(normalisers_held(env), actor.drawing(), segments)), steps
    )


def require_raw_observations(env: Any, actor: Actor) -> None:
    if is_vector(env) and isinstance(actor, BehaviourPolicy):
        core = builtin(representative_env(env))
        changed = any(isinstance(each, VectorObservationWrapper) for each in layers(env))
        if actor.watched or changed or not core or core.observation_space != single_space(env):
            raise ValueError(
                "In a vector env, the behaviour policy needs the built-in env's raw observations. "
                "Remove the wrappers that change them, or use a single env."
            )


def _segments(
    env: Any, policy: Actor, steps: int, seed: int | None, signals: Signals | None
) -> Iterator[list[Experience]]:
    recorder, players = VectorRecorder(env, single_space(env), signals), policy.playing_in(env)
    action_space = single_action_space(env)
    seed_space(action_space, derive_seed(seed, "action space"))
    mode = AutoresetMode.SAME_STEP if is_vec_env(env) else autoreset_mode(env)
    first_seed = int(env_seed(seed, "env"))
    if is_vec_env(env):
        env.seed(first_seed)
    observations = env.reset() if is_vec_env(env) else env.reset(seed=first_seed)[0]
    recorder.begin(observations)
    starting, ended = np.ones(env.num_envs, bool), np.zeros(env.num_envs, bool)
    # Asked once, since most policies keep nothing for an episode and most envs reset themselves.
    heeds_ends = type(players) is not Players or mode is AutoresetMode.DISABLED
    while steps > 0:
        for slot in starting.nonzero()[0].tolist() if heeds_ends else ():
            players.begin(slot)
        actions = players.act(recorder.each(observations))
        batch = _stacked(action_space, actions, env.num_envs)
        # The env may change its actions in place.
        kept = batch.copy() if isinstance(batch, np.ndarray) else batch
        step = env.step(batch)
        recorder.add(step, kept)
        observations = step[0]
        if heeds_ends:
            had_ended, ended = ended, np.logical_or(step[2], len(step) == 5 and step[3])
            starting = had_ended if mode is AutoresetMode.NEXT_STEP else ended
        if mode is AutoresetMode.DISABLED and ended.any():
            observations, _ = env.reset(options={"reset_mask": ended})
            recorder.begin(observations, ended)
        if recorder.full or recorder.holds(steps):
            steps -= recorder.steps
            yield recorder.segments()


def _stacked(space: Space, actions: Any, n: int) -> Any:
    if not isinstance(space, ARRAY_SPACES):
        empty: Any = create_empty_array(space, n)
        return concatenate(space, actions, empty)
    stacked, shape = np.array(actions), (n, *(space.shape or ()))
    if stacked.size != np.prod(shape):
        raise ValueError(
            f"The policy gave actions of shape {stacked.shape} for {n} observations, not {shape}. "
            "Even in a vector env, a policy takes one observation and returns one action."
        )
    return stacked.reshape(shape)
