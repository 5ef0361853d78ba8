"""A small study, and ways to look at what a sweep wrote."""

import csv
import subprocess
import sys
import time

SMALL = {
    "env": "sketch_pe/PuddleWorld-v0",
    "features": "tiles",
    "runs": 3,
    "steps": 200,
    "checkpoints": 4,
    "n_states": 20,
    "n_rollouts": 4,
    "agent": [{"name": "td", "alpha": [0.003, 0.03]}, {"name": "lstd-l", "k": 8, "xi": 1}],
    "agent_kwargs": {"lambda_": [0.5, 0.9]},
}

SMALL_TOML = """\
env = "sketch_pe/PuddleWorld-v0"
features = "tiles"
runs = 3
steps = 200
checkpoints = 4
n_states = 20
n_rollouts = 4
agent = [{ name = "td", alpha = [0.003, 0.03] }, { name = "lstd-l", k = 8, xi = 1 }]

[agent_kwargs]
lambda_ = [0.5, 0.9]
"""


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def task_files(out):
    """Each stored task, and what would show that it had been written again."""
    return {path: path.stat().st_mtime_ns for path in out.glob("tasks/*/*.json")}


def start(*command):
    """A Python process in a group of its own, as a shell would start it."""
    return subprocess.Popen(
        [sys.executable, *map(str, command)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def start_cli(*arguments):
    return start("-c", "from sketch_pe.cli import main; main()", *arguments)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
