"""A user's own object, named as `module:name` in a command or a study."""

import importlib
import pkgutil
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

import gymnasium as gym

PACKAGE, STANDARD_LIBRARY = Path(__file__).parents[1], sysconfig.get_path("stdlib")


def search_current_folder() -> None:
    """As `python -m` does. It lasts, since the user's modules may import each other later."""
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, folder)
    importlib.invalidate_caches()


def is_users_file(file: str) -> bool:
    """Whether it is none of Python's, of an installed package's, or of sketch_pe's."""
    path = Path(file)
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return not (installed or path.is_relative_to(STANDARD_LIBRARY) or path.is_relative_to(PACKAGE))


def named_object(text: str) -> object:
    """What `module:name` or `package.module:Class.name` means. This runs the module."""
    module, name = _split(text)
    if not _is_dotted_name(f"{module}.{name}"):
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


def named_env(text: str) -> object:
    """An id for `gym.make`, or else what `module:name` means: an env, or something that makes one.

    `module:id` is an id that the module registers.
    """
    if ":" not in text:
        return text
    module, name = _split(text)
    search_current_folder()
    if not _is_dotted_name(name):
        return f"{module}:{name}"
    with suppress(ImportError, SyntaxError, TypeError, ValueError):  # `named_object` explains it.
        importlib.import_module(module)
    # An id with no version comes before the class that it makes, which has no time limit.
    for spec in gym.registry.values():
        home = str(getattr(spec.entry_point, "__module__", spec.entry_point))
        # A user's own CartPole is not the one that Gymnasium registers.
        is_theirs = not home.startswith("gymnasium.") or module.startswith("gymnasium")
        if spec.name == name and spec.namespace is None and is_theirs:
            return name
    return named_object(text)


def module_of(text: str) -> str:
    """The module of `module:name`, which may be written as its file."""
    return text.strip().partition(":")[0].removesuffix(".py").removeprefix("./").replace("/", ".")


def _split(text: str) -> tuple[str, str]:
    return module_of(text), text.strip().partition(":")[2]


def _is_dotted_name(text: str) -> bool:
    return all(map(str.isidentifier, text.split(".")))
