"""Sweeps in real processes: several workers, interruptions, a shared folder and a Dask cluster."""

import json
import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest

import sketch_pe as spe
from sketch_pe.core import parallel
from tests.support.studies import (
    SMALL_TOML,
    forget_own_modules,
    start,
    start_cli,
    task_files,
    wait_until,
    write_own_study,
)

RUNS = 60
TASKS = 1 + 2 * RUNS


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "study.toml"
    longer = SMALL_TOML.replace("runs = 3", f"runs = {RUNS}").replace("= 200", "= 3000")
    path.write_text(longer.replace("[0.5, 0.9]", "0.9").replace("[0.003, 0.03]", "0.03"))
    return path


@pytest.fixture(scope="module")
def expected(study):
    """The tidy table as one process makes it, undisturbed."""
    spe.sweep(study, out=study.parent, workers=1)
    return (study.parent / "study.csv").read_bytes()


@contextmanager
def running(process):
    with process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_ctrl_c_and_a_kill_lose_nothing_and_two_processes_can_finish_together(
    study, expected, tmp_path
):
    command = ["sweep", study, "--out", tmp_path, "--workers"]
    with running(start_cli(*command, 2)) as driver:
        wait_until(lambda: len(task_files(tmp_path)) > 5)
        os.killpg(driver.pid, signal.SIGINT)
        _, errors = driver.communicate(timeout=30)
    assert driver.returncode == 130
    assert "Traceback" not in errors
    assert "the same command resumes" in errors

    interrupted = task_files(tmp_path)
    with running(start_cli(*command, 1)):
        wait_until(lambda: len(task_files(tmp_path)) > len(interrupted) + 5)
    killed = task_files(tmp_path)
    assert len(killed) < TASKS

    with running(start_cli(*command, 1)) as one, running(start_cli(*command, 1)) as other:
        assert [one.wait(120), other.wait(120)] == [0, 0]
    assert (interrupted | killed).items() <= task_files(tmp_path).items()
    assert interrupted.items() <= killed.items()
    assert (tmp_path / "study.csv").read_bytes() == expected


def test_workers_end_when_their_driver_is_killed(study, tmp_path):
    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    with running(start_cli("sweep", study, "--out", tmp_path, "--workers", 2)) as driver:
        wait_until(lambda: len(task_files(tmp_path)) > 2)
        children = psutil.Process(driver.pid).children(recursive=True)
        assert len(children) >= 2
        driver.kill()
        wait_until(lambda: not any(map(alive, children)), seconds=30)


def test_dask_gives_the_same_results_though_a_worker_dies(study, expected, tmp_path, monkeypatch):
    import distributed

    monkeypatch.setattr(parallel, "CONNECT_SECONDS", 3)

    notice, out = tmp_path / "scheduler.json", tmp_path / "out"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    local += ["--scheduler-file", notice]
    with ExitStack() as stack:
        scheduler = start("-m", "dask", "scheduler", "--port", 0, *local)
        stack.enter_context(running(scheduler))
        worker = ["-m", "dask", "worker", "--nthreads", 1, "--no-nanny", *local]
        worker += ["--local-directory", tmp_path]
        wait_until(lambda: notice.exists() and notice.read_text().endswith("}"))
        doomed, _ = (stack.enter_context(running(start(*worker))) for _ in range(2))
        address = json.loads(notice.read_text())["address"]
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        # What a call in flight raises, before the client has noticed that its scheduler died.
        with pytest.raises(ConnectionError, match="has gone"), parallel.cluster(address):
            raise distributed.comm.core.CommClosedError
        # These workers were started in another folder, and cannot import the user's files.
        with monkeypatch.context() as patch:
            patch.chdir(tmp_path)
            patch.setattr(sys, "path", list(sys.path))
            spe.sweep(write_own_study(tmp_path), out="there", scheduler=address)
            spe.sweep("own.toml", out="here", workers=1)
            assert spe.sweep("own.toml", out="there", workers=1).computed == 0
        forget_own_modules()
        assert (tmp_path / "there/own.csv").read_text() == (tmp_path / "here/own.csv").read_text()
        with ThreadPoolExecutor() as pool:
            result = pool.submit(spe.sweep, study, out=out, scheduler=address)
            wait_until(lambda: len(task_files(out)) > 10 or result.done())
            doomed.kill()
            assert len(task_files(out)) < TASKS
            assert result.result(120).computed == TASKS

            result = pool.submit(spe.sweep, study, out=tmp_path / "cut", scheduler=address)
            wait_until(lambda: len(task_files(tmp_path / "cut")) > 2 or result.done())
            scheduler.kill()
            with pytest.raises(ConnectionError, match="has gone"):
                result.result(120)
    assert (out / "study.csv").read_bytes() == expected


def test_a_scheduler_that_does_not_answer_is_named(study, tmp_path, monkeypatch):
    monkeypatch.setattr(parallel, "CONNECT_SECONDS", 0.1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(ValueError, match=f"No Dask scheduler answers at '{address}'"):
            spe.sweep(study, out=tmp_path / "out", scheduler=address)
    assert not (tmp_path / "out").exists()
