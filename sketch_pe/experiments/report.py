"""What a finished study leaves behind: tables, plots, and the record of how they were made."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from sketch_pe.core.files import atomic_write
from sketch_pe.experiments import tables
from sketch_pe.experiments.compact import as_markdown
from sketch_pe.experiments.plan import distinct
from sketch_pe.experiments.scores import Outcome
from sketch_pe.experiments.store import FORMAT, Store, versions
from sketch_pe.experiments.study import Study


@dataclass(frozen=True)
class SweepResult:
    """`summary` has the rows of summary.csv, which is in `folder` with the plots."""

    summary: list[tables.Row]
    folder: Path
    computed: int  # tasks that this call computed; the rest were already stored


def write_report(
    study: Study, outcomes: list[Outcome], store: Store, out: Path, *, computed: int
) -> SweepResult:
    from sketch_pe.experiments.charts import draw_study  # spares the workers matplotlib

    folder = out / study.name
    folder.mkdir(exist_ok=True)
    summary = list(tables.summary_rows(study, outcomes))
    tables.write_csv(out / f"{study.name}.csv", tables.run_rows(study, outcomes, store))
    tables.write_csv(folder / "summary.csv", summary)
    tables.write_csv(folder / "curves.csv", tables.curve_rows(outcomes))
    tables.write_csv(folder / "sensitivity.csv", tables.sensitivity_rows(outcomes))
    with atomic_write(folder / "summary.md") as file:
        file.write(as_markdown(study, summary).encode())
    with atomic_write(out / f"{study.name}.json") as file:
        file.write(json.dumps(_provenance(study, store), indent=1).encode())
    draw_study(study, outcomes, folder)
    return SweepResult(summary, folder, computed)


def _provenance(study: Study, store: Store) -> dict[str, object]:
    truths = []
    for truth in distinct(panel.problem.truth for panel in study.panels):
        record = store.read(truth)
        truths.append(asdict(truth) | {key: record[key] for key in ("stderr", "cpu_seconds")})
    seeds = {
        stage: [study.run_seed(stage, run) for run in range(study.n_runs(stage))]
        for stage in ("selection", "report")
    }
    return {
        "format": FORMAT,
        "versions": versions(),
        "task_versions": store.versions_read,
        "seeds": seeds,
        "true_values": truths,
        "study": asdict(study),
    }
