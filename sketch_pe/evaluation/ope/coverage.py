"""Where the log is thin: some of its states, with how well the policy's choice there is covered."""

from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.spaces import Space, leaves, points
from sketch_pe.core.state import Saved, State
from sketch_pe.evaluation.ope.residuals import StepSample

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SUPPORT = "Logged steps like the policy's choice"
LEAST_SHOWN, MOST_SHOWN = 0.1, 1e4
# A saved picture has from half this many cells to this many along each side.
CELLS = 24


class Coverage(NamedTuple):
    """A row for each of some evenly spaced steps.

    Attributes:
        dimensions, places: The one or two coordinates along which coverage changes most.
        weight: How much the answer leans on each, where the mean is 1.
        support: How many logged steps tell of the policy's choice there: 1/leverage.
    """

    dimensions: Indices
    places: Matrix
    weight: Vector
    support: Vector

    @classmethod
    def of(cls, space: Space, samples: list[StepSample], candidate: int) -> Self:
        weight = abs(np.concatenate([each.weight[:, candidate] for each in samples]))
        weight /= weight.mean() or 1
        support = np.concatenate([each.support for each in samples])
        support = np.clip(np.nan_to_num(support), LEAST_SHOWN, MOST_SHOWN)
        try:
            leaves(space)
            at = np.vstack(
                [points(space, each.observations) for each in samples if len(each.support)]
            )
        except ValueError:
            # Observations that are not numbers are shown in the log's order.
            at = np.arange(len(weight), dtype=float)[:, None]
        strain = np.log1p(weight / support)
        z = (at - at.mean(axis=0)) / np.maximum(at.std(axis=0), 1e-300)
        telling = np.hypot((strain - strain.mean()) @ z, (strain - strain.mean()) @ abs(z))
        dimensions = np.sort(np.argsort(-telling, kind="stable")[:2]).astype(np.int64)
        return cls(dimensions, at[:, dimensions], weight, support)

    def draw(self, panel: "Axes") -> None:
        from matplotlib.colors import LogNorm

        # The thinnest go on top.
        order = np.argsort(-self.support)
        support, places = self.support[order], self.places[order]
        style: dict[str, Any] = {"c": support, "norm": LogNorm(1, 1000), "cmap": "viridis"}
        style |= {"s": 3 + 12 * np.minimum(self.weight[order], 10), "linewidths": 0, "alpha": 0.8}
        if places.shape[1] == 1:
            panel.scatter(places[:, 0], support, **style)
            panel.set(xlabel="Observation", ylabel=SUPPORT, yscale="log")
        else:
            dots = panel.scatter(*places.T, **style)
            panel.figure.colorbar(dots, ax=panel, label=SUPPORT, extend="both")
            across, up = (f"Observation {index}" for index in self.dimensions)
            panel.set(xlabel=across, ylabel=up)
        panel.set_title("Coverage: the answer leans on large dots; dark is thin", fontsize=9)

    def export(self) -> State:
        """With the steps of each cell of a coarse grid as one, so that it holds none of them."""
        spans = np.ptp(self.places, axis=0)
        sides = 2 ** np.ceil(np.log2(np.where(spans > 0, spans / CELLS, 1)))
        cells, cell = np.unique(np.floor(self.places / sides), axis=0, return_inverse=True)
        weight, logs = (
            np.bincount(cell, each) / np.bincount(cell)
            for each in (self.weight, np.log(self.support))
        )
        where = {"dimensions": self.dimensions, "places": (cells + 0.5) * sides}
        return where | {"weight": weight, "support": np.exp(logs)}

    @classmethod
    def rebuild(cls, saved: Saved) -> Self:
        dimensions = saved.array("dimensions", (None,), np.int64)
        places = saved.array("places", (None, min(len(dimensions), 2)))
        weight, support = (saved.array(name, places.shape[:1]) for name in ("weight", "support"))
        return cls(dimensions, places, weight, support)
