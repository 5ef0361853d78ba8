"""A small study, and ways to look at what a sweep wrote."""

import csv
import subprocess
import sys
import time

import sketch_pe as spe
from sketch_pe.experiments.studies.parse import read_study
from sketch_pe.experiments.studies.study import Study, digest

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

BOYAN = {"env": "sketch_pe/BoyanChain-v0", "runs": 1, "steps": 60, "checkpoints": 2}
BOYAN |= {"agent": {"name": "td", "alpha": 0.1}}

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


def sweep(study, out="out"):
    return spe.sweep(study, out=out, workers=1)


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


def keys_of(study):
    study = study if isinstance(study, Study) else read_study(study)
    groups = study.tasks(study.first_stage, study.whole_grids())
    return {digest(task) for group in groups for task in group}


OWN_FILES = {
    "helper.py": "SCALE = 1.0\n",
    "late.py": "PAY = 1.0\n",
    "mine.py": """\
import gymnasium as gym
import numpy as np
import helper

class Walk(gym.Env):
    def __init__(self, size):
        self.observation_space = gym.spaces.Discrete(size)
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = 0
        return 0, {}

    def step(self, action):
        from late import PAY

        self.at = max(0, self.at + 2 * int(action) - 1)
        return self.at, PAY, bool(self.at == self.observation_space.n - 1), False, {}

class Coin:
    def __init__(self, odds):
        self.odds, self.rng = odds, np.random.default_rng()

    def __call__(self, state):
        return int(self.rng.random() < self.odds[1])

    def probabilities(self, states):
        return np.tile(self.odds, (len(states), 1))

target, behaviour = Coin([0.1, 0.9]), Coin([0.5, 0.5])

def features(states):
    return helper.SCALE * np.eye(5)[states]

class MyTD:
    def __init__(self, n_features, stepSize, start=0.0):
        self.n_features, self.step, self.weights = n_features, stepSize, np.full(n_features, start)

    def update(self, t):
        for x, r, discount, x_next, rho in zip(t.x, t.reward, t.discount, t.x_next, t.rho):
            self.weights += self.step * rho * (r + (discount * x_next - x) @ self.weights) * x

    def predict(self, x):
        return x @ self.weights
""",
    "own.toml": """\
env = "mine:Walk"
env_kwargs = { size = 5 }
policy = "mine:target"
behaviour = "mine:behaviour"
features = "mine:features"
agent = [{ name = "mine:MyTD", stepSize = [0.01, 0.1] }, { name = "td", alpha = [0.01, 0.1] }]
gamma = 0.9
runs = 2
steps = 100
checkpoints = 4
n_states = 4
n_rollouts = 8
""",
}


def write_own_study(folder):
    for name, text in OWN_FILES.items():
        (folder / name).write_text(text)
    return folder / "own.toml"


def forget_own_modules():
    """As if Python had been started again."""
    for name in OWN_FILES:
        sys.modules.pop(name.removesuffix(".py"), None)
