"""Every feature map against its definition."""

import itertools

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from gymnasium.vector.utils import concatenate, create_empty_array
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from sketch_pe import RBF, Fourier, OneHot, RandomFourier, Spline, TileCoder, TiledRBF
from sketch_pe.core.state import Saved
from sketch_pe.features import FEATURES, as_features, make_features
from sketch_pe.features import rebuild_features as rebuild
from sketch_pe.features.defaults import default_features

LOW, HIGH = np.array([-1.0, 0.0, 5.0]), np.array([1.0, 20.0, 6.0])
CUBE = Box(LOW, HIGH, dtype=np.float64)
SQUARE = Box(0.0, 1.0, (2,), np.float64)
UNIT = np.random.default_rng(0).random((200, 3))
POINTS = LOW + UNIT * (HIGH - LOW)
NESTED = Dict(
    a=Tuple([Discrete(3, start=1), MultiBinary(2)]), b=MultiDiscrete([2, 3], start=[-1, 4])
)


def dense(rows):
    return rows.toarray() if sparse.issparse(rows) else rows


def grid(*axes):
    return np.array(list(itertools.product(*axes)))


def tiles_of(coder, points):
    return coder(points).indices.reshape(len(points), -1)


def draw(space, n):
    space.seed(0)
    return [space.sample() for _ in range(n)]


@pytest.mark.parametrize(("centres", "width"), [(4, 0.3), ([3, 5, 2], [0.2, 0.4, 0.1])])
def test_rbfs_and_splines_match_their_definitions(centres, width):
    middles = grid(*(np.linspace(0, 1, n) for n in np.broadcast_to(centres, 3)))
    distance = cdist(UNIT / width, middles / width)
    rbf, spline = (kind(CUBE, centres=centres, width=width) for kind in (RBF, Spline))
    assert_allclose(rbf(POINTS), np.exp(-(distance**2) / 2), rtol=1e-12)
    assert_array_equal(spline(POINTS).toarray(), distance < 1)


@pytest.mark.parametrize("kind", [RBF, Spline])
def test_a_constant_comes_last_and_is_saved(kind):
    plain, features = kind(CUBE, centres=3), kind(CUBE, centres=3, constant=True)
    expected = np.column_stack([dense(plain(POINTS)), np.ones(len(POINTS))])
    for each in (features, rebuild(Saved(features.export()))):
        assert_array_equal(dense(each(POINTS)), expected)


def test_default_rbfs_in_two_dimensions_are_the_papers():
    squares = cdist(UNIT[:, :2], grid(*[np.linspace(0, 1, 32)] * 2), "sqeuclidean")
    assert_allclose(RBF(SQUARE)(UNIT[:, :2]), np.exp(-squares / 0.12**2), atol=1e-12)


@pytest.mark.parametrize("kind", [RBF, Spline])
@pytest.mark.parametrize("norm", [20, 120])
def test_width_is_chosen_for_an_l1_norm(kind, norm):
    points = np.random.default_rng(1).random((2000, 2))
    features = kind(SQUARE, centres=32, l1_norm=norm)
    assert features(points).sum() / len(points) == pytest.approx(norm, rel=0.03)


def test_tiled_rbfs_are_gaussians_on_distinct_offset_grids():
    features = TiledRBF(SQUARE, tilings=3, tiles=[4, 2], width=0.2, seed=1)
    # log φ(0) − log φ(eⱼ) = (1 − 2cⱼ)/2σ², which gives each centre away.
    logs = np.log(features([[0, 0], [1, 0], [0, 1]]))
    centres = (0.5 - 0.2**2 * (logs[0] - logs[1:])).T
    expected = np.exp(-cdist(UNIT[:, :2], centres, "sqeuclidean") / (2 * 0.2**2))
    assert_allclose(features(UNIT[:, :2]), expected, rtol=1e-9)
    shifts = centres.reshape(3, 8, 2) * [4, 2] - grid(range(4), range(2))
    assert_allclose(shifts, shifts[:, :1].repeat(8, axis=1), atol=1e-9)
    assert_allclose(np.diff(np.sort(shifts[:, 0], axis=0), axis=0), 1 / 3)


