"""The log that a command is given: a path, and options that are `Log.from_table`'s own."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import gymnasium as gym
from typer import Option

if TYPE_CHECKING:
    from minari import MinariDataset

    from sketch_pe.envs.base import Env
    from sketch_pe.sources.logs.log import Log

# A name that ends so is a table's even if there is no such file, so that the error says that.
ENDINGS = {".csv", ".tsv", ".txt", ".gz", ".parquet", ".feather", ".jsonl", ".xlsx"}
Names = list[str] | None


def _column(help: str) -> Any:
    return Option(metavar="COLUMN", help=help)


class TableOptions(NamedTuple):
    """Where several columns may be named, the option is repeated or they are joined by commas."""

    observations: Annotated[Names, _column("A table's observations, as in x,v.")] = None
    actions: Annotated[Names, _column("The action that was taken in each row.")] = None
    rewards: Annotated[Names, _column("The reward. Of several, the first decides.")] = None
    terminations: Annotated[str | None, _column("Marks the rows that end an episode.")] = None
    truncations: Annotated[str | None, _column("Marks the rows where one was cut short.")] = None
    next_observations: Annotated[Names, _column("What was observed after the action.")] = None
    episodes: Annotated[Names, _column("Which episode each row belongs to.")] = None
    probabilities: Annotated[str | None, _column("The logged action's probability.")] = None
    time: Annotated[Names, _column("Puts the rows of an episode in order.")] = None
    categories: Annotated[Names, _column("Observations whose numbers are labels.")] = None
    history: Annotated[
        int | None, Option(help="Earlier rows that join each state. [default: chosen]")
    ] = None
    weights: Annotated[str | None, _column("How much each row counts.")] = None
    durations: Annotated[str | None, _column("How long each step took.")] = None


def open_log(name: str, table: TableOptions) -> "Log | MinariDataset | None":
    """A Minari dataset's folder or a table. None for an env, after which a folder may be called."""
    from sketch_pe.core.checks import missing_extra
    from sketch_pe.sources.logs.log import Log

    path = Path(name).expanduser()
    if path.suffix == ".py":
        raise ValueError(f"Name the env in {name} too, as {name}:MyEnv-v0 or {name}:MyEnv.")
    given: dict[str, Any] = {
        option: _columns(value) if isinstance(value, list) else value
        for option, value in table._asdict().items()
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
    names = [name.strip() for each in given for name in each.split(",")]
    return names[0] if len(names) == 1 else names


def spaces_of(log: "Log | MinariDataset") -> "Env":
    """An env that is never stepped, for a model's statistics to be loaded into."""
    env: Env = gym.Env()
    env.observation_space, env.action_space = log.observation_space, log.action_space
    return env
