"""Eight policies of each of `small_systems`, from the three kinds of log of `log_checkpoints`."""

from collections.abc import Iterator

import numpy as np

import sketch_pe as spe
from benchmarks.harness import Figure
from benchmarks.log_answers import KINDS, Answer, answers, honesty
from benchmarks.small_systems import POLICIES, SET_ASIDE, SYSTEMS, Skilled, columns, true_values

# The checks were chosen on the logs of seed 0.
FRESH_SEED = 1


def scored(name: str, kind: str) -> list[Answer]:
    log = spe.Log(**columns(name, kind, FRESH_SEED))
    policies = [Skilled(name, index) for index in range(len(POLICIES))]
    return answers(log, policies, SYSTEMS[name].gamma, true_values(name))


def finds_disorder(name: str, kind: str, order: str) -> bool:
    rows = columns(name, kind, FRESH_SEED)
    reached, step = rows.pop("next_observations"), -1 if order == "newest first" else 1
    del rows["terminations"]  # An episode that began with one would be refused.
    if order == "observed after acting":
        rows["observations"] = reached
    log = spe.Log(**{role: each[::step] for role, each in rows.items()})
    # In the right order, any problem is a false alarm.
    return any(order == "right" or each.code == "backwards-rows" for each in log.reader.problems)


def figures() -> Iterator[Figure]:
    found = {name: [each for kind in KINDS for each in scored(name, kind)] for name in SYSTEMS}
    for name, own in found.items():
        error = np.mean([each.error for each in own[: len(POLICIES)]])
        yield Figure(f"{name}{' (set aside)' * (name in SET_ASIDE)}: mean error, mixed", error, "")
    yield from honesty("All systems", [each for own in found.values() for each in own])
    yield from honesty("Set aside", [each for name in SET_ASIDE for each in found[name]])
    for order in "right", "newest first", "observed after acting":
        flagged = [finds_disorder(name, kind, order) for name in SYSTEMS for kind in KINDS]
        detail, most = f"{sum(flagged)} of {len(flagged)}", 0 if order == "right" else None
        yield Figure(
            f"Rows {order}: flagged", 100 * np.mean(flagged), "%", at_most=most, detail=detail
        )
