"""A log's steps as a model learns from them: what goes in, and how each next number comes about."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sketch_pe.core.arrays import Indices, Mask, Matrix, Vector

# A column with at most this many values may hold codes, and its next value is drawn from them.
FEW_LEVELS = 32
# A label with more values than this is too fine to learn from.
MOST_LABELS = 256
# Distances are to about so many steps, in standard deviations, and none this small matters.
NEAR_ROWS, APART_ROWS, LEAST_DISTANCE = 8192, 64, 0.02
# A number is outside the log if it is this share of its range past an end.
MARGIN = 0.05
# An input is squashed to lie within this many standard deviations.
MOST_DEVIATIONS = 6.0
# A model may leave this share of an output's variance to the values of a code.
MISSED_SHARE = 0.005
# So many terminations, and this share of them, must lie past a bound for it to be their cause.
FEWEST_CROSSINGS, CROSSING_SHARE = 5, 0.05


class LoggedRows(NamedTuple):
    """Steps in the log's order, as flat numbers.

    Attributes:
        rewards: A column for each outcome.
        linked: Where the next state and `terminated` are known.
        begins: Where an episode does.
        start: The place in the whole log of the step that began each one's episode.
        group: The independent unit that each step belongs to.
        is_label: For each number of a state and then of an action, whether it has no order.
    """

    states: Matrix
    actions: Matrix
    rewards: Matrix
    reached: Matrix
    terminated: Mask
    linked: Mask
    begins: Mask
    start: Indices
    weight: Vector
    group: Indices
    is_label: Mask

    @property
    def pairs(self) -> Matrix:
        return np.hstack([self.states, self.actions])


class InputCoding:
    """A network's inputs: amounts standardised, and a column for each level of what may be a code.

    A number between two levels counts partly for each.
    """

    def __init__(self, pairs: Matrix, is_label: Mask) -> None:
        self.levels, self._is_label = [np.unique(column) for column in pairs.T], is_label
        sizes = np.array([len(each) for each in self.levels])
        self._amounts = np.flatnonzero((sizes > 1) & (~is_label | (sizes == 2)))
        self._coded = np.flatnonzero(
            (sizes > 2) & (sizes <= np.where(is_label, MOST_LABELS, FEW_LEVELS))
        )
        self._mean, self._scale = (f(pairs[:, self._amounts], axis=0) for f in (np.mean, np.std))
        self.width = len(self._amounts) + int(sizes[self._coded].sum())
        self.is_complete = not (is_label & (sizes > MOST_LABELS)).any()

    def __call__(self, pairs: Matrix) -> NDArray[np.float32]:
        inputs, rows = np.zeros((len(pairs), self.width), np.float32), np.arange(len(pairs))
        at = len(self._amounts)
        standard = (pairs[:, self._amounts] - self._mean) / self._scale
        inputs[:, :at] = MOST_DEVIATIONS * np.tanh(standard / MOST_DEVIATIONS)
        for column in self._coded:
            levels = self.levels[column]
            place = np.interp(pairs[:, column], levels, np.arange(len(levels)))
            below = np.minimum(place.astype(int), len(levels) - 2)
            inputs[rows, at + below], inputs[rows, at + below + 1] = (
                below + 1 - place,
                place - below,
            )
            at += len(levels)
        return inputs

    def are_beyond(self, pairs: Matrix, first: int) -> Mask:
        """Whether any number from the `first` on is a new label, or is well outside the log's."""
        beyond = np.zeros(pairs.shape[:-1], bool)
        for column, levels in enumerate(self.levels[first:], first):
            given, margin = pairs[..., column], MARGIN * np.ptp(levels)
            beyond |= (given < levels[0] - margin) | (given > levels[-1] + margin)
            if self._is_label[column]:
                beyond |= ~np.isin(given, levels)
        return beyond


