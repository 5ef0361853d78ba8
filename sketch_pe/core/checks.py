"""Checks made at the boundary. Each error gives the offending value and the remedy."""

import difflib
import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from inspect import Parameter, signature
from typing import TypeGuard, TypeVar

import numpy as np

from sketch_pe.core.arrays import Vector
from sketch_pe.core.memory import memory_share

Option = TypeVar("Option")

GIB = 2**30


class DivergenceError(ValueError):
    """A learner's weights became non-finite or grew without bound.

    Example:
        >>> issubclass(spe.DivergenceError, ValueError)
        True
    """


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _shown(value: object) -> str:
    return f"the text {value!r}" if isinstance(value, str) else repr(value)


def unit_interval(name: str, value: object) -> float:
    if not (_is_number(value) and 0 <= value <= 1):
        raise ValueError(f"{name} must be a number from 0 to 1, but is {_shown(value)}.")
    return float(value)


def positive(name: str, value: object, *, or_zero: bool = False) -> float:
    if not (_is_number(value) and math.isfinite(value) and (value > 0 or (or_zero and value == 0))):
        bound = "0 or more" if or_zero else "above 0"
        raise ValueError(f"{name} must be a finite number, {bound}, but is {_shown(value)}.")
    return float(value)


def count(name: str, value: object, *, least: int = 1) -> int:
    """A whole number; 1e5 counts as one."""
    if not (_is_number(value) and least <= value < math.inf and value == int(value)):
        raise ValueError(f"{name} must be a whole number, {least} or more, but is {_shown(value)}.")
    return int(value)


def finite_array(name: str, values: object) -> Vector:
    """`values` as a float64 array that a kernel can take, with no NaN or infinity."""
    array = float_array(name, values)
    flat = array.reshape(-1)
    # A dot product is the fastest scan there is, and any bad entry makes it non-finite.
    if not math.isfinite(np.vdot(flat, flat)) and not np.isfinite(flat).all():
        where = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0]
        raise ValueError(
            f"{name} holds {flat[~np.isfinite(flat)][0]} in row {where[0]}. "
            "Every value must be finite: drop or repair that row."
        )
    return array


def float_array(name: str, values: object) -> Vector:
    try:
        if (array := np.asarray(values)).dtype.kind == "c":
            raise TypeError("it is complex")
        array = np.asarray(array, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from error
    return array if array.flags.writeable else array.copy()


def unknown_name(kind: str, name: object, known: Iterable[str]) -> ValueError:
    names = list(known)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return ValueError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names)}.")


def canonical_name(kind: str, name: object, known: Iterable[str]) -> str:
    """The one of `known` that is meant, whatever the case: ATD_L is atd-l."""
    names = list(known)
    for candidate in names:
        if _spelling(candidate) == _spelling(str(name)):
            return candidate
    raise unknown_name(kind, name, names)


def _spelling(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def choose(kind: str, name: object, choices: Mapping[str, Option]) -> Option:
    return choices[canonical_name(kind, name, choices)]


def keyword_options(function: Callable[..., object]) -> list[str]:
    parameters = signature(function).parameters.values()
    return [each.name for each in parameters if each.kind is Parameter.KEYWORD_ONLY]


def known_options(owner: str, function: Callable[..., object], options: Iterable[str]) -> None:
    known = keyword_options(function)
    for option in options:
        if option not in known:
            raise unknown_name(f"{owner} option", option, known)


def memory_limit() -> float:
    """The bytes that one job may take: SKETCH_PE_MAX_GIB, or else half of what it can have."""
    stated = os.environ.get("SKETCH_PE_MAX_GIB")
    if not stated:
        return memory_share()
    try:
        return positive("SKETCH_PE_MAX_GIB", float(stated)) * GIB
    except ValueError:
        raise ValueError(f"SKETCH_PE_MAX_GIB must be a number above 0, not {stated!r}.") from None


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse, before allocating, what cannot fit."""
    limit = memory_limit()
    if n_bytes > limit:
        raise ValueError(
            f"{what} would need {n_bytes / GIB:,.1f} GiB, and the limit is {limit / GIB:,.1f} GiB "
            f"(SKETCH_PE_MAX_GIB). {remedy}"
        )


def missing_extra(extra: str) -> ImportError:
    return ImportError(
        f"This needs sketch_pe's {extra!r} extra. "
        f"In a clone of sketch_pe, run: pip install '.[{extra}]'"
    )
