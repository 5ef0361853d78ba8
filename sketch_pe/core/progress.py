"""A progress bar on stderr, which leaves nothing behind."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


@contextmanager
def progress_bar(label: str, total: float, shown: bool = True) -> Iterator[Callable[[float], None]]:
    """Yields the function that advances the bar. Off a terminal it prints nothing."""
    if not (shown and (console := _console()).is_terminal):
        yield lambda done: None
        return
    from rich.markup import escape
    from rich.progress import Progress

    # Pieces of work can differ a thousandfold in cost, so only a long average tells the time left.
    with Progress(
        console=console, transient=True, redirect_stdout=False, speed_estimate_period=86_400
    ) as progress:
        task = progress.add_task(escape(label), total=total)
        yield lambda done: progress.advance(task, done)


def _console() -> "Console":
    from rich.console import Console

    return Console(stderr=True)
