"""Random streams of transitions, and settings under which each learner has a textbook form."""

import numpy as np
from scipy import sparse

from sketch_pe import Transitions
from sketch_pe.agents import AGENTS
from sketch_pe.core.checks import keyword_options
from tests.support.textbook import dense

FIELDS = ("x", "reward", "discount", "x_next", "first", "rho")


def random_stream(layout, *, steps=90, d=13, seed=0, off_policy=False):
    """Signed values, episode ends and resets. Sparse rows repeat indices, and some are empty."""
    rng = np.random.default_rng(seed)
    bounds = np.cumsum([0, *rng.integers(0, 6, size=steps + 1)])
    entries = (rng.normal(size=bounds[-1]), rng.integers(d, size=bounds[-1]), bounds)
    rows = sparse.csr_array(entries, shape=(steps + 1, d))
    rows = rows if layout == "sparse" else rng.normal(size=(steps + 1, d)) / 2
    return Transitions(
        rows[:-1],
        rng.normal(size=steps),
        rng.choice([0.0, 0.5, 0.9, 1.0], size=steps, p=[0.1, 0.2, 0.5, 0.2]),
        rows[1:],
        first=rng.random(steps) < 0.1,
        rho=rng.choice([0.0, 0.5, 1.0, 1.8], size=steps) if off_policy else None,
    )


def replaced(stream, /, **changes):
    return Transitions(**{name: getattr(stream, name) for name in FIELDS} | changes)


def part(stream, start, stop):
    return Transitions(**{name: getattr(stream, name)[start:stop] for name in FIELDS})


def densified(stream):
    return replaced(stream, x=dense(stream.x), x_next=dense(stream.x_next))


def chunks(stream, size):
    return [part(stream, start, start + size) for start in range(0, len(stream), size)]


def learned(agent, *streams):
    for stream in streams:
        agent.update(stream)
    return agent


def explicit_options(name, d, *, k=5, lambda_=0.8):
    """A value for each option of this learner that its textbook form needs."""
    values = {"alpha": 0.02, "beta": 0.05, "eta": 0.01, "xi": 0.3, "lambda_": lambda_}
    known = keyword_options(AGENTS[name])
    if "sketch" in known:
        values["sketch"] = np.random.default_rng(1).normal(size=(k, d)) / np.sqrt(k)
    else:
        values["k"] = k
    values |= {"tolerance": 1e-13, "max_passes": 10_000}
    return {option: value for option, value in values.items() if option in known}
