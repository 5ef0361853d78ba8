"""Publishing a run's files in a folder that holds other things."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sketch_pe.core.outputs import LEDGER, Outputs, staging


def publish(folder, run, files, stem=""):
    with staging(folder) as stage:
        for name, text in files.items():
            (stage / name).parent.mkdir(exist_ok=True)
            (stage / name).write_text(text)
        return Outputs(folder, run).publish(stage, stem)


def contents(folder):
    files = (each for each in folder.rglob("*") if each.is_file() and each.name != LEDGER)
    return {each.relative_to(folder).as_posix(): each.read_text() for each in files}


@pytest.mark.parametrize("links", [True, False], ids=["with hard links", "without"])
def test_a_run_replaces_only_its_own_files(tmp_path, monkeypatch, links):
    def refuse(*_):
        raise PermissionError

    if not links:
        monkeypatch.setattr(os, "link", refuse)
    (tmp_path / "b.png").write_text("the user's")
    for run, text in ("one", "old"), ("two", "other"), ("one", "new"):
        publish(tmp_path, run, {"a.csv": text, "b.png": text})
    assert contents(tmp_path) == {
        **{"b.png": "the user's", "a-2.csv": "new", "b-2.png": "new"},
        **{"a-3.csv": "other", "b-3.png": "other"},
    }


def test_a_ledger_of_format_1_still_tells_whose_a_file_is(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/outputs-1", tmp_path, dirs_exist_ok=True)
    for run in "another run", "a run":
        publish(tmp_path, run, {"values.csv": run})
    assert contents(tmp_path) == {"values.csv": "a run", "values-2.csv": "another run"}


def test_a_file_that_the_user_edited_is_theirs(tmp_path):
    publish(tmp_path, "run", {"a.md": "table"})
    (tmp_path / "a.md").write_text("table, with notes")
    for _ in range(2):
        publish(tmp_path, "run", {"a.md": "table"})
    assert contents(tmp_path) == {"a.md": "table, with notes", "a-2.md": "table"}


def test_a_link_a_folder_or_a_file_in_a_folders_place_is_left_alone(tmp_path):
    (tmp_path / "a.csv").symlink_to(tmp_path / "nowhere")
    (tmp_path / "a-2.csv").mkdir()
    (tmp_path / "a-3").write_text("the user's")
    publish(tmp_path, "run", {"a.csv": "1", "a/b.csv": "2"}, "a")
    assert contents(tmp_path) == {"a-3": "the user's", "a-4.csv": "1", "a-4/b.csv": "2"}


def test_what_a_run_no_longer_makes_goes_unless_it_was_edited(tmp_path):
    publish(tmp_path, "run", {"a/kept": "1", "a/stale": "1", "a/edited": "1"}, "a")
    (tmp_path / "a/edited").write_text("the user's")
    publish(tmp_path, "run", {"a/kept": "2"}, "a")
    assert contents(tmp_path) == {"a/kept": "2", "a/edited": "the user's"}


def test_runs_that_finish_together_each_keep_their_files(tmp_path):
    def finish(run):
        return publish(tmp_path, run, {"a.csv": run, "b.csv": run})

    runs = list("abcdefgh")
    with ThreadPoolExecutor(len(runs)) as pool:
        published = list(pool.map(finish, runs))
    for run, paths in zip(runs, published, strict=True):
        assert [path.read_text() for path in paths.values()] == [run, run]


def test_a_torn_ledger_loses_no_later_line(tmp_path):
    (tmp_path / LEDGER).write_bytes(b"0a1b \xff")
    for text in "old", "new":
        publish(tmp_path, "run", {"a.csv": text})
    assert contents(tmp_path) == {"a.csv": "new"}
