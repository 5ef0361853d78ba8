"""A user's own object, named as `module:name` in a command or a study."""

import importlib
import pkgutil
import sys
from pathlib import Path
from typing import Any


def search_current_folder() -> None:
    """As `python -m` does. It lasts, since the user's modules may import each other later."""
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, folder)
    importlib.invalidate_caches()


def named_object(text: str) -> Any:
    """What `module:name` or `package.module:Class.name` means. This runs the module."""
    module, _, name = text.strip().partition(":")
    module = module.removesuffix(".py").removeprefix("./").replace("/", ".")
    if not all(part.isidentifier() for part in f"{module}.{name}".split(".")):
        raise ValueError(
            f"{text!r} is not of the form module:name, such as my_code:greedy for `greedy` in "
            "my_code.py, in the current folder."
        )
    search_current_folder()
    try:
        return pkgutil.resolve_name(f"{module}:{name}")
    except (ImportError, AttributeError, SyntaxError) as error:
        raise ValueError(
            f"Cannot get {text!r} from {Path.cwd()} or the installed packages: {error}."
        ) from error
