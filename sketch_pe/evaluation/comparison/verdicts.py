"""What a comparison found, in sentences."""

import math
from collections.abc import Iterator, Sequence

from sketch_pe.core.report import value_cells
from sketch_pe.evaluation.comparison.scores import Bounded
from sketch_pe.evaluation.comparison.standings import Standings


def winner(standings: Standings) -> str | None:
    """Which of the policies did best, and which cannot be told apart from it."""
    best, n = standings.best, len(standings.valued)
    if best is None or n < 2:
        return None

    def shown(name: str) -> str:
        # A problem that counts against the ranking leaves its policy tied with every other.
        is_unproven = standings.rows[name].problem and len(standings.tied_with(name)) == n - 1
        return named(name) + " (in doubt)" * bool(is_unproven)

    verdict = "beats every other" if standings.subject.decides else "is apart from every other"
    if tied := ", ".join(map(shown, standings.tied_with(best))):
        verdict = f"cannot be told apart from {tied}"
    method = " by Monte Carlo" if standings.subject.mode == "discounted" else ""
    label = _words(standings)[0].capitalize()
    return f"{label}{method}: {shown(best)}, which {verdict}{_allowance(standings)}."


def decision(standings: Standings) -> str | None:
    """On a log, whether any policy improves on what was done."""
    baseline, best = standings.subject.baseline, standings.best
    if baseline is None:
        return None
    if best is None:
        return "The log cannot score any of these policies, so it shows no gain."
    if standings.rows[baseline].problem or standings.gain(best) is None:
        return "The log cannot score what was done, so it shows no gain."
    top, better, worse = _words(standings)
    surely = [name for name in standings.ranked if standings.effect(name) > 0]
    name, allowance = next(iter(surely), best), _allowance(standings)
    outcome = named(standings.subject.outcome or "the value")
    change = f"changes {outcome} by {bounded(standings.gain(name))}"
    if surely:
        return f"{named(name)} is surely {better} than what was done: it {change}."
    which = named(name) if len(standings.ranked) == 1 else f"the {top}, {named(name)},"
    if all(standings.effect(each) < 0 for each in standings.ranked):
        scored = "Every policy" + " that the log can score" * (standings.ranked != standings.valued)
        return f"{scored} is surely {worse} than what was done: {which} {change}."
    return f"No policy is surely {better} than what was done{allowance}: {which} {change}."


def problems(standings: Standings, others: Sequence[Standings] = ()) -> Iterator[str]:
    """Each is said once, after all the policies that have it, on this outcome or on `others`."""
    found = [(named(name), each.problem) for name, each in standings.rows.items()]
    found += [
        (f"{named(name)} on {named(other.subject.outcome or '')}", each.problem)
        for other in others
        for name, each in other.rows.items()
        if not standings.rows[name].problem
    ]
    for problem in dict.fromkeys(filter(None, (problem for _, problem in found))):
        yield f"{', '.join(name for name, own in found if own == problem)}: {problem}"


def _words(standings: Standings) -> tuple[str, str, str]:
    """For the first in the ranking, and for a step towards it and away from it."""
    if standings.subject.decides:
        return "best", "better", "worse"
    is_low = standings.subject.minimise
    return ("lowest", "lower", "higher") if is_low else ("highest", "higher", "lower")


def _allowance(standings: Standings) -> str:
    counts = {"policies": len(standings.valued), "groups": standings.subject.n_groups}
    many = " and ".join(f"{n} {what}" for what, n in counts.items() if n > 1)
    return f" (at 95%, allowing for {many})" if many else ""


def bounded(found: Bounded | None) -> str:
    """A value and its interval, to two digits of the interval's width."""
    if found is None:
        return ""
    if not 1e-6 < (width := found[2] - found[1]) < 1e9:
        return "{} ({})".format(*value_cells(found[0], found[1:]))
    decimals = max(1 - math.floor(math.log10(width)), 0)
    return "{} ({} to {})".format(*(f"{each:z,.{decimals}f}" for each in found))


def named(name: str) -> str:
    return name if name.isprintable() else repr(name)
