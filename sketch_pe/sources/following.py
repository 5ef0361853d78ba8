"""Following a policy in any kind of env: single, vector or SB3 VecEnv."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import concatenate, create_empty_array

from sketch_pe.core.experience import Experience, first_steps
from sketch_pe.core.seeds import derive_seed
from sketch_pe.core.spaces import ARRAY_SPACES, Space
from sketch_pe.envs import builtin
from sketch_pe.sources.collect import collect
from sketch_pe.sources.env_kinds import (
    autoreset_mode,
    is_vec_env,
    is_vector,
    normaliser_of,
    representative_env,
    single_action_space,
    single_space,
)
from sketch_pe.sources.policies.adapting import as_policy
from sketch_pe.sources.policies.base import Policy
from sketch_pe.sources.policies.behaviour import BehaviourPolicy
from sketch_pe.sources.vector import VectorRecorder

# Observations of at most this many numbers in all are held at a time.
CHUNK_ENTRIES = 2**22


def follow(env: Any, policy: Any, *, steps: int, seed: int | None) -> Iterator[Experience]:
    """Reset `env`, and yield exactly `steps` steps of `policy`, in bounded pieces."""
    if not is_vector(env):
        size = CHUNK_ENTRIES // max(1, int(np.prod(env.observation_space.shape or 1)))
        return collect(env, policy, steps=steps, seed=seed, chunk_steps=min(max(size, 16), 1024))
    actor = as_policy(policy, representative_env(env), seed)
    require_raw_observations(env, actor)
    return first_steps(_segments(env, actor, steps, seed), steps)


def require_raw_observations(env: Any, actor: Policy) -> None:
    if is_vector(env) and isinstance(actor, BehaviourPolicy):
        core = builtin(representative_env(env))
        if actor.watched or core is None or core.observation_space != single_space(env):
            raise ValueError(
                "In a vector env, the behaviour policy needs the built-in env's raw observations. "
                "Remove the wrappers that change them, or use a single env."
            )


def below_normaliser(env: Any, policy: Any) -> tuple[Any, Any]:
    """Step beneath a VecNormalize, so that its statistics stand still and rewards stay raw."""
    normaliser = normaliser_of(env)
    if normaliser is None:
        return env, policy
    if normaliser is not env:
        raise ValueError(
            "VecNormalize must be the outermost wrapper. Or pass the env beneath it, with "
            "policy=sketch_pe.sb3.policy(model, vec_normalize=...)."
        )
    if policy is None or isinstance(policy, Policy):
        return env.venv, policy
    if hasattr(policy, "predict"):
        from sketch_pe.sources.policies.sb3 import acting

        return env.venv, acting.policy(policy, vec_normalize=env)

    def normalised(observation: Any) -> Any:
        return policy(env.normalize_obs(observation))

    def probabilities(observations: Any) -> Any:
        if isinstance(observations, np.ndarray):
            return policy.probabilities(env.normalize_obs(observations))
        return policy.probabilities([env.normalize_obs(each) for each in observations])

    if hasattr(policy, "probabilities"):
        vars(normalised)["probabilities"] = probabilities
    return env.venv, normalised


def _segments(env: Any, policy: Policy, steps: int, seed: int | None) -> Iterator[Experience]:
    recorder = VectorRecorder(env, single_space(env))
    action_space = single_action_space(env)
    action_space.seed(derive_seed(seed, "action space"))
    resets_itself = is_vec_env(env) or autoreset_mode(env) is not AutoresetMode.DISABLED
    first_seed = derive_seed(seed, "env") % 2**31
    if is_vec_env(env):
        env.seed(first_seed)
    observations = env.reset() if is_vec_env(env) else env.reset(seed=first_seed)[0]
    recorder.begin(observations)
    while steps > 0:
        actions = policy.actions(recorder.each(observations))
        step = env.step(_stacked(action_space, actions, env.num_envs))
        recorder.add(step, np.array(actions) if isinstance(action_space, ARRAY_SPACES) else None)
        observations = step[0]
        if not resets_itself and (ended := np.logical_or(step[2], step[3])).any():
            observations, _ = env.reset(options={"reset_mask": ended})
            recorder.begin(observations, ended)
        if recorder.full or recorder.steps >= steps:
            steps -= recorder.steps
            yield from recorder.segments()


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
