"""Whether two estimates add up. Their learners can compare sketches, but not features or γ."""

from typing import Any

import numpy as np

from sketch_pe.agents import AGENTS
from sketch_pe.agents.engine.least_squares import LeastSquares
from sketch_pe.features.base import Features


def require_same_gamma(mine: Any, theirs: Any) -> None:
    if hasattr(theirs, "_parts") and mine.gamma != theirs.gamma:
        raise ValueError(
            f"Cannot merge results with gamma={mine.gamma} and gamma={theirs.gamma}. "
            "Give every shard the same gamma."
        )
    if type(theirs) is not type(mine):
        raise ValueError(
            f"merge takes another result of evaluate, not a {type(theirs).__name__}. "
            "To add a bare learner, use result.agent.merge."
        )


def require_mergeable(mine: Any, theirs: Any) -> None:
    require_same_gamma(mine, theirs)
    if not hasattr(mine.agent, "merge"):
        summing = ", ".join(name for name, kind in AGENTS.items() if hasattr(kind, "merge"))
        raise ValueError(
            f"A {type(mine.agent).__name__} cannot be merged. Use one of these agents: {summing}."
        )
    if not same_features(mine, theirs):
        raise ValueError(
            f"Cannot merge results whose features differ: {mine.features} and {theirs.features}. "
            "Build one feature map and pass it to every shard, since default ones are fitted to "
            "the data."
        )
    if isinstance(mine.agent, LeastSquares):
        # Before any change, since several gammas' learners are merged one after another.
        mine.agent._check_mergeable(theirs.agent)


def same_features(mine: Any, theirs: Any) -> bool:
    """A user's own features are code, and two copies of code cannot be compared."""
    maps = (mine.features, theirs.features)
    return _equal(*(each.export() if isinstance(each, Features) else None for each in maps))


def _equal(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_equal(one[key], other[key]) for key in one)
    return np.array_equal(one, other)
