"""The default features of images and text, against their definitions."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Graph, Sequence, Text, Tuple
from gymnasium.vector.utils import concatenate, create_empty_array
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe
from sketch_pe.core.spaces import as_batch
from sketch_pe.core.state import Saved
from sketch_pe.features import as_features, rebuild_features
from sketch_pe.features.defaults import default_features
from sketch_pe.features.thumbnails import FrameStream, Thumbnails, is_image
from tests.support.pictures import VIEWS, fixture_observations

FIXTURE = Path(__file__).parents[1] / "fixtures" / "image-text-1"


def fitted(space, observations):
    return default_features(space, as_batch(space, observations), seed=0)


def thumbnails_of(frames, high=255, stride=None):
    thumbnails = Thumbnails(Box(0, high, frames.shape[1:], frames.dtype), stride)
    rows = np.zeros((len(frames), thumbnails.size), np.uint8)
    thumbnails.write(frames, rows, 0)
    return rows.reshape(-1, *thumbnails.shape)


@pytest.mark.parametrize("stride", [1, 2, 3, 7])
def test_a_thumbnail_holds_each_blocks_least_and_greatest_shade(stride):
    frames = np.random.default_rng(0).integers(256, size=(2, 4, 25, 31), dtype=np.uint8)
    expected = frames, frames
    for axis in 2, 3:
        starts = np.arange(0, frames.shape[axis], stride)
        pairs = zip((np.minimum, np.maximum), expected, strict=True)
        expected = [pick.reduceat(each, starts, axis) for pick, each in pairs]
    assert_array_equal(thumbnails_of(frames, stride=stride), np.stack(expected, axis=1))


@pytest.mark.parametrize("shape", [(211, 161, 3), (3, 130, 131, 3), (60, 60)])
def test_a_stream_that_shrinks_only_the_changes_gives_the_same_thumbnails(shape):
    rng, frame = np.random.default_rng(0), np.zeros(shape, np.uint8)
    thumbnails = Thumbnails(Box(0, 255, shape, np.uint8))
    stream = FrameStream(thumbnails, np.zeros(thumbnails.size, np.uint8))
    for entries in [0], [-1], *(rng.integers(frame.size, size=n) for n in (1, 30, 10**4)):
        frame.flat[entries] += 99
        assert not stream.is_latest(frame)
        stream.show(frame)
        assert stream.is_latest(frame)
        assert_array_equal(stream.thumbnail, thumbnails_of(frame[None]).ravel())


def test_every_layout_and_type_of_the_same_frames_gives_the_same_thumbnails():
    colour = np.random.default_rng(0).integers(256, size=(2, 4, 50, 40, 3), dtype=np.uint8)
    expected, grey = thumbnails_of(colour), colour[..., 0]
    assert_array_equal(thumbnails_of(colour.transpose(0, 1, 4, 2, 3)), expected)
    assert_array_equal(thumbnails_of(np.float32(colour / 255), high=1), expected)
    assert_array_equal(thumbnails_of(grey.transpose(0, 2, 3, 1)), thumbnails_of(grey))
    brightness = colour @ [0.299, 0.587, 0.114]
    assert np.abs(thumbnails_of(colour, stride=1)[:, 0] - brightness).max() < 9


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (Box(0, 255, (210, 160), np.uint8), True),
        (Box(0, 1, (84, 84)), True),
        (Box(-np.inf, np.inf, (4, 84, 84)), True),
        (Box(0, 255, (7, 7, 3), np.uint8), False),
        (Box(0, 1, (200, 30)), False),
        (Box(-1, 1, (84, 84)), False),
        (Box(0, 255, (5000,), np.uint8), False),
    ],
)
def test_what_counts_as_an_image(space, expected):
    assert is_image(space) == expected


@pytest.mark.parametrize(("background", "dot"), [(0, 1), (200, 3), (90, 255)])
def test_a_pixel_shows_wherever_it_is_and_the_background_does_not(background, dot):
    frames = np.full((9, 210, 160), background, np.uint8)
    frames[:, 150:200, ::2] = 40
    for index, (y, x) in enumerate([(0, 0), (0, 1), (1, 0), (41, 41), (42, 43), (209, 159)]):
        frames[index, y, x] = dot
    rows = fitted(Box(0, 255, (210, 160), np.uint8), frames)(frames)
    # The constant and the whole frame's feature; and for a dot, two cells and two bands.
    assert np.diff(rows.indptr).tolist() == [6] * 6 + [2] * 3
    # Dots in one block share all; far apart, the constant; in the next block, all but a band.
    shared = (rows > 0).astype(int) @ (rows > 0).T
    assert (shared[0, 1], shared[0, 3], shared[3, 4]) == (6, 1, 4)
    assert np.square(rows.toarray()[:, 1:]).sum() == pytest.approx(9)


def test_sensor_noise_is_not_taken_for_foreground():
    noise = np.random.default_rng(0).integers(-3, 4, size=(50, 64, 64))
    frames = (128 + noise).astype(np.uint8)
    assert np.diff(fitted(Box(0, 255, (64, 64), np.uint8), frames)(frames).indptr).max() == 2


def test_a_busy_still_scene_gets_coarser_shades_and_a_moving_one_is_pooled():
    space, rng = Box(0, 255, (84, 84), np.uint8), np.random.default_rng(0)
    shades = rng.integers(40, 256, size=(20, 84, 84), dtype=np.uint8)
    snow = shades * (rng.random(shades.shape) < 0.05)
    rows = fitted(space, snow)(snow)
    assert 100 < rows.nnz / 20 < 512
    assert len(np.unique(rows.data)) == 2
    assert fitted(space, shades)(shades).nnz == 20 * 1024


def test_texts_are_alike_as_far_as_their_words_and_pairs_of_words_are():
    texts = ["go to the red ball", "go to the blue ball", "ball red the to go", "", "é\ud800"]
    rows = fitted(Text(30), texts)(texts).toarray()[:, 1:]
    # Five words, four pairs, and the whole twice.
    assert_allclose(rows @ rows[0], np.array([11, 4 + 2, 5, 0, 0]) / 11)
    assert_allclose(np.linalg.norm(rows, axis=1), 1)


@pytest.mark.parametrize("view", VIEWS)
def test_states_get_independent_rows_in_any_batch_and_after_a_file(view, tmp_path):
    space, observations = VIEWS[view]
    features = fitted(space, observations)
    rows = features(observations).toarray()
    assert np.linalg.matrix_rank(rows, tol=1e-3) == len(observations)
    spe.save(tmp_path / "features.npz", features)
    loaded = as_features(spe.load(tmp_path / "features.npz"), space)
    stacked = concatenate(space, observations, create_empty_array(space, len(observations)))
    for other in loaded(observations), features(stacked):
        assert_array_equal(other.toarray(), rows)
    assert_allclose(features(observations[3:4]).toarray(), rows[3:4], atol=1e-12)
    assert features([]).shape == (0, features.n_features)
    assert fitted(space, observations[:1]).n_features == features.n_features


def test_a_saved_result_of_the_first_version_gives_the_values_that_it_gave():
    values = spe.load(FIXTURE / "estimate.npz").predict(fixture_observations()[1])
    assert_allclose(values, np.loadtxt(FIXTURE / "values.csv"), rtol=1e-9)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: state.update(n_features=1100), "do not fit"),
        (lambda state: state.update(strides=state["strides"] * 2), "background"),
        (lambda state: state.update(strides=state["strides"] + 1), "no thumbnails"),
        (lambda state: state["foregrounds"].clear(), "smooth"),
        (lambda state: state["foregrounds"]["1"].update(cell=10**6), "out of range"),
    ],
)
def test_a_damaged_state_is_refused(damage, message):
    state = fitted(*fixture_observations()).export()
    damage(state)
    with pytest.raises(ValueError, match=message):
        rebuild_features(Saved(state))


GRAPH = Graph(Box(0, 1, (2,)), None)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: default_features(GRAPH, None, seed=0), r"Graph.*features=lambda batch"),
        (lambda: default_features(Dict(a=Sequence(Discrete(2))), None, seed=0), r"for Sequence"),
        (lambda: default_features(Tuple([Text(3), GRAPH]), None, seed=0), "for Graph"),
        (lambda: fitted(Text(5), ["a"])("ab"), "sequence of strings"),
        (lambda: fitted(Text(5), ["a"])(["a", 3]), "row 1 must be a string"),
        (lambda: fitted(*VIEWS["grey"])(VIEWS["colour"][1]), "must have shape"),
        (lambda: as_features(fitted(*VIEWS["grey"]), VIEWS["colour"][0]), "were made for"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
