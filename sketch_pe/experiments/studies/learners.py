"""The learners that a study can name, built-in or the user's own, and how each is built."""

import inspect
from collections.abc import Callable
from typing import Any

from sketch_pe.agents import AGENTS, make_agent
from sketch_pe.core import checks
from sketch_pe.evaluation.recipe import AGENT_NAMES, AUTO
from sketch_pe.experiments.studies.own import Own, is_reference, resolved
from sketch_pe.experiments.studies.study import Setting

PROTOCOL = ("n_features", "update", "weights", "predict")


def parse_learner(entry: Any) -> str | Own:
    if isinstance(entry, str) and not is_reference(entry):
        return checks.canonical_name("agent", entry, AGENT_NAMES)
    found, name = resolved(entry)
    if any(found is kind for kind in AGENTS.values()):
        return str(found.name)
    if not (callable(found) or hasattr(found, "update")):
        raise ValueError(
            f"An agent is a name, module:name, a learner's class or a learner, not {found!r}."
        )
    return Own(found, name)


def _is_built(learner: Any) -> bool:
    return hasattr(learner, "update") and not isinstance(learner, type)


def parameters_of(build: Callable[..., object]) -> tuple[list[str], bool]:
    """The names of the arguments after the first, and whether it takes any others too."""
    rest = list(inspect.signature(build).parameters.values())[1:]
    named = [p.name for p in rest if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return named, any(p.kind is p.VAR_KEYWORD for p in rest)


def options_of(agent: str | Own) -> tuple[list[str], bool]:
    """As `parameters_of`, but not the seed, which is the run's."""
    if agent == AUTO:
        return ["max_gib"], False
    build = agent.fresh() if isinstance(agent, Own) else AGENTS[agent]
    named, takes_any = ([], False) if _is_built(build) else parameters_of(build)
    return [name for name in named if name != "seed"], takes_any


def built(own: Own, build: Any, first: object, seed: int, options: Setting) -> Any:
    """`build(first, **options)`, with the run's seed if it takes one."""
    if "seed" in parameters_of(build)[0]:
        options = {"seed": seed} | options
    try:
        inspect.signature(build).bind(first, **options)
    except TypeError as error:
        call = ", ".join([repr(first), *(f"{name}={value!r}" for name, value in options.items())])
        raise ValueError(f"{own}({call}) cannot be called: {error}.") from error
    return build(first, **options)


def make_learner(agent: str | Own, n_features: int, seed: int, setting: Setting) -> Any:
    if not isinstance(agent, Own):
        return make_agent(agent, n_features, seed=seed, **setting)
    learner = agent.fresh()
    if not _is_built(learner):
        learner = built(agent, learner, n_features, seed, setting)
    if lacking := [name for name in PROTOCOL if name not in dir(learner)]:
        raise ValueError(f"{agent} has no {' or '.join(lacking)}. It needs {', '.join(PROTOCOL)}.")
    if learner.n_features != n_features:
        raise ValueError(
            f"{agent} takes {learner.n_features} features, but there are {n_features:,}. "
            "Give its class, which is built as Class(n_features, **options)."
        )
    return learner
