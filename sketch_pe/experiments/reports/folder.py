"""What a finished study leaves behind: tables, plots, and the record of how they were made."""

import itertools
import json
import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sketch_pe.core.files import atomic_write
from sketch_pe.core.report import Record, Report, Reported
from sketch_pe.experiments.reports import tables
from sketch_pe.experiments.reports.compact import as_markdown, panel_report
from sketch_pe.experiments.studies.study import SCORES, Study, as_data, digest
from sketch_pe.experiments.work.scores import Outcome
from sketch_pe.experiments.work.store import FORMAT, Store, versions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FORMATS = ["png", "pdf", "svg"]


@dataclass(frozen=True, repr=False)
class SweepResult(Reported):
    """What `sweep` returns.

    Attributes:
        summary: The rows of summary.csv: each learner's chosen setting and errors, on each panel.
        folder: Where the tables and plots are.
        computed: How many tasks this call computed. The rest were already stored.
    """

    summary: list[dict[str, str | float | None]]
    folder: Path
    computed: int
    _study: Study
    _tables: list[Report]

    def _records(self) -> list[Record]:
        return [dict(row) for row in self.summary]

    def _report(self) -> Report:
        panels = self._tables
        columns = ["Panel", *max((each.columns for each in panels), key=len)]
        cells = [
            {"Panel": each.title} | dict(zip(each.columns, row, strict=True))
            for each in panels
            for row in each.rows
        ]
        rows = [[row.get(column, "") for column in columns] for row in cells]
        notes = [f"{each.title}. {note}" for each in panels for note in each.notes]
        notes.append(f"The tables and plots are in {self.folder}.")
        title = f"{self.folder.name}: means over runs, ± one standard error"
        return Report(title, columns, rows, notes, n_text=3)

    def _panels(self) -> tuple[int, tuple[float, float]]:
        return 1, (7.5, 1.5 + 0.25 * len(self.summary))

    def _draw(self, panels: "list[Axes]") -> None:
        from sketch_pe.core.plotting import label_rows
        from sketch_pe.experiments.reports.styles import style_of

        summary: list[Any] = self.summary
        score = self._study.score
        for at, row in enumerate(summary):
            mean, stderr = row[f"mean_{score}"], row[f"mean_{score}_stderr"]
            panels[0].errorbar(mean, at, xerr=stderr, **style_of(row["agent"]))
        label_rows(panels[0], [f"{row['panel']}: {row['label']}" for row in summary])
        panels[0].set_xlabel(f"Mean {SCORES[score]}")


def write_report(
    study: Study,
    outcomes: list[Outcome],
    store: Store,
    out: Path,
    formats: list[str],
    *,
    computed: int,
) -> SweepResult:
    from sketch_pe.experiments.reports.charts import draw_study  # spares the workers matplotlib

    identity = _identity(study, out)
    name = _free_name(study, out, identity)
    # First, since it is what claims the name.
    with atomic_write(out / f"{name}.json") as file:
        record = {"identity": identity} | _provenance(study, store)
        file.write(json.dumps(record, indent=1).encode())
    folder = out / name
    folder.mkdir(exist_ok=True)
    summary = list(tables.summary_rows(study, outcomes))
    tables.write_rows(out / f"{name}.csv", tables.run_rows(study, outcomes, store))
    tables.write_rows(folder / "summary.csv", iter(summary))
    tables.write_rows(folder / "curves.csv", tables.curve_rows(study, outcomes))
    tables.write_rows(folder / "sensitivity.csv", tables.sensitivity_rows(study, outcomes))
    panels = [
        panel_report(panel, summary, store.read(panel.problem.truth)["stderr"])
        for panel in study.panels
    ]
    with atomic_write(folder / "summary.md") as file:
        file.write(as_markdown(study, panels).encode())
    # Plots that were asked for before are drawn again, so that none is out of date.
    kept = [each for each in FORMATS if each in ("png", *formats) or any(folder.glob(f"*.{each}"))]
    draw_study(study, outcomes, folder, kept)
    return SweepResult(summary, folder, computed, study, panels)


def _identity(study: Study, out: Path) -> str:
    """A file is the same study after an edit. A dict is told by what it holds."""
    if study.file is None:
        return digest(as_data(study, with_code=False))
    try:
        return Path(os.path.relpath(study.file, out.resolve())).as_posix()
    except ValueError:  # They are on different drives.
        return study.file


def _free_name(study: Study, out: Path, identity: str) -> str:
    """The study's name, with a number after it if another study has its tables there."""
    for number in itertools.count(1):
        name = study.name + f"-{number}" * (number > 1)
        try:
            record = json.loads((out / f"{name}.json").read_bytes())
            # Early releases did not record which file a study came from.
            owner = record.get("identity") or (identity if study.file else digest(record["study"]))
            is_free = owner == identity and "study" in record
        except FileNotFoundError:
            is_free = True
        except (ValueError, KeyError, AttributeError):
            is_free = False
        if is_free:
            break
    if name != study.name:
        logging.getLogger("sketch_pe").warning(
            "%s is another study's, so this one's tables are in %s.", out / study.name, out / name
        )
    return name


def _provenance(study: Study, store: Store) -> dict[str, object]:
    truths = [
        as_data(truth) | {key: store.read(truth)[key] for key in ("stderr", "cpu_seconds")}
        for truth in study.truths()
    ]
    return {
        "format": FORMAT,
        "versions": versions(),
        "task_versions": store.versions_read,
        "seeds": {stage: study.seeds(stage) for stage in ("selection", "report")},
        "true_values": truths,
        "study": as_data(replace(study, file=None)),
    }
