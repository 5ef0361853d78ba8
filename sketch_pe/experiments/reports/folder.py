"""What a finished study leaves behind: tables, plots, and the record of how they were made."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sketch_pe.core.outputs import Outputs, file_hash, staging
from sketch_pe.core.report import Record, Report, Reported
from sketch_pe.experiments.reports import tables
from sketch_pe.experiments.reports.compact import as_markdown, panel_report
from sketch_pe.experiments.studies.fingerprint import package_digest
from sketch_pe.experiments.studies.study import SCORES, Study, as_data, digest
from sketch_pe.experiments.work.scores import Performance
from sketch_pe.experiments.work.store import FORMAT, Store, versions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FORMATS = ["png", "pdf", "svg"]
TABLES = ["summary.csv", "summary.md", "curves.csv", "sensitivity.csv"]
PLOTS = ["curves", "sensitivity", "trend", "clock"]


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
    _panel_reports: list[Report]
    _score: str

    def _records(self) -> list[Record]:
        return [dict(row) for row in self.summary]

    def __repr__(self) -> str:
        return "\n\n".join(each.text() for each in [self._report(), *self._panel_reports])

    def _repr_html_(self) -> str:
        return "".join(each.html() for each in [self._report(), *self._panel_reports])

    def _report(self) -> Report:
        return Report(f"{self.folder.name}: means over runs, ± one standard error", [], [])

    def _panels(self) -> tuple[int, tuple[float, float]]:
        return 1, (7.5, 1.5 + 0.25 * len(self.summary))

    def _draw(self, panels: "list[Axes]") -> None:
        from sketch_pe.core.plotting import label_rows
        from sketch_pe.experiments.reports.drawing import style_of

        summary: list[Any] = self.summary
        score = self._score
        for at, row in enumerate(summary):
            mean, stderr = row[f"mean_{score}"], row[f"mean_{score}_stderr"]
            panels[0].errorbar(mean, at, xerr=stderr, **style_of(row["agent"]))
        label_rows(panels[0], [f"{row['panel']}: {row['label']}" for row in summary])
        panels[0].set_xlabel(f"Mean {SCORES[score]}")


def write_report(
    study: Study,
    outcomes: list[Performance],
    store: Store,
    out: Path,
    formats: list[str],
    *,
    computed: int,
) -> SweepResult:
    """The files are left as they are if they were made from the same results in the same way."""
    identity, name = _identity(study, out), study.name
    outputs, earlier = Outputs(out, f"sweep {identity}"), dict(_unedited(study, out, identity))
    if not outputs.earlier():  # The first releases kept no ledger.
        outputs.adopt(p for f in earlier.values() for p in [f.with_suffix(".json"), *_files(f)])
    # Plots that were asked for before are drawn again, so that none is out of date.
    before = {path.suffix[1:] for path in outputs.earlier() if path.exists()}
    formats = [each for each in FORMATS if each in ("png", *formats, *before)]
    summary = list(tables.summary_rows(study, outcomes))
    panels = [panel_report(panel, summary, store.read(panel.setup.truth)) for panel in study.panels]
    sources = digest([study, formats, store.results_read.hexdigest(), package_digest("sketch_pe")])
    if not (folder := earlier.get(sources)):
        from sketch_pe.experiments.reports.charts import draw_study  # Matplotlib is slow to import.

        with staging(out) as stage:
            (folder := stage / name).mkdir()
            tables.write_rows(stage / f"{name}.csv", tables.run_rows(study, outcomes, store))
            tables.write_rows(folder / "summary.csv", iter(summary))
            tables.write_rows(folder / "curves.csv", tables.curve_rows(study, outcomes))
            tables.write_rows(folder / "sensitivity.csv", tables.sensitivity_rows(study, outcomes))
            (folder / "summary.md").write_bytes(as_markdown(study, panels).encode())
            draw_study(study, outcomes, folder, formats)
            record = {"identity": identity, "sources": sources, "contents": _contents(folder)}
            text = json.dumps(record | _provenance(study, store), indent=1)
            (stage / f"{name}.json").write_bytes(text.encode())
            folder = outputs.publish(stage, name)[f"{name}/summary.csv"].parent
    if folder.name != name:
        logging.getLogger("sketch_pe").warning(
            "The name %s is taken, so this study's tables are in %s.", out / name, folder
        )
    return SweepResult(summary, folder, computed, panels, study.score)


def _files(folder: Path) -> list[Path]:
    """Every table and plot that a study with this folder can have."""
    plots = [f"{plot}.{each}" for plot in PLOTS for each in FORMATS]
    return [folder.with_suffix(".csv"), *(folder / each for each in (*TABLES, *plots))]


def _contents(folder: Path) -> str:
    return digest([file_hash(each) for each in _files(folder)])


def _identity(study: Study, out: Path) -> str:
    """A file is the same study after an edit. A dict is told by what it holds."""
    if study.file is None:
        return digest(as_data(study, with_defaults=False))
    try:
        return Path(os.path.relpath(study.file, out.resolve())).as_posix()
    except ValueError:  # They are on different drives.
        return study.file


def _unedited(study: Study, out: Path, identity: str) -> Iterator[tuple[str | None, Path]]:
    """The sources and folder of each report of this study that is not known to have changed."""
    for path in sorted(out.glob(f"{study.name}*.json"), reverse=True):
        with suppress(OSError, ValueError, KeyError, TypeError):
            record, folder = json.loads(path.read_bytes()), path.with_suffix("")
            described = digest(record["study"])
            # The earliest releases did not record which file a study came from.
            owner = record.get("identity") or (identity if study.file else described)
            is_own = owner == identity and record["study"]["name"] == study.name
            if is_own and record.get("contents") in (None, _contents(folder)):
                yield record.get("sources"), folder


def _provenance(study: Study, store: Store) -> dict[str, object]:
    truths = [
        as_data(truth) | {key: store.read(truth)[key] for key in ("stderr", "cpu_seconds")}
        for truth in study.truths()
    ]
    return {
        "format": FORMAT,
        "versions": versions(),
        "task_versions": store.versions_read,
        "seeds": {"selection": study.seeds("selection"), "report": study.seeds("report")},
        "true_values": truths,
        "study": as_data(replace(study, file=None)),
    }
