"""The settings that the RL Zoo saves with a run. They are read as data, and never evaluated."""

import pkgutil
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeAlias

import gymnasium as gym
import yaml
from stable_baselines3.common.vec_env import VecCheckNan, VecFrameStack, VecMonitor

from sketch_pe.sb3.zoo_policy import FrameStack, Wrapping

Settings: TypeAlias = dict[str, Any]
PYTHON = "tag:yaml.org,2002:python/"
# Stands for any other Python object. It is an error only among a wrapper's arguments.
UNREAD = "<a Python object>"
BY_HAND = "Wrap the env yourself, and load a copy of the model from outside its run."


class SettingsLoader(yaml.SafeLoader):  # type: ignore[misc]
    """Reads ordered dicts and tuples, and gives a class or a function as its name."""

    def python_object(self, tag: str, node: Any) -> object:
        if tag == "tuple":
            return tuple(self.construct_sequence(node, deep=True))
        if tag == "object/apply:collections.OrderedDict":
            return dict(*self.construct_sequence(node, deep=True))
        return PythonName(tag.removeprefix("name:")) if tag.startswith("name:") else UNREAD


class PythonName(str):
    def __repr__(self) -> str:
        return UNREAD


SettingsLoader.add_multi_constructor(PYTHON, SettingsLoader.python_object)


@dataclass(frozen=True)
class ZooRun:
    """`settings` is the folder of its hyperparameters, `config`, and its command's `arguments`."""

    settings: Path
    config: Settings
    arguments: Settings

    @classmethod
    def of(cls, folder: Path) -> Self | None:
        """The run whose models lie in `folder`. One from the Hub has its settings there too."""
        inner = [each for each in folder.glob("*/") if not any(each.glob("*.zip"))]
        for each in folder, *sorted(inner):
            config, arguments = each / "config.yml", each / "args.yml"
            # The Zoo puts those of the run ENV_1 in ENV_1/ENV.
            if config.is_file() and (
                arguments.is_file() or folder.name.startswith(f"{each.name}_")
            ):
                return cls(each, _read(config), _read(arguments) if arguments.is_file() else {})
        return None

    @property
    def normalises(self) -> bool | None:
        """The setting is a flag, or VecNormalize's arguments as a dict or as Python's text."""
        if (setting := self.config.get("normalize")) is None:
            return None
        return bool(setting) and not re.search(r"norm_obs\W+(False|0)", str(setting))

    @property
    def env_kwargs(self) -> Settings:
        given = self.config.get("env_kwargs"), self.arguments.get("env_kwargs")
        return {key: each[key] for each in given if isinstance(each, dict) for key in each}

    def wrappers(self) -> list[Wrapping]:
        """Innermost first. A frame stack may lie above VecNormalize, which `Statistics` allows."""
        found = self._named("env_wrapper")
        for kind, _ in found:
            if not issubclass(kind, gym.Wrapper):
                raise ValueError(
                    f"Its env_wrapper {kind.__name__} is no Gymnasium wrapper. {BY_HAND}"
                )
            if issubclass(kind, gym.wrappers.NormalizeObservation):
                raise ValueError(
                    "The RL Zoo did not save its NormalizeObservation's statistics. Train with "
                    "the Zoo's `normalize` setting, whose statistics are saved."
                )
        for kind, options in self._named("vec_env_wrapper"):
            if kind is VecFrameStack:
                found.append(Wrapping(FrameStack, options))
            elif kind not in (VecMonitor, VecCheckNan):
                raise ValueError(
                    f"It was trained under {kind.__name__}, which needs a VecEnv. Build that "
                    "VecEnv, and give it to `evaluate` with the model itself."
                )
        if frames := self.config.get("frame_stack"):
            found.append(Wrapping(FrameStack, {"n_stack": frames}))
        return found

    def _named(self, key: str) -> list[Wrapping]:
        """A setting is one entry or a list. An entry is a class's name, or maps that to options."""
        entries, found = self.config.get(key) or [], []
        for entry in entries if isinstance(entries, list) else [entries]:
            for name, options in (entry if isinstance(entry, dict) else {entry: None}).items():
                try:
                    kind = pkgutil.resolve_name(name)
                except (ImportError, AttributeError, ValueError) as error:
                    raise ValueError(
                        f"Its {key} {name} cannot be imported: {error}. Install that package, or "
                        "work in the folder that it was trained from."
                    ) from error
                if not isinstance(kind, type) or UNREAD in repr(options):
                    raise ValueError(
                        f"Its {key} {name} must be a class with plain data as arguments. {BY_HAND}"
                    )
                found.append(Wrapping(kind, options or {}))
        return found


def _read(path: Path) -> Settings:
    try:
        return dict(yaml.load(path.read_bytes(), SettingsLoader) or {})
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise ValueError(f"{path} cannot be read as an RL Zoo run's settings: {error}.") from error
