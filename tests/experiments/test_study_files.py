from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from sketch_pe.experiments.paper import FIGURES, figure_study
from sketch_pe.experiments.studies.parse import PANEL_KEYS, STUDY_KEYS, parse_study, read_study
from tests.support.studies import SMALL, SMALL_TOML, keys_of


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("env =", "\ufeffenv ="),
        ('"lstd-l"', '"LSTD_L"'),
        ("xi = 1", "xi = 1.0"),
        ("xi = 1", "xi = [1, 1.0]"),
        ("steps = 200", "Steps = 2e2"),
        ("n_states", "n-states"),
        ("sketch_pe/PuddleWorld-v0", "PuddleWorld-v0"),
        ('"tiles"', '["Tiles"]'),
        ('"tiles"', '{ kind = "tiles", size = 1024.0, tiles = 10, tilings = 10 }'),
        ("[0.003, 0.03]", "{ geomspace = [0.003, 0.03, 2] }"),
        ("runs = 3", 'runs = 3\ntitle = "Another"\nselect_from = 0.5'),
    ],
)
def test_spelling_does_not_change_the_tasks(tmp_path, old, new):
    path = tmp_path / "study.toml"
    assert old in SMALL_TOML
    path.write_bytes(SMALL_TOML.replace(old, new).encode())
    assert keys_of(read_study(path)) == keys_of(read_study(SMALL))


@pytest.mark.parametrize(
    "change",
    [
        {"env": "sketch_pe/MountainCar-v0"},
        {"features": {"kind": "tiles", "tilings": 9, "tiles": 10, "size": 1024}},
        {"agent_kwargs": {"lambda_": [0.5, 0.91]}},
        {"divide_by_l1_norm": ["alpha", "xi"]},
        *({key: 5} for key in ("seed", "steps", "checkpoints", "n_states", "n_rollouts")),
        {"horizon": 50},
        {"gamma": 0.9},
        {"selection_runs": 3},
    ],
    ids=str,
)
def test_whatever_changes_a_result_changes_every_task(change):
    assert not keys_of(read_study(SMALL | change)) & keys_of(read_study(SMALL))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"step": 5}, "'step'. Did you mean 'steps'"),
        ({"agent": "atd-1"}, "'atd-1'. Did you mean 'atd-"),
        ({"agent": {"name": "td", "alhpa": 1}}, "'alhpa'. Did you mean 'alpha'"),
        ({"agent": {"name": "td", "alpha": "0.1"}}, "Agent 'td': alpha must be .* '0.1'"),
        ({"agent": {"name": "lstd-l", "sketch": "gausian"}}, "Did you mean 'gaussian'"),
        ({"agent": ["td", "TD"]}, "Two agents are called 'td'"),
        ({"agent": []}, "agent is an empty list"),
        ({"agent_kwargs": {"lambda": 0.5}}, "Did you mean 'lambda_'"),
        ({"agent_kwargs": {"lambda_": [0.5, 0.6, 0.7, 1.5]}}, "lambda_ .* 1.5"),
        ({"env": "sketch_pe/PudleWorld-v0"}, "Did you mean 'sketch_pe/PuddleWorld-v0'"),
        ({"env": "MountainCar-v0"}, "Did you mean 'sketch_pe/MountainCar-v0'"),
        ({"features": "rfb"}, "Did you mean 'rbf'"),
        ({"features": {"kind": "rbf", "centers": 4}}, "Did you mean 'centres'"),
        ({"runs": "3"}, "runs must be a whole number, 1 or more, but is the text '3'"),
        ({"runs": 10**6}, "limit is 100,000"),
        ({"Runs": 2}, "'runs' is given twice"),
        ({"steps": 10**9, "features": "rbf"}, "would need .* GiB"),
        ({"agent_kwargs": {"xi": {"geomspace": [1, 9, 9000]}}, "agent": "lstd", "checkpoints": 200},
         "9,000 settings"),
        ({"panel": [{}] * 101}, "100 panels"),
        ({"panel": [{}, {"runs": 2}]}, "Panel 2: Unknown panel key 'runs'"),
        ({"against": "tiling"}, "Did you mean 'tilings'"),
    ],
)  # fmt: skip
def test_a_mistake_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        read_study(SMALL | change)


