"""A progress bar on stderr, which leaves nothing behind."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(label: str, total: float, shown: bool = True) -> Iterator[Callable[[float], None]]:
    """Yields the function that advances the bar. Off a terminal it prints nothing."""
    if not shown:
        yield lambda done: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    # Pieces of work can differ a thousandfold in cost, so only a long average tells the time left.
    with Progress(
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
        speed_estimate_period=86_400,
    ) as progress:
        task = progress.add_task(escape(label), total=total)
        yield lambda done: progress.advance(task, done)
