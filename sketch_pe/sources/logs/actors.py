"""Policies on a log's own columns: functions of a row or of a frame, and scikit-learn's models."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.experience import Experience
from sketch_pe.core.problems import Problem
from sketch_pe.core.seeds import seeded
from sketch_pe.core.types import EnvLike
from sketch_pe.sources.env_kinds import is_instance
from sketch_pe.sources.logs.columns import Column, Numbers, is_blank, label_text, places
from sketch_pe.sources.logs.description import Spaces
from sketch_pe.sources.logs.held import HeldSteps
from sketch_pe.sources.logs.lookup import LookupActor
from sketch_pe.sources.policies.adapting import as_actor
from sketch_pe.sources.policies.base import Actor, Batch


@dataclass(frozen=True)
class ByRows:
    """What `by_rows` returns."""

    function: Callable[[Any], ArrayLike]


def by_rows(function: Callable[[Any], ArrayLike]) -> ByRows:
    """Mark a function as a policy that acts on many rows of a table at once.

    Args:
        function: Takes a frame, and returns an action for each of its rows, or one for all. The
            frame is of the kind that `Log.from_table` was given, or of pandas for a file. It has
            the observation columns, with their own names, labels and blanks. Each action must
            depend on its own row alone, as the rows come in batches and in no set order.

    Returns:
        A policy for `evaluate` and `compare`, on a log that was read from a table.

    Example:
        >>> _ = open("shop.csv", "w").write("day,offer,sold\\n" + "wet,tea,3\\ndry,ice,5\\n" * 50)
        >>> roles = {"observations": "day", "actions": "offer", "rewards": "sold"}
        >>> log = spe.Log.from_table("shop.csv", **roles)
        >>> rule = spe.by_rows(lambda rows: np.where(rows.day == "wet", "tea", "ice"))
        >>> round(spe.evaluate(log, rule, gamma=0.5).start_value, 1)
        7.3
    """
    if not callable(function):
        raise ValueError(f"by_rows takes a function of a frame, not {function!r:.60}.")
    return ByRows(function)


def actor_on(policy: object, log: HeldSteps) -> Actor:
    """Whatever a user may give as a policy for a `Log`, as an actor on its states."""
    schema = log.columns
    if isinstance(policy, ShownActor | FrameActor | LookupActor):
        return policy
    if isinstance(policy, str):
        return _column_actor(policy, log)
    if isinstance(policy, ByRows):
        if log.table is None:
            raise ValueError("by_rows needs a log with named columns, from Log.from_table.")
        return FrameActor(log, policy.function, schema.observations)
    is_predict = isinstance(policy, MethodType) and policy == getattr(policy.__self__, "predict", 0)
    model = policy.__self__ if isinstance(policy, MethodType) and is_predict else policy
    if is_instance(model, "sklearn.base", "BaseEstimator"):
        return _model_actor(model, log)
    if schema.is_plain and not _needs_matching(schema.actions[0]):
        return as_actor(policy, log.env, None, check=not log.inferred)
    spaces = Spaces(schema.own_space if schema.is_numeric else gym.Space(), log.action_space)
    return ShownActor(log, as_actor(policy, spaces, None, check=not log.inferred), spaces)


class ShownActor(Actor):
    """Shows a policy of single observations the table's own cells, in place of the states."""

    def __init__(self, log: HeldSteps, actor: Actor, spaces: Spaces) -> None:
        self._schema, self._actor, self._spaces = log.columns, actor, spaces
        self.has_memory, self.first_action = actor.has_memory, actor.first_action

    def __repr__(self) -> str:
        return repr(self._actor)

    def _shown(self, states: Batch) -> Batch:
        return states if self._schema.is_plain else self._schema.shown(states)

    def actions(self, observations: Batch) -> Batch:
        return as_labels(self._actor.actions(self._shown(observations)), self._schema.actions[0])

    def probabilities(self, observations: Batch) -> Matrix:
        _refuse_places(self._schema.actions[0], "probabilities")
        return self._actor.probabilities(self._shown(observations))

    def log_prob(self, observations: Batch, actions: Batch) -> Vector | None:
        return self._actor.log_prob(self._shown(observations), actions)

    @property
    def gives_probabilities(self) -> bool:
        return self._actor.gives_probabilities

    @property
    def reads_env(self) -> bool:
        return self._actor.reads_env

    def reseed(self, seed: int | None) -> None:
        self._actor = self._actor if seed is None else self._actor.seeded(seed)

    def check_fits(self, env: EnvLike) -> None:
        self._actor.check_fits(self._spaces)

    def problems_in(self, env: object) -> list[Problem]:
        return self._actor.problems_in(env)


