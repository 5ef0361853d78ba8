"""The list that spills to disk."""

import multiprocessing

import pytest

from sketch_pe.core import spill_list


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_processes_read_it_at_once(monkeypatch):
    monkeypatch.setattr(spill_list, "HELD_BYTES", 50_000)
    items = [bytes([at]) * 20_000 for at in range(40)]
    spilled = spill_list.SpillList(items)

    def read():
        assert all(list(spilled) == items for _ in range(100))

    readers = [multiprocessing.get_context("fork").Process(target=read) for _ in range(3)]
    for each in readers:
        each.start()
    for each in readers:
        each.join()
    assert [each.exitcode for each in readers] == [0, 0, 0]
