"""Predict every sensor of a plant at three time scales, online, as its readings arrive.

python examples/predict_sensors.py               # a simulated building, with 48 rooms
python examples/predict_sensors.py readings.csv  # a column for each sensor; needs pandas
"""

import argparse

import gymnasium as gym
import numpy as np
from scipy.signal import lfilter

import sketch_pe as spe

# A gamma looks about 1/(1 − gamma) steps ahead.
GAMMAS = [0.5, 0.9, 0.98]
# The first rows only set the scale of each input.
SETTLING = 500


def simulated(steps=3_000, rooms=48):
    """Hourly temperatures of rooms that follow the weather, each at its own pace."""
    rng, hours = np.random.default_rng(0), np.arange(steps)
    weather = 5 * np.sin(2 * np.pi * hours / 24) + lfilter(
        [0.5], [1, -0.99], rng.normal(size=steps)
    )
    heat = weather + 2 * rng.normal(size=(rooms, steps))
    paces = np.geomspace(0.02, 0.5, rooms)
    felt = [lfilter([pace], [1, pace - 1], own) for pace, own in zip(paces, heat, strict=True)]
    return [f"room {number}" for number in range(rooms)], 20 + np.transpose(felt)


def read(path):
    """The columns of numbers that vary. A blank repeats the reading before it."""
    import pandas as pd

    table = pd.read_csv(path).select_dtypes("number")
    table = table.loc[:, table.nunique() > 1].ffill().dropna()
    if len(table) < 4 * SETTLING or table.empty:
        raise SystemExit(f"{path} needs {4 * SETTLING:,} rows with a number that varies.")
    return list(table.columns), table.to_numpy(float)


def inputs(readings):
    """One row says little of what is coming, so the state also has averages of the rows so far."""
    early = readings[:SETTLING]
    spread = early.std(axis=0)
    scaled = (readings - early.mean(axis=0)) / np.where(spread > 0, spread, 1)
    return np.hstack([lfilter([rate], [1, rate - 1], scaled, axis=0) for rate in (1, 0.3, 0.05)])


class Replay(gym.Env):
    """Stands in for the plant. Its info has the raw readings."""

    action_space = gym.spaces.Discrete(1)

    def __init__(self, readings):
        self.readings, self.states = readings, inputs(readings)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self.states.shape[1:], float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = 0
        return self.states[0], {}

    def step(self, action):
        self.row += 1
        is_over = self.row == len(self.states) - 1
        return self.states[self.row], 0.0, False, is_over, {"readings": self.readings[self.row]}


def linear(states):
    # The large constant lets a sensor's mean level escape the ridge.
    return np.column_stack([np.full(len(states), 30.0), states])


def predictions(readings):
    """What was foretold at each row, from the rows up to it: (rows, gammas, sensors)."""
    env = spe.SketchedEvaluator(
        Replay(readings),
        gamma=GAMMAS,
        signals=lambda step: step.info["readings"],
        half_life=5_000,
        agent="lstd-l",
        agent_kwargs={"lambda_": 0.9, "xi": 1.0},
        features=linear,
        seed=0,
    )
    foretold = np.zeros((len(readings), len(GAMMAS), readings.shape[1]))
    env.reset()
    for row in range(1, len(readings)):
        state, *_ = env.step(0)
        # One sensor alone gives values no axis of its own.
        foretold[row] = env.value(state).reshape(len(GAMMAS), -1)
    return foretold


def running_mean(readings):
    means = readings.cumsum(axis=0) / np.arange(1, len(readings) + 1)[:, None]
    return np.stack([means / (1 - gamma) for gamma in GAMMAS], axis=1)


def errors(foretold, readings, start):
    """From row `start` on, the RMSE against what then came, over the spread of what came."""
    coming = readings[:0:-1]
    came = np.stack([lfilter([1], [1, -gamma], coming, axis=0)[::-1] for gamma in GAMMAS], axis=1)
    # The last rows' futures are cut short.
    rows = slice(start, len(readings) - round(5 / (1 - max(GAMMAS))))
    return np.sqrt(np.mean((foretold[rows] - came[rows]) ** 2, axis=0)) / came[rows].std(axis=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("csv", nargs="?")
    path = parser.parse_args().csv
    names, readings = read(path) if path else simulated()
    learned, plain = (
        errors(foretold, readings, len(readings) // 3)
        for foretold in (predictions(readings), running_mean(readings))
    )
    print(f"{learned.size} predictions at each of {len(readings):,} steps.")
    print("RMSE over the spread of what came, with the running mean's in brackets:")
    print(f"{'gamma':<24}" + "".join(f"{gamma:>14}" for gamma in GAMMAS))
    for name, ours, theirs in zip(names, learned.T, plain.T, strict=True):
        print(f"{name:<24.24}" + "".join(map("{:7.2f} ({:.2f})".format, ours, theirs)))
