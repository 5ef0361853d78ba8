"""The dense kernels against NumPy, at shapes that leave every kind of remainder."""

import multiprocessing
import subprocess
import sys
import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from sketch_pe.core.numerics.dense import squared_norm
from sketch_pe.core.numerics.products import add_outer, multiply, read_and_add_outer
from sketch_pe.core.numerics.simd import pad
from sketch_pe.core.numerics.threads import allowed_threads, in_shares

SHAPES = [
    (1, 3, 1),
    (2, 65, 50),
    (5, 130, 21),
    (13, 67, 8),
    (7, 9, 12),
    (4, 70, 16),
    (97, 8201, 50),
]
with threadpool_limits(3):
    needs_threads = pytest.mark.skipif(allowed_threads() < 3, reason="BLAS has no threads to allow")


@pytest.fixture(params=[1, 3], ids="{} threads".format)
def threads(request):
    with threadpool_limits(request.param):
        yield


def operands(steps, d, k, dtype=float):
    rng = np.random.default_rng(0)
    matrix, right = (pad(rng.normal(size=(length, k))) for length in (d, steps))
    return rng.normal(size=(steps, d)).astype(dtype), matrix, right


def assert_close(actual, expected, dtype=float):
    tolerance = 200 * np.finfo(dtype).eps * np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("shape", SHAPES)
def test_multiply(shape, dtype, threads):
    rows, matrix, _ = operands(*shape, dtype)
    matrix = pad(matrix, dtype=dtype)
    assert_close(multiply(rows, matrix), rows.astype(float) @ matrix, dtype)


@pytest.mark.parametrize("shape", SHAPES)
def test_add_outer_ignores_the_padding_of_rows(shape, threads):
    rows, matrix, right = operands(*shape)
    expected = matrix + rows.T @ right
    add_outer(matrix, np.zeros(len(matrix), bool), np.hstack([rows, rows + 1]), right)
    assert_close(matrix, expected)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("shape", SHAPES)
def test_each_step_reads_the_matrix_as_the_last_left_it(shape, dtype, threads):
    rows, matrix, right = operands(*shape, dtype)
    expected, products = matrix.copy(), []
    for row, trace in zip(rows, right, strict=True):
        products.append(row @ expected)
        expected += np.outer(row, trace)
    actual = read_and_add_outer(matrix, np.zeros(len(matrix), bool), rows, right)
    assert_close(actual, np.array(products), dtype)
    assert_close(matrix, expected, dtype)


@pytest.mark.parametrize("size", [0, 3, 800_003])
def test_squared_norm_counts_every_entry(size, threads):
    assert squared_norm(np.full((1, size), 2.0)) == 4 * size


def threads_used():
    return len(set(in_shares(lambda start, stop: threading.get_ident(), 2**10, 2**10)))


@needs_threads
def test_kernels_have_the_threads_that_blas_may():
    with threadpool_limits(1):
        assert threads_used() == 1
    with threadpool_limits(2):
        assert threads_used() == 2


@needs_threads
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="No fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_child_starts_threads_of_its_own():
    with threadpool_limits(2):
        threads_used()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(threads_used).get(timeout=30) == 2


LATE_THREAD = """
import threading, numpy, threadpoolctl
from sketch_pe.core.numerics.threads import summed
threadpoolctl.threadpool_limits(2)
def late():
    threading.main_thread().join()
    print(summed(lambda start, stop: stop - start, 2**10, 2**10))
threading.Thread(target=late).start()
"""


def test_a_thread_may_go_on_learning_after_the_main_one_ends():
    assert subprocess.check_output([sys.executable, "-c", LATE_THREAD]).split() == [b"1024"]
