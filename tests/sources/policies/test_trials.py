"""The trial calls that look for a policy's memory leave no trace."""

import csv
import logging

import numpy as np
from numpy.testing import assert_array_equal

import sketch_pe as spe
from tests.support.small_envs import SignRecall


def test_trials_print_and_log_nothing(tmp_path, capsys, caplog):
    logger = logging.getLogger("policy")
    with (tmp_path / "rows").open("w") as file:
        rows = csv.writer(file)

        def policy(x):
            print(x)
            logger.warning("acted")
            rows.writerow(x)
            with open(tmp_path / "lines", "a") as lines:  # noqa: PTH123
                lines.write("acted\n")
            return 0

        spe.evaluate(SignRecall(), policy, gamma=0.9, steps=50, agent="td", seed=0)
    written = [(tmp_path / name).read_text() for name in ("rows", "lines")]
    texts = [capsys.readouterr().out, *written]
    assert [caplog.messages.count("acted"), *(len(each.splitlines()) for each in texts)] == [50] * 4


CALLS, RNG = 0, np.random.default_rng(0)


class Tossing:
    def __call__(self, x):
        global CALLS
        CALLS += 1
        return int(RNG.integers(2))


def test_trials_leave_no_trace_in_counters_files_or_generators(tmp_path):
    seen, tossing, env = [], Tossing(), SignRecall()
    calls, state = CALLS, RNG.bit_generator.state
    with (tmp_path / "log").open("w") as file:

        def policy(x):
            seen.append(x)
            print(x, file=file)
            return tossing(x)

        spe.evaluate(env, policy, gamma=0.9, steps=50, agent="td", seed=0)
    assert len(seen) == CALLS - calls == len((tmp_path / "log").read_text().splitlines()) == 50
    RNG.bit_generator.state = state
    assert env.actions == [RNG.integers(2) for _ in range(50)]


def test_trials_leave_the_rows_of_a_large_table_as_they_were():
    visits = {state: np.zeros(2) for state in range(-1, 2_000)}

    def policy(x):
        visits[round(float(x[0]))][0] += 1
        return 0

    spe.evaluate(SignRecall(), policy, gamma=0.9, steps=50, agent="td", seed=0)
    assert sum(visits.values()).sum() == 50


def test_trials_leave_a_generator_of_the_envs_as_it_was():
    class Advising(SignRecall):
        def advice(self, x):
            return int(self.coin.integers(2))

    env, coin = Advising(), np.random.default_rng(0)
    env.coin = np.random.default_rng(0)
    spe.evaluate(env, env.advice, gamma=0.9, steps=30, agent="td", seed=0)
    assert env.actions == [coin.integers(2) for _ in range(30)]


def test_a_generator_function_is_not_used_up_by_trials():
    plan, env = (step % 2 for step in range(20)), SignRecall()
    spe.evaluate(env, lambda x: next(plan), gamma=0.9, steps=20, agent="td")
    assert_array_equal(env.actions, np.arange(20) % 2)
