"""A comparison as one web page that needs nothing else, for a reader who need not know RL."""

import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined

from sketch_pe.core.files import atomic_write
from sketch_pe.core.report import value_cells
from sketch_pe.evaluation.comparison import table, verdicts
from sketch_pe.evaluation.comparison.background import Background
from sketch_pe.evaluation.comparison.groups import label_text
from sketch_pe.evaluation.comparison.scores import Bounded
from sketch_pe.evaluation.comparison.standings import Standings

EFFECTS = {1: "better", -1: "worse", 0: "unsure"}


class Bar(NamedTuple):
    """`style` is one of EFFECTS, or "apart" if neither way is better, or "unsound"."""

    label: str
    found: Bounded | None
    style: str = "unsure"


class Scale(NamedTuple):
    low: float
    high: float

    @classmethod
    def of(cls, bars: Sequence[Bar]) -> "Scale":
        """It holds 0, and leaves out what is unsound, which may be huge."""
        sound = [bar for bar in bars if bar.style != "unsound"] or bars
        ends = [0.0, *(end for bar in sound for end in bar.found or ())]
        margin = (max(ends) - min(ends)) / 25 or 1.0
        return cls(min(ends) - margin, max(ends) + margin)

    def place(self, value: float) -> str:
        return f"{min(max((value - self.low) / (self.high - self.low), 0), 1):.1%}"


class Figure(NamedTuple):
    heading: str
    bars: list[Bar]
    caption: str | None = None


def write_page(
    path: str | os.PathLike[str],
    outcomes: Sequence[Standings],
    background: Background | None,
    groups: Mapping[str, Mapping[Hashable, Standings]],
) -> Path:
    standings, *others = outcomes
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    page = template.render(
        subject=standings.subject,
        best=standings.best,
        verdicts=[*filter(None, [verdicts.decision(standings), _winner(standings)])],
        problems=[*verdicts.problems(standings, others)],
        gains=_gains(standings),
        values=[*_values(standings)],
        notes=[*table.notes_on(standings)],
        outcomes=[*map(_outcome, others), *_metrics(standings)],
        groups={
            column: [
                _group(f"{column}: {label_text(label)}", each) for label, each in found.items()
            ]
            for column, found in groups.items()
            if len(found) > 1
        },
        background=background,
        has_runs=any(each.runs for each in standings.rows.values()),
        bounded=verdicts.bounded,
        scale_of=lambda figures: Scale.of([bar for each in figures for bar in each.bars]),
    )
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(page.encode(errors="backslashreplace"))
    return Path(path)


def _winner(standings: Standings) -> str | None:
    if standings.subject.baseline or len(standings.valued) > 1:
        return verdicts.winner(standings)
    return "Only one policy has a value." if standings.best else "No policy has a value."


def _gains(standings: Standings) -> Figure:
    """Over what was done, or in an env over the best policy."""
    ranking, reference = standings.ranking, standings.subject.baseline or standings.best
    bars = []
    for name in dict.fromkeys([*standings.ranked, *standings.policies]):
        if name == reference:
            continue
        is_known = name in ranking.names and reference in ranking.names
        effect = standings.effect(name, reference)
        style = EFFECTS[effect] if standings.subject.decides or not effect else "apart"
        gain = ranking.difference(name, reference) if reference and is_known else None
        bars.append(Bar(name, gain, "unsound" if standings.rows[name].problem else style))
    return Figure("", bars)


def _outcome(standings: Standings) -> Figure:
    logged = standings.rows[standings.subject.baseline or ""]
    caption = f"What was done gave {value_cells(logged.value, logged.interval)[0]}."
    return Figure(f"Change in {standings.subject.outcome}", _gains(standings).bars, caption)


def _group(heading: str, standings: Standings) -> Figure:
    size = standings.rows[standings.subject.baseline or ""].episodes
    heading += f" ({size:,} episode{'s' * (size != 1)})"
    return Figure(heading, _gains(standings).bars, verdicts.decision(standings))


def _metrics(standings: Standings) -> Iterator[Figure]:
    for key in table.metric_keys(standings):
        bars = [Bar(name, each.metrics.get(key)) for name, each in standings.rows.items()]
        yield Figure(f"Mean {key} at the end of an episode", bars)


def _values(standings: Standings) -> Iterator[list[str]]:
    """The headings, and then a row for each policy. Columns with nothing in them are left out."""
    whole = table.table(standings)
    left_out = {"Gain", "Tied ranks", *map(verdicts.named, table.metric_keys(standings))}
    if standings.subject.mode == "log":
        left_out.add("Steps")
    kept = [
        at
        for at, heading in enumerate(whole.columns)
        if not at or (heading not in left_out and any(row[at] for row in whole.rows))
    ]
    return ([row[at] for at in kept] for row in [whole.columns, *whole.rows])