def misses_codes(rows: LoggedRows, levels: list[Vector], errors: Matrix) -> bool:
    """Whether the values of a column of many whole numbers explain a model's standardised errors.

    This is an analysis of variance by each value and action, as a store's number may need. The last
    columns of `errors` are those of the rewards.
    """
    actions = np.unique(rows.actions, axis=0, return_inverse=True)[1].ravel()
    actions *= actions.max() < FEW_LEVELS
    # A code may also change what a number does, which shows in that number times the error.
    numbers = rows.states[:, np.argsort([-len(own) for own in levels[: rows.states.shape[1]]])[:16]]
    standard = (numbers - numbers.mean(axis=0)) / numbers.std(axis=0).clip(1e-300)
    of_rewards = errors[:, -rows.rewards.shape[1] :].T
    errors = np.hstack([errors, *(own[:, None] * standard for own in of_rewards)])
    for column, own in zip(rows.pairs.T, levels, strict=True):
        if len(own) > FEW_LEVELS and not (own % 1).any():
            cell = np.searchsorted(own, column) * FEW_LEVELS + actions
            sizes = np.bincount(cell)
            # Σ eᵢeⱼ over pairs of rows in one cell is 0 but for chance, unless cells have effects.
            pairs = np.array(
                [np.bincount(cell, e) ** 2 - np.bincount(cell, e * e) for e in errors.T]
            )
            effects = pairs / np.maximum(sizes - 1, 1) / len(cell)
            if (effects.sum(axis=1) > MISSED_SHARE + 3 * np.linalg.norm(effects, axis=1)).any():
                return True
    return False


class Novelty:
    """How far steps lie from the nearest logged one, where a logged one lies at about 1."""

    def __init__(self, pairs: Matrix, inputs: InputCoding) -> None:
        # Whole blocks are set apart, or each step's nearest would be the one before it.
        is_apart = np.arange(len(pairs)) // APART_ROWS % 8 == 0
        logged, apart = pairs[~is_apart], pairs[is_apart]
        self._inputs, self._logged = inputs, inputs(logged[:: len(logged) // NEAR_ROWS + 1])
        self._unit = 1.0
        self._unit = self(apart[:: len(apart) // 1024 + 1]).mean() + LEAST_DISTANCE

    def __call__(self, pairs: Matrix) -> Vector:
        rows = self._inputs(pairs)
        nearest = (np.square(self._logged).sum(axis=1) - 2 * rows @ self._logged.T).min(axis=1)
        return np.asarray(np.sqrt((nearest + np.square(rows).sum(axis=1)).clip(0)) / self._unit)


class Bounds(NamedTuple):
    """The range of the states that episodes go on from, and the sides past which they end."""

    low: Vector
    high: Vector
    ends_below: Mask
    ends_above: Mask

    @staticmethod
    def of(rows: LoggedRows) -> "Bounds":
        living = np.vstack([rows.states, rows.reached[rows.linked & ~rows.terminated]])
        low, high, last = living.min(axis=0), living.max(axis=0), rows.reached[rows.terminated]
        enough = max(FEWEST_CROSSINGS, CROSSING_SHARE * len(last))
        return Bounds(low, high, (last < low).sum(0) >= enough, (last > high).sum(0) >= enough)

    def end(self, states: Matrix) -> Mask:
        crossed = ((states < self.low) & self.ends_below) | ((states > self.high) & self.ends_above)
        return np.asarray(crossed.any(axis=-1))


class OutputCoding:
    """Sorts the numbers of the next state by how they come about.

    Attributes:
        copied, originals: Those that always repeat a number of the step, such as a customer's
            region or an earlier row, and where they come from.
        drawn: Those with few values, each with its `levels`.
        moved: The rest, of which the change is learned. Those that are `whole` are rounded.
    """

    def __init__(
        self, pairs: Matrix, reached: Matrix, levels: list[Vector], is_label: Mask
    ) -> None:
        originals = {j: _original(pairs, reached[:, j], j) for j in range(reached.shape[1])}
        self.copied = [j for j, original in originals.items() if original is not None]
        self.originals = [original for original in originals.values() if original is not None]
        self.levels = {
            j: own
            for j in sorted(originals.keys() - self.copied)
            if len(own := np.union1d(levels[j], reached[:, j])) <= FEW_LEVELS or is_label[j]
        }
        self.drawn = list(self.levels)
        self.moved = sorted(originals.keys() - {*self.copied, *self.drawn})
        self.whole = [j for j in self.moved if not (reached[:, j] % 1).any()]


def _original(pairs: Matrix, column: Vector, own: int) -> int | None:
    """The number of the step that this next one always equals, which is its `own` if that does."""
    few = np.linspace(0, len(pairs) - 1, min(len(pairs), 64), dtype=int)
    likely = np.flatnonzero((pairs[few] == column[few, None]).all(axis=0)).tolist()
    likely.sort(key=lambda at: at != own)
    return next((at for at in likely if np.array_equal(pairs[:, at], column)), None)