def test_panels_cross_envs_with_features_and_override_the_defaults():
    envs = ["sketch_pe/MountainCar-v0", "PuddleWorld-v0"]
    crossed = {"env": envs, "features": ["rbf", "tiles"]}
    study = read_study(SMALL | {"panel": [crossed, {"title": "a", "agent_kwargs": {"lambda_": 0}}]})
    assert [panel.title for panel in study.panels] == [
        "MountainCar-v0, rbf", "MountainCar-v0, tiles", "PuddleWorld-v0, rbf",
        "PuddleWorld-v0, tiles", "a",
    ]  # fmt: skip
    assert study.panels[-1].grids["td"].options == {"alpha": [0.003, 0.03], "lambda_": [0]}


toml_values = st.recursive(
    st.integers(-3, 9)
    | st.sampled_from([10**30, 10**400, 1e300, "td", "rbf", "tiles", ":", "a:b:c", "./"])
    | st.floats(allow_nan=True).filter(lambda x: not 50 < abs(x) < 1e12)
    | st.booleans()
    | st.text(max_size=4)
    | st.dates(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["name", "kind", "xi", "geomspace", "tiles"]), inner)
    ),
    max_leaves=5,
)


@settings(max_examples=150)
@given(st.sampled_from(STUDY_KEYS + PANEL_KEYS), toml_values)
def test_any_value_gives_a_study_or_a_value_error(key, value):
    try:
        study = parse_study(SMALL | {key: value}, "study")
    except ValueError:
        return
    assert keys_of(replace(study, runs=1, selection_runs=0))


@settings(max_examples=150)
@given(st.integers(0, len(SMALL_TOML)), st.integers(0, 8), st.binary(max_size=2))
def test_a_damaged_file_gives_a_study_or_names_the_file(tmp_path_factory, at, lost, noise):
    path = tmp_path_factory.getbasetemp() / "damaged.toml"
    path.write_bytes(SMALL_TOML.encode()[:at] + noise + SMALL_TOML.encode()[at + lost :])
    try:
        outcome = read_study(path).name
    except ValueError as error:
        outcome = str(error)
    assert "damaged" in outcome


def test_figures_use_the_grids_of_appendix_c():
    grids = figure_study("2", "paper").panels[0].grids
    powers = [2.0**j for j in range(-7, 6)]
    assert_allclose(grids["td"].options["alpha"], [0.1 * power for power in powers])
    assert_allclose(grids["atd-l"].options["eta"], [0.01 * power for power in powers])
    assert_allclose(grids["lstd"].options["xi"], [10 ** (0.75 * j - 5) for j in range(13)], 1e-5)
    assert grids["atd-l"].options["xi"] == grids["atd-p"].options["xi"] == [1]
    assert {grid.size for grid in grids.values()} == {15 * 13}


def test_figures_that_repeat_a_panel_share_its_tasks():
    studies = {name: figure_study(name, "smoke") for name in FIGURES}

    def tasks(name, panel):
        return keys_of(replace(studies[name], panels=[studies[name].panels[panel]]))

    assert tasks("2", 1) == tasks("7", 1)
    assert tasks("3", 1) == tasks("6", 1)
    assert len(tasks("3", 0) & tasks("3", 2)) == 2 * 2  # td and lstd, on two runs
    assert len(tasks("1", 1) & tasks("2", 0)) == 2 * 2  # lstd and lstd-p
    assert [panel.select_from for panel in studies["5"].panels] == [0, 0.5]
    assert [len(study.panels) for study in studies.values()] == [4, 2, 3, 14, 2, 2, 3, 2, 4, 6]
