"""The `sketch-pe` command. Each subcommand imports what it needs when it runs, so help is quick."""

import io
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from sketch_pe import __version__
from sketch_pe.cli.compare import compare
from sketch_pe.cli.evaluate import evaluate
from sketch_pe.cli.interrupt import INTERRUPTED, watch_for_interrupt
from sketch_pe.cli.listing import listing
from sketch_pe.cli.loading import TakesPatterns
from sketch_pe.cli.lspi import lspi
from sketch_pe.cli.options import with_groups
from sketch_pe.cli.output import complain, users_line
from sketch_pe.cli.sweep import reproduce, sweep

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("evaluate", cls=TakesPatterns)(with_groups(evaluate))
app.command("compare", cls=TakesPatterns)(with_groups(compare))
app.command("sweep")(with_groups(sweep))
app.command("reproduce")(with_groups(reproduce))
app.command("lspi")(with_groups(lspi))
app.command("list")(listing)


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Find what a policy is worth, in a Gymnasium env or from a log of past steps."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. What the user can put right is said in a line, with no traceback."""
    # A stream that cannot encode a "±" or a user's title must not cost them the finished table.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments is None:  # Otherwise the process is some other program's.
        watch_for_interrupt()
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: complain("Warning", message)
        try:
            app(args=arguments, prog_name="sketch-pe")
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)
        except (ValueError, OSError, ImportError, MemoryError) as error:
            complain("Error", f"{str(error) or type(error).__name__} {users_line(error)}")
            sys.exit(1)