def test_fourier_basis_matches_its_definition():
    orders = grid(range(4), range(1), range(8))
    features = Fourier(CUBE, order=[3, 0, 7])
    assert_allclose(features(POINTS), np.cos(np.pi * UNIT @ orders.T), atol=1e-13)


def test_random_fourier_features_approach_the_gaussian_kernel():
    scale = np.array([1.0, 8.0, 0.5])
    rows = RandomFourier(CUBE, n_features=20_000, length_scale=1.5, scale=scale)(POINTS[:30])
    squares = cdist(POINTS[:30] / scale, POINTS[:30] / scale, "sqeuclidean")
    assert_allclose(rows[:, 0], 0.5)
    assert_allclose(rows @ rows.T, 0.25 + np.exp(-squares / (2 * 1.5**2)), atol=0.04)


def test_random_fourier_features_put_no_order_on_categories():
    space = Tuple([Discrete(9, start=3), Box(-1, 1, (1,))])
    rows = RandomFourier(space, n_features=20_000, length_scale=2)([(n, [0]) for n in (3, 4, 11)])
    assert rows[0] @ rows[1] == pytest.approx(rows[0] @ rows[2], abs=0.04)
    assert rows[0] @ rows[1] < rows[0] @ rows[0] - 0.5


def test_one_tiling_cuts_a_line_into_equal_intervals():
    line = np.linspace(0, 20, 10_001)[:, None]
    index = tiles_of(TileCoder(Box(0, 20, (1,)), tilings=1, tiles=5), line)[:, 0]
    assert_array_equal(np.unique(index), range(6))
    assert_allclose(np.diff(line[np.flatnonzero(np.diff(index)), 0]), 4, atol=0.003)


@pytest.mark.parametrize("gap", [0.02, 0.05, 0.11])
def test_shared_tiles_fall_linearly_with_distance(gap):
    coder, start = TileCoder(SQUARE, tilings=20, tiles=10), 0.8 * UNIT[:, :2]
    shared = (tiles_of(coder, start) == tiles_of(coder, start + np.array([gap, 0]))).sum(axis=1)
    assert np.abs(shared - 20 * max(0, 1 - 10 * gap)).max() <= 1


def test_tiles_that_fit_never_collide():
    coder = TileCoder(SQUARE, tilings=4, tiles=3, size=64)
    index = tiles_of(coder, grid(*[np.linspace(0, 1, 200)] * 2))
    assert [len(np.unique(tiling)) for tiling in index.T] == [16] * 4
    assert len(np.unique(index)) == 64


@pytest.mark.parametrize(("size", "least", "most"), [(32, 2, 2), (7, 1, 20)])
def test_tiles_that_do_not_fit_are_spread_over_all_features(size, least, most):
    points = grid(*[np.linspace(0, 1, 200)] * 2)
    whole, shared = (
        tiles_of(TileCoder(SQUARE, tilings=4, tiles=3, size=n), points) for n in (64, size)
    )
    pairs = np.unique(np.stack([whole.ravel(), shared.ravel()]), axis=1)
    assert pairs.shape[1] == 64
    load = np.bincount(pairs[1], minlength=size)
    assert least <= load.min() <= load.max() <= most


def test_hashed_tiles_collide_as_often_as_a_random_function():
    points = np.random.default_rng(0).random((3000, 2))
    whole, hashed = (TileCoder(SQUARE, tiles=1000, size=n)(points) for n in (2**24, 2**15))
    expected = 2**15 * -np.expm1(-len(np.unique(whole.indices)) / 2**15)
    assert len(np.unique(hashed.indices)) == pytest.approx(expected, rel=0.015)


