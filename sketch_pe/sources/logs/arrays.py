"""The rows of a log that is given as arrays."""

from collections.abc import Mapping

import numpy as np

from sketch_pe.core.spaces import Space
from sketch_pe.sources.logs.columns import Column, Numbers, is_blank
from sketch_pe.sources.logs.layouts import flattened
from sketch_pe.sources.logs.rows import Naming, RowStore

REQUIRED = ("observations", "actions", "rewards")
VECTORS = ("observations", "next_observations", "actions")
NAMING = Naming({})


def rows_of_arrays(given: Mapping[str, object], observed: Space | None) -> RowStore:
    """`given` holds the arguments of `Log`, and may also mark the rows that are "resumed"."""
    columns = {
        role: flattened(role, observed if role.endswith("observations") else None, values)
        for role, values in given.items()
        if values is not None or role in REQUIRED
    }
    n = len(columns["rewards"])
    for role, values in columns.items():
        if len(values) != n:
            raise ValueError(
                f"{role} has {len(values):,} rows, but rewards has {n:,}. Each needs one for "
                "each step; what a last step led to goes in next_observations."
            )
    if not n:
        raise ValueError("The arrays are empty, so the log has no steps.")
    seen, acted = (Column((role,), shape=columns[role].shape[1:]) for role in REQUIRED[:2])
    columns = {role: values.reshape(n, -1) for role, values in columns.items()}
    for role, values in columns.items():
        if role not in VECTORS and values.shape[1] != 1:
            raise ValueError(f"{role} must have one value a row, not {values.shape[1]}.")
    if _are_labels(columns["actions"]):
        labels, codes = np.unique(_texts("actions", columns["actions"]), return_inverse=True)
        acted, columns["actions"] = Column(acted.path, "label", (), tuple(labels.tolist())), codes
    store = RowStore(n, NAMING, spills=False)
    store.observed, store.acted = (seen,), (acted,)
    if "episodes" in columns:
        store.episodes = _numbered(columns.pop("episodes"))
    if "resumed" in columns:
        store.resumed = columns.pop("resumed")[:, 0]
    for role, values in columns.items():
        store.keep(role, _numbers(role, values))
    return store


def _numbered(names: Numbers) -> np.ndarray:
    """A number for each row's episode, in the order in which they first appear."""
    if names.dtype.kind in "OUS":
        names = _texts("episodes", names)
    NAMING.require(names == names, "episodes", names, np.arange(len(names)), "Every row needs one.")
    _, firsts, which = np.unique(names[:, 0], return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[which]


def _are_labels(actions: Numbers) -> bool:
    """Actions of which most are numbers are numbers, and the rest of them mistakes."""
    if actions.dtype.kind not in "OUS" or actions.shape[1] > 1:
        return False
    some = actions[:: len(actions) // 1000 + 1, 0]
    return 2 * sum(map(_is_number, some)) <= len(some)


def _texts(role: str, cells: Numbers) -> Numbers:
    texts = np.char.strip(cells.astype(str))
    given = texts != ""
    if cells.dtype == object:
        given &= ~np.vectorize(is_blank, otypes=[bool])(cells)
    NAMING.require(given, role, cells, np.arange(len(cells)), "Every row needs one.")
    return texts


def _numbers(role: str, cells: Numbers) -> Numbers:
    if cells.dtype.kind in "biuf":
        return cells
    valid = np.vectorize(_is_number, otypes=[bool])(cells)
    rule = "It must be a number."
    if role.endswith("observations"):
        rule += " For labels and blanks, use Log.from_table."
    NAMING.require(valid, role, cells, np.arange(len(cells)), rule)
    return cells.astype(float)


def _is_number(cell: object) -> bool:
    try:
        return not np.iscomplexobj(cell) and isinstance(float(cell), float)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return False
