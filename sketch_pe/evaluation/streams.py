"""Putting a vector env's steps in the order of time, or each sub-environment's together."""

from dataclasses import replace
from typing import Any

import numpy as np

from sketch_pe.core.arrays import Indices, Mask
from sketch_pe.core.experience import Experience, picked, step_columns


def in_time(run: Experience) -> Indices:
    """The steps in the order in which the env took them."""
    if run.tick is None or run.stream is None:
        return np.arange(run.steps)
    return np.lexsort((run.stream, run.tick))


def continues(episode: Indices, age: Indices) -> Mask:
    """Whether each step comes just after the one before it, in the same episode."""
    return np.append(False, (np.diff(episode) == 0) & (np.diff(age) == 1))


def grouped(run: Experience, steps: Indices) -> Experience:
    """These steps with each sub-environment's together and in order, and no observation twice."""
    steps = np.sort(steps)
    if run.stream is not None:
        steps = steps[run.stream[steps].argsort(kind="stable")]
    first = ~continues(run.episode[steps], run.age[steps]) | (
        run.first[steps] & (run.stream is None)
    )
    source = np.arange(len(steps)) + first.cumsum() - 1
    held = np.empty(source[-1] + 2, np.int64)
    held[source + 1], held[source] = run.source[steps] + 1, run.source[steps]
    columns: list[Any] = [None if each is None else each[steps] for each in step_columns(run)]
    return replace(Experience(picked(run.observations, held), source, *columns), first=first)


def split_in_time(run: Experience, n_steps: int) -> tuple[Experience, Experience | None]:
    """The first `n_steps` that were taken, and any others. How the run was pieced does not show."""
    has_more = n_steps < run.steps
    if run.stream is None:
        return run.between(0, n_steps), run.between(n_steps, run.steps) if has_more else None
    order = in_time(run)
    return grouped(run, order[:n_steps]), grouped(run, order[n_steps:]) if has_more else None
