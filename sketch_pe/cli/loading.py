"""The envs and policies that a command is given by name: files, patterns and `module:name`."""

import glob
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeAlias, cast

import gymnasium as gym
from typer import Argument, Option
from typer.core import TyperCommand

from sketch_pe.cli.output import complain
from sketch_pe.core.naming import module_of, named_env, named_object, search_current_folder

if TYPE_CHECKING:
    from sketch_pe.core.types import PolicyLike
    from sketch_pe.envs.base import Env

# None is a built-in env's own policy, text is a table's column, and a list is training runs.
Given: TypeAlias = "PolicyLike | list[PolicyLike] | str | None"
Named: TypeAlias = dict[str, Given]

ENV_HELP = "A Gymnasium id, module:id, or module:name for a class or function that makes an env."

EnvName = Annotated[str, Argument(metavar="ENV", help=ENV_HELP)]
EnvOrLog = Annotated[str, Argument(metavar="ENV_OR_LOG", help=f"{ENV_HELP} Or a log's path.")]
EnvKwargs = Annotated[
    str | None, Option(metavar="JSON", help="""The env's arguments: '{"is_slippery": false}'.""")
]
PICKLE = "Loading runs pickle, so give only files that you trust."
MODEL_HELP = (
    "A saved SB3 model, a folder of them, or a quoted pattern: 'runs/*.zip'. With a name, as in "
    f"'ppo=runs/*.zip', they are training runs of one method. {PICKLE}"
)
STATISTICS_HELP = (
    "VecNormalize's saved statistics: the nth goes with the nth --model. By default they are found "
    f"beside each model. Give 'none' to use none. {PICKLE}"
)
POLICY_HELP = "Your own policy, as module:name, or a .npz file that `sketch-pe lspi` wrote."


class Policies(NamedTuple):
    policy: Annotated[list[str] | None, Option(metavar="NAME", help=POLICY_HELP)] = None
    model: Annotated[list[str] | None, Option(metavar="PATH", help=MODEL_HELP)] = None
    vec_normalize: Annotated[list[str] | None, Option(metavar="PATH", help=STATISTICS_HELP)] = None
    deterministic: Annotated[
        bool, Option("--deterministic", help="Have the models take their likeliest action.")
    ] = False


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


def env_kwargs(text: str | None) -> dict[str, object]:
    with suppress(json.JSONDecodeError):
        if isinstance(found := json.loads(text or "{}"), dict):
            return found
    raise ValueError(f"""--env-kwargs must be a JSON object, such as '{{"g": 9.8}}', not {text}.""")


def open_env(name: str, kwargs: Mapping[str, Any] | None = None) -> "Env":
    """A new env. Modules are looked for in the current folder too."""
    from sketch_pe.envs import make_env

    found, kwargs = named_env(name), kwargs or {}
    try:
        if isinstance(found, str):
            return make_env(found, **kwargs)
        env = cast(Any, found)(**kwargs) if callable(found) or kwargs else found
    except TypeError as error:
        given = kwargs or "no arguments"
        raise ValueError(f"{name} must make an env when given {given}: {error}.") from error
    if not isinstance(env, gym.Env):
        raise ValueError(f"{name} must be a Gymnasium env, or make one, but gives {env!r}.")
    return env


def named_policies(
    env: "Env",
    given: Policies,
    *,
    columns: bool = False,
    failed: list[tuple[str, str]] | None = None,
) -> Named:
    """Each --policy and then each --model, by name. Of `env`, only the spaces are used.

    With `columns`, a --policy that names no file and no module is a column of the table. A model
    that cannot be used is reported, and listed in `failed` with the reason, while others are left.
    """
    loaded: Named = {}
    for text in given.policy or []:
        method, pattern = _labelled(text)
        if columns and not _names_code_or_files(pattern):
            add_policy(loaded, text, text)
        else:
            _add_all(loaded, method, {name: _own_policy(name) for name in _matches(pattern)})
    errors: dict[str, Exception] = {}
    for method, files in _model_files(given.model or [], given.vec_normalize or []):
        found = {}
        for path, statistics in files:
            try:
                found[path] = _saved_model(path, statistics, env, given.deterministic)
            except (ValueError, OSError) as error:
                errors[path] = error
        _add_all(loaded, method, found)
    last = None if loaded or not errors else errors.popitem()[1]
    for path, reason in errors.items():
        complain("Error", f"{reason} It is left out.")
        if failed is not None:
            failed.append((path, str(reason)))
    if last:
        raise last
    return loaded


def _labelled(text: str) -> tuple[str | None, str]:
    """The two sides of NAME=PATTERN, unless the "=" belongs to a path, as in runs/lr=0.1/*.zip."""
    name, _, pattern = text.partition("=")
    is_path = "/" in name or any(glob.glob(text + end) for end in ("", ".zip"))  # noqa: PTH207
    return (name, pattern) if name and pattern and not is_path else (None, text)


def _add_all(policies: Named, method: str | None, found: Mapping[str, "PolicyLike"]) -> None:
    if method and found:
        runs = list(found.values())
        add_policy(policies, method, runs if len(runs) > 1 else runs[0])
    else:
        for name, policy in found.items():
            add_policy(policies, name, policy)


def add_policy(policies: Named, name: str, policy: Given) -> None:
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


def _model_files(
    models: list[str], statistics: list[str]
) -> Iterator[tuple[str | None, Iterator[tuple[str, str | None]]]]:
    """For each --model: any name that it was given, and its files, each with any statistics."""
    if len(statistics) > len(models):
        raise ValueError(f"--vec-normalize {statistics[-1]} has no --model to go with. Add one.")
    for text, scaling in zip_longest(models, statistics):
        method, pattern = _labelled(text)
        paths = _models(pattern)
        given: list[str | None] = [*_matches(scaling)] if scaling else [None]
        if len(given) not in (1, len(paths)):
            raise ValueError(
                f"{pattern!r} matches {len(paths)} files, but {scaling!r} matches {len(given)}. "
                "Give one file of statistics for them all, or one for each."
            )
        yield method, zip(paths, given * len(paths), strict=False)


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


def _saved_model(path: str, given: str | None, env: "Env", deterministic: bool) -> "PolicyLike":
    from sketch_pe.sb3 import load

    search_current_folder()  # A model's file may name the user's own network classes.
    statistics: Any = False if given == "none" else given
    policy = load(path, deterministic=deterministic, vec_normalize=statistics, verbose=True)
    try:
        # A log's spaces may be only a guess.
        if type(env) is not gym.Env:
            policy.check_fits(env)
    except ValueError as error:
        raise ValueError(f"{path} does not suit the env. {error}") from error
    return policy
