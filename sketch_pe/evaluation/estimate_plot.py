"""The panels of an estimate's plot."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
from gymnasium.spaces import Box, Discrete

from sketch_pe.core.arrays import Vector
from sketch_pe.core.spaces import Batch, Space
from sketch_pe.evaluation.assessment import Assessment

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_STATES, GRID_POINTS = 5_000, 64
# Some envs give bounds of ±3.4e38 where they have none.
NO_BOUND = 1e30
# The learners whose colours stand for a sound value, and for one with a problem.
INK, ALARM = "atd-p", "atd-l"


def draw_start_values(
    panel: "Axes", rows: Sequence[tuple[str, Assessment]], total: int, warning: str | None
) -> None:
    """`rows` may be the first few of `total` values."""
    from sketch_pe.core.plotting import colour, draw_interval, label_rows

    label_rows(panel, [name for name, _ in rows])
    for at, (_, (value, interval, problems)) in enumerate(rows):
        draw_interval(panel, at, value, interval, colour(ALARM if problems else INK))
    panel.set_xlabel("Value, with 95% interval")
    if total > len(rows):
        panel.set_ylabel(f"The first {len(rows)} of {total:,}")
    if warning:
        panel.set_title(f"{warning}: read the result's problem", color=colour(ALARM))


def is_drawable(space: Space | None) -> TypeGuard["Box | Discrete[Any]"]:
    if isinstance(space, Box) and space.shape in ((1,), (2,)):
        return bool(np.abs([space.low, space.high]).max() < NO_BOUND)
    return isinstance(space, Discrete) and int(space.n) <= MOST_STATES


def draw_values(
    panel: "Axes", space: "Box | Discrete[Any]", predict: Callable[[Batch], Vector], name: str
) -> None:
    from sketch_pe.core.plotting import colour

    panel.set_title("Values, which mean little where the policy never goes", fontsize=9)
    if isinstance(space, Discrete):
        states = space.start + np.arange(space.n)
        # In single precision, so that the axis does not magnify rounding in values that are equal.
        panel.plot(states, predict(states).astype(np.float32), ".", color=colour(INK))
        panel.set(xlabel="State", ylabel=name)
        panel.locator_params(axis="x", integer=True)
        return
    axes = np.linspace(space.low, space.high, GRID_POINTS).T.astype(space.dtype)
    grid = np.stack(np.meshgrid(*axes), axis=-1)
    values = predict(grid.reshape(-1, len(axes))).reshape(grid.shape[:-1])
    if len(axes) == 1:
        panel.plot(axes[0], values, color=colour(INK))
        panel.set(xlabel="Observation", ylabel=name)
    else:
        panel.figure.colorbar(panel.pcolormesh(*axes, values), ax=panel, label=name)
        panel.set(xlabel="Observation 0", ylabel="Observation 1")
