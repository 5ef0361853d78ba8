"""The log that a command is given: a path, and options that are `Log.from_table`'s own."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import gymnasium as gym
from typer import Option

if TYPE_CHECKING:
    from minari import MinariDataset

    from sketch_pe.envs.base import Env
    from sketch_pe.sources.logs.log import Log

# A name that ends so is a table's even if there is no such file, so that the error says that.
ENDINGS = {".csv", ".tsv", ".txt", ".gz", ".parquet", ".feather", ".jsonl", ".xlsx"}
Names = list[str] | None

Observations = Annotated[Names, Option(help="A log's columns of observations, as x,v.")]
Actions = Annotated[Names, Option(help="Its column of actions, or several.")]
Rewards = Annotated[Names, Option(help="Its column of rewards. Of several, the first is scored.")]
Terminations = Annotated[str | None, Option(help="Its column that marks where episodes end.")]
Truncations = Annotated[str | None, Option(help="Its column that marks where they were cut.")]
NextObservations = Annotated[Names, Option(help="Its columns of what was observed next.")]
Episodes = Annotated[Names, Option(help="Its column that names episodes, or several that do.")]
Probabilities = Annotated[str | None, Option(help="Its column of each action's probability.")]
Time = Annotated[Names, Option(help="Its column that orders the rows of an episode.")]
Categories = Annotated[Names, Option(help="Its columns whose numbers are labels.")]
History = Annotated[int | None, Option(help="Earlier rows in each state. By default, as needed.")]
Weights = Annotated[str | None, Option(help="Its column of how much each row counts.")]
Durations = Annotated[str | None, Option(help="Its column of how long each step took.")]


def open_log(
    name: str, options: Mapping[str, list[str] | str | int | None]
) -> "Log | MinariDataset | None":
    """A Minari dataset's folder or a table. None for an env, after which a folder may be called."""
    from sketch_pe.core.checks import missing_extra
    from sketch_pe.sources.logs.log import Log

    path = Path(name).expanduser()
    if path.suffix == ".py":
        raise ValueError(f"Name the env in {name} too, as {name}:MyEnv-v0 or {name}:MyEnv.")
    given: dict[str, Any] = {
        option: _columns(value) if isinstance(value, list) else value
        for option, value in options.items()
        if value not in (None, [])
    }
    if not (path.suffix.lower() in ENDINGS or (path.exists() and name not in gym.registry)):
        if not given:
            return None
        if name in gym.registry and not path.exists():
            option = next(iter(given)).replace("_", "-")
            raise ValueError(f"--{option} is for a table, but {name} is an env. Leave it out.")
    for folder in path / "data", path:
        if (folder / "metadata.json").is_file() and not given:
            try:
                from minari import MinariDataset
            except ImportError as error:
                raise missing_extra("minari") from error
            return MinariDataset(folder.resolve())
    if missing := [role for role in ("observations", "actions", "rewards") if role not in given]:
        flags = ", ".join(f"--{role}" for role in missing)
        raise ValueError(f"Say which columns of {str(path)!r} hold the steps: {flags}.")
    return Log.from_table(path, **given)


def _columns(given: list[str]) -> str | list[str]:
    """The option may be repeated, and names may be separated by commas."""
    names = [name.strip() for each in given for name in each.split(",")]
    return names[0] if len(names) == 1 else names


def spaces_of(log: "Log | MinariDataset") -> "Env":
    """An env that is never stepped, for a model's statistics to be loaded into."""
    env: Env = gym.Env()
    env.observation_space, env.action_space = log.observation_space, log.action_space
    return env
