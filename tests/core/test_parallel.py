"""The parallel map, in real threads and processes."""

import importlib
import os
import signal
import threading
import time
from functools import partial

import joblib
import pytest

from sketch_pe.core.parallel import AsConfigured, Processes


def test_a_killed_worker_is_explained():
    with pytest.raises(ChildProcessError, match="use fewer workers"):
        list(Processes(2).map([partial(signal.raise_signal, signal.SIGKILL)]))


def test_a_worker_that_joblib_replaces_for_growing_alarms_nobody(recwarn):
    def grow():
        if hasattr(os, "ballast"):
            os.ballast.append(b"x" * 350_000_000)
            time.sleep(1.1)
        else:
            os.ballast = []
        return os.getpid()

    workers = list(Processes(2).map([grow] * 6))
    assert len(workers) == 6
    assert len(set(workers)) > 2
    assert not [each for each in recwarn if "worker" in str(each.message)]


def test_a_new_pool_sees_a_module_as_it_is_now(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    jobs = [lambda: importlib.import_module("edited").VALUE] * 4
    for value in 1, 22:
        (tmp_path / "edited.py").write_text(f"VALUE = {value}")
        assert list(Processes(2).map(jobs)) == [value] * 4


@pytest.mark.parametrize(("backend", "here"), [("threading", True), ("loky", False)])
def test_the_users_configuration_decides_and_jobs_are_drawn_in_their_thread(backend, here):
    drawn_in = set()

    def jobs():
        for number in range(20):
            drawn_in.add(threading.current_thread())
            yield lambda number=number: (number, os.getpid())

    with joblib.parallel_config(backend, n_jobs=2):
        numbers, processes = zip(*AsConfigured(threads=False).map(jobs()), strict=True)
    assert numbers == tuple(range(20))
    assert (os.getpid() in processes) == here
    assert drawn_in == {threading.current_thread()}
