"""`compare` and its command on a log."""

import json
import sys

import numpy as np
import pytest
from gymnasium.spaces import Discrete

import sketch_pe as spe
from sketch_pe.cli import main
from tests.support.episodic_envs import always
from tests.support.models import model

EPISODES = 400


def steps():
    """Two steps an episode. The first starts at 0 or 1 and pays 20 times that; action 1 adds 1."""
    rng = np.random.default_rng(0)
    states = np.column_stack([rng.integers(2, size=EPISODES), np.full(EPISODES, 2)]).ravel()
    actions = rng.integers(2, size=2 * EPISODES)
    rewards = 20 * (states == 1) + actions + rng.normal(scale=0.1, size=2 * EPISODES)
    return states, actions, rewards, states == 2


def log(**options):
    names = "observations", "actions", "rewards", "terminations"
    return spe.Log(**dict(zip(names, steps(), strict=True)), **options)


def test_differences_are_paired_and_the_values_are_those_of_evaluate(tmp_path):
    results = spe.compare(log(), {"no": always(0), "yes": always(1)}, gamma=0.5, seed=0)
    value, low, high = results.difference("yes", "no")
    assert low < 1.5 < high < low + np.ptp(results["yes"].interval) / 4
    assert value == pytest.approx(results["yes"].value - results["no"].value)
    assert results["yes"].value == pytest.approx(20 * steps()[0][::2].mean() + 1.5, abs=0.05)
    alone = spe.evaluate(log(), always(1), gamma=0.5, seed=0)
    assert results["yes"].value == pytest.approx(alone.start_value)
    assert "Best: yes, which beats every other" in str(results)
    spe.save(tmp_path / "results.npz", results)
    assert repr(spe.load(tmp_path / "results.npz")) == repr(results)
    assert len(results.plot(tmp_path / "plot.png").axes) == 2


def test_a_policy_that_the_log_cannot_answer_for_proves_nothing():
    policies = {"no": always(0), "untried": always(2)}
    with pytest.warns(RuntimeWarning, match="untried: "):
        results = spe.compare(log(action_space=Discrete(3)), policies, gamma=0.5, seed=0)
    assert results["no"].problem is None
    assert "beats every other" not in str(results)


@pytest.mark.parametrize("minimise", [False, True])
def test_the_best_is_never_a_policy_that_the_log_cannot_score(minimise, tmp_path):
    wide, scored = log(action_space=Discrete(3)), always(int(minimise))
    options = {"gamma": 0.5, "minimise": minimise, "seed": 0}
    with pytest.warns(RuntimeWarning, match="untried: "):
        results = spe.compare(wide, {"untried": always(2), "poor": scored}, **options)
    # An action that was never tried gets about its state's value, which is the better here.
    assert (results.difference("untried", "poor")[0] < 0) == minimise
    assert (results.best, [row["rank"] for row in results.records()]) == ("poor", [None, 1])
    with pytest.warns(RuntimeWarning, match="untried: "):
        alone = spe.compare(wide, {"untried": always(2)}, **options)
    assert alone.best is None
    assert "Verdict: The log cannot score any" in str(alone)
    alone.plot(tmp_path / "plot.png")


@pytest.mark.parametrize(
    ("action", "minimise", "verdict"),
    [
        (1, False, "new is surely better than what was done"),
        (1, True, "Every policy is surely worse than what was done"),
        (0, True, "new is surely better than what was done"),
    ],
)
def test_the_gain_is_over_the_mean_return_that_was_logged(action, minimise, verdict):
    results = spe.compare(log(), {"new": always(action)}, gamma=0.5, minimise=minimise, seed=0)
    gain, low, high = results.difference("new", "logged")
    returns = steps()[2].reshape(-1, 2) @ [1, 0.5]
    assert results["new"].value - gain == pytest.approx(returns.mean(), abs=0.02)
    assert low < 1.5 * action - 0.75 < high < low + np.ptp(results["new"].interval) / 4
    assert (list(results), "logged" in results) == (["new"], False)
    assert [(row["gain"], row["gain_low"]) for row in results.records()] == [(gain, low)]
    assert str(results).splitlines()[-1].startswith(f"Verdict: {verdict}")


def test_gains_on_noise_are_seldom_called_sure():
    rng, held, sure = np.random.default_rng(0), [], []
    for _ in range(60):
        states, actions = rng.integers(2, size=(2, 300))
        rewards = 10 * states + rng.normal(size=300)
        noise = spe.Log(
            observations=states, actions=actions, rewards=rewards, terminations=[True] * 300
        )
        results = spe.compare(noise, {"no": always(0), "yes": always(1)}, gamma=1, seed=0)
        _, low, high = results.difference("yes", "logged")
        held.append(low < 0 < high)
        sure.append("No policy is surely better" not in str(results))
    assert np.mean(held) >= 0.9
    assert np.mean(sure) <= 0.1


@pytest.mark.parametrize(
    ("question", "n_steps"), [({"horizon": 1}, 1), ({"horizon": 3}, 3), ({"gamma": 0.5}, 2)]
)
def test_the_gain_allows_for_the_chance_in_the_loggers_choices(question, n_steps):
    # With no other noise, all the error lies in how often the logger's coin fell each way.
    actions = np.random.default_rng(0).integers(2, size=2_000)
    cut = np.arange(2_000) % 10 == 9
    coins = spe.Log(observations=0 * actions, actions=actions, rewards=actions, truncations=cut)
    results = spe.compare(coins, {"yes": always(1)}, seed=0, **question)
    _, low, high = results.difference("yes", "logged")
    assert (high - low) / 2 == pytest.approx(1.96 * n_steps * 0.5 / 2_000**0.5, rel=0.2)


