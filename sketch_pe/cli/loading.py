"""The envs and policies that a command is given by name: files, patterns and `module:name`."""

import glob
import os
import re
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, cast

import gymnasium as gym
from typer import Argument, Option
from typer.core import TyperCommand

from sketch_pe.cli.output import note
from sketch_pe.core.naming import module_of, named_env, named_object, search_current_folder

if TYPE_CHECKING:
    from sketch_pe.core.types import PolicyLike
    from sketch_pe.envs.base import Env

# Policies by name. None is a built-in env's own, and text is a table's column.
Named: TypeAlias = dict[str, "PolicyLike | str | None"]

PICKLE = "Loading runs pickle, so give only files that you trust."
ENV_HELP = "A Gymnasium env id, module:id, or module:name for an env's class or maker."

EnvName = Annotated[str, Argument(help=ENV_HELP)]
Models = Annotated[
    list[str] | None,
    Option(help=f"A saved SB3 model, a folder, or a quoted pattern: 'runs/*.zip'. {PICKLE}"),
]
Statistics = Annotated[
    list[str] | None,
    Option(
        help="Saved statistics: the nth goes with the nth --model. By default they are found "
        f"beside each model. {PICKLE}"
    ),
]
Policies = Annotated[
    list[str] | None,
    Option(help="Your own policy, as module:name, or a saved LSPI policy (.npz; runs no code)."),
]
Deterministic = Annotated[
    bool, Option("--deterministic", help="Have the models take their likeliest action.")
]


class TakesPatterns(TyperCommand):
    """A command that says what to do when the shell has expanded a pattern."""

    allow_extra_args = True

    def invoke(self, ctx: Any) -> object:
        if ctx.args:
            ctx.fail(
                f"Got an unexpected extra argument, {ctx.args[0]}. An option takes one value, so "
                "repeat it, or put a pattern in quotes: --model 'runs/*.zip'."
            )
        return super().invoke(ctx)


def open_env(name: str) -> "Env":
    """A new env. Modules are looked for in the current folder too."""
    from sketch_pe.envs import make_env

    if isinstance(found := named_env(name), str):
        return make_env(found)
    try:
        env = found() if callable(found) else found
    except TypeError as error:
        raise ValueError(f"{name} must make an env when given no arguments: {error}.") from error
    if not isinstance(env, gym.Env):
        raise ValueError(f"{name} must be a Gymnasium env, or make one, but gives {env!r}.")
    return env


def named_policies(
    env: "Env",
    models: list[str] | None,
    statistics: list[str] | None,
    policies: list[str] | None,
    deterministic: bool,
    *,
    columns: bool = False,
) -> Named:
    """Each --policy and then each --model, by name. Of `env`, only the spaces are used.

    With `columns`, a --policy that names no file and no module is a column of the table.
    """
    loaded: Named = {}
    for text in policies or []:
        if columns and not _names_code_or_files(text):
            add_policy(loaded, text, text)
            continue
        for name in _matches(text):
            add_policy(loaded, name, _own_policy(name))
    for path, given in _model_files(models or [], statistics or []):
        add_policy(loaded, path, _saved_model(Path(path), given, env, deterministic))
    return loaded


def add_policy(policies: Named, name: str, policy: "PolicyLike | str | None") -> None:
    if name in policies:
        raise ValueError(f"Two policies would be called {name!r}. Leave one out, or rename a file.")
    policies[name] = policy


def _names_code_or_files(text: str) -> bool:
    path = Path(text).expanduser()
    if path.suffix in (".npz", ".zip") or any(map(os.path.isfile, glob.glob(str(path)))):  # noqa: PTH207
        return True
    search_current_folder()
    package = module_of(text).partition(".")[0]
    return ":" in text and package.isidentifier() and find_spec(package) is not None


def _matches(text: str) -> list[str]:
    """The files that a pattern means, with model_900 before model_1000; or else the text."""
    path = Path(text).expanduser()
    if path.exists() or not set(text) & set("*?["):
        return [str(path)]
    found = glob.glob(str(path), recursive=True)  # noqa: PTH207  (it takes absolute patterns)
    if not found:
        raise ValueError(f"No file matches {text!r} in {Path.cwd()}.")
    return sorted(found, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))


def _models(text: str) -> list[str]:
    """As in SB3, .zip may be left off. A folder means the models in it."""
    path = Path(text).expanduser()
    if not path.is_file() and Path(f"{path}.zip").is_file():
        return [f"{path}.zip"]
    found = _matches(f"{glob.escape(str(path))}/*.zip" if path.is_dir() else text)
    # CheckpointCallback keeps statistics and replay buffers among the models.
    return [each for each in found if not each.endswith(".pkl")] or found


def _model_files(models: list[str], statistics: list[str]) -> Iterator[tuple[str, str | None]]:
    if len(statistics) > len(models):
        raise ValueError(f"--vec-normalize {statistics[-1]} has no --model to go with. Add one.")
    for pattern, scaling in zip_longest(models, statistics):
        paths = _models(pattern)
        given: list[str | None] = [*_matches(scaling)] if scaling else [None]
        if len(given) not in (1, len(paths)):
            raise ValueError(
                f"{pattern!r} matches {len(paths)} files, but {scaling!r} matches {len(given)}. "
                "Give one file of statistics for them all, or one for each."
            )
        yield from zip(paths, given * len(paths), strict=False)


def _own_policy(name: str) -> "PolicyLike":
    from sketch_pe.evaluation.storage import load
    from sketch_pe.sources.policies.base import Actor

    if ":" in Path(name).name and not Path(name).exists():
        found = named_object(name)
        if isinstance(found, type):
            raise ValueError(
                f"{name} is a class. Make a policy of it in that module, and name that."
            )
        return cast("PolicyLike", found)
    if name.endswith(".zip"):
        raise ValueError(f"{name} looks like an SB3 model. Give it with --model.")
    if not (name.endswith(".npz") or Path(name).is_file()):
        raise ValueError(
            f"{name!r} is no file, and not of the form module:name, such as my_code:greedy for "
            "`greedy` in my_code.py."
        )
    loaded = load(name)
    if not isinstance(loaded, Actor):
        raise ValueError(
            f"{name} holds {type(loaded).__name__}, which is not a policy. Give --policy a file "
            "that `sketch-pe lspi` wrote, or module:name."
        )
    return loaded


def _saved_model(path: Path, given: str | None, env: "Env", deterministic: bool) -> "PolicyLike":
    from sketch_pe.sb3 import policy, training

    search_current_folder()  # A model's file may name the user's own network classes.
    model = training.load_model(path)
    statistics = Path(given) if given else training.statistics_for(model, path)
    if statistics and not given:
        note(f"{path}: using {statistics}")
    normaliser = training.load_statistics(statistics, env) if statistics else None
    return policy(model, deterministic=deterministic, vec_normalize=normaliser)