class FrameActor(Actor):
    """Calls a function on a frame of these `columns`, or with none on a matrix of all of them."""

    def __init__(
        self, log: HeldSteps, function: Callable[[Any], ArrayLike], columns: Sequence[Column] | None
    ) -> None:
        self._schema, self._table, self._function = log.columns, log.table, function
        self._columns = columns

    def __repr__(self) -> str:
        return repr(self._function)

    def actions(self, observations: Batch) -> Batch:
        with self._streams:
            given: Any = self._function(self._shown(self._schema.cells(observations)))
        n = len(observations)
        if is_instance(given, "pandas.core.generic", "NDFrame") and set(given.index) == set(
            range(n)
        ):
            given = given.sort_index()
        actions = np.asarray(given, object if isinstance(given, list) else None)
        if actions.ndim and len(actions) != n:
            raise ValueError(
                f"The policy gave {len(actions):,} actions for a frame of {n:,} rows. It must "
                "return one for each row, or a single one for all."
            )
        actions = actions if actions.ndim else np.full(n, actions)
        if actions.dtype == object and isinstance(actions.flat[0], np.ndarray | list):
            actions = np.stack(list(actions))
        return as_labels(actions, self._schema.actions[0])

    def _shown(self, cells: Matrix) -> object:
        every = places(self._schema.observations)
        if self._columns is not None:
            assert self._table is not None
            spans = {column.name: at for column, at in every}
            own = np.hstack([cells[:, spans[each.name]] for each in self._columns])
            return self._table.frame(self._columns, own)
        if self._schema.is_numeric:
            return np.hstack([column.own_numbers(cells[:, at]) for column, at in every])
        return np.array([column.values(cells[:, at]) for column, at in every], object).T

    def reseed(self, seed: int | None) -> None:
        self._streams = seeded(seed)


def _column_actor(name: str, log: HeldSteps) -> Actor:
    """The policy whose action in each row is in a column of the log's table."""
    if (table := log.table) is None:
        raise ValueError(f"The policy {name!r} names a column, so it needs Log.from_table.")
    columns, cells = table.column(name, log.columns.actions)

    def actions_of(steps: Experience) -> Numbers:
        assert steps.row is not None
        if (blank := np.isnan(cells[steps.row]).any(axis=1)).any():
            place = table.place(int(steps.row[blank].min()))
            raise ValueError(
                f"In column {name!r}, {place}, the cell is blank. Every row needs an action."
            )
        return cells[steps.row]

    labels = None
    if columns[0].labels:
        labels = np.array(as_labels(list(columns[0].labels), log.columns.actions[0]), object)
    return LookupActor(f"the column {name!r}", log, actions_of, labels)


def _model_actor(model: Any, log: HeldSteps) -> Actor:
    """The model gets the columns that it was fitted on, or if it was on an array, all of them."""
    if not hasattr(model, "predict"):
        raise ValueError(f"A policy needs a predict method, which {type(model).__name__} lacks.")
    columns, names = log.columns.observations, getattr(model, "feature_names_in_", None)
    if names is None or log.table is None:
        if (n := getattr(model, "n_features_in_", log.columns.width)) != log.columns.width:
            raise ValueError(
                f"The model was fitted on {n} columns with no names, but an observation has "
                f"{log.columns.width}. Fit it on a frame, or on the observations in their order."
            )
        return FrameActor(log, model.predict, None)
    from sketch_pe.sources.logs.tables.frames import renamed
    from sketch_pe.sources.logs.tables.parts import spelling

    own = {spelling(each.name): each for each in columns} | {each.name: each for each in columns}
    if missing := [name for name in names if name not in own and spelling(name) not in own]:
        raise ValueError(
            f"The model was fitted on {missing}, which the log's observations lack. A policy may "
            "use only what is in the state, so add them to observations=."
        )
    chosen = [own.get(name) or own[spelling(name)] for name in names]
    return FrameActor(log, lambda frame: model.predict(renamed(frame, list(names))), chosen)


def _needs_matching(column: Column) -> bool:
    """Whether a policy may name this column's labels by anything but their text."""
    is_open = (re.search(r"^-?\d|['’]", str(each)) for each in column.labels)
    return column.kind == "label" and (bool(column.categories) or any(is_open))


def as_labels(actions: Batch, column: Column) -> Batch:
    """Each action that is one of the column's labels, as that label's text. Others are left."""
    if column.kind != "label":
        return actions
    given: NDArray[np.object_] = np.ravel(np.asarray(actions, object))
    known, found = {label_text(each): each for each in column.labels}, {}
    for action in dict.fromkeys(given.tolist()):
        if is_blank(action):
            raise ValueError(
                f"The policy gave {action!r}, but each row needs one of {column.labels}."
            )
        text = str(action) if str(action) in known else label_text(action)
        if text not in known and not isinstance(action, str):
            _refuse_places(column, repr(action))
        found[action] = known.get(text, action)
    return [found[action] for action in given.tolist()]


def _refuse_places(column: Column, given: str) -> None:
    if column.kind == "label" and column.categories and column.categories != column.labels:
        raise ValueError(
            f"The policy gave {given}, which may count the categories {list(column.categories)} "
            f"or the log's sorted labels {list(column.labels)}. Return the label itself."
        )
