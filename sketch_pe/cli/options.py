"""Options that several commands take, singly or as a group."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

Json = Annotated[bool, Option("--json", help="Print JSON in place of the table.")]
Features = Annotated[
    str | None,
    Option(
        metavar="NAME", help="A preset of the env's, or a kind of features. See `sketch-pe list`."
    ),
]
Gamma = Annotated[float | None, Option(help="The discount. Only built-in envs have a default.")]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Minimise = Annotated[bool, Option("--minimise", help="The rewards are costs, so lower is better.")]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """For Typer, each parameter whose type is a NamedTuple becomes an option for each field."""
    groups: dict[str, Any] = {}
    flat: list[inspect.Parameter] = []
    for name, each in inspect.signature(command).parameters.items():
        if hasattr(each.annotation, "_fields"):
            groups[name] = each.annotation
        flat += inspect.signature(groups[name]).parameters.values() if name in groups else [each]

    @functools.wraps(command, assigned=("__name__", "__doc__"))
    def run(**given: object) -> None:
        for name, group in groups.items():
            given[name] = group(*map(given.pop, group._fields))
        command(**given)

    flat = [each.replace(kind=each.KEYWORD_ONLY) for each in flat]
    vars(run)["__signature__"] = inspect.Signature(flat)
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run
