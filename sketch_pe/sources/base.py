"""What `evaluate` asks of wherever its steps come from."""

from collections.abc import Iterator
from typing import Any, Protocol

from sketch_pe.core.experience import Experience


class Source(Protocol):
    """A stream of checked steps, in bounded pieces.

    Attributes:
        env: Has the spaces, and a built-in env's defaults. For a log it is never stepped.
        steps: How many steps it gives.
        off_policy: Whether they have importance ratios.
        repeatable: Whether iterating again gives the same steps, and disturbs nothing.
        remembers: Whether the policy has memory, so that a state alone has no value.
        doubt: Why no answer from these steps should be trusted, if that is known beforehand.
    """

    env: Any
    steps: int
    off_policy: bool
    repeatable: bool
    remembers: bool
    doubt: str | None

    def check_features(self, features: Any) -> None:
        """Refuse features that are known not to suit these observations."""

    def __iter__(self) -> Iterator[Experience]: ...
