"""A comparison as a table, with its verdict and each method's cost in words."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple, TypeAlias

from sketch_pe.core.report import Interval, Report, value_cells
from sketch_pe.evaluation.comparison.ranking import Ranking
from sketch_pe.evaluation.comparison.scores import PolicyValue

Mode: TypeAlias = Literal["discounted", "episodic", "log"]
PolicyValues: TypeAlias = Mapping[str, PolicyValue]

# The heading of each method that values a policy.
METHODS = {"discounted": ["Learned", "Monte Carlo"], "episodic": ["Return"], "log": ["Value"]}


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


def report(title: str, mode: Mode, results: PolicyValues, ranking: Ranking) -> Report:
    columns = [name for method in METHODS[mode] for name in (method, "95% interval", "Steps")]
    cells = [list(_cells(name, each, mode, ranking)) for name, each in results.items()]
    notes = [_verdict(mode, results, ranking), _stopping(results), _cost(results)]
    notes += _problems(results)
    return Report(title, ["Policy", *columns, "Episodes", "Rank", "Tied with"], cells, notes)


def _cells(name: str, result: PolicyValue, mode: Mode, ranking: Ranking) -> Iterator[str]:
    yield name
    for each in measurements(mode, result):
        yield from value_cells(each.value, each.interval)
        yield _count(each.steps)
    yield "*" * result.stopped + _count(result.episodes)
    ranks = {each: at + 1 for at, each in enumerate(ranking.names)}
    if name in ranks and len(ranks) > 1:
        yield from (str(ranks[name]), _ranges([ranks[other] for other in ranking.tied_with(name)]))
    else:
        yield from ("", "")


def _count(number: int | None) -> str:
    return "" if number is None else f"{number:,}"


def _ranges(ranks: list[int]) -> str:
    """1, 2, 3, 5 is written 1-3, 5."""
    firsts = [rank for rank in ranks if rank - 1 not in ranks]
    lasts = [rank for rank in ranks if rank + 1 not in ranks]
    spans = zip(firsts, lasts, strict=True)
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)


def _verdict(mode: Mode, results: PolicyValues, ranking: Ranking) -> str | None:
    if len(ranking.names) < 2:
        return None
    best, n = ranking.names[0], len(ranking.names)
    # A problem that counts against the ranking leaves its policy tied with every other.
    faulty = {name for name, each in results.items() if each.problem}
    unproven = {name for name in ranking.names if len(ranking.tied_with(name)) == n - 1} & faulty
    shown = {name: _named(name) + " (in doubt)" * (name in unproven) for name in ranking.names}
    tied = ", ".join(shown[name] for name in ranking.tied_with(best))
    verdict = f"cannot be told apart from {tied}" if tied else "beats every other"
    method = " by Monte Carlo" if mode == "discounted" else ""
    return f"Best{method}: {shown[best]}, which {verdict} (at 95%, allowing for {n} policies)."


def _problems(results: PolicyValues) -> Iterator[str]:
    """Each is said once, after all the policies that have it."""
    for problem in dict.fromkeys(each.problem for each in results.values() if each.problem):
        names = (_named(name) for name, each in results.items() if each.problem == problem)
        yield f"{', '.join(names)}: {problem}"


def _stopping(results: PolicyValues) -> str | None:
    if any(each.stopped for each in results.values()):
        return "* Stopped early, being well behind. The intervals are widened to allow for that."
    return None


def _cost(results: PolicyValues) -> str | None:
    matched = [(each.steps or 0, n) for each in results.values() if (n := each.matching_steps)]
    if not matched:
        return None
    learned, rolled = map(sum, zip(*matched, strict=True))
    return (
        f"For the precision that the learned values got from {learned:,} steps, Monte Carlo "
        f"would need about {float(f'{rolled:.2g}'):,.0f}."
    )


def _named(name: str) -> str:
    return name if name.isprintable() else repr(name)
