"""Several outcomes, and groups of episodes, on a table whose values are known."""

import pickle

import numpy as np
import pandas as pd
import pytest

import sketch_pe as spe
from tests.support.episodic_envs import Luck, always

MONTHS = 4
POLICIES = {"all": lambda row: "offer", "none": lambda row: "wait"}
# What an offer adds to a month's margin.
EFFECTS = {"new": 1.0, "old": -1.0, "rare": 0.0}


def customers(n=600, seed=0):
    """Half the months bring an offer, or more for those who are cross, and who complain anyway."""
    rng = np.random.default_rng(seed)
    segment = rng.choice([*EFFECTS], n, p=[0.6, 0.37, 0.03]).repeat(MONTHS)
    income, cross = rng.uniform(0, 4, n).repeat(MONTHS), rng.random(n * MONTHS) < 0.5
    offer = rng.random(n * MONTHS) < np.where(cross, 0.8, 0.2)
    noise = rng.normal(scale=0.5, size=(2, n * MONTHS))
    return pd.DataFrame(
        {
            "customer": np.arange(n).repeat(MONTHS),
            "segment": segment,
            "income": income,
            "cross": cross,
            "action": np.where(offer, "offer", "wait"),
            "margin": income + offer * np.array([EFFECTS[each] for each in segment]) + noise[0],
            "complaints": 3 * cross + 0.5 * offer + noise[1],
        }
    )


def compared(table, policies=POLICIES, rewards=("margin", "complaints"), **question):
    log = spe.Log.from_table(
        table,
        observations=["segment", "income", "cross"],
        actions="action",
        rewards=[*rewards],
        episodes="customer",
    )
    return spe.compare(log, policies, seed=0, **question or {"horizon": 3})


@pytest.fixture(scope="module")
def results():
    return compared(customers())


def test_a_further_outcome_is_right_though_the_first_ignores_what_drives_it(results):
    complaints = results.outcome("complaints")
    for other, true in ("none", 1.5), ("logged", 0.75):
        _, low, high = complaints.difference("all", other)
        assert true - 0.7 < low < true < high < true + 0.7
    assert complaints["none"].value == pytest.approx(4.5, abs=0.3)
    assert "all is surely higher than what was done" in str(complaints)
    assert complaints.outcome("margin").records() == results.records()


def test_outcomes_are_side_by_side_and_are_saved(results, tmp_path):
    gain = results.outcome("complaints").difference("all", "logged")[0]
    assert results.records()[0]["complaints.gain"] == gain
    assert all(heading in str(results) for heading in ("Gain", "Change in complaints"))
    spe.save(tmp_path / "results.npz", results)
    loaded = spe.load(tmp_path / "results.npz")
    assert repr(loaded.outcome("complaints")) == repr(results.outcome("complaints"))
    assert "Change in complaints" in loaded.report(tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("question", "steps"), [({"horizon": 3}, 3), ({"gamma": 0.5}, 2), ({"average": True}, 1)]
)
def test_each_group_has_its_own_gain_and_they_average_to_the_whole(question, steps):
    table = customers()
    whole = compared(table, rewards=["margin"], **question)
    groups, sizes = whole.by("segment"), table.segment.value_counts() / MONTHS
    assert {label: each["all"].episodes for label, each in groups.items()} == dict(sizes)
    widths = {}
    for label, group in groups.items():
        _, low, high = group.difference("all", "none")
        assert low < steps * EFFECTS[label] < high
        widths[label] = high - low
    assert widths["rare"] > 2 * widths["new"]
    assert (groups["new"].best, groups["old"].best) == ("all", "none")
    mean = sum(sizes[label] * each["all"].value for label, each in groups.items()) / sizes.sum()
    assert mean == pytest.approx(whole["all"].value, abs=np.ptp(whole["all"].interval) / 8)


def test_a_number_is_cut_into_quartiles_on_every_outcome(results):
    incomes = np.sort(customers().income[::MONTHS]).reshape(4, -1)
    groups = results.by("income")
    assert list(groups)[::3] == [f"up to {incomes[0, -1]:#.3g}", f"over {incomes[2, -1]:#.3g}"]
    for group, income in zip(groups.values(), incomes, strict=True):
        assert group["none"].value == pytest.approx(3 * income.mean(), abs=0.4)
        assert group.outcome("complaints")["none"].value == pytest.approx(4.5, abs=0.6)
    assert "allowing for 2 policies and 4 groups" in str(group)
    cross = results.outcome("complaints").by("cross")
    assert cross[True]["none"].value - cross[False]["none"].value == pytest.approx(3, abs=0.4)


