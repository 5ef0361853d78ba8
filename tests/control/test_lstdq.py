"""The evaluation step of LSPI, against LSTD-Q as it is written in the paper."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import sketch_pe as spe
from sketch_pe.control.greedy import iterate
from sketch_pe.control.lstdq import LEAST_SQUARES, LSTDQ, Blocks, NamedLearner, Samples
from sketch_pe.core.rows import as_rows

STEPS, N_ACTIONS = 900, 3


def random_problem(d, layout):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(2 * STEPS, d)) * (rng.random((2 * STEPS, d)) < 0.6)
    table[:, 1] = 0
    source = np.sort(rng.choice(len(table) - 1, STEPS, replace=False))
    action, discount = rng.integers(N_ACTIONS, size=STEPS), 0.9 * (rng.random(STEPS) < 0.9)
    rows = as_rows("x", layout(table))
    return table, Samples(rows, source, action, rng.normal(size=STEPS), discount, Blocks(N_ACTIONS))


def policies():
    """Next actions that change much, little and not at all, which take different paths."""
    rng, following = np.random.default_rng(1), np.zeros(STEPS, np.int64)
    for share in 1, 0.2, 0.01, 0, 1:
        redrawn = rng.integers(N_ACTIONS, size=STEPS)
        following = np.where(rng.random(STEPS) < share, redrawn, following)
        yield following


def state_action(rows, actions):
    return np.array([np.kron(np.eye(N_ACTIONS)[a], x) for x, a in zip(rows, actions, strict=True)])


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("d", [5, 64, 270])
def test_block_sums_solve_the_papers_system(layout, d):
    table, samples = random_problem(d, layout)
    sums = LSTDQ(samples, NamedLearner("lstd", {"xi": 0.1}, 0))
    x = state_action(table[samples.source], samples.action)
    for following in policies():
        x_next = state_action(table[samples.source + 1], following)
        a = x.T @ (x - samples.discount[:, None] * x_next) + 10 * np.eye(N_ACTIONS * d)
        expected = np.linalg.solve(a, x.T @ samples.reward)
        assert_allclose(sums.solve(following), expected, atol=1e-9)


@pytest.mark.parametrize("agent", ["lstd", "lstd-krylov"])
def test_a_weight_counts_as_repeats_of_its_step(agent):
    _, samples = random_problem(5, np.asarray)
    counts = np.random.default_rng(2).integers(1, 4, STEPS)
    repeated = Samples(
        samples.rows, *(np.repeat(each, counts) for each in samples[1:5]), samples.basis
    )
    solver = NamedLearner(agent, {"xi": 0.1}, 0)
    weighted, plain = LSTDQ(samples._replace(weight=1.0 * counts), solver), LSTDQ(repeated, solver)
    for following in policies():
        assert_allclose(weighted.solve(following), plain.solve(following.repeat(counts)), atol=1e-4)


def test_a_large_table_solves_the_papers_system():
    table = np.eye(200)[np.random.default_rng(2).integers(200, size=2 * STEPS)]
    samples = random_problem(5, np.asarray)[1]._replace(rows=as_rows("x", sparse.csr_array(table)))
    following, x = next(policies()), state_action(table[samples.source], samples.action)
    onward = samples.discount[:, None] * state_action(table[samples.source + 1], following)
    expected = np.linalg.solve(x.T @ (x - onward) + np.eye(600) / 5, x.T @ samples.reward)
    assert_allclose(
        LSTDQ(samples, NamedLearner("lstd", {"xi": 5}, 0)).solve(following), expected, atol=1e-9
    )


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("agent", LEAST_SQUARES)
def test_every_policy_gets_the_weights_of_a_fresh_learner(layout, agent):
    table, samples = random_problem(5, layout)
    options = {"lstd-l": {"k": 7}, "lstd-p": {"k": 7}, "lstd-krylov": {"tolerance": 1e-12}}
    solver = NamedLearner(agent, options.get(agent, {}), seed=0)
    sums, x = LSTDQ(samples, solver), state_action(table[samples.source], samples.action)
    if agent == "lstd":
        # Both take their default ξ from the first row that they meet.
        solver = solver.with_xi(1 / (table[0] @ table[0]))
    for following in policies():
        x_next, fresh = state_action(table[samples.source + 1], following), solver.make(15)
        fresh.update(spe.Transitions(x, samples.reward, samples.discount, x_next, first=True))
        assert_allclose(sums.solve(following), fresh.weights, atol=1e-8)


def two_steps(reward, reached):
    """Actions 0 and 1 from a state whose one feature is 1, to states with the given features."""
    rows, both = np.array([[1.0], [reached[0]], [1], [reached[1]]]), np.arange(2)
    return Samples(rows, 2 * both, both, np.array(reward, float), np.full(2, 0.5), Blocks(2))


def test_a_cycle_is_reported():
    # Following 0 gives Q = (−1, 0), and following 1 gives Q = (1, 0).
    samples, solver = two_steps([1, 0], [4, 0]), NamedLearner("lstd", {"xi": 1e12}, 0)
    weights, status, reason = iterate(samples, solver, np.zeros(2, np.int64), 20)
    assert_allclose(weights, [[[-1, 0]], [[1, 0]]], atol=1e-9)
    assert (status, "2 policies take turns" in reason) == ("cycled", True)


def test_a_singular_system_gives_finite_weights():
    # x − γx′ is 0 for action 0, and the ridge is lost in rounding.
    samples, solver = two_steps([1, 1], [2, 0]), NamedLearner("lstd", {"xi": 1e300}, 0)
    assert_allclose(LSTDQ(samples, solver).solve(np.zeros(2, np.int64)), [0, 1])


def test_an_overflow_keeps_the_last_good_policy():
    # Following 1 gives Q = (1e305, 0). Following 0 then divides that by 1e-6.
    samples, solver = two_steps([1e305, 0], [2 - 2e-6, 0]), NamedLearner("lstd", {"xi": 1e12}, 0)
    weights, status, reason = iterate(samples, solver, np.ones(2, np.int64), 20)
    assert_allclose(weights, [[[1e305, 0]]])
    assert (status, reason) == ("stopped", "The values overflowed in iteration 2.")
    with pytest.raises(spe.DivergenceError, match="overflowed in iteration 1"):
        iterate(samples, solver, np.zeros(2, np.int64), 20)
