"""A comparison as a table, and as flat rows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sketch_pe.core.report import Interval, Record, Report, ends, value_cells
from sketch_pe.evaluation.comparison import verdicts
from sketch_pe.evaluation.comparison.runs import ROBUST_RUNS
from sketch_pe.evaluation.comparison.scores import Bounded, PolicyValue
from sketch_pe.evaluation.comparison.standings import Mode, Standings
from sketch_pe.evaluation.comparison.verdicts import bounded

# The heading of each method that values a policy.
METHODS = {"discounted": ["Learned", "Monte Carlo"], "episodic": ["Return"], "log": ["Value"]}
# Some envs report a dozen numbers, which no screen has room for.
MOST_METRICS = 4


class Measurement(NamedTuple):
    value: float | None
    interval: Interval | None
    steps: int | None
    seconds: float | None


def measurements(mode: Mode, result: PolicyValue) -> list[Measurement]:
    """One for each of the mode's methods."""
    own = Measurement(result.value, result.interval, result.steps, result.seconds)
    cost = result.monte_carlo_steps, result.monte_carlo_seconds
    rolled = Measurement(result.monte_carlo, result.monte_carlo_interval, *cost)
    return [own, rolled] if mode == "discounted" else [own]


def table(standings: Standings, others: Sequence[Standings] = ()) -> Report:
    """`others` are further outcomes, which go beside this one."""
    keys = metric_keys(standings)
    rows = [[*_cells(name, standings, keys[:MOST_METRICS], others)] for name in standings.rows]
    notes = [verdicts.winner(standings), *notes_on(standings)]
    if more := ", ".join(map(verdicts.named, keys[MOST_METRICS:])):
        notes.append(f"Each policy's `metrics` also has {more}.")
    notes += verdicts.problems(standings, others)
    if decision := verdicts.decision(standings):
        notes.append(f"Verdict: {decision}")
    columns = [verdicts.named(heading) for heading, _ in rows[0]] if rows else ["Policy"]
    cells = [[cell for _, cell in row] for row in rows]
    return Report(standings.subject.title, columns, cells, notes)


def _cells(
    name: str, standings: Standings, keys: Sequence[str], others: Sequence[Standings]
) -> Iterator[tuple[str, str]]:
    """Each with its column's heading."""
    result, mode, best = standings.rows[name], standings.subject.mode, standings.best
    yield "Policy", name
    for method, each in zip(METHODS[mode], measurements(mode, result), strict=True):
        yield from zip((method, "95% interval"), value_cells(*each[:2]), strict=True)
        yield "Steps", "" if mode == "log" else _count(each.steps)
    yield "Episodes", "*" * result.stopped + _count(result.episodes)
    yield "Runs", _count(len(result.runs) or None)
    yield "IQM", bounded(result.iqm)
    is_rival = best and name != best and name in standings.ranked
    if best and is_rival and min(len(standings.rows[n].runs) for n in (name, best)) >= ROBUST_RUNS:
        yield "P(beats best)", f"{standings.probability_of_improvement(name, best):.2f}"
    else:
        yield "P(beats best)", ""
    yield "Gain", bounded(standings.gain(name))
    for other in others:
        yield f"{other.subject.outcome}", value_cells(other.rows[name].value, None)[0]
        yield f"Change in {other.subject.outcome}", bounded(other.gain(name))
    yield from ((key, bounded(result.metrics.get(key))) for key in keys)
    is_ranked = name in standings.ranked and len(standings.valued) > 1
    yield "Rank", _count(standings.rank(name)) if is_ranked else ""
    tied = standings.tied_with(name) if is_ranked else []
    yield "Tied ranks", _ranges([*filter(None, map(standings.rank, tied))])


def metric_keys(standings: Standings) -> list[str]:
    """SB3's own key for success comes first."""
    keys = dict.fromkeys(key for each in standings.rows.values() for key in each.metrics)
    return sorted(keys, key=lambda key: key != "is_success")


def _count(number: int | None) -> str:
    return "" if number is None else f"{number:,}"


def _ranges(ranks: list[int]) -> str:
    """1, 2, 3, 5 is written 1-3, 5."""
    firsts = [rank for rank in ranks if rank - 1 not in ranks]
    lasts = [rank for rank in ranks if rank + 1 not in ranks]
    spans = zip(firsts, lasts, strict=True)
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)


def notes_on(standings: Standings) -> Iterator[str]:
    """How the intervals were made, and what they cost."""
    results = standings.rows.values()
    if any(each.stopped for each in results):
        yield "* Stopped early, being well behind. The intervals are widened to allow for that."
    if any(each.runs for each in results):
        yield "Where there are several runs, the intervals include the spread between them."
    if matched := [(each.steps or 0, n) for each in results if (n := each.matching_steps)]:
        learned, rolled = map(sum, zip(*matched, strict=True))
        yield (
            f"For the precision that the learned values got from {learned:,} steps, Monte Carlo "
            f"would need about {float(f'{rolled:.2g}'):,.0f}."
        )


def records(standings: Standings, others: Sequence[Standings] = ()) -> list[Record]:
    """A row for each policy."""
    keys, has_runs = metric_keys(standings), any(each.runs for each in standings.rows.values())
    rows = []
    for name, each in standings.policies.items():
        row: Record = {"policy": name, "value": each.value, **ends(each.interval)}
        row |= {"steps": each.steps, "monte_carlo": each.monte_carlo}
        row |= ends(each.monte_carlo_interval, "monte_carlo_")
        row |= {"monte_carlo_steps": each.monte_carlo_steps, "problem": each.problem}
        row |= {"matching_steps": each.matching_steps}
        row |= {"episodes": each.episodes, "stopped": each.stopped}
        row |= {"rank": standings.rank(name), "may_be_best": standings.may_be_best(name)}
        if has_runs:
            row |= {"runs": len(each.runs) or 1} | _entries("iqm", each.iqm)
        if standings.subject.baseline:
            row |= _entries("gain", standings.gain(name))
        for other in others:
            outcome, own = other.subject.outcome, other.rows[name]
            row |= {f"{outcome}.value": own.value, **ends(own.interval, f"{outcome}.value_")}
            row |= _entries(f"{outcome}.gain", other.gain(name))
        for key in keys:
            row |= _entries(f"{key}.mean", each.metrics.get(key))
        rows.append(row)
    return rows


def _entries(key: str, found: Bounded | None) -> Record:
    return {key: found[0] if found else None, **ends(found[1:] if found else None, f"{key}_")}


def episode_table(results: Mapping[str, PolicyValue]) -> tuple[list[str], list[Sequence[object]]]:
    """The headings, and a row for each episode. Those of one number had the same seed."""
    keys = [*dict.fromkeys(key for each in results.values() for key in each.infos)]
    rows: list[Sequence[object]] = []
    for name, result in results.items():
        for number, run in enumerate(result.runs or [result]):
            if run.returns is None or run.lengths is None:
                continue
            blank = np.full(len(run.returns), np.nan)
            infos = [run.infos.get(key, blank).tolist() for key in keys]
            episodes = zip(run.returns.tolist(), run.lengths.tolist(), *infos, strict=True)
            rows += [(name, number, at, *episode) for at, episode in enumerate(episodes)]
    return ["policy", "run", "episode", "return", "length", *keys], rows
