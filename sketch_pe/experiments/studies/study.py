"""A study as checked data: panels, each with one setup and the learners to compare on it."""

import hashlib
import itertools
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, Literal, TypeAlias

from sketch_pe.core.seeds import derive_seed
from sketch_pe.experiments.studies.inputs import Files
from sketch_pe.experiments.studies.own import Own

Setting: TypeAlias = dict[str, Any]
Stage: TypeAlias = Literal["selection", "report"]

# The name of each score in tables, and in plots.
SCORES = {"rmse": "RMSE", "rmspbe": "RMSPBE"}
# Marks a field that the first release lacked. A key leaves it out at its default, so old keys hold.
LATER = {"later": True}
# What stored tasks and studies call their setup.
AS_STORED = {"key": "problem"}


def as_data(value: object, *, with_defaults: bool = True) -> Any:
    """JSON values. Without the defaults, they do not change when sketch_pe is upgraded."""
    if isinstance(value, Own):
        return {"name": value.name, "code": value.code}
    if isinstance(value, Observed):
        return value.outputs
    if is_dataclass(value):
        value = {
            each.metadata.get("key", each.name): getattr(value, each.name)
            for each in fields(value)
            if not (each.metadata == LATER and getattr(value, each.name) == each.default)
            and (with_defaults or each.name != "defaults")
        }
    if isinstance(value, dict):
        return {key: as_data(each, with_defaults=with_defaults) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [as_data(each, with_defaults=with_defaults) for each in value]
    return value


def digest(value: object) -> str:
    """A hash of JSON values and dataclasses that does not depend on the order of keys."""
    spelled = json.dumps(value, default=as_data, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(spelled.encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Observed:
    """What a short run showed of the user's own code.

    Attributes:
        outputs: A hash, which is part of a task's key. None if they do not repeat.
        files: Those that it read. A task's result lists them, with any more that the task reads.
    """

    outputs: str | None
    files: Files = field(compare=False)


@dataclass(frozen=True)
class Truth:
    """What a learner is scored against. Sizes that are None are the oracle's, as `defaults` is."""

    env: str | Own
    gamma: float
    n_states: int | None
    n_rollouts: int | None
    horizon: int | None
    seed: int | None
    policy: str | Own | None = field(default=None, metadata=LATER)
    behaviour: str | Own | None = field(default=None, metadata=LATER)
    score: str = field(default="rmse", metadata=LATER)
    defaults: str | None = field(default=None, metadata=LATER)
    observed: Observed | None = field(default=None, metadata=LATER)

    @property
    def files(self) -> Files:
        return self.observed.files if self.observed else {}

    @property
    def own_parts(self) -> list[Own]:
        return [each for each in (self.env, self.policy, self.behaviour) if isinstance(each, Own)]


@dataclass(frozen=True)
class Setup:
    """All that the learners of one run have in common, but for the run's seed."""

    truth: Truth
    features: dict[str, Any]
    steps: int
    checkpoints: int
    defaults: dict[str, object] | None = field(default=None, metadata=LATER)
    observed: Observed | None = field(default=None, metadata=LATER)

    @property
    def scored_steps(self) -> list[int]:
        return [self.steps * (index + 1) // self.checkpoints for index in range(self.checkpoints)]


@dataclass(frozen=True)
class Grid:
    """A learner and the values to try for each option, in every combination."""

    agent: str | Own
    options: dict[str, list[Any]]
    divide_by_l1_norm: list[str]
    defaults: dict[str, object] | None = field(default=None, metadata=LATER)
    observed: Observed | None = field(default=None, metadata=LATER)

    @property
    def size(self) -> int:
        return math.prod(len(values) for values in self.options.values())

    def settings(self) -> list[Setting]:
        """Every combination, in the order of the stored rows: the last name varies fastest."""
        names = sorted(self.options)
        combinations = itertools.product(*(self.options[name] for name in names))
        return [dict(zip(names, values, strict=True)) for values in combinations]

    def covering_settings(self) -> Iterator[Setting]:
        """A few settings, in which every value of every option occurs."""
        for index in range(max(map(len, self.options.values()), default=1)):
            yield {name: values[index % len(values)] for name, values in self.options.items()}

    def narrowed(self, setting: Setting) -> "Grid":
        options = self.options | {name: [value] for name, value in setting.items()}
        return replace(self, options=options)

    def edges(self, setting: Setting) -> dict[str, str]:
        """The options at their "min" or "max" in this setting, where the grid could go further."""
        found = {}
        for name, values in self.options.items():
            if len(values) > 1 and all(type(each) in (int, float) for each in values):
                value, ends = setting[name], {min(values): "min", max(values): "max"}
                if value in ends and value != 0 and (name, value) != ("lambda_", 1):
                    found[name] = ends[value]
        return found

    def scaled(self, setting: Setting, l1_norm: float) -> Setting:
        """A setting as the learner takes it."""
        return setting | {name: setting[name] / l1_norm for name in self.divide_by_l1_norm}


@dataclass(frozen=True)
class Task:
    """One learner's grid on one run. The fields are all that the result depends on."""

    setup: Setup = field(metadata=AS_STORED)
    seed: int
    grid: Grid
    measure: Literal["rmse", "clock"] = "rmse"

    @property
    def observed(self) -> list[Observed]:
        """Empty if all its code is built in."""
        parts = self.setup.truth, self.setup, self.grid
        return [each.observed for each in parts if each.observed]

    @property
    def files(self) -> Files:
        """Those that its own code was seen to read."""
        return {path: then for each in self.observed for path, then in each.files.items()}


@dataclass(frozen=True)
class Trend:
    """A panel's point on a plot of error against one option of the features."""

    title: str
    option: str
    value: float


@dataclass(frozen=True)
class Panel:
    title: str
    setup: Setup = field(metadata=AS_STORED)
    grids: dict[str, Grid]  # by label
    select_from: float
    samples_per_second: float | None
    trend: Trend | None


@dataclass(frozen=True)
class Study:
    name: str
    title: str
    seed: int
    runs: int
    selection_runs: int
    panels: list[Panel]
    file: str | None = field(default=None, metadata=LATER)

    @property
    def score(self) -> str:
        return self.panels[0].setup.truth.score

    @property
    def first_stage(self) -> Stage:
        """The runs that try whole grids: those kept for selection, if there are any."""
        return "selection" if self.selection_runs else "report"

    def n_runs(self, stage: Stage) -> int:
        return self.selection_runs if stage == "selection" else self.runs

    def seeds(self, stage: Stage) -> list[int]:
        # Twelve digits, which a spreadsheet or a JSON reader keeps exactly.
        return [derive_seed(self.seed, stage, run) % 10**12 for run in range(self.n_runs(stage))]

    def whole_grids(self) -> list[tuple[Setup, Grid]]:
        return [(panel.setup, grid) for panel in self.panels for grid in panel.grids.values()]

    def truths(self) -> list[Truth]:
        return list(dict.fromkeys(panel.setup.truth for panel in self.panels))

    def tasks(self, stage: Stage, work: Iterable[tuple[Setup, Grid]]) -> Iterator[list[Task]]:
        """The tasks of one run of one setup at a time, without repeats.

        Runs are the outer loop, so that cheap and dear tasks mix and the time remaining holds.
        """
        grids: dict[str, dict[str, tuple[Setup, Grid]]] = {}
        for setup, grid in work:
            grids.setdefault(digest(setup), {})[digest(grid)] = setup, grid
        for seed in self.seeds(stage):
            for together in grids.values():
                yield [Task(setup, seed, grid) for setup, grid in together.values()]

    def own_parts(self) -> Iterator[Own]:
        for setup, grid in self.whole_grids():
            parts = *setup.truth.own_parts, setup.features["kind"], grid.agent
            yield from (each for each in parts if isinstance(each, Own))