def test_acrobots_tilings_have_the_books_count_and_wrap():
    groups = [group for n in (4, 3, 2, 1) for group in itertools.combinations(range(4), n)]
    tilings = [{4: 12, 3: 3, 2: 2, 1: 3}[len(group)] for group in groups]
    coder = TileCoder(Box(-1, 1, (4,)), groups=groups, tilings=tilings, tiles=6, wrap=[0, 1])
    left, right, fast = tiles_of(coder, [[-1, 0.2, 0, 0], [1, 2.2, 0, 0], [-1, 0.2, 0, 1]])
    assert (coder.n_features, len(left)) == (25_028, 48)
    assert_array_equal(left, right)
    assert_array_equal(left != fast, np.repeat([3 in group for group in groups], tilings))


def test_tile_bounds_may_be_whole_numbers_and_points_past_them_are_clipped():
    space, points = Box(-np.inf, np.inf, (2,)), [[0, 20], [-5, 1e30], [7, 7]]
    whole, real = (tiles_of(TileCoder(space, bounds=b), points) for b in [(0, 20), (0.0, 20.0)])
    assert_array_equal(whole, real)
    assert_array_equal(whole[0], whole[1])


def test_offsets_differ_by_dimension():
    coder, line = TileCoder(SQUARE, tilings=8, tiles=4), np.linspace(0, 1, 500)
    across, up = (tiles_of(coder, np.outer(line, axis)) for axis in np.eye(2))
    assert ((np.diff(across, axis=0) != 0) != (np.diff(up, axis=0) != 0)).any(axis=0).sum() >= 6


@given(
    point=st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=3, max_size=3),
    size=st.integers(1, 3000),
    tiles=st.integers(1, 12),
    wrap=st.sets(st.integers(0, 2)),
)
def test_any_finite_point_has_one_valid_index_a_tiling(point, size, tiles, wrap):
    index = tiles_of(TileCoder(CUBE, tilings=5, tiles=tiles, size=size, wrap=wrap), [point])
    assert index.shape == (1, 5)
    assert 0 <= index.min() <= index.max() < size


def test_one_hot_counts_from_the_start_of_the_space():
    assert OneHot(Discrete(19, start=2))([20, 2]).indices.tolist() == [18, 0]


def test_one_hot_numbers_every_state_of_a_nested_space_in_order():
    states = itertools.product((1, 2, 3), (0, 1), (0, 1), (-1, 0), (4, 5, 6))
    observations = [{"a": (n, [i, j]), "b": [p, q]} for n, i, j, p, q in states]
    assert_array_equal(OneHot(NESTED)(observations).toarray(), np.eye(72))


@pytest.mark.parametrize("n", [1, 2, 5])
@pytest.mark.parametrize(
    "space", [NESTED, Tuple([Discrete(3), Discrete(4)]), Tuple([SQUARE, SQUARE]), Box(0, 1, (2, 2))]
)
def test_a_sequence_and_gymnasiums_batch_give_the_same_rows(space, n):
    features, observations = RandomFourier(space, n_features=8), draw(space, n)
    stacked = concatenate(space, observations, create_empty_array(space, n))
    singly = np.vstack([features([observation]) for observation in observations])
    for batch in (observations, tuple(observations), iter(observations), stacked):
        assert_allclose(features(batch), singly, atol=1e-12)


def test_a_tuples_batch_may_be_a_matrix_with_the_parts_side_by_side():
    space, flat = Tuple([Discrete(3, start=1), SQUARE]), np.array([[1, 0.2, 0.4], [3, 0.5, 0.9]])
    features = RandomFourier(space, n_features=8)
    assert_array_equal(features(flat), features([(1, [0.2, 0.4]), (3, [0.5, 0.9])]))
    own = as_features(lambda batch: [[(0, 7, 8, 9)[n], at[1]] for n, at in batch], space)
    assert_array_equal(own(flat), [[7, 0.4], [9, 0.9]])
    with pytest.raises(ValueError, match=r"row 1 holds 4.*from 1 to 3"):
        features(flat + 1)


@pytest.mark.parametrize("space", [MultiDiscrete([4, 5], start=[1, -2]), NESTED])
@pytest.mark.parametrize("kind", FEATURES)
def test_every_kind_is_rebuilt_from_its_arrays_and_takes_an_empty_batch(kind, space):
    features, observations = make_features(kind, space), draw(space, 9)
    rebuilt = rebuild(Saved(features.export()))
    rows = dense(features(observations))
    assert rebuilt.space == space
    assert_array_equal(dense(rebuilt(observations)), rows)
    assert features.value_range[0] <= rows.min() <= rows.max() <= features.value_range[1]
    assert features([]).shape == (0, features.n_features)