def test_one_group_that_holds_every_start_is_the_whole():
    table = customers(300).assign(segment="new", income=1)
    whole = compared(table, rewards=["margin"], gamma=0.8)
    ((label, group),) = whole.by("segment").items()
    assert label == "new"
    assert group.difference("all", "logged") == pytest.approx(whole.difference("all", "logged"))


def test_groups_of_noise_hold_their_intervals_and_seldom_get_a_verdict():
    rng, held, sure = np.random.default_rng(0), [], []
    for _ in range(20):
        segment = rng.choice([*"abcdefgh"], 600, p=np.arange(1, 9) / 36)
        table = {"segment": segment, "action": rng.choice(["offer", "wait"], 600), "end": True}
        options = {"actions": "action", "rewards": "margin", "terminations": "end"}
        frame = pd.DataFrame(table | {"margin": rng.normal(size=600)})
        log = spe.Log.from_table(frame, observations="segment", **options)
        groups = spe.compare(log, POLICIES, gamma=1, seed=0).by("segment").values()
        held += [np.prod(each.difference("all", "logged")[1:]) < 0 for each in groups]
        sure.append(any("No policy is surely better" not in str(each) for each in groups))
    assert np.mean(held) > 0.92
    assert np.mean(sure) <= 0.1


def test_a_logger_that_went_by_the_step_is_worth_what_it_earned():
    table = customers(5000).assign(income=1, cross=False)
    month = np.arange(len(table)) % MONTHS
    offer = np.random.default_rng(1).random(len(table)) < np.where(month < 2, 0.9, 0.1)
    table["action"] = np.where(offer, "offer", "wait")
    table["margin"] = offer * np.where(table.segment == "new", 3.0, 1.0)
    table["complaints"] = 1.0 * offer
    results = compared(table, horizon=2)
    first = table[month < 2]
    assert results.difference("logged", "none")[0] == pytest.approx(
        2 * first.margin.mean(), abs=0.01
    )
    assert results.outcome("complaints").difference("all", "logged")[0] == pytest.approx(
        0.2, abs=0.02
    )
    for label, group in results.by("segment").items():
        earned = 2 * first.margin[first.segment == label].mean()
        assert group.difference("logged", "none")[0] == pytest.approx(earned, abs=0.01)


@pytest.mark.parametrize(
    "question", [{"horizon": 4}, {"horizon": 50, "gamma": 0.7}, {"gamma": 0.6}]
)
@pytest.mark.parametrize("risk", [0, 0.2])
def test_a_welcome_offer_is_worth_its_due_though_most_episodes_are_cut(question, risk):
    """An offer pays 1. It is made in 90% of first months, and 10% of later ones."""
    rng, gamma = np.random.default_rng(0), question.get("gamma", 1)
    stays = rng.geometric(risk, 20_000) if risk else np.full(20_000, 99)
    months = np.minimum(stays, rng.choice([2, 3, 12], len(stays)))
    table = pd.DataFrame({"customer": np.arange(len(months)).repeat(months), "segment": "new"})
    month = table.groupby("customer").cumcount()
    table["margin"] = 1.0 * (rng.random(len(table)) < np.where(month == 0, 0.9, 0.1))
    table["action"] = np.where(table.margin, "offer", "wait")
    table["left"] = month + 1 == stays.repeat(months)
    names = {"actions": "action", "rewards": "margin", "episodes": "customer"}
    log = spe.Log.from_table(table, observations="segment", terminations="left", **names)
    results = spe.compare(log, POLICIES, seed=0, **question)
    true = 0.8 + 0.1 * np.sum((gamma * (1 - risk)) ** np.arange(question.get("horizon", 99)))
    earned, low, high = results.difference("logged", "none")
    assert earned == pytest.approx(true, abs=0.015)
    assert high - low < 0.05


def test_groups_need_a_column_and_the_log(results):
    with pytest.raises(ValueError, match="segment"):
        results.by("segmant")
    copied = pickle.loads(pickle.dumps(results))
    assert repr(copied) == repr(results)
    with pytest.raises(ValueError, match="no rows to divide"):
        copied.by("segment")


def test_what_is_no_outcome_is_named(results):
    with pytest.raises(ValueError, match="complaints"):
        results.outcome("complaint")
    with pytest.raises(ValueError, match="Only a comparison on a table"):
        spe.compare(Luck(), {"a": always(0)}, episodic=True, steps=30).outcome("margin")
