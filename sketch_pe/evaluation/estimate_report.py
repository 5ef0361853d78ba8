"""How any result of `evaluate` is printed, listed and drawn."""

from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from sketch_pe.core.report import Interval, Record, Report, Reported, ends, value_cells
from sketch_pe.core.spaces import Space

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_STATES, GRID_POINTS = 5_000, 64
# Some envs give bounds of ±3.4e38 where they have none.
NO_BOUND = 1e30


class ReportedEstimate(Reported):
    """Needs `start_value`, `interval`, `problem`, `gamma`, `steps`, `predict` and `_features`."""

    def _title(self) -> str:
        raise NotImplementedError

    @property
    def _space(self: Any) -> Space | None:
        """What `predict` takes."""
        space: Space = self._features.space
        return space

    def _estimates(self: Any) -> dict[str, tuple[float | None, Interval | None]]:
        """The start value and its interval, by each way that there is to estimate it."""
        return {"start value": (self.start_value, self.interval)}

    def _report(self: Any) -> Report:
        rows = [[name, *value_cells(*each)] for name, each in self._estimates().items()]
        problem = self.problem and f"Problem: {self.problem}"
        return Report(self._title(), ["Estimate", "Value", "95% interval"], rows, [problem])

    def _records(self: Any) -> list[Record]:
        shared = {"gamma": self.gamma, "steps": self.steps, "problem": self.problem}
        return [
            {"estimate": name, "value": value} | ends(interval) | shared
            for name, (value, interval) in self._estimates().items()
        ]

    def _panels(self: Any) -> tuple[int, tuple[float, float]]:
        return (2, (4.6, 3.6)) if _drawable(self._space) else (1, (7.0, 2.8))

    def _draw(self: Any, panels: "list[Axes]") -> None:
        from sketch_pe.core.plotting import colour, draw_interval, label_rows

        ink, estimates, space = colour("atd-p"), self._estimates(), self._space
        label_rows(panels[0], list(estimates))
        for row, (value, interval) in enumerate(estimates.values()):
            draw_interval(panels[0], row, value, interval, ink)
        panels[0].set_xlabel("Value, with 95% interval")
        if self.problem:
            panels[0].set_title("Not to be trusted: see `problem`", color=colour("atd-l"))
        if len(panels) > 1 and _drawable(space):
            _draw_values(panels[1], space, self.predict, ink)


def _drawable(space: Space | None) -> bool:
    if isinstance(space, Box) and space.shape in ((1,), (2,)):
        return bool(np.abs([space.low, space.high]).max() < NO_BOUND)
    return isinstance(space, Discrete) and int(space.n) <= MOST_STATES


def _draw_values(panel: "Axes", space: Any, predict: Any, ink: str) -> None:
    panel.set_title("Values, which mean little where the policy never goes", fontsize=9)
    if isinstance(space, Discrete):
        states = space.start + np.arange(space.n)
        panel.plot(states, predict(states), ".", color=ink)
        panel.set(xlabel="State", ylabel="Value")
        panel.locator_params(axis="x", integer=True)
        return
    axes = np.linspace(space.low, space.high, GRID_POINTS).T.astype(space.dtype)
    grid = np.stack(np.meshgrid(*axes), axis=-1)
    values = predict(grid.reshape(-1, len(axes))).reshape(grid.shape[:-1])
    if len(axes) == 1:
        panel.plot(axes[0], values, color=ink)
        panel.set(xlabel="Observation", ylabel="Value")
    else:
        panel.figure.colorbar(panel.pcolormesh(*axes, values), ax=panel, label="Value")
        panel.set(xlabel="Observation 0", ylabel="Observation 1")
