"""Strings as counts of hashed words (Weinberger et al., 2009)."""

import functools
import hashlib
import re
from itertools import pairwise

import numpy as np

from sketch_pe.features.thumbnails import Bytes

BUCKETS = 1024
TOKEN = re.compile(r"\w+|\S")
# Texts recur, as a mission does on every step. Longer ones than this are not worth keeping.
LONGEST_KEPT = 1000


def word_counts(text: str) -> Bytes:
    """Counts of its words, its pairs of neighbouring words, and itself, hashed into BUCKETS."""
    return (_kept_counts if len(text) <= LONGEST_KEPT else _counts)(text)


def _counts(text: str) -> Bytes:
    words = TOKEN.findall(text)
    # The whole text goes in twice, so that the same words in another order all but surely differ.
    terms = [*words, *map(" ".join, pairwise(words)), f"\n{text}", f"\n\n{text}"]
    counts = np.bincount([*map(_bucket, terms)], minlength=BUCKETS)
    return np.minimum(counts, 255).astype(np.uint8)


_kept_counts = functools.lru_cache(maxsize=1024)(_counts)


def _bucket(term: str) -> int:
    """Python's own hash of a string differs from one process to the next."""
    digest = hashlib.blake2s(term.encode(errors="surrogatepass"), digest_size=4).digest()
    return int.from_bytes(digest, "little") % BUCKETS
