"""The sketching paper's propositions and theorem, and the incremental SVD against a batch one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sketch_pe as spe
from sketch_pe.agents.engine.incremental_svd import CUTOFF, IncrementalSVD
from sketch_pe.agents.sketches import gaussian
from tests.support import textbook
from tests.support.streams import learned, random_stream


def test_proposition_1_tlstd_is_lstd_l_with_the_left_singular_vectors():
    # 2k steps, so that the one cut to rank k is of the whole of A.
    stream, k = random_stream("dense", steps=10), 5
    left = np.linalg.svd(textbook.system(stream, 0.8)[0])[0][:, :k]
    sketched = spe.LeftSketchedLSTD(13, sketch=left.T, lambda_=0.8, xi=1e14)
    truncated = spe.TruncatedLSTD(13, k=k, lambda_=0.8)
    assert_allclose(learned(truncated, stream).weights, learned(sketched, stream).weights, 1e-7)


@pytest.mark.parametrize(("k", "expected"), [(3, 3), (8, 8), (12, 8)])
def test_proposition_2_sa_has_full_row_rank_up_to_the_rank_of_a(k, expected):
    stream = random_stream("dense", steps=8, d=30)
    for seed in range(20):
        agent = learned(spe.LeftSketchedLSTD(30, k=k, seed=seed), stream)
        assert np.linalg.matrix_rank(agent.export()["state"]["matrix"]) == expected


def random_mdp(n=20, d=8, gamma=0.8):
    """Every transition once, weighted by its probability, so that A and b are expectations."""
    rng = np.random.default_rng(0)
    moves, features = rng.dirichlet(np.ones(n), n), rng.normal(size=(n, d)) / np.sqrt(d)
    chances = (np.linalg.matrix_power(moves, 100)[0][:, None] * moves).ravel()
    here, there = np.divmod(np.arange(n * n), n)
    rewards = rng.normal(size=n)[here]
    stream = spe.Transitions(
        features[here], rewards, gamma, features[there], first=True, rho=chances
    )
    return stream, chances


def test_theorem_1_atd_l_is_unbiased_where_lstd_l_and_lstd_p_are_not():
    (stream, chances), sketch = random_mdp(), gaussian(3, 8, seed=0)
    a, b = textbook.system(stream, 0)
    solution = np.linalg.pinv(a) @ b

    def error(weights):
        return np.linalg.norm(weights - solution) / np.linalg.norm(solution)

    step = 0.4 * np.linalg.pinv(sketch @ a) @ sketch + np.eye(8) / (2 * np.linalg.norm(a, 2))
    weights = np.zeros(8)
    for _ in range(10_000):
        weights += step @ (b - a @ weights)
    assert error(weights) < 1e-10
    for biased in (spe.LeftSketchedLSTD, spe.ProjectedLSTD):
        assert error(learned(biased(8, sketch=sketch, xi=1e12), stream).weights) > 0.3

    drawn = np.random.default_rng(1).choice(len(chances), 100_000, p=chances / chances.sum())
    samples = spe.Transitions(
        stream.x[drawn], stream.reward[drawn], 0.8, stream.x_next[drawn], first=True
    )
    assert error(learned(spe.LeftSketchedATD(8, sketch=sketch, eta=2e-3), samples).weights) < 0.1


def incremental(left, right, k):
    svd, start = IncrementalSVD(left.shape[1], k, "test"), 0
    while start < len(left):
        stop = start + svd.room
        svd.append(left[start:stop], right[start:stop])
        if svd.room == 0:
            svd.cut()
        start = stop
    svd.cut()
    values = np.linalg.norm(svd.right, axis=1)
    kept = values > 1e-4 * values[0]
    return svd.left[kept].T, values[kept], svd.right[kept].T / values[kept]


@pytest.mark.parametrize("k", [6, 9])
def test_the_incremental_svd_is_the_batch_svd_when_k_reaches_the_rank(k):
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(2, 500, 6)) @ rng.normal(size=(2, 6, 40))
    u, values, v = incremental(left, right, k)
    assert_allclose(values, np.linalg.svd(left.T @ right)[1][:6], rtol=1e-8)
    assert_allclose(u * values @ v.T, left.T @ right, atol=1e-8 * values[0])


def test_the_incremental_svd_stays_orthonormal_over_ten_thousand_steps():
    stream = random_stream("dense", steps=10_003, d=60)
    traces, differences, _ = map(np.array, zip(*textbook.steps(stream, 0.9), strict=True))
    u, values, v = incremental(traces, differences, k=10)
    assert len(values) == 13
    for columns in (u, v):
        assert_allclose(columns.T @ columns, np.eye(13), atol=1e-8)


@pytest.mark.parametrize("beside_cutoff", [0.5, 0.9999, 1.0001, 2])
def test_the_pseudo_inverse_cuts_sharply(beside_cutoff):
    rng, n = np.random.default_rng(0), 6
    u, v = (np.linalg.qr(rng.normal(size=(n, n)))[0] for _ in range(2))
    a = u * [1, 1, 0.3, CUTOFF * beside_cutoff, 1e-3, 0] @ v.T
    # A = LᵀR with L = I, so that the last term's trace is the last unit vector.
    svd = IncrementalSVD(n, n, "test")
    svd.append(np.eye(n), a)
    expected = np.linalg.pinv(a, rcond=CUTOFF)[:, -1]
    assert_allclose(a.T @ svd.solve_terms(0)[-1], expected, atol=1e-6)
    assert_allclose(a.T @ svd.solve(np.eye(n)[-1]), expected, atol=1e-6)
