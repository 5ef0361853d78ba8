"""Recording a run as a Minari dataset, with the probability of each action."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from sketch_pe.core.arrays import Vector
from sketch_pe.core.checks import count, missing_extra
from sketch_pe.core.experience import Experience
from sketch_pe.core.progress import progress_bar
from sketch_pe.core.spaces import ARRAY_SPACES, leaves, n_dimensions
from sketch_pe.core.types import PolicyLike
from sketch_pe.envs.base import Env
from sketch_pe.sources import weighting
from sketch_pe.sources.collect import collect
from sketch_pe.sources.logs.minari_writing import EpisodePiece, Writer
from sketch_pe.sources.policies.adapting import as_actor
from sketch_pe.sources.policies.checking import Place

if TYPE_CHECKING:
    from minari import MinariDataset

Likelihood = Callable[[Experience, Place], Vector | None]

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

    After Ctrl-C, an env's error or a full disk, the dataset holds the steps so far that fit.
    Observations must be made of numbers, and actions be single arrays. Images are stored without
    loss. `MINARI_DATASETS_PATH`, if it is set, must be absolute.

    Args:
        env: One Gymnasium env. It is reset, and never closed.
        policy: A function from observation to action, or an SB3 model. By default a built-in
            env's behaviour policy. Its `probabilities` are logged, or an SB3 model's densities.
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
    size = min(longest, CHUNK_STEPS)
    run = collect(env, policy, steps=steps, seed=seed, chunk_steps=size, salvage=True)
    writer = Writer(dataset_id, env)
    try:
        with progress_bar("Recording", steps, progress) as advance:
            for episodes in _episodes(run, likelihood, longest):
                advance(writer.write(episodes))
    except (Exception, KeyboardInterrupt) as error:
        if writer.steps:
            error.add_note(f"The dataset {dataset_id!r} keeps the first {writer.steps:,} steps.")
        raise
    assert writer.dataset is not None
    return writer.dataset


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


def _likelihood(env: Env, policy: PolicyLike | None, seed: int | None) -> Likelihood:
    actor, space = as_actor(policy, env, seed), env.action_space

    def of_vectors(steps: Experience, place: Place) -> Vector | None:
        seen = weighting.as_given(steps.origins(), env.observation_space)
        logs = None if actor.has_memory else actor.log_prob(seen, steps.actions)
        if logs is None:
            return None
        return weighting.possible(np.exp(logs), place, density=isinstance(space, Box))

    if not isinstance(space, Discrete):
        return of_vectors
    if actor.gives_probabilities:
        weighting.require_weighable(space, actor)
        return lambda steps, place: weighting.possible(
            weighting.probability_of_taken(actor, steps, env, place), place
        )
    warnings.warn(
        "The policy has no probabilities(observations) method, so none are logged. Other policies "
        "can be scored from this dataset, but not checked by importance sampling.",
        RuntimeWarning,
        stacklevel=3,
    )
    return lambda steps, place: None


def _episodes(
    run: Iterable[Experience], likelihood: Likelihood, longest: int
) -> Iterator[list[EpisodePiece]]:
    """What each chunk of the run completes. An error comes after the steps that preceded it."""
    current: list[Experience] = []
    try:
        for chunk, place in weighting.placed(run):
            chunk.probability, finished = likelihood(chunk, place), []
            for start, stop in pairwise(sorted({0, *np.flatnonzero(chunk.first), chunk.steps})):
                is_long = sum(each.steps for each in current) >= longest
                if current and (chunk.first[start] or is_long):
                    finished.append(
                        EpisodePiece(Experience.concatenate(current), not chunk.first[start])
                    )
                    current = []
                current.append(chunk.between(start, stop))
            for start in range(0, len(finished), EPISODES_A_WRITE):
                yield finished[start : start + EPISODES_A_WRITE]
    except (Exception, KeyboardInterrupt):
        if current:
            yield [EpisodePiece(Experience.concatenate(current), False)]
        raise
    yield [EpisodePiece(Experience.concatenate(current), False)]
