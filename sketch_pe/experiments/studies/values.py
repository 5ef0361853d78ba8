"""The values in a study file, as people write them."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from sketch_pe.core import checks

MAX_SETTINGS = 10_000
MAX_TEXT = 200


@contextmanager
def within(place: str) -> Iterator[None]:
    """Say where in the study an error is."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}" if place else str(error)) from error


def table(kind: str, value: object, known: Iterable[str]) -> dict[str, object]:
    """A table whose keys are spelled as in `known`."""
    if not isinstance(value, Mapping):
        raise ValueError(f"Expected a table with a value for each {kind}, but found {value!r}.")
    names = list(known)
    entries: dict[str, object] = {}
    for key, entry in value.items():
        name = checks.canonical_name(kind, key, names)
        if name in entries:
            raise ValueError(f"The {kind} {name!r} is given twice. Remove one.")
        entries[name] = entry
    return entries


def several(name: str, value: object) -> list[object]:
    """A list, where one value stands for a list of one."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    values = list(value) if isinstance(value, list | tuple) else [value]
    if not values:
        raise ValueError(f"{name} is an empty list. Give at least one value.")
    return values


def text(name: str, value: object) -> str:
    if not (isinstance(value, str) and value.strip() and len(value) <= MAX_TEXT):
        raise ValueError(
            f"{name} must be text in quotes, of 1 to {MAX_TEXT} characters, but is {value!r}."
        )
    return value.strip()


def bounded(name: str, value: object, most: int, *, least: int = 1) -> int:
    number = checks.count(name, value, least=least)
    if number > most:
        raise ValueError(f"{name} is {value!r}, and the limit is {most:,}. Lower it.")
    return number


def plain(name: str, value: object) -> object:
    """An option as JSON, spelled one way, so that 1 and 1.0 make the same task."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [plain(name, each) for each in value]
    if isinstance(value, str):
        return value.strip().lower().replace("_", "-")
    if isinstance(value, int) and abs(value) < 2**63:
        return value
    if isinstance(value, float) and math.isfinite(value):
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    raise ValueError(f"{name} must be a finite number or a name, but is {value!r}.")


def as_given(name: str, value: object) -> object:
    """An option of the user's own code, to which case and type may matter."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(as_given(name, each) for each in value)
    if value is not None and not isinstance(value, str):
        plain(name, value)
    return value


def axis(name: str, value: object, *, is_own: bool = False) -> list[object]:
    """The values to try for one option: one, a list, or `{geomspace = [first, last, count]}`."""
    if name == "initial_weights":
        return [as_given(name, value)]
    if isinstance(value, Mapping):
        value = _geomspace(name, table(f"key of {name}", value, ["geomspace"]).get("geomspace"))
    values = [(as_given if is_own else plain)(name, each) for each in several(name, value)]
    if any(isinstance(each, list) for each in values):
        raise ValueError(f"{name} must be a number, a name or a list of them, but is {value!r}.")
    return list(dict.fromkeys(values))


def _geomspace(name: str, arguments: object) -> list[float]:
    if not (isinstance(arguments, list | tuple) and len(arguments) == 3):
        raise ValueError(f"{name}'s geomspace must be [first, last, count], but is {arguments!r}.")
    first, last = (checks.positive(f"Each end of {name}", plain(name, x)) for x in arguments[:2])
    count = bounded(f"The count of {name}", arguments[2], MAX_SETTINGS)
    # Rounded, since the last digits differ between platforms and would change the tasks' keys.
    return [float(f"{value:.6g}") for value in np.geomspace(first, last, count)]
