"""TEMPORARY: until its users have moved to `request.py`."""

from typing import Any

from sketch_pe.evaluation.request import AGENT_NAMES, AUTO, Request, named_options
from sketch_pe.evaluation.request import SKETCHED as DEFAULT_AGENT

__all__ = ["AGENT_NAMES", "AUTO", "DEFAULT_AGENT", "Recipe", "named_options"]


class Recipe:
    def __init__(self, env: Any, agent: Any = DEFAULT_AGENT, **options: Any) -> None:
        self.request = Request(env, agent=agent, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("request"), "feature_map" if name == "features" else name)