@pytest.mark.parametrize("bound", [np.inf, np.finfo(np.float32).max])
@pytest.mark.parametrize("kind", ["rbf", "spline", "tiles", "tiled-rbf", "fourier"])
def test_a_grid_names_unbounded_dimensions_or_fits_them(kind, bound):
    high = np.array([1, bound, 6], np.float32)
    space, sample = Box(-high, high), POINTS.astype(np.float32)
    with pytest.raises(ValueError, match=r"dimensions \[1\] have no finite bounds"):
        make_features(kind, space)
    rows = dense(make_features(kind, space, sample=sample)([[0, 1, 5], [0, 19, 5]]))
    assert np.abs(rows[0] - rows[1]).max() > 0.5


def test_default_features_do_not_depend_on_units_and_survive_a_constant_dimension():
    space, sample = Box(-np.inf, np.inf, (3,), np.float64), POINTS * [1, 1, 0]
    rescaled = sample * [1e6, 1e-6, 1] + [3e6, 0, 0.1]
    rows = [default_features(space, each, seed=0)(each) for each in (sample, rescaled)]
    assert_allclose(*rows, atol=1e-9)
    assert rows[0][:, 1:].std(axis=0).min() > 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RBF(Box(0, 1, (8,)), centres=32), r"32×32.*GiB.*RandomFourier"),
        (lambda: Fourier(Box(0, 1, (2000,))), "2000-dimensional"),
        (lambda: RBF(SQUARE, centres=[3, 3, 3]), "3 values, but there are 2 dimensions"),
        (lambda: RBF(SQUARE, centres=2.5), "2.5"),
        (lambda: RBF(SQUARE, width=0), "width must be"),
        (lambda: RBF(SQUARE, width=0.1, l1_norm=3), "Give one"),
        (lambda: RBF(SQUARE, centres=2, l1_norm=9), "l1_norm=9"),
        (lambda: RBF(SQUARE, bounds=(1, 0)), "low below high"),
        (lambda: RBF(SQUARE, bounds=(0, np.nan)), "nan"),
        (lambda: RBF(Text(3)), "space of numbers"),
        (lambda: TileCoder(SQUARE, groups=[(0, 2)]), r"from 0 to 1.*\(0, 2\)"),
        (lambda: TileCoder(SQUARE, groups=[(0,), (1,)], tilings=[1, 2, 3]), "2 groups"),
        (lambda: TileCoder(SQUARE, size=2**40), "at most"),
        (lambda: TileCoder(SQUARE, tilings=10**12), "GiB"),
        (lambda: OneHot(SQUARE), "infinitely many"),
        (lambda: OneHot(Discrete(3))([3]), "holds 3.*from 0 to 2"),
        (lambda: OneHot(Discrete(3))([0.5]), "holds 0.5"),
        (lambda: OneHot(NESTED)([{"a": (1, [0, 0])}]), "'b'"),
        (lambda: RBF(SQUARE)([0.1, 0.2]), r"shape \(2,\), but one has shape \(\)"),
        (lambda: RBF(SQUARE)(0.1), "a number is not a batch"),
        (lambda: RBF(SQUARE)([[0, 0], [0, np.inf]]), "inf in row 1"),
        (lambda: make_features("tile", SQUARE), "Did you mean 'tiles'"),
        (lambda: make_features("rbf", SQUARE, centers=3), "Did you mean 'centres'"),
        (lambda: as_features(RBF(SQUARE), Box(0, 1, (1,))), "for 2 dimensions.*has 1"),
        (lambda: as_features(RBF, SQUARE), "features must be"),
        (lambda: as_features(lambda batch: batch[:, 0], SQUARE), "whole batch"),
        (lambda: as_features(lambda batch: batch * np.nan, SQUARE)([[0, 0]]), "nan in row 0"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
