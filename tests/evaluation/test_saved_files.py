"""Files of every format version must open for ever, and go on as if they had never been closed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sketch_pe as spe
from tests.agents.test_forgetting import faded_weights
from tests.support import saved_4, textbook
from tests.support.ring import Ring
from tests.support.saved_files import (
    COUNTED,
    ESTIMATE_OPTIONS,
    FOLDER,
    FOLDER_3,
    HALF_LIVES,
    LEARNERS,
    MAPS,
    NESTED,
    PLANE,
    SAVED_STEPS,
    SIGNALS,
    STATES,
    STEPS,
    counted,
    own_features,
    stream,
)
from tests.support.streams import part, replaced
from tests.support.toy_envs import stay


@pytest.mark.parametrize("name", LEARNERS)
def test_a_learner_goes_on_to_the_textbook_weights(name):
    (learner, options), agent = LEARNERS[name], spe.load(FOLDER / f"agent-{name}.npz")
    before = textbook.weights(learner, part(stream(), 0, SAVED_STEPS), options)
    assert_allclose(agent.weights, before, atol=1e-9)
    agent.update(part(stream(), SAVED_STEPS, STEPS))
    assert_allclose(agent.weights, textbook.weights(learner, stream(), options), atol=1e-9)


@pytest.mark.parametrize("name", MAPS)
def test_a_feature_map_gives_the_rows_that_it_gave_when_saved(name):
    (kind, _, probes), features = MAPS[name], spe.load(FOLDER / f"features-{name}.npz")
    assert type(features) is kind
    assert features.space == (NESTED if probes is STATES else PLANE)
    rows = np.loadtxt(FOLDER / f"features-{name}.csv", delimiter=",")
    assert_allclose(textbook.dense(features(probes)), rows, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "features"), [("estimate", None), ("estimate-own-features", own_features)]
)
def test_an_estimate_goes_on_to_the_textbook_values(name, features):
    estimate = spe.load(FOLDER / f"{name}.npz", features=features)
    assert (estimate.gamma, estimate.steps) == (0.9, 16)
    left = np.arange(24) % 6
    rows, discount = estimate.features, np.where(left == 5, 0.0, 0.9)
    whole = spe.Transitions(rows(left), 1.0, discount, rows(left + 1), first=left == 0)
    for steps in (16, 24):
        estimate.agent.update(part(whole, 16, steps))
        expected = textbook.weights("atd-l", part(whole, 0, steps), ESTIMATE_OPTIONS)
        assert_allclose(estimate.predict(range(8)), expected, atol=1e-9)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.npz")), ids=lambda path: path.stem)
def test_loading_drops_no_array(tmp_path, path):
    item = spe.load(path, features=own_features if "own" in path.stem else None)
    spe.save(tmp_path / "again.npz", item)
    if path.stem == "tuned-estimate":
        again = spe.load(tmp_path / "again.npz")
        assert (again.start_value, again.interval) == (item.start_value, item.interval)
    with np.load(path) as old, np.load(tmp_path / "again.npz") as new:
        # Version 2 holds the start value itself, in place of the row that gave it.
        for name in set(old) - {"header", "state.evidence.start_row"}:
            assert_allclose(new[name].astype(float), old[name].astype(float), atol=1e-12)


@pytest.mark.parametrize("name", ["table", "landmarks", "atd-l"])
def test_a_version_2_result_has_its_assessment_and_goes_on(name):
    """Each holds 3,000 steps on this ring."""
    sensor = (lambda ring: ring.position) if name == "landmarks" else None
    ring = Ring(offset=1, ending=0.1, sensor=sensor, shape=(2,))
    result, exact = spe.load(FOLDER.with_name("saved-2") / f"{name}.npz"), ring.values(0.9)[0]
    assert (result.steps, result.problem) == (3000, None)
    assert result.start_value == pytest.approx(result.value(ring.reset()[0]))
    assert result.interval[0] < exact < result.interval[1]
    learned = {"agent": result.agent, "features": result.features}
    more = spe.evaluate(ring, stay, gamma=0.9, steps=3000, seed=1, **learned)
    assert more.start_value != result.start_value
    assert more.start_value == pytest.approx(exact, rel=0.08)


@pytest.mark.parametrize(("name", "half_life"), HALF_LIVES.items())
def test_a_version_3_learner_goes_on_with_each_signal_and_its_half_life(name, half_life):
    agent, options = spe.load(FOLDER_3 / f"agent-{name}.npz"), LEARNERS[name][1]
    agent.update(part(replaced(stream(), reward=SIGNALS), SAVED_STEPS, STEPS))
    for weights, signal in zip(agent.weights.T, SIGNALS.T, strict=True):
        alone = replaced(stream(), reward=signal)
        if half_life:
            assert_allclose(weights, faded_weights(name, alone, half_life, **options), atol=1e-8)
        else:
            assert_allclose(weights, textbook.weights(name, alone, options), atol=1e-9)


@pytest.mark.parametrize("name", COUNTED)
def test_a_version_3_result_has_each_value_and_goes_on(name):
    result = spe.load(FOLDER_3 / f"{name}.npz")
    discounts = np.power.outer(COUNTED[name]["gamma"], np.arange(6))
    exact = discounts @ np.column_stack([np.ones(6), np.arange(1, 7)])
    assert (result.steps, result.problem) == (120, None)
    assert ((result.interval[0] <= exact) & (exact <= result.interval[1])).all()
    more = counted(gamma=result.gamma, agent=result.agent, features=result.features)
    for each in result, more:
        assert_allclose([each.start_value, each.value(0)], [exact, exact], rtol=0.01)


def test_a_version_3_result_merges_with_a_new_one():
    merged = spe.load(FOLDER_3 / "gammas.npz").merge(new := counted(**COUNTED["gammas"]))
    assert merged.steps == 240
    assert_allclose(merged.start_value, new.start_value, rtol=1e-6)


def test_a_version_4_result_of_a_table_values_its_rows():
    result = spe.load(saved_4.FOLDER / "log-estimate.npz")
    assert (result.horizon, list(result.estimators)) == (3, ["combined", "model", "lstd-q"])
    assert result.start_value == pytest.approx(3, abs=0.15)
    assert result.value({"plan": "paid", "income": 50}) == pytest.approx(6, abs=0.5)


def test_a_version_4_comparison_has_its_baseline_and_outcomes():
    results = spe.load(saved_4.FOLDER / "log-comparison.npz")
    assert results.difference("by plan", "logged")[0] == pytest.approx(3 - 0.75, abs=0.15)
    assert results.outcome("complaints")["by plan"].value == pytest.approx(0.15, abs=0.01)


def test_a_version_4_comparison_has_its_runs_and_episodes():
    results = spe.load(saved_4.FOLDER / "training-runs.npz")
    assert (results["right"].value, results["mixed"].value) == (1, 0.5)
    assert [list(run.lengths) for run in results["mixed"].runs] == [[1] * 5, [4] * 5]


def test_a_version_4_policy_gives_the_tables_labels():
    policy = spe.load(saved_4.FOLDER / "log-policy.npz")
    assert [policy({"plan": plan}) for plan in ("paid", "free")] == ["call", "none"]
