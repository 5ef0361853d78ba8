"""What is asked of a log, whatever holds it."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from sketch_pe.core.experience import Experience
from sketch_pe.core.problems import Problem
from sketch_pe.envs.base import Env
from sketch_pe.sources.logs.schema import Schema


class LogReader(Protocol):
    """Checked steps, in which each episode's come in time order.

    Attributes:
        env: Has the spaces, and a built-in env's defaults. It is never stepped.
        steps: How many there are, without the `unlinked_steps`.
        unlinked_steps: The last rows of cut episodes, which have a reward but no next observation.
        labels: The text of each action, if they are not numbers.
        inferred: Whether a space was inferred, so that a policy may know of more than it holds.
        schema: The log's columns. A dataset has only its spaces.
        problems: Why the rows may not be the steps that they were taken for.
    """

    name: str
    env: Env
    steps: int
    unlinked_steps: int
    has_probabilities: bool
    has_weights: bool
    has_durations: bool
    labels: Sequence[str]
    inferred: bool
    schema: Schema | None
    problems: list[Problem]
    time_limit: int | None

    def check_features(self, features: object) -> None: ...

    def read(
        self, *, actions: bool, probabilities: bool, unlinked: bool = False
    ) -> Iterator[Experience]: ...
