"""The learner's options, where what suits a policy's own data does not suit another's."""

from collections.abc import Mapping
from typing import Any

from sketch_pe.agents import AGENTS
from sketch_pe.core.checks import choose, keyword_options


def off_policy_options(agent: Any, options: Any) -> Any:
    """λ = 0 unless given: a trace multiplies the ratios of many steps, and their variances too."""
    try:
        traced = "lambda_" in keyword_options(choose("agent", agent, AGENTS))
    except ValueError:
        # Not a learner's name. The recipe takes it as an instance, or says what is wrong.
        return options
    if traced and (options is None or isinstance(options, Mapping)):
        return {"lambda_": 0.0, **(options or {})}
    return options
