"""Writing a run into a Minari dataset, with the probability of each action."""

import warnings
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector.utils import concatenate, create_empty_array

from sketch_pe.core.checks import count, missing_extra
from sketch_pe.core.experience import Experience
from sketch_pe.core.progress import progress_bar
from sketch_pe.core.spaces import ARRAY_SPACES, Space, leaves, n_dimensions
from sketch_pe.envs.base import Env
from sketch_pe.sources.collect import collect
from sketch_pe.sources.logs.description import PROBABILITY, mark_version
from sketch_pe.sources.logs.interrupts import interrupt_held
from sketch_pe.sources.policies.adapting import as_policy
from sketch_pe.sources.weighting import (
    ActionProbabilities,
    gives_probabilities,
    placed,
    require_possible,
)

if TYPE_CHECKING:
    from minari import MinariDataset

# Minari reads and writes whole episodes, so one that holds more numbers than this is cut.
EPISODE_ENTRIES = 2**20
FEWEST_STEPS, CHUNK_STEPS = 128, 1024
# Ctrl-C waits for a write, which takes about 2 ms an episode.
EPISODES_A_WRITE = 64


def record(
    env: Env,
    policy: Any = None,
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
    """
    steps = count("steps", steps)
    _check_id(dataset_id)
    _check_env(env)
    longest = max(EPISODE_ENTRIES // max(n_dimensions(env.observation_space), 1), FEWEST_STEPS)
    likelihood = _likelihood(env, policy, seed)
    run = collect(env, policy, steps=steps, seed=seed, chunk_steps=min(longest, CHUNK_STEPS))
    dataset = None
    with progress_bar("Recording", steps, progress) as advance:
        for episodes in _episodes(_pieces(env, run, likelihood), longest):
            buffers = [_buffer(env.observation_space, pieces) for pieces in episodes]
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


def _likelihood(env: Env, policy: Any, seed: int | None) -> ActionProbabilities | None:
    if not isinstance(env.action_space, Discrete):
        return None
    if gives_probabilities(as_policy(policy, env, seed)):
        return ActionProbabilities("behaviour", policy, env, seed)
    warnings.warn(
        "The policy has no probabilities(observations) method, so none are logged, and no other "
        "policy can be scored from this dataset alone.",
        RuntimeWarning,
        stacklevel=3,
    )
    return None


# Some steps of one episode: "first", and a column for each thing that Minari keeps.
Piece = dict[str, Any]


def _pieces(
    env: Env, run: Iterable[Experience], likelihood: ActionProbabilities | None
) -> Iterator[list[Piece]]:
    """Each chunk of the run, split where episodes start."""
    space = env.action_space
    for experience, place in placed(run):
        reward, first = experience.reward, experience.first
        actions = np.asarray(experience.actions, space.dtype).reshape(-1, *(space.shape or ()))
        columns = {"actions": actions, "rewards": reward, "terminations": experience.terminated}
        if likelihood is not None:
            columns[PROBABILITY] = likelihood.of(experience, place)
            require_possible(columns[PROBABILITY], place)
        yield [
            {name: column[start:stop] for name, column in columns.items()}
            | {"first": first[start]}
            | {"observations": experience.between(start, stop).observations}
            for start, stop in pairwise(sorted({0, *np.flatnonzero(first), len(first)}))
        ]


def _episodes(chunks: Iterable[list[Piece]], longest: int) -> Iterator[list[list[Piece]]]:
    """The episodes that each chunk completes, each as its pieces."""
    current: list[Piece] = []
    steps = 0
    for pieces in chunks:
        finished = []
        for piece in pieces:
            if current and (piece["first"] or steps >= longest):
                finished.append(current)
                current, steps = [], 0
            current.append(piece)
            steps += len(piece["rewards"])
        for start in range(0, len(finished), EPISODES_A_WRITE):
            yield finished[start : start + EPISODES_A_WRITE]
    yield [current]


def _buffer(space: Space, pieces: list[Piece]) -> Any:
    from minari.data_collector import EpisodeBuffer

    names = pieces[0].keys() - {"first", "observations"}
    columns: Piece = {name: np.concatenate([piece[name] for piece in pieces]) for name in names}
    truncations: Any = np.zeros_like(columns["terminations"])
    truncations[-1] = not columns["terminations"][-1]
    infos = {PROBABILITY: np.append(1.0, columns.pop(PROBABILITY))} if PROBABILITY in names else {}
    # A piece starts with the observation that the one before it ended with.
    batches = [piece["observations"][bool(index) :] for index, piece in enumerate(pieces)]
    observations = _stacked(space, batches)
    return EpisodeBuffer(observations=observations, truncations=truncations, infos=infos, **columns)


def _stacked(space: Space, batches: list[Any]) -> Any:
    if isinstance(space, ARRAY_SPACES):
        return np.concatenate(batches).astype(space.dtype)
    rows = [row for batch in batches for row in batch]
    empty: Any = create_empty_array(space, len(rows))
    return concatenate(space, rows, empty)


def _create(dataset_id: str, env: Env) -> "MinariDataset":
    import minari

    with warnings.catch_warnings():
        # Minari asks for an author, a link and the like, which matter only for publishing.
        warnings.filterwarnings("ignore", category=UserWarning, module="minari")
        dataset: MinariDataset = minari.create_dataset_from_buffers(
            dataset_id,
            [],
            env=env if _has_plain_spec(env) else None,
            observation_space=env.observation_space,
            action_space=env.action_space,
            jpeg_encoding=False,
        )
    mark_version(dataset)
    return dataset


def _has_plain_spec(env: Env) -> bool:
    """Whether the env can be described in JSON, which a wrapper that holds a function cannot."""
    try:
        return env.spec is not None and bool(env.spec.to_json())
    except (TypeError, ValueError):
        return False
