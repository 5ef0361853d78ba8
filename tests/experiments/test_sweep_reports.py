"""The tables and plots of a sweep."""

import json

import numpy as np
import pytest

import sketch_pe as spe
from sketch_pe.cli import main
from sketch_pe.core.plotting import COLOURS
from sketch_pe.experiments.reports import drawing
from sketch_pe.experiments.reports.compact import with_stderr
from sketch_pe.experiments.reports.drawing import MARKERS
from sketch_pe.experiments.studies.study import Grid
from tests.experiments.test_sweeps import sweep
from tests.support.studies import SMALL, SMALL_TOML, read_csv


def test_every_kind_of_plot_is_drawn_and_text_stays_text(tmp_path, capsys):
    title = r"=[/red] $\frac$"
    path = tmp_path / "[bold].toml"
    features = '[{ kind = "tiles", tilings = 2 }, { kind = "tiles", tilings = 4 }]'
    extra = f"title = '{title}'\nagainst = 'tilings'\nsamples_per_second = 25\n"
    study = SMALL_TOML.replace('name = "td"', f"name = 'td', label = '{title}'")
    path.write_text(f"{study}[[panel]]\n{extra}features = {features}")
    with pytest.raises(SystemExit) as ended:
        main(["sweep", str(path), "--out", str(tmp_path), "--workers", "1"])
    assert ended.value.code == 0
    assert f"{title}, tilings = 4" in capsys.readouterr().out
    folder = tmp_path / "_bold_"
    plots = {each.stem for each in folder.glob("*.png")}
    assert plots == {"curves", "sensitivity", "trend", "clock"}
    row = read_csv(folder / "summary.csv")[0]
    assert row["label"] == f"'{title}"
    assert float(row["seconds_per_sample"]) > 0
    table = (folder / "summary.md").read_text("utf-8")
    assert r"| =\[/red\] \$\\frac\$ | lambda_=0.9(max) alpha=0.03(max) |" in table


@pytest.mark.parametrize(
    ("mean", "stderr", "shown"),
    [
        (10.649, 0.0752, "10.6 ± 0.1"),
        (1234.5, 67.8, "1,234 ± 68"),
        (0.5, np.nan, "0.500"),
        (2e30, np.inf, "2.00e+30 ± inf"),
        (0.0, 0.0, "0.00e+00 ± 0.00e+00"),
        (np.nan, np.nan, "-"),
    ],
)
def test_an_error_is_shown_to_three_digits(mean, stderr, shown):
    assert with_stderr(mean, stderr) == shown


def test_reproduce_figure_2(tmp_path, capsys):
    options = ["--protocol", "smoke", "--out", str(tmp_path), "--workers", "1", "--json"]
    with pytest.raises(SystemExit) as ended:
        main(["reproduce", "2", *options])
    assert ended.value.code == 0
    rows = json.loads(capsys.readouterr().out)
    assert len(rows) == 2 * 7
    assert all(row["mean_rmse"] > 0 and row["runs"] == 2 for row in rows)
    assert (tmp_path / "figure-2-smoke" / "sensitivity.png").read_bytes().startswith(b"\x89PNG")


def test_each_learner_has_a_colour_and_a_marker_of_its_own():
    from sketch_pe.agents import AGENTS

    for styles in COLOURS, MARKERS:
        assert len({styles[name] for name in [*AGENTS, "auto"]}) == len(AGENTS) + 1


def test_only_an_end_that_the_grid_could_pass_is_an_edge():
    options = {"eta": [1, 0.1, 10], "xi": [0, 1], "lambda_": [0.5, 1], "sketch": ["a", "b"]}
    grid = Grid("atd-l", options | {"k": [5]}, [])
    inside = {"eta": 1, "xi": 0, "lambda_": 1, "sketch": "a", "k": 5}
    assert grid.edges(inside) == {}
    assert grid.edges(inside | {"eta": 10, "lambda_": 0.5}) == {"eta": "max", "lambda_": "min"}


def test_a_summary_says_what_was_divided_and_what_is_at_an_edge(tmp_path, no_plots):
    agent = {"name": "td", "alpha": [0.01, 0.02], "lambda_": 0.5}
    result = sweep(tmp_path, agent=agent, divide_by_l1_norm="alpha")
    assert (result.summary[0]["at_edge"], result.summary[0]["divide_by_l1_norm"]) == ("alpha",) * 2
    for shown in repr(result), (result.folder / "summary.md").read_text("utf-8"):
        assert "alpha=0.02/l1(max)" in shown
        assert "mean l1 norm, 10," in shown


def test_sensitivity_is_drawn_by_value_on_shared_log_axes_and_in_each_format(tmp_path, monkeypatch):
    drawn, save = {}, drawing.save_figure

    def keep(figure, path):
        drawn[path.stem] = figure
        return save(figure, path)

    monkeypatch.setattr(drawing, "save_figure", keep)
    study = SMALL | {"agent": {"name": "td", "alpha": [0.03, 0.001, 0.002]}, "runs": 1}
    study["features"] = ["tiles", {"kind": "tiles", "tilings": 2}]
    folder = spe.sweep(study, out=tmp_path, workers=1, format=["PDF", "svg"]).folder
    assert (folder / "curves.pdf").read_bytes().startswith(b"%PDF")
    assert b"<svg" in (folder / "sensitivity.svg").read_bytes()
    one, other = drawn["sensitivity"].axes
    assert list(one.lines[0].get_xdata()) == [0.001, 0.002, 0.03]
    assert (one.get_xscale(), one.get_xlabel()) == ("log", "α (log scale)")
    assert one.get_ylim() == other.get_ylim()
