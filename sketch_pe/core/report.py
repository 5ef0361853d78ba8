"""What every result offers to look at and share: a table as text or HTML, flat rows, and a plot."""

import os
from collections.abc import Iterable, Sequence
from html import escape
from itertools import chain, compress, repeat
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from sketch_pe.core.tables import figure, text_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Interval: TypeAlias = tuple[float, float]
Record: TypeAlias = dict[str, str | float | None]


class Report(NamedTuple):
    """All of it is plain text. Columns with no text, and notes that are None, are left out."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str | None] = ()
    # The columns that come before the numbers, and are aligned left.
    n_text: int = 1

    def text(self) -> str:
        headings, *rows = self._filled()
        table = [text_table(headings, rows, self.n_text)] if rows else []
        return "\n".join([self.title, *table, *filter(None, self.notes)])

    def html(self) -> str:
        headings, *rows = self._filled()
        body = "".join(self._html_row("td", row) for row in rows)
        table = (
            f"<table><thead>{self._html_row('th', headings)}</thead><tbody>{body}</tbody></table>"
        )
        notes = "".join(f"<p>{_inert(note)}</p>" for note in self.notes if note)
        # Notebooks would otherwise typeset whatever lies between two dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{_inert(self.title)}</b></p>'
            f"{table if rows else ''}{notes}</div>"
        )

    def _filled(self) -> list[list[str]]:
        used = [
            at < self.n_text or any(row[at] for row in self.rows) for at in range(len(self.columns))
        ]
        return [list(compress(row, used)) for row in [self.columns, *self.rows]]

    def _html_row(self, tag: str, cells: Iterable[str]) -> str:
        sides = chain(["left"] * self.n_text, repeat("right"))
        styled = (
            f'<{tag} style="text-align:{side};padding:.2em .6em">{_inert(cell)}</{tag}>'
            for cell, side in zip(cells, sides, strict=False)
        )
        return f"<tr>{''.join(styled)}</tr>"


def _inert(text: str) -> str:
    # JupyterLab finds maths in the text of any element, so a dollar sign gets one to itself.
    return escape(text).replace("$", "<span>$</span>")


class Reported:
    """A result. It gives `_report`, `_records` and `_draw`; a dataclass also needs repr=False."""

    def records(self) -> list[Record]:
        """The result as flat rows, which all have the same keys.

        Returns:
            Dicts that a data frame, CSV or JSON takes as they are.

        Example:
            >>> cliff, policies = gym.make("CliffWalking-v1"), {"up": lambda _: 0}
            >>> spe.compare(cliff, policies, episodic=True, horizon=5).records()[0]["value"]
            -5.0
        """
        return self._records()

    def plot(
        self, path: str | os.PathLike[str] | None = None, *, ax: "Axes | None" = None
    ) -> "Figure":
        """Draw the result. It shows in a notebook, and in a script at `pyplot.show()`.

        Args:
            path: A file to save the picture in, in place of showing it.
            ax: Axes of your own, which get the main panel alone.

        Returns:
            The matplotlib figure.

        Example:
            >>> cliff, policies = gym.make("CliffWalking-v1"), {"up": lambda _: 0}
            >>> len(spe.compare(cliff, policies, episodic=True, horizon=5).plot().axes)
            3
        """
        from sketch_pe.core import plotting

        if ax is None:
            n_panels, size = self._panels()
            picture, panels = plotting.new_figure(n_panels, size=size, shown=path is None)
            picture.suptitle(plotting.plain(self._report().title), wrap=True)
        else:
            picture, panels = plotting.figure_of(ax), [ax]
        self._draw(panels)
        if path is not None:
            plotting.save_figure(picture, path)
        return picture

    def __repr__(self) -> str:
        return self._report().text()

    def _repr_html_(self) -> str:
        return self._report().html()

    def _report(self) -> Report:
        raise NotImplementedError

    def _records(self) -> list[Record]:
        raise NotImplementedError

    def _panels(self) -> tuple[int, tuple[float, float]]:
        """How many panels the plot has, and the inches of each."""
        return 1, (6.4, 4.0)

    def _draw(self, panels: "list[Axes]") -> None:
        """The main panel comes first. With the user's own axes, it is the only one."""
        raise NotImplementedError


def ends(interval: Interval | None, prefix: str = "") -> Record:
    """An interval as two entries of a record."""
    low, high = interval or (None, None)
    return {f"{prefix}low": low, f"{prefix}high": high}


def value_cells(value: float | None, interval: Interval | None) -> list[str]:
    """A value and its interval as two cells, with digits enough to tell the ends apart."""
    if value is None:
        return ["none", ""]
    if interval is None:
        return [figure(value, 4), ""]
    low, high = interval
    digits = next((n for n in range(4, 9) if figure(low, n) != figure(high, n)), 4)
    return [figure(value, digits), f"{figure(low, digits)} to {figure(high, digits)}"]
