"""The defaults that a task relies on. They go into its key, so that a change makes a new task."""

from collections.abc import Callable, Collection
from inspect import Parameter, signature

from sketch_pe.experiments.studies.fingerprint import package_digest

# What a key means by leaving an option out, for any owner ("") or for one. Stored keys depend on
# these, so never change a value. Add a new option at the default that keeps results as they were.
# Remove a None when the rule behind it changes.
IMPLIED: dict[str, dict[str, object]] = {
    "": {
        **{"sketch": "gaussian", "left_sketch": None, "right_sketch": None},
        **{"initial_weights": None, "trace": "accumulating", "cutoff": 0.01, "half_life": None},
        **dict.fromkeys(["centres", "width", "l1_norm", "bounds", "tiles", "size", "groups"]),
        **{"constant": False, "wrap": (), "order": None, "degree": 2, "offset": None},
    },
    **{name: {"lambda_": 0.95} for name in ("td", "lstd", "lstd-p", "atd-l")},
    **{name: {"lambda_": 0.9} for name in ("tdc", "atd-p")},
    "lstd-l": {"lambda_": 1.0},
    "tlstd": {"k": 50, "lambda_": 1.0},
    "atd-svd": {"k": 50, "lambda_": 0.95},
    "lstd-krylov": {"lambda_": 0.7, "tolerance": 0.001, "max_passes": 300},
    "tiles": {"tilings": 10},
    "tiled-rbf": {"tilings": 4},
}


def by_rule() -> str:
    """Stands for a default that code works out: any change to sketch_pe may have changed it."""
    return f"sketch_pe {package_digest('sketch_pe')}"


def relied_on(name: str, build: Callable[..., object], given: Collection[str]) -> dict[str, object]:
    """The defaults of the options that were left out, but for those that a key implies."""
    implied = IMPLIED[""] | IMPLIED.get(name, {})
    return {
        option: by_rule() if each.default is None else each.default
        for option, each in signature(build).parameters.items()
        if each.kind is Parameter.KEYWORD_ONLY
        and option not in (*given, "seed")
        and (option, each.default) not in implied.items()
    }
