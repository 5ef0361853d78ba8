"""Every kind of saved file, with seeded damage, loads as it was or is refused in our own words."""

import json
from pathlib import Path

import numpy as np
import pytest

import sketch_pe as spe
from tests.support.damage import damaged, outcome

FIXTURES = Path(__file__).parents[1] / "fixtures"
FILES = sorted(each for each in FIXTURES.rglob("*.npz") if "own-features" not in each.name)
JUNK = [None, -1, 10**9, 10**30, float("nan"), "x", [], {}, [[]], [None]]


def places(value):
    """Each container within some JSON, with one of its keys."""
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in list(keys)[:40]:
        yield value, key
        yield from places(value[key])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("file", FILES, ids=lambda file: str(file.relative_to(FIXTURES)))
def test_damage_is_refused_or_harmless(file, tmp_path):
    path, rng, shown = tmp_path / "file.npz", np.random.default_rng(0), str(spe.load(file))
    with np.load(file) as held:
        arrays = dict(held)
    for _ in range(5):
        path.write_bytes(damaged(file.read_bytes(), rng))
        loaded = outcome(spe.load, path)
        assert loaded is None or str(loaded) == shown
        header = json.loads(arrays["header"].item())
        holder, key = (found := list(places(header)))[rng.integers(len(found))]
        holder[key] = JUNK[rng.integers(len(JUNK))]
        np.savez(path, **arrays | {"header": json.dumps(header)})
        # An edit may give another sound file, which must then print.
        assert str(outcome(spe.load, path))
