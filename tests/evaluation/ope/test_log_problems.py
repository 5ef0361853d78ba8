"""Logs that cannot answer, each beside a like one that can."""

import numpy as np
import pytest

import sketch_pe as spe
from tests.evaluation.ope.support import bandit, is_sound, scored
from tests.support.lake import Table


@pytest.mark.parametrize(("logged", "other"), [(0.001, 0.0011), (0.0, 0.05), (500.5, 501)])
def test_a_dose_that_never_varied_says_nothing_of_another(logged, other):
    log = bandit(np.full((200, 1), logged, np.float32), [1, 3] * 100)
    assert "log never does" in scored(log, lambda _: [other]).problem
    assert is_sound(scored(log, lambda _: [logged]), 2)


def test_parts_of_an_action_that_were_never_tried_together():
    actions = np.array([[0, 0], [1, 1], [0, 1]] * 100)
    log = bandit(actions, actions.sum(axis=1))
    assert "100% of the policy's steps" in scored(log, lambda _: [1, 0]).problem
    assert is_sound(scored(log, lambda _: [0, 1]), 1)


def test_a_peak_that_the_actions_terms_flatten():
    rng = np.random.default_rng(0)
    doses, switches = rng.uniform(-2, 2, 4000), rng.integers(2, size=(2000, 3))
    for actions, paid, best in (
        (doses, abs(doses - 0.8) < 0.2, 0.8),
        (switches, switches.all(1), [1] * 3),
    ):
        result = scored(bandit(actions, paid), lambda _, a=best: a)
        assert "blur" in result.problem
        assert result.interval[0] < 1 < result.interval[1]
    assert is_sound(scored(bandit(doses, 1 - (doses - 0.8) ** 2), lambda _: 0.8), 1)


def test_a_rare_step_that_the_logger_always_avoids():
    """Only 1% of the policy's steps are off the log, but any of them might be over a cliff."""
    states = np.tile(np.arange(20), 300)
    actions = np.where(states == 7, 0, np.random.default_rng(0).integers(2, size=6000))
    rows = {"observations": states, "actions": actions, "rewards": np.ones(6000)}
    log, table = spe.Log(**rows, terminations=states == 19), np.full((20, 2), 0.5)
    table[7] = 0.8, 0.2
    assert (
        "1% of the policy's steps take an action that the log avoids"
        in scored(log, Table(table)).problem
    )
    table[7] = 1, 0
    assert is_sound(scored(log, Table(table)), 20)


def test_pairs_that_a_log_misses_by_chance_go_into_the_interval():
    """Each pair is held three times on average, so 5% are missed. The policy knows which pay."""
    found = []
    for rng in map(np.random.default_rng, range(20)):
        pays, states, actions = rng.normal(size=(300, 3)), *rng.integers([300, 3], size=(2700, 2)).T
        rewards = pays[states, actions] + rng.normal(size=2700)
        log = spe.Log(
            observations=states, actions=actions, rewards=rewards, terminations=[1] * 2700
        )
        found.append(is_sound(scored(log, Table(np.eye(3)[pays.argmax(1)])), pays.max(1).mean()))
    assert np.mean(found) >= 0.85


class Coin:
    def __init__(self, chance):
        self.probabilities = lambda seen: np.tile([1 - chance, chance], (len(seen), 1))

    def __call__(self, _):
        return 0


def test_a_policy_that_walks_out_of_the_logs_states():
    """Every logged step costs 1, so the values look sure. But a goal may lie further out."""
    rng, x, rows = np.random.default_rng(0), np.zeros(100), []
    for _ in range(60):
        push = rng.integers(2, size=100)
        rows.append((x, push, x := 0.98 * x + 0.1 * (2 * push - 1) + 0.05 * rng.normal(size=100)))
    x, push, reached = (np.ravel(each, "F") for each in zip(*rows, strict=True))
    log = spe.Log(observations=x, actions=push, rewards=-np.ones(6000), next_observations=reached)
    assert "edge of the log's states" in scored(log, Coin(0.7), 0.97).problem
    assert scored(log, Coin(0.5), 0.97).problem is None


def test_named_episodes_whose_rows_are_shuffled_have_no_known_start():
    at = np.arange(400)
    for order, is_shuffled in (at, False), (np.random.default_rng(0).permutation(at), True):
        rows = {"observations": order % 20, "next_observations": (order + 1) % 20}
        log = spe.Log(**rows, actions=0 * at, rewards=order % 20, episodes=order // 20)
        assert ("start states" in (scored(log, lambda _: 0, 0.5).problem or "")) == is_shuffled


def test_a_policy_whose_actions_are_not_the_logs_labels():
    log = bandit(["off", "low", "high"] * 50, [0, 1, 2] * 50)
    for policy in lambda _: 2, Table([[0, 0, 1]]):
        result = scored(log, policy)
        assert "places in ['high', 'low', 'off']" in result.problem
        assert result.start_value == pytest.approx(0, abs=0.01)
    assert "The policy gave 'High'" in scored(log, lambda _: "High").problem
    assert is_sound(scored(log, lambda _: "high"), 2)


@pytest.mark.filterwarnings("ignore:Using a non-tuple")
def test_a_policys_own_error_says_whose_it_is():
    with pytest.raises((IndexError, TypeError), match="While valuing 'by name', on observations"):
        spe.compare(bandit([0, 1], [0, 1]), {"by name": lambda row: row["room"]}, gamma=0.5)
