"""What a finished study leaves behind: tables, plots, and the record of how they were made."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from sketch_pe.core.files import atomic_write
from sketch_pe.experiments.reports import tables
from sketch_pe.experiments.reports.compact import as_markdown
from sketch_pe.experiments.studies.study import Study
from sketch_pe.experiments.work.scores import Outcome
from sketch_pe.experiments.work.store import FORMAT, Store, versions


@dataclass(frozen=True)
class SweepResult:
    """What `sweep` returns.

    Attributes:
        summary: The rows of summary.csv: each learner's chosen setting and errors, on each panel.
        folder: Where the tables and plots are.
        computed: How many tasks this call computed. The rest were already stored.
    """

    summary: list[dict[str, str | float | None]]
    folder: Path
    computed: int


def write_report(
    study: Study, outcomes: list[Outcome], store: Store, out: Path, *, computed: int
) -> SweepResult:
    from sketch_pe.experiments.reports.charts import draw_study

    folder = out / study.name
    folder.mkdir(exist_ok=True)
    summary = list(tables.summary_rows(study, outcomes))
    tables.write_rows(out / f"{study.name}.csv", tables.run_rows(study, outcomes, store))
    tables.write_rows(folder / "summary.csv", iter(summary))
    tables.write_rows(folder / "curves.csv", tables.curve_rows(outcomes))
    tables.write_rows(folder / "sensitivity.csv", tables.sensitivity_rows(outcomes))
    with atomic_write(folder / "summary.md") as file:
        file.write(as_markdown(study, summary).encode())
    with atomic_write(out / f"{study.name}.json") as file:
        file.write(json.dumps(_provenance(study, store), indent=1).encode())
    draw_study(study, outcomes, folder)
    return SweepResult(summary, folder, computed)


def _provenance(study: Study, store: Store) -> dict[str, object]:
    truths = [
        asdict(truth) | {key: store.read(truth)[key] for key in ("stderr", "cpu_seconds")}
        for truth in study.truths()
    ]
    return {
        "format": FORMAT,
        "versions": versions(),
        "task_versions": store.versions_read,
        "seeds": {stage: study.seeds(stage) for stage in ("selection", "report")},
        "true_values": truths,
        "study": asdict(study),
    }
