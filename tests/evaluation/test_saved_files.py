"""Files of every format version must open for ever, and go on as if they had never been closed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sketch_pe as spe
from tests.support import textbook
from tests.support.ring import Ring
from tests.support.saved_files import (
    ESTIMATE_OPTIONS,
    FOLDER,
    LEARNERS,
    MAPS,
    NESTED,
    PLANE,
    SAVED_STEPS,
    STATES,
    STEPS,
    own_features,
    stream,
)
from tests.support.streams import part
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
