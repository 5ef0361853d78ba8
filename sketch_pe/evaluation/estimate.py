"""What `evaluate` returns: a policy's value function, and how far to trust it."""

from functools import partial
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from sketch_pe.core.arrays import Vector
from sketch_pe.core.problems import Problem, joined
from sketch_pe.core.report import Interval, Record, Report, Reported, ends, value_cells
from sketch_pe.core.spaces import Batch, Space, as_batch, batch_of_one
from sketch_pe.core.state import State
from sketch_pe.core.types import Observation, Observations, Values
from sketch_pe.evaluation.assessment import Assessment, Label, labelled_problems, stacked_intervals
from sketch_pe.evaluation.estimate_plot import draw_start_values, draw_values, is_drawable
from sketch_pe.evaluation.fit import Fit
from sketch_pe.evaluation.request import half_life_of
from sketch_pe.evaluation.values import Encode, encoded_batch
from sketch_pe.features.base import FeatureMap
from sketch_pe.sources.encoded import Encoder
from sketch_pe.sources.logs.schema import Schema

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Of several values, a table or a plot has this many, and this many get a picture of every state.
MOST_ROWS, MOST_PICTURES = 20, 2


class Estimate(Reported):
    """A policy's value function, as learned so far.

    A list of gammas gives each value an axis, and several signals give it a last one.

    Attributes:
        curve: (steps, RMSE) at up to 20 points, if `evaluate` was given `truth`. It is not saved.

    Notes:
        **The interval** is usually Student's interval for the episodes' own returns, widened for
        skew and heavy tails and stretched to hold `start_value`. A return that was cut is completed
        with the learned value, less the error that the returns show in it. If every return was as
        predicted, the rule of three allows for an outcome not yet seen. The default learner uses a
        narrower jackknife interval for a table that the returns do not contradict, and where fewer
        than ten episodes began or most were cut. With so few episodes, a named learner borrows the
        returns of recent states near each start. A run that never resets has one start, and the
        value and interval are that state's.

        **The checks** use the returns of all episodes and of the latest 8,192 steps. There is a
        `problem` in these cases:

        - γ is 1 and no episode has terminated, every reward was 0, or the steps hold fewer than two
          whole returns.
        - An observed state is valued far beyond what the rewards allow.
        - `start_value` is over 10% from the mean return, and noise cannot explain the gap.
        - Shifting and stretching the values to fit the returns would move them by over 10% of their
          size, plus three standard errors.
        - The 95% interval for the values' level reaches over 12.5% of their size, and over 2.5
          times their spread.
        - The learner has also learned under another discount.
        - Off-policy, the effective sample size is under 100 or under 5% of the steps, or the
          importance ratios average clearly under 0.95.

        **With a half-life**, episodes fade as steps do, and the returns of the last three
        half-lives judge the values. If the last half of a half-life shows that the values lag
        behind a change, the interval widens, and a lag of over 10% is a `problem`. A start state
        that the run has left has no `interval` after three half-lives, and no `start_value` after
        ten.

        **With several signals or gammas**, each value is checked as it would be alone. `problem`
        names those in doubt, and `records()` gives each cause. `agent` is then a list with a
        learner for each gamma, which `evaluate` takes back. The first step fixes the number of
        signals.

    Example:
        >>> spe.evaluate(gym.make("PuddleWorld-v0"), features="tiles", steps=300).steps
        300
    """

    def __init__(self, fits: Fit | list[Fit]) -> None:
        """A list, even of one, gives values an axis for the gammas."""
        self._is_listed = isinstance(fits, list)
        self.fits = fits if isinstance(fits, list) else [fits]
        self.curve: list[tuple[int, float]] | None = None
        # That of the FeatureObservation above which it was learned. It is not saved.
        self.encoder: Encoder | None = None
        self._lock = self.fits[0].lock
        # From a table's observations to the states that were learned on, where those differ.
        self.schema: Schema | None = None

    def _per_gamma(self, each: list[Any]) -> Any:
        return each if self._is_listed else each[0]

    @property
    def agent(self) -> Any:
        """The learner, with its `weights`. For a list of gammas, a list of learners."""
        return self._per_gamma([fit.agent for fit in self.fits])

    @property
    def gamma(self) -> Values:
        """The discount, or the list of them."""
        return self._per_gamma([fit.gamma for fit in self.fits])

    @property
    def steps(self) -> int:
        """How many steps it has learned from."""
        return min(fit.steps for fit in self.fits)

    @property
    def features(self) -> FeatureMap:
        """The feature map. Where each of a list of gammas fitted its own, a list of them."""
        maps = [fit.values.feature_map for fit in self.fits]
        return maps[0] if all(each is maps[0] for each in maps) else self._per_gamma(maps)

    @property
    def signal_shape(self) -> tuple[int, ...]:
        return self.fits[0].signal_shape

    @property
    def _shape(self) -> tuple[int, ...]:
        """That of one state's value."""
        return (len(self.fits),) * self._is_listed + self.signal_shape

    def value(self, observation: Observation) -> Values:
        """The value of one observation."""
        values = self._of_encoded([observation])
        if values is None:
            values = self._predicted(self._batch_of_one(observation))
        return values.item() if values.ndim == 1 else values[0]

    def predict(self, observations: Observations) -> Vector:
        """The values of a sequence of observations, or of a batch in Gymnasium's layout."""
        values = self._of_encoded(observations)
        return self._predicted(self._batch(observations)) if values is None else values

    def _of_encoded(self, observations: object) -> Vector | None:
        """None unless they are the features that the env's wrapper gives in their place."""
        if self.encoder is None or (batch := encoded_batch(self.encoder, observations)) is None:
            return None
        return self._predicted(batch, self.encoder.decode)

    def _batch(self, observations: Observations) -> Batch:
        """A user's observations, checked, as the features take them."""
        if self.schema:
            return self.schema.encoded(observations)
        return cast(Batch, as_batch(self.fits[0].values.features.space, observations))

    def _batch_of_one(self, observation: Observation) -> Batch:
        if self.schema:
            return self.schema.encoded([observation])
        return cast(Batch, batch_of_one(self.fits[0].values.features.space, observation))

    def _predicted(self, batch: Batch, encode: Encode | None = None) -> Vector:
        with self._lock:
            values = [fit.values.predict(batch, encode) for fit in self.fits]
        return np.stack(values, axis=1) if self._is_listed else values[0]

    def _assessed(self) -> list[tuple[Label, Assessment]]:
        """In the order of the entries of a value."""
        with self._lock:
            return [
                (
                    Label(fit.gamma if self._is_listed else None, at if fit.signal_shape else None),
                    each,
                )
                for fit in self.fits
                for at, each in enumerate(fit.assessments())
            ]

    @property
    def start_value(self) -> Values | None:
        """The mean value of the states that followed a reset. None if none is seen or recalled."""
        values = [each.start_value for _, each in self._assessed()]
        if None in values:
            return None
        return np.array(values).reshape(self._shape) if self._shape else values[0]

    @property
    def interval(self) -> tuple[Values, Values] | None:
        """A 95% interval for the start states' true value. None where the steps can give none.

        For several values it is (lows, highs), and an entry that has none is (−inf, inf).
        """
        intervals = [each.interval for _, each in self._assessed()]
        return stacked_intervals(intervals, self._shape) if self._shape else intervals[0]

    @property
    def problems(self) -> list[Problem]:
        assessed = self._assessed()
        return labelled_problems(assessed) if self._shape else [*assessed[0][1].problems]

    @property
    def problem(self) -> str | None:
        """Why not to trust these values, or None if the returns that were seen bear them out."""
        return joined(self.problems)

    @property
    def effective_sample_size(self) -> float:
        """(Σρ)²/Σρ² for the importance ratios ρ. On the policy's own data this is `steps`.

        Under a half-life it is at most 2.9 of those.
        """
        return self.fits[0].effective_steps

    def merge(self, other: Self) -> Self:
        """Add what `other` has learned, as if its data had followed. Returns self."""
        if not isinstance(other, Estimate):
            raise ValueError(
                f"merge takes another result of evaluate, not a {type(other).__name__}. "
                "To add a bare learner, use result.agent.merge."
            )
        if self.gamma != other.gamma:
            raise ValueError(
                f"Cannot merge results with gamma={self.gamma} and gamma={other.gamma}. "
                "Give every shard the same gamma."
            )
        if self.schema != other.schema:
            raise ValueError(
                "Cannot merge results from tables whose labels, blanks or history were read "
                "differently. Read the whole table as one log, and make the shards by its split."
            )
        pairs = list(zip(self.fits, other.fits, strict=True))
        # Every gamma is checked before any is changed.
        for mine, theirs in pairs:
            mine.require_mergeable(theirs)
        with self._lock:
            for mine, theirs in pairs:
                mine.merge(theirs)
        return self

    def export(self) -> State:
        with self._lock:
            each = [fit.export() for fit in self.fits]
        return (
            {"parts": {str(at): one for at, one in enumerate(each)}} if self._is_listed else each[0]
        )

    def _title(self) -> str:
        learned = "; ".join(dict.fromkeys(fit.describe() for fit in self.fits))
        half_life = half_life_of(self.fits[0].agent)
        fading = f", half_life={half_life:.10g}" if half_life else ""
        return f"Values from {self.steps:,} steps at gamma={self.gamma}{fading}\nby {learned}"

    def _estimates(self) -> dict[str, tuple[float | None, Interval | None]]:
        """A lone start value and its interval, by each way that there is to estimate it."""
        return {"start value": (self.start_value, self.interval)}

    def _rows(self) -> list[tuple[str, Assessment]]:
        """What a table or a plot shows. Only the rows of several values have their own problems."""
        if self._shape:
            return [(str(label), each) for label, each in self._assessed()[:MOST_ROWS]]
        return [(name, Assessment(*found)) for name, found in self._estimates().items()]

    def _report(self) -> Report:
        rows = [
            [name, *value_cells(each.start_value, each.interval), "yes" if each.problems else ""]
            for name, each in self._rows()
        ]
        n_more, problem = len(self._assessed()) - MOST_ROWS, self.problem
        more = f"And {n_more:,} more, which records() lists." if n_more > 0 else None
        columns = [
            "Estimate",
            "Start value" if self._shape else "Value",
            "95% interval",
            "In doubt",
        ]
        return Report(self._title(), columns, rows, [more, problem and f"Problem: {problem}"])

    def _records(self) -> list[Record]:
        def record(name: str, label: Label, each: Assessment) -> Record:
            own = {"gamma": self.gamma if label.gamma is None else label.gamma, "steps": self.steps}
            own |= {} if label.signal is None else {"signal": label.signal}
            found: Record = {"estimate": name, "value": each.start_value}
            return found | ends(each.interval) | own | {"problem": joined(each.problems)}

        if self._shape:
            return [record("start value", label, each) for label, each in self._assessed()]
        return [
            record(name, Label(None, None), Assessment(*found, self.problems))
            for name, found in self._estimates().items()
        ]

    @property
    def _space(self) -> Space | None:
        """What `predict` takes."""
        return (
            self.fits[0].values.features.space
            if self.fits[0].has_values and not self.schema
            else None
        )

    def _panels(self) -> tuple[int, tuple[float, float]]:
        n_rows = len(self._rows()) if self._shape else 1
        if is_drawable(self._space):
            return 1 + min(n_rows, MOST_PICTURES), (4.6, max(3.6, n_rows / 4))
        return 1, (7.0, max(2.8, n_rows / 4))

    def _draw(self, panels: "list[Axes]") -> None:
        rows, space = self._rows(), self._space
        warning = "In doubt" if self._shape else "Not to be trusted"
        draw_start_values(panels[0], rows, len(self._assessed()), warning if self.problem else None)
        if is_drawable(space):
            for at, panel in enumerate(panels[1:]):
                name = f"Value of {rows[at][0]}" if self._shape else "Value"
                draw_values(panel, space, partial(self._entry_of, at), name)

    def _entry_of(self, index: int, states: Batch) -> Vector:
        return self.predict(states).reshape(len(states), -1)[:, index]
