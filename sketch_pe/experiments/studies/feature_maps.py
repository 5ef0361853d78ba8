"""A study's features: as the file gives them, and as a run makes them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sketch_pe.core import checks
from sketch_pe.core.arrays import Vector
from sketch_pe.core.rows import Rows, SparseRows
from sketch_pe.core.seeds import derive_seed
from sketch_pe.core.spaces import Batch
from sketch_pe.envs import builtin
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.request import Request, named_options
from sketch_pe.experiments.studies.defaults import by_rule, relied_on
from sketch_pe.experiments.studies.own import Own, is_reference, resolved
from sketch_pe.experiments.studies.values import as_given, plain, table
from sketch_pe.features import BUILDABLE, as_features, kind_needs_sample, make_features
from sketch_pe.features.base import Features
from sketch_pe.sources.encoded import encoder_of

# What `evaluate` makes for an env with no presets.
DEFAULT = "default"


def parse_features(entry: object, env: Env) -> dict[str, Any]:
    """A preset's name, a kind, the user's own or a table, spelled out as a kind and its options."""
    space = env.observation_space
    if encoder_of(env, space):
        raise ValueError("Give the env without FeatureObservation, and its map as features.")
    if entry is None or (isinstance(entry, str) and not is_reference(entry)):
        entry = named_options(entry, builtin(env), space)
        if entry is None:
            return {"kind": DEFAULT}
    elif not isinstance(entry, Mapping):
        entry = {"kind": entry}
    kinds = [key for key in entry if str(key).lower() == "kind"]
    if not kinds:
        raise ValueError(f"The features {entry!r} need a kind: one of {', '.join(BUILDABLE)}.")
    kind, name = resolved(entry[kinds[0]])
    kind = next((built_in for built_in, each in BUILDABLE.items() if kind is each), kind)
    if callable(kind):
        options = {key: as_given(key, value) for key, value in entry.items() if key != kinds[0]}
        if options and not isinstance(kind, type):
            raise ValueError("Only a class of features takes options: Class(space, **options).")
        return options | {"kind": Own(kind, name)}
    kind = checks.canonical_name("kind of features", kind, BUILDABLE)
    options = table(f"{kind} option", entry, ["kind", *checks.keyword_options(BUILDABLE[kind])])
    return {name: plain(name, v) for name, v in (options | {"kind": kind}).items()}


def features_defaults(features: dict[str, Any], env: Env) -> dict[str, object]:
    kind = features["kind"]
    if isinstance(kind, Own):
        return {}
    if kind == DEFAULT or kind_needs_sample(kind, env.observation_space):
        return {"scales": by_rule()}
    return relied_on(kind, BUILDABLE[kind], features)


def build_features(
    features: dict[str, Any], env: Env, seed: int, sample: Callable[[], Batch]
) -> Features:
    """As `evaluate` builds them from this seed, and from the `sample` of its warm-up."""
    options, space = dict(features), env.observation_space
    kind, own_seed = options.pop("kind"), derive_seed(seed, "features")
    if isinstance(kind, Own):
        found = kind.fresh()
        if isinstance(found, type):
            found = kind.built(found, space, own_seed, options)
        return as_features(found, space)
    if kind == DEFAULT:
        request = Request(env, gamma=0.0, seed=seed)
        return request.feature_map(sample() if request.needs_sample else None)
    given = {"seed": own_seed, "sample": sample() if kind_needs_sample(kind, space) else None}
    options = given | options
    return make_features(kind, space, **options)


def l1_norms(rows: Rows) -> Vector:
    if isinstance(rows, SparseRows):
        return np.asarray(abs(rows.tocsr()).sum(axis=1))
    return np.array([np.abs(row).sum() for row in rows])  # with no copy of them all
