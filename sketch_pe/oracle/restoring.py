"""Returning to an earlier moment in the user's env: by writing the state back, or by replay."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from sketch_pe.core.types import Action
from sketch_pe.envs.base import Env
from sketch_pe.oracle.checkpoint import Checkpoint
from sketch_pe.oracle.sharing import PolicyParts, either
from sketch_pe.oracle.simulation import (
    EpisodeRecord,
    Moment,
    Simulation,
    Unfit,
    recorded,
    same,
    same_rewards,
)
from sketch_pe.sources.rollout import Rollout, replay, rollout


class Pair(NamedTuple):
    """The user's own way to restore an unwrapped env."""

    snapshot: Callable[[Any], Any]
    restore: Callable[[Any, Any], object]


class Snapshot(NamedTuple):
    """`memory` is the policy's, where that goes with the state."""

    moment: Moment
    state: Any
    memory: Checkpoint | None
    n_bytes: int


class Restorer:
    """One way to return to moments of `own`, the user's env.

    Attributes:
        method: Its name, for `TrueValues.method`.
        isolated: Whether the episodes that it begins are.
        keeps_memory: Whether a snapshot holds the policy's memory.
        slots: Where it restores states.
    """

    method: str
    # Whether `restore` steps the env.
    replays = False
    # Whether snapshots rely on the env's tables to stay as they are.
    shares_tables = True

    def __init__(
        self, own: Simulation, policy: PolicyParts, *, isolated: bool, keeps_memory: bool
    ) -> None:
        self.own, self.slots, self.isolated, self.keeps_memory = own, [own], isolated, keeps_memory
        self._policy, self._shared = policy, own.common.shared

    @property
    def checks_policy(self) -> bool:
        """Whether a restored policy might not act as the user's would."""
        return self.keeps_memory

    def begin(self, seed: int, options: dict[str, Any] | None = None) -> Moment:
        return self.own.reset(EpisodeRecord(seed, options, self.isolated))

    def snapshot(self, moment: Moment) -> Snapshot:
        """Of `own`, which is at that moment."""
        state, n_bytes = self._save(moment)
        memory = None
        if self.keeps_memory:
            memory = Checkpoint(self.own.actor, self._policy.is_not_memory, own_code=True)
            n_bytes += memory.n_bytes
        moment = moment._replace(observation=copy.deepcopy(moment.observation))
        # A batch of observations may be in float64.
        return Snapshot(moment, state, memory, n_bytes + 9 * getattr(moment.observation, "size", 0))

    def restore(self, snapshot: Snapshot, slot: int = 0) -> Moment:
        self._load(snapshot, slot)
        if snapshot.memory:
            snapshot.memory.put_back()
        episode, age, observation = snapshot.moment
        return Moment(episode, age, copy.deepcopy(observation))

    @contextmanager
    def rolling_out(self) -> Iterator[None]:
        """The context of the rollouts that count."""
        yield

    def _save(self, moment: Moment) -> tuple[Any, int]:
        """A state, and its size in bytes."""
        raise NotImplementedError

    def _load(self, snapshot: Snapshot, slot: int) -> None:
        raise NotImplementedError


def checkpoint_of(own: Simulation, *, with_core: bool) -> Checkpoint:
    core: Env | None = None if with_core else own.layers[-1]
    return Checkpoint(own.layers, either(own.common.shared, lambda part: part is core))


class WritingBack(Restorer):
    """Writes the state back into the user's env, so that whatever reads that env sees it."""

    method = "setter"

    def _save(self, moment: Moment) -> tuple[Any, int]:
        checkpoint = checkpoint_of(self.own, with_core=True)
        return (checkpoint, self.own.find_sources()), checkpoint.n_bytes

    def _load(self, snapshot: Snapshot, slot: int) -> None:
        checkpoint, sources = snapshot.state
        checkpoint.put_back()
        self.own.find_sources(sources)


class UsersPair(Restorer):
    """The user's functions restore the unwrapped env, and the wrappers are written back."""

    method = "snapshot"

    def __init__(self, pair: Pair, own: Simulation, policy: PolicyParts, **options: bool) -> None:
        super().__init__(own, policy, **options)
        self._pair = pair

    def _save(self, moment: Moment) -> tuple[Any, int]:
        wrappers = checkpoint_of(self.own, with_core=False)
        state = own_copy(self._pair.snapshot(self.own.layers[-1]))
        return (wrappers, state), wrappers.n_bytes + getattr(state, "nbytes", 0)

    def _load(self, snapshot: Snapshot, slot: int) -> None:
        wrappers, state = snapshot.state
        # This clears what the pair may not know of, such as a flag that the episode has ended.
        self.own.reset(snapshot.moment.episode)
        self._pair.restore(self.own.layers[-1], own_copy(state))
        wrappers.put_back()
        self.own.find_sources()


def own_copy(state: Any) -> Any:
    """A user's function may return the env's own array."""
    try:
        return copy.deepcopy(state)
    except TypeError:
        return state  # An opaque handle, which only the user's own functions can read.


class Replaying(Restorer):
    """Resets the user's env with the same seed, and takes the same actions.

    An isolated episode also starts from the env as it was before its reset, as far as that can be
    written back, since an env or a wrapper may remember earlier episodes.
    """

    method, replays = "replay", True

    def __init__(self, own: Simulation, policy: PolicyParts, **options: bool) -> None:
        super().__init__(own, policy, **options)
        self._with_core, self.shares_tables = self.isolated and own.can_copy(), self.isolated

    def begin(self, seed: int, options: dict[str, Any] | None = None) -> Moment:
        before = checkpoint_of(self.own, with_core=self._with_core) if self.isolated else None
        return self.own.reset(EpisodeRecord(seed, options, self.isolated, before))

    def _save(self, moment: Moment) -> tuple[Any, int]:
        before = moment.episode.before
        return recorded(moment.observation), 64 * moment.age + (before.n_bytes if before else 0)

    def _load(self, snapshot: Snapshot, slot: int) -> None:
        own, (episode, age, _) = self.own, snapshot.moment
        if episode.before:
            episode.before.put_back()
        observation = own.reset(episode).observation
        try:
            run = self._replay(episode, age)
        except Exception as error:
            raise Unfit(f"in a replay it raised {error!r}") from error
        shown = recorded(run.observation if age else observation)
        paid_alike = same_rewards(run.rewards, episode.rewards[:age])
        if run.ended or not paid_alike or not same(shown, snapshot.state):
            raise Unfit("reset with the same seed and given the same actions, it did not repeat")
        own.find_sources()

    def _replay(self, episode: EpisodeRecord, age: int) -> Rollout:
        own, ages = self.own, iter(range(age))
        if not episode.isolated:
            return replay(own.env, episode.actions[:age], check=own.common.signals.checked)

        def act(_: object) -> Action:
            own.isolate(episode, now := next(ages))
            return copy.deepcopy(episode.actions[now])

        return rollout(own.env, act, None, age, check=own.common.signals.checked)
