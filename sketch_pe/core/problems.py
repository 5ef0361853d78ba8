"""Reasons not to trust an answer."""

from collections.abc import Iterable
from typing import NamedTuple


class Problem(NamedTuple):
    """`code` is for our own code to test, and `message` is whole sentences for the user."""

    code: str
    message: str


def joined(problems: Iterable[Problem]) -> str | None:
    """The text of a result's public `problem`, with each message once."""
    return " ".join(dict.fromkeys(each.message for each in problems)) or None
