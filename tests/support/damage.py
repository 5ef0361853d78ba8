"""Seeded damage to a file, and what a reader may make of it."""

import traceback
from pathlib import Path

import sketch_pe as spe


def damaged(whole, rng):
    """Cut short, or with some bytes changed, zeroed, lost or added."""
    at, n = int(rng.integers(len(whole))), int(rng.integers(1, 40))
    marks = [b'"', b",", b"\n", b"9" * 30, b"e400", b"[", b"-"]
    changes = [
        (b"", len(whole)),
        (bytes([whole[at] ^ 1 << int(rng.integers(8))]), 1),
        (b"\xff\xff\xff\x7f", 4),
        (bytes(n), n),
        (b"", n),
        (marks[rng.integers(len(marks))], 0),
    ]
    put, lost = changes[rng.integers(len(changes))]
    return whole[:at] + put + whole[at + lost :]


def outcome(read, *arguments, **options):
    """What `read` returns, or None if it raises a ValueError that this package worded."""
    try:
        return read(*arguments, **options)
    except ValueError as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        if Path(spe.__file__).parent in Path(last.filename).parents and "raise" in last.line:
            return None
        raise
