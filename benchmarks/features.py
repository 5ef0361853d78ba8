"""Our tile coder against PyFixedReps' (Rust), and what a row of each feature map costs."""

from collections.abc import Iterator
from functools import partial

import gymnasium as gym
import numpy as np
from PyFixedReps import TileCoder, TileCoderConfig

import sketch_pe as spe
from benchmarks.harness import Figure, best_times
from sketch_pe.features import make_features

POINTS = 4096
# Dimensions, tilings and tiles: the sizes of Mountain Car's and of Acrobot's tile coding.
SHAPES = [(2, 10, 10), (4, 48, 6)]
KINDS = ["rbf", "spline", "tiled-rbf", "fourier", "random-fourier"]


class Still(gym.Env):
    def __init__(self, space: gym.spaces.Box) -> None:
        self.observation_space, self.action_space = space, gym.spaces.Discrete(1)


def cube(dimensions: int) -> tuple[gym.spaces.Box, np.ndarray]:
    points = np.random.default_rng(0).random((POINTS, dimensions))
    return gym.spaces.Box(0, 1, (dimensions,), np.float64), points


def one_by_one(encode, points: list[np.ndarray]) -> None:
    for point in points:
        encode(point)


def tile_figures(dimensions: int, tilings: int, tiles: int) -> Iterator[Figure]:
    """The peer has no call for a batch, so it is looped over in both rows."""
    space, points = cube(dimensions)
    ours = spe.TileCoder(space, tilings=tilings, tiles=tiles)
    theirs = TileCoder(TileCoderConfig(tiles=tiles, tilings=tilings, dims=dimensions))
    peer, *times = best_times(
        partial(one_by_one, theirs.get_indices, list(points)),
        partial(ours, points),
        partial(one_by_one, spe.FeatureObservation(Still(space), ours).observation, list(points)),
    )
    for how, time in zip(("in a batch", "one at a time"), times, strict=True):
        work = f"`TileCoder`, {dimensions} dimensions, {tilings} tilings, {how}"
        detail = f"{1e6 * time / POINTS:.3f} µs a point against {1e6 * peer / POINTS:.2f}"
        yield Figure(work, peer / time, "× PyFixedReps", at_least=1, detail=detail)


def figures() -> Iterator[Figure]:
    for shape in SHAPES:
        yield from tile_figures(*shape)
    space, points = cube(2)
    for kind in KINDS:
        features = make_features(kind, space)
        (time,) = best_times(partial(features, points[:1024]))
        work = f"`{type(features).__name__}`, d = {features.n_features:,}"
        yield Figure(work, 1e6 * time / 1024, " µs a row")
