"""A comparison as a table, with its verdict and each method's cost in words."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, TypeAlias

from sketch_pe.core.report import Interval, Report, value_cells
from sketch_pe.evaluation.comparison.ranking import Ranking

Mode: TypeAlias = Literal["discounted", "episodic", "log"]
Row: TypeAlias = dict[str, Any]


class Method(NamedTuple):
    """A way to value a policy: its heading, and the keys that a record holds it under."""

    label: str
    key: str = "value"
    prefix: str = ""

    def interval(self, row: Row) -> Interval | None:
        low, high = row[f"{self.prefix}low"], row[f"{self.prefix}high"]
        return None if low is None else (low, high)

    def steps(self, row: Row) -> int | None:
        steps: int | None = row[f"{self.prefix}steps"]
        return steps


SKETCHED, ROLLED = Method("Sketched"), Method("Monte Carlo", "monte_carlo", "monte_carlo_")
METHODS = {
    "discounted": [SKETCHED, ROLLED],
    "episodic": [Method("Return")],
    "log": [Method("Value")],
}


def report(title: str, mode: Mode, rows: list[Row], ranking: Ranking) -> Report:
    columns = [name for each in METHODS[mode] for name in (each.label, "95% interval", "Steps")]
    cells = [list(_cells(row, mode, ranking)) for row in rows]
    notes = [
        _verdict(mode, rows, ranking),
        _stopping(rows),
        _cost(rows) if mode == "discounted" else None,
    ]
    notes += _problems(rows)
    return Report(title, ["Policy", *columns, "Episodes", "Rank", "Tied with"], cells, notes)


def _cells(row: Row, mode: Mode, ranking: Ranking) -> Iterator[str]:
    yield row["policy"]
    for method in METHODS[mode]:
        yield from value_cells(row[method.key], method.interval(row))
        yield _count(method.steps(row))
    yield "*" * row["stopped"] + _count(row["episodes"])
    ranked = row["rank"] is not None and len(ranking.names) > 1
    yield str(row["rank"]) if ranked else ""
    tied = ranking.tied_with(row["policy"]) if ranked else []
    yield _ranges([ranking.names.index(name) + 1 for name in tied])


def _count(number: int | None) -> str:
    return "" if number is None else f"{number:,}"


def _ranges(ranks: list[int]) -> str:
    """1, 2, 3, 5 is written 1-3, 5."""
    firsts = [rank for rank in ranks if rank - 1 not in ranks]
    lasts = [rank for rank in ranks if rank + 1 not in ranks]
    spans = zip(firsts, lasts, strict=True)
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)


def _verdict(mode: Mode, rows: list[Row], ranking: Ranking) -> str | None:
    if len(ranking.names) < 2:
        return None
    best, n = ranking.names[0], len(ranking.names)
    # A problem that counts against the ranking leaves its policy tied with every other.
    faulty = {row["policy"] for row in rows if row["problem"]}
    doubted = {name for name in ranking.names if len(ranking.tied_with(name)) == n - 1} & faulty
    shown = {name: _named(name) + " (in doubt)" * (name in doubted) for name in ranking.names}
    tied = ", ".join(shown[name] for name in ranking.tied_with(best))
    verdict = f"cannot be told apart from {tied}" if tied else "beats every other"
    method = " by Monte Carlo" if mode == "discounted" else ""
    return f"Best{method}: {shown[best]}, which {verdict} (at 95%, allowing for {n} policies)."


def _problems(rows: list[Row]) -> Iterator[str]:
    """Each is said once, after all the policies that have it."""
    for problem in dict.fromkeys(row["problem"] for row in rows if row["problem"]):
        names = (_named(row["policy"]) for row in rows if row["problem"] == problem)
        yield f"{', '.join(names)}: {problem}"


def _stopping(rows: list[Row]) -> str | None:
    if any(row["stopped"] for row in rows):
        return "* Stopped early, being well behind. The intervals are widened to allow for that."
    return None


def _cost(rows: list[Row]) -> str | None:
    matched = [(row["steps"], row["matching_steps"]) for row in rows if row["matching_steps"]]
    if not matched:
        return None
    learned, rolled = map(sum, zip(*matched, strict=True))
    return (
        f"For the precision that the sketched values got from {learned:,} steps, Monte Carlo "
        f"would need about {float(f'{rolled:.2g}'):,.0f}."
    )


def _named(name: str) -> str:
    return name if name.isprintable() else repr(name)
