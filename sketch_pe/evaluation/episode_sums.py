"""Episodes' returns: each whole while it is recent, and then only as a part of sums."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.state import Saved, State
from sketch_pe.core.types import Observation, Values

# The rewards of older episodes are summed in this many groups, whose spread shows rare outcomes.
GROUPS = 64


@dataclass(slots=True)
class EpisodeReturn:
    """Its return so far is `reward` + `weight`·V(`last`). The weight is 0 once it has ended.

    `began` counts the run's steps before it, and `reward` has an entry for each of several signals.
    """

    start: Observation
    began: int
    last: Observation | None = None
    reward: Values = 0.0
    weight: float = 1.0
    steps: int = 0


class EpisodeSums(NamedTuple):
    """Some episodes' sums of x(start), weight·x(last), reward and weight, each times its share.

    Attributes:
        mass, squares: The sum of the shares, and of their squares. With no half-life each is 1.
        groups: The episodes again, dealt into GROUPS columns: a row of shares, then each signal's.
    """

    n_episodes: int = 0
    mass: float = 0.0
    squares: float = 0.0
    start_row: Values = 0.0
    last_row: Values = 0.0
    reward: Values = 0.0
    weight: float = 0.0
    groups: Matrix = np.zeros((1, GROUPS))

    @property
    def effective_number(self) -> float:
        return self.mass / self.squares * self.mass

    def plus(self, later: "EpisodeSums") -> "EpisodeSums":
        if not (self.n_episodes and later.n_episodes):
            return self if self.n_episodes else later
        later = later._replace(groups=np.roll(later.groups, self.n_episodes, axis=1))
        sums: list[Any] = [mine + theirs for mine, theirs in zip(self, later, strict=True)]
        return EpisodeSums(*sums)

    def faded(self, kept: float) -> "EpisodeSums":
        if kept == 1:
            return self
        sums: list[Any] = [kept * each for each in self[3:]]
        return EpisodeSums(self.n_episodes, kept * self.mass, kept**2 * self.squares, *sums)

    def export(self, shape: tuple[int, ...]) -> State:
        """`shape` is that of one step's signals."""
        return {
            "n_episodes": self.n_episodes,
            "mass": self.mass,
            "squares": self.squares,
            "weight": self.weight,
            "start_row": np.ravel(self.start_row),
            "last_row": np.ravel(self.last_row),
            "reward": self.reward + np.zeros(shape),
            "groups": self.groups + np.zeros((1 + int(np.prod(shape)), GROUPS)),
        }

    @staticmethod
    def rebuild(saved: Saved, n_features: int, shape: tuple[int, ...]) -> "EpisodeSums":
        rows = [saved.array(name, (None,)) for name in ("start_row", "last_row")]
        if any(len(row) not in (1, n_features) for row in rows):
            raise saved.error("start_row", f"does not have {n_features} features")
        n = int(saved.number("n_episodes", least=0))
        # The newest episode has a share of 1.
        mass, squares = (saved.number(name, least=min(n, 1)) for name in ("mass", "squares"))
        if max(squares, mass) > n:
            raise saved.error("mass", f"does not fit {n:,} episodes: {mass}")
        reward, weight = per_signal(saved, "reward", shape), saved.number("weight", least=0)
        groups = saved.array("groups", (1 + int(np.prod(shape)), GROUPS))
        return EpisodeSums(n, mass, squares, rows[0], rows[1], reward, weight, groups)


def summed(
    episodes: list[EpisodeReturn], shares: Vector, row_sum: Callable[[list[Any], Vector], Values]
) -> EpisodeSums:
    """`row_sum` weights the features of observations: first of the starts, then of the cut ends."""
    if not episodes:
        return EpisodeSums()
    weights = shares * [each.weight for each in episodes]
    cut = [at for at, each in enumerate(episodes) if each.weight]
    starts = row_sum([each.start for each in episodes], shares)
    lasts = row_sum([episodes[at].last for at in cut], weights[cut])
    rewards = np.array([each.reward for each in episodes])
    sizes = len(episodes), float(shares.sum()), float(shares @ shares)
    groups = _dealt(shares[:, None] * np.column_stack([np.ones(len(shares)), rewards]))
    return EpisodeSums(*sizes, starts, lasts, shares @ rewards, float(weights.sum()), groups)


def _dealt(rows: Matrix) -> Matrix:
    groups = np.zeros((GROUPS, rows.shape[1]))
    for at in range(0, len(rows), GROUPS):
        groups[: len(rows) - at] += rows[at : at + GROUPS]
    return groups.T


def per_signal(saved: Saved, name: str, shape: tuple[int, ...]) -> Values:
    return saved.array(name, shape) if shape else saved.number(name)
