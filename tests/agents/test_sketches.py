import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse

from sketch_pe import LeftSketchedATD, ProjectedLSTD, Transitions
from sketch_pe.agents import make_agent
from sketch_pe.agents.sketches import SKETCHES, SPARSE_SKETCHES, hadamard
from tests.support import textbook
from tests.support.streams import explicit_options, learned, random_stream
from tests.support.textbook import dense

families = pytest.mark.parametrize("family", SKETCHES)
layouts = pytest.mark.parametrize("layout", ["dense", "sparse"])


@families
def test_the_mean_of_st_s_is_the_identity(family):
    draws = np.array([dense(SKETCHES[family](4, 11, seed)) for seed in range(1500)])
    grams = draws.transpose(0, 2, 1) @ draws
    stderr = grams.std(axis=0) / np.sqrt(len(grams))
    assert stderr.max() < 0.04
    assert (np.abs(grams.mean(axis=0) - np.eye(11)) <= 4.5 * stderr + 1e-12).all()


@families
def test_norms_are_preserved_to_about_one_over_root_k(family):
    k, vectors = 200, np.random.default_rng(0).normal(size=(3000, 300))
    ratios = np.square(SKETCHES[family](k, 3000, 0) @ vectors).sum(0) / np.square(vectors).sum(0)
    assert ratios.mean() == pytest.approx(1, abs=0.04)
    assert ratios.std() == pytest.approx(np.sqrt(2 / k), rel=0.3)


def test_hadamard_is_rows_of_scipys_matrix_with_random_signs():
    sketch = hadamard(6, 13, seed=0) * np.sqrt(6)
    # The product of two rows cancels the signs, and is again a row of H.
    rows = {tuple(row[:13]) for row in linalg.hadamard(16)}
    products = {tuple(np.rint(row * sketch[0])) for row in sketch}
    assert len(products) == 6
    assert products <= rows


@layouts
@families
@pytest.mark.parametrize("name", ["lstd-l", "lstd-p", "atd-l", "atd-p"])
def test_every_sketched_learner_takes_every_family(name, family, layout):
    stream, options = random_stream(layout), explicit_options(name, 13)
    agent = make_agent(name, 13, k=5, seed=3, **options | {"sketch": family})
    options["sketch"] = dense(SKETCHES[family](5, 13, 3))
    assert_allclose(learned(agent, stream).weights, textbook.weights(name, stream, options), 1e-7)


@layouts
@pytest.mark.parametrize(("left_k", "right_k"), [(5, 5), (7, 4), (None, 5), (5, None)])
def test_lstd_p_takes_a_sketch_or_the_identity_on_each_side(layout, left_k, right_k):
    stream, rng = random_stream(layout), np.random.default_rng(0)
    left, right = (rng.normal(size=(k, 13)) if k else np.eye(13) for k in (left_k, right_k))
    agent = ProjectedLSTD(
        13,
        lambda_=0.8,
        xi=2,
        left_sketch=left if left_k else "identity",
        right_sketch=right if right_k else "identity",
    )
    a, b = textbook.system(stream, 0.8)
    matrix, target = left @ a @ right.T, left @ b
    if left_k != right_k:
        matrix, target = matrix.T @ matrix, matrix.T @ target
    expected = right.T @ np.linalg.solve(textbook.ridged(matrix, 2), target)
    assert_allclose(learned(agent, stream).weights, expected, rtol=1e-6)


@pytest.mark.parametrize("family", SPARSE_SKETCHES)
def test_a_sparse_sketch_stays_sparse_at_a_million_features(family):
    d, x = 2**20, sparse.eye_array(3, 2**20, format="csr")
    learned(ProjectedLSTD(100, sketch=family), Transitions(x[:, :100], 1, 0.9, x[:, :100]))
    tracemalloc.start()
    learned(ProjectedLSTD(d, k=50, sketch=family, seed=0), Transitions(x, 1, 0.9, x))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * d * 50 / 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sketch": np.ones((3, 12))}, r"\(3, 12\).*13"),
        ({"sketch": np.ones((3, 13)), "k": 4}, r"\(3, 13\).*\(4, 13\)"),
        ({"sketch": np.full((3, 13), np.nan)}, "sketch.*nan"),
        ({"sketch": "selection", "k": 14}, "k ≤ 13, but k is 14"),
        ({"sketch": "hadamard", "k": 17}, "k ≤ 16, but k is 17"),
    ],
)
def test_a_bad_sketch_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        LeftSketchedATD(13, **options)