def test_a_policy_that_is_called_logged_keeps_its_name():
    results = spe.compare(log(), {"logged": always(1)}, gamma=0.5, seed=0)
    assert results.difference("logged", "as logged")[0] == pytest.approx(0.75, abs=0.1)


def test_a_learner_of_the_users_own_still_scores_one_policy():
    features = spe.OneHot(Discrete(3))
    options = {"agent": spe.LSTD(12), "features": features, "gamma": 0.5, "seed": 0}
    results = spe.compare(log(), {"yes": always(1)}, **options)
    assert results.difference("yes", "logged")[0] == pytest.approx(0.75, abs=0.1)


@pytest.mark.parametrize(
    ("question", "gain", "title"),
    [
        ({"horizon": 3}, 1.5, "mean total over 3 steps\n"),
        ({"horizon": 2, "gamma": 0.5}, 0.75, "mean total over 2 steps, gamma = 0.5\n"),
        ({"average": True, "minimise": True}, 0.5, "average of a step, lower is better\n"),
    ],
)
def test_horizons_and_averages_are_compared_and_saved(question, gain, title, tmp_path):
    states, actions, rewards, _ = steps()
    cut = np.arange(len(states)) % 20 == 19
    endless = spe.Log(observations=states, actions=actions, rewards=rewards, truncations=cut)
    results = spe.compare(endless, {"yes": always(1)}, seed=0, **question)
    _, low, high = results.difference("yes", "logged")
    assert low < gain < high
    spe.save(tmp_path / "results.npz", results)
    loaded = spe.load(tmp_path / "results.npz")
    assert title in str(loaded)
    assert (loaded.horizon, loaded.average) == (question.get("horizon"), "average" in question)


def test_options_for_rollouts_are_refused():
    with pytest.raises(ValueError, match="n_rollouts is about rollouts"):
        spe.compare(log(), {"no": always(0)}, gamma=0.5, n_rollouts=5)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "logged_policies.py").write_text("no, yes = lambda seen: 0, lambda seen: 1")
    table = np.column_stack(steps())
    np.savetxt("log.csv", table, ["%d", "%d", "%.17g", "%d"], ",", header="s,a,r,done", comments="")

    def run(arguments):
        with pytest.raises(SystemExit) as stop:
            main(["compare", *arguments.split()])
        return stop.value.code, *capsys.readouterr()

    yield run
    sys.modules.pop("logged_policies", None)


COLUMNS = "--observations=s --actions=a --rewards=r --terminations=done --gamma=0.5"


def test_the_command_ranks_policies_on_a_table(run):
    policies = "--policy=logged_policies:no --policy=logged_policies:yes"
    code, out, _ = run(f"log.csv {COLUMNS} {policies} --json --out=out")
    no, yes = json.loads(out)["results"]
    assert (code, json.loads(out)["best"]) == (0, "logged_policies:yes")
    assert yes["value"] - no["value"] == pytest.approx(1.5, abs=0.05)


@pytest.mark.parametrize("draw", ["integers", "uniform"])
def test_the_command_takes_an_action_of_several_columns(run, tmp_path, draw):
    u, w = getattr(np.random.default_rng(0), draw)(0, 3, (2, 900))
    table = np.column_stack([0 * u, u, w, u - 3 * w, 1 + 0 * u])
    np.savetxt("arm.csv", table, "%g", ",", header="s,u,w,r,done", comments="")
    (tmp_path / "logged_policies.py").write_text("both = lambda seen: (1, 2)")
    _, out, _ = run(f"arm.csv {COLUMNS.replace('=a', '=u,w')} --policy=logged_policies:both --json")
    assert json.loads(out)["results"][0]["value"] == pytest.approx(1 - 3 * 2, abs=0.05)


def test_the_command_takes_a_horizon_and_costs_and_writes_a_report(run, tmp_path):
    policies = "--policy=logged_policies:no --policy=logged_policies:yes"
    _, out, _ = run(f"log.csv {COLUMNS} {policies} --horizon=1 --minimise --json --out=out")
    assert json.loads(out)["best"] == "logged_policies:no"
    assert json.loads(out)["results"][0]["gain"] == pytest.approx(-0.5, abs=0.1)
    assert "logged_policies:no is surely better" in (tmp_path / "out/report.html").read_text()
    assert "never ends" in run(f"log.csv {COLUMNS} {policies} --gamma=1 --average")[2]


def test_the_command_scores_a_model_under_its_statistics(run):
    rng, a2c = np.random.default_rng(0), model("a2c")
    table = np.column_stack(
        [rng.normal(size=(600, 4)), rng.integers(2, size=600), np.ones((600, 2))]
    )
    np.savetxt("poles.csv", table, "%g", ",", header="w,x,y,z,a,r,done", comments="")
    a2c.save("a2c.zip")
    a2c.get_vec_normalize_env().save("vecnormalize.pkl")
    code, out, err = run(f"poles.csv {COLUMNS.replace('=s', '=w,x,y,z')} --model=a2c.zip --json")
    assert (code, "using vecnormalize.pkl" in err) == (0, True)
    assert json.loads(out)["results"][0]["value"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"log.csv {COLUMNS}", "--model or --policy"),
        ("log.csv --policy=logged_policies:no", "--observations, --actions, --rewards"),
        (f"absent.csv {COLUMNS} --policy=logged_policies:no", "absent.csv"),
        (f"log.csv {COLUMNS} --rewards=pay --policy=logged_policies:no", "pay"),
    ],
)
def test_the_command_names_a_mistake_in_one_line(run, arguments, message):
    code, out, err = run(arguments)
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert message in err
