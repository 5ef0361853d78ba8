"""A log from a path and the names of its columns, as a command gets them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sketch_pe.core.checks import missing_extra
from sketch_pe.sources.logs.log import Log


def open_log(path: str | Path, **columns: str | Sequence[str] | None) -> Any:
    """A Minari dataset's folder, or else a table. Names may be separated by commas."""
    named: dict[str, Any] = {}
    for role, given in columns.items():
        items = [given] if isinstance(given, str) else given or []
        if names := [name.strip() for item in items for name in item.split(",")]:
            named[role] = names[0] if len(names) == 1 else names
    for folder in Path(path) / "data", Path(path):
        if (folder / "metadata.json").is_file() and not named:
            try:
                from minari import MinariDataset
            except ImportError as error:
                raise missing_extra("minari") from error
            return MinariDataset(folder.resolve())
    if missing := [role for role in ("observations", "actions", "rewards") if role not in named]:
        options = ", ".join(f"--{role}" for role in missing)
        raise ValueError(f"Say which columns of {str(path)!r} hold the steps: {options}.")
    return Log.from_table(path, **named)
