"""Writing a run into a Minari dataset, with the probability of each action."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector.utils import concatenate, create_empty_array

from sketch_pe.core.checks import count, missing_extra
from sketch_pe.core.experience import Experience, picked
from sketch_pe.core.progress import progress_bar
from sketch_pe.core.spaces import ARRAY_SPACES, Space, leaves, n_dimensions
from sketch_pe.core.types import PolicyLike
from sketch_pe.envs.base import Env
from sketch_pe.sources import weighting
from sketch_pe.sources.collect import collect
from sketch_pe.sources.logs.description import PROBABILITY, VERSION, VERSION_KEY
from sketch_pe.sources.logs.interrupts import interrupt_held
from sketch_pe.sources.policies.adapting import as_policy

if TYPE_CHECKING:
    from minari import MinariDataset

# Minari reads and writes whole episodes, so one that holds more numbers than this is cut.
EPISODE_ENTRIES = 2**20
FEWEST_STEPS, CHUNK_STEPS = 128, 1024
# Ctrl-C waits for a write, which takes about 2 ms an episode.
EPISODES_A_WRITE = 64


def record(
    env: Env,
    policy: PolicyLike | None = None,
    *,
    dataset_id: str,
    steps: int = 10_000,
    seed: int | None = None,
    progress: bool = False,
) -> "MinariDataset":
    """Follow `policy` in `env` for `steps` steps, and keep the run as a local Minari dataset.

    If the run is interrupted, the episodes already written stay readable.

    Args:
        env: One Gymnasium env. It is reset, and never closed.
        policy: A function from observation to action, or an SB3 model. By default a built-in
            env's behaviour policy. Its `probabilities` are logged, if the actions are Discrete.
        dataset_id: A Minari id that is not yet in use, such as "lake/random-v0".
        steps: How many steps to record.
        seed: Gives the trajectory that `evaluate` follows with the same seed.
        progress: Show a progress bar on stderr.

    Returns:
        The dataset, which `evaluate` takes in place of an env.

    Example:
        >>> spe.record(gym.make("sketch_pe/ChainWalk-v0"), dataset_id="c-v0", steps=9).total_steps
        9
    """
    steps = count("steps", steps)
    _check_id(dataset_id)
    _check_env(env)
    longest = max(EPISODE_ENTRIES // max(n_dimensions(env.observation_space), 1), FEWEST_STEPS)
    likelihood = _likelihood(env, policy, seed)
    run = collect(env, policy, steps=steps, seed=seed, chunk_steps=min(longest, CHUNK_STEPS))
    dataset = None
    with progress_bar("Recording", steps, progress) as advance:
        for episodes in _episodes(run, likelihood, longest):
            buffers = [_buffer(env, pieces) for pieces in episodes]
            with interrupt_held():
                if dataset is None:
                    dataset = _create(dataset_id, env)
                dataset.update_dataset_from_buffer(buffers)
            advance(sum(map(len, buffers)))
    assert dataset is not None
    return dataset


def _check_id(dataset_id: str) -> None:
    """Minari makes its own checks only once it has the data, and after making folders."""
    try:
        import h5py  # noqa: F401
        from minari.dataset.minari_dataset import parse_dataset_id
        from minari.storage import get_dataset_path
    except ImportError as error:
        raise missing_extra("minari") from error
    try:
        parse_dataset_id(dataset_id)
    except (TypeError, ValueError):
        raise ValueError(
            f"dataset_id must look like 'name-v0' or 'group/name-v0', but is {dataset_id!r}."
        ) from None
    path = get_dataset_path(dataset_id)
    if not path.is_absolute():
        raise ValueError(
            f"Minari cannot write to the relative path {str(path)!r}. "
            "Set MINARI_DATASETS_PATH to an absolute one."
        )
    if path.exists():
        raise ValueError(
            f"The dataset {dataset_id!r} already exists. "
            "Choose another version, or remove it with minari.delete_dataset."
        )


def _check_env(env: Env) -> None:
    if not isinstance(env, gym.Env):
        raise ValueError(f"record takes one Gymnasium env, not {env!r}. Use gymnasium.make(id).")
    try:
        leaves(env.observation_space)
    except ValueError:
        raise ValueError(
            f"record takes observations that are numbers, not {env.observation_space}. "
            "Use Minari's DataCollector."
        ) from None
    if not isinstance(env.action_space, ARRAY_SPACES):
        raise ValueError(
            f"record takes actions that are arrays, not {env.action_space}. "
            "Use Minari's DataCollector."
        )


def _likelihood(env: Env, policy: Any, seed: int | None) -> weighting.ActionProbabilities | None:
    if not isinstance(env.action_space, Discrete):
        return None
    if weighting.gives_probabilities(as_policy(policy, env, seed)):
        return weighting.ActionProbabilities("behaviour", policy, env, seed)
    warnings.warn(
        "The policy has no probabilities(observations) method, so none are logged, and no other "
        "policy can be scored from this dataset alone.",
        RuntimeWarning,
        stacklevel=3,
    )
    return None


def _episodes(
    run: Iterable[Experience], likelihood: weighting.ActionProbabilities | None, longest: int
) -> Iterator[list[list[Experience]]]:
    """The episodes that each chunk of the run completes, each as its pieces."""
    current: list[Experience] = []
    for chunk, place in weighting.placed(run):
        if likelihood is not None:
            chunk.probability = weighting.possible(likelihood.of(chunk, place), place)
        finished = []
        for start, stop in pairwise(sorted({0, *np.flatnonzero(chunk.first), chunk.steps})):
            if current and (chunk.first[start] or sum(each.steps for each in current) >= longest):
                finished.append(current)
                current = []
            current.append(chunk.between(start, stop))
        for start in range(0, len(finished), EPISODES_A_WRITE):
            yield finished[start : start + EPISODES_A_WRITE]
    yield [current]


def _buffer(env: Env, pieces: list[Experience]) -> Any:
    from minari.data_collector import EpisodeBuffer

    steps, space = Experience.concatenate(pieces), env.action_space
    seen = picked(steps.observations, np.append(steps.source, steps.source[-1] + 1))
    columns: dict[str, Any] = {
        "observations": _stacked(env.observation_space, seen),
        "actions": np.asarray(steps.actions, space.dtype).reshape(-1, *(space.shape or ())),
        "truncations": np.append(np.zeros(steps.steps - 1, bool), not steps.terminated[-1]),
        "infos": {} if steps.probability is None else {PROBABILITY: np.r_[1, steps.probability]},
    }
    return EpisodeBuffer(rewards=steps.reward, terminations=steps.terminated, **columns)


def _stacked(space: Space, batch: Any) -> Any:
    if isinstance(space, ARRAY_SPACES):
        return batch.astype(space.dtype)
    empty: Any = create_empty_array(space, len(batch))
    return concatenate(space, batch, empty)


def _create(dataset_id: str, env: Env) -> "MinariDataset":
    import minari

    described = None
    # A wrapper that holds a function cannot be described in JSON.
    with suppress(TypeError, ValueError):
        described = env if env.spec is not None and env.spec.to_json() else None
    with warnings.catch_warnings():
        # Minari asks for an author, a link and the like, which matter only for publishing.
        warnings.filterwarnings("ignore", category=UserWarning, module="minari")
        dataset: MinariDataset = minari.create_dataset_from_buffers(
            dataset_id,
            [],
            env=described,
            observation_space=env.observation_space,
            action_space=env.action_space,
            jpeg_encoding=False,
        )
    dataset.storage.update_metadata({VERSION_KEY: VERSION})
    return dataset
