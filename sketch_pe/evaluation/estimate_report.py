"""How any result of `evaluate` is printed, listed and drawn."""

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete

from sketch_pe.core.report import Interval, Record, Report, Reported, ends, value_cells
from sketch_pe.core.spaces import Space
from sketch_pe.evaluation.several import Assessments

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_STATES, GRID_POINTS = 5_000, 64
# Some envs give bounds of ±3.4e38 where they have none.
NO_BOUND = 1e30
# Of several values, a table or a plot has this many, and this many get a picture of every state.
MOST_ROWS, MOST_PICTURES = 20, 2


class Row(NamedTuple):
    name: str
    value: float | None
    interval: Interval | None
    is_doubted: bool = False


class ReportedEstimate(Reported):
    """Needs `start_value`, `interval`, `problem`, `gamma`, `steps`, `predict` and `_features`."""

    def _title(self) -> str:
        raise NotImplementedError

    @property
    def _space(self: Any) -> Space | None:
        """What `predict` takes."""
        space: Space = self._features.space
        return space

    @property
    def _several(self: Any) -> Assessments | None:
        """None where a state has one value."""
        found = self._assessment()
        return found if isinstance(found, Assessments) else None

    def _estimates(self: Any) -> dict[str, tuple[float | None, Interval | None]]:
        """The start value and its interval, by each way that there is to estimate it."""
        return {"start value": (self.start_value, self.interval)}

    def _rows(self: Any) -> list[Row]:
        if (several := self._several) is None:
            return [Row(name, value, span) for name, (value, span) in self._estimates().items()]
        return [
            Row(str(label), each.start_value, each.interval, bool(each.problem))
            for label, each in zip(several.labels[:MOST_ROWS], several.each, strict=False)
        ]

    def _report(self: Any) -> Report:
        several, problem = self._several, self.problem
        rows = [
            [row.name, *value_cells(row.value, row.interval), "yes" * row.is_doubted]
            for row in self._rows()
        ]
        n_more = len(several.each) - len(rows) if several else 0
        more = f"And {n_more:,} more, which records() lists." if n_more else None
        columns = ["Estimate", "Start value" if several else "Value", "95% interval", "In doubt"]
        return Report(self._title(), columns, rows, [more, problem and f"Problem: {problem}"])

    def _records(self: Any) -> list[Record]:
        shared = {"gamma": self.gamma, "steps": self.steps}
        if (several := self._several) is None:
            return [
                {"estimate": name, "value": value}
                | ends(interval)
                | shared
                | {"problem": self.problem}
                for name, (value, interval) in self._estimates().items()
            ]
        return [
            {"estimate": "start value", "value": each.start_value}
            | ends(each.interval)
            | shared
            | {name: part for name, part in label._asdict().items() if part is not None}
            | {"problem": each.problem}
            for label, each in zip(several.labels, several.each, strict=True)
        ]

    def _panels(self: Any) -> tuple[int, tuple[float, float]]:
        n_rows = len(self._rows()) if self._several else 1
        if _drawable(self._space):
            return 1 + min(n_rows, MOST_PICTURES), (4.6, max(3.6, n_rows / 4))
        return 1, (7.0, max(2.8, n_rows / 4))

    def _draw(self: Any, panels: "list[Axes]") -> None:
        from sketch_pe.core.plotting import colour, draw_interval, label_rows

        ink, alarm, rows, space = colour("atd-p"), colour("atd-l"), self._rows(), self._space
        several = self._several
        label_rows(panels[0], [row.name for row in rows])
        for at, row in enumerate(rows):
            draw_interval(panels[0], at, row.value, row.interval, alarm if row.is_doubted else ink)
        panels[0].set_xlabel("Value, with 95% interval")
        if several and len(several.each) > len(rows):
            panels[0].set_ylabel(f"The first {len(rows)} of {len(several.each):,}")
        if self.problem:
            warning = "In doubt" if several else "Not to be trusted"
            panels[0].set_title(f"{warning}: see `problem`", color=alarm)
        for at, panel in enumerate(panels[1:] if _drawable(space) else []):
            name = f"Value of {rows[at].name}" if several else "Value"
            _draw_values(panel, space, partial(_one_of, self.predict, at), name, ink)


def _one_of(predict: Any, index: int, states: Any) -> Any:
    return predict(states).reshape(len(states), -1)[:, index]


def _drawable(space: Space | None) -> bool:
    if isinstance(space, Box) and space.shape in ((1,), (2,)):
        return bool(np.abs([space.low, space.high]).max() < NO_BOUND)
    return isinstance(space, Discrete) and int(space.n) <= MOST_STATES


def _draw_values(panel: "Axes", space: Any, predict: Any, name: str, ink: str) -> None:
    panel.set_title("Values, which mean little where the policy never goes", fontsize=9)
    if isinstance(space, Discrete):
        states = space.start + np.arange(space.n)
        panel.plot(states, predict(states), ".", color=ink)
        panel.set(xlabel="State", ylabel=name)
        panel.locator_params(axis="x", integer=True)
        return
    axes = np.linspace(space.low, space.high, GRID_POINTS).T.astype(space.dtype)
    grid = np.stack(np.meshgrid(*axes), axis=-1)
    values = predict(grid.reshape(-1, len(axes))).reshape(grid.shape[:-1])
    if len(axes) == 1:
        panel.plot(axes[0], values, color=ink)
        panel.set(xlabel="Observation", ylabel=name)
    else:
        panel.figure.colorbar(panel.pcolormesh(*axes, values), ax=panel, label=name)
        panel.set(xlabel="Observation 0", ylabel="Observation 1")
