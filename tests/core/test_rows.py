import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from sketch_pe.core.rows import as_rows, dense_rows, take_columns, visited_columns

TABLE = np.array([[0, 2, 0, 0, 3], [0, 0, 0, 0, 0], [4, 5, 0, 0, 0.0]])


def test_visited_columns_are_those_that_any_sparse_table_uses():
    top, bottom = (as_rows("x", sparse.csr_array(rows)) for rows in (TABLE[:1], TABLE[1:]))
    assert_array_equal(visited_columns(top), [1, 4])
    assert_array_equal(visited_columns(top, bottom), [0, 1, 4])
    assert_array_equal(visited_columns(top, TABLE), range(5))


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
@pytest.mark.parametrize("columns", [[0, 1, 4], [1, 3], range(5)])
def test_taking_columns_equals_indexing(layout, columns):
    rows = as_rows("x", layout(TABLE))[np.array([2, 0, 1, 2])]
    taken = take_columns(rows, np.array(columns))
    assert_array_equal(dense_rows(taken), TABLE[[2, 0, 1, 2]][:, columns])
