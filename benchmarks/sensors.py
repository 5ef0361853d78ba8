"""Online prediction of sensor logs: examples/predict_sensors.py, SwiftTD and the running mean.

    python -m benchmarks.sensors reservoir.csv building.csv --skip month hour

Each method predicts every sensor at every row, from the rows up to it, and is scored on the last
two thirds. The example has one setting for all. SwiftTD (Javed, Sharifnassab and Sutton, 2024) gets
the best of 108 for each sensor and gamma, chosen on the first third, and the same inputs. Where
that setting later diverges, it gets the next best.
"""

import argparse
import itertools
import warnings

import numpy as np
import swifttd

from examples import predict_sensors as example
from examples.predict_sensors import GAMMAS, SETTLING

GRID = {
    "lambda_": (0.0, 0.8, 0.95),
    "alpha": (1e-4, 1e-2),
    "eta": (0.01, 0.1, 0.5),
    "meta_step_size": (1e-3, 1e-2, 1e-1),
}
FIXED = {"epsilon": 1e-5, "decay": 0.999, "eta_min": 1e-10}
# Each input has tilings of its own, over three standard deviations on either side.
TILINGS, TILES, REACH = 4, 6, 3.0


def feature_sets(readings):
    """SwiftTD's class, the number of features and the rows: as they are, and tile-coded."""
    states = example.inputs(readings)
    dense = np.column_stack([np.ones(len(states)), states])
    place = (states.clip(-REACH, REACH) + REACH) / (2 * REACH) * TILES
    tiles = (place[:, :, None] + np.arange(TILINGS) / TILINGS).astype(int).reshape(len(states), -1)
    active = np.column_stack([tiles, np.zeros(len(tiles), int)])
    active += (TILES + 1) * np.arange(active.shape[1])
    return [
        (swifttd.SwiftTDNonSparse, dense.shape[1], dense.tolist()),
        (swifttd.SwiftTDBinaryFeatures, (TILES + 1) * active.shape[1], active.tolist()),
    ]


def swift(features, setting, gamma, signal):
    """It learns the standardised signal, so that it starts from the right level and scale."""
    (kind, n_features, rows), early = features, signal[:SETTLING]
    mean, spread = early.mean(), early.std() or 1.0
    options = dict(zip(GRID, setting, strict=True)) | FIXED
    learner = kind(num_of_features=n_features, gamma=gamma, **options)
    foretold = np.fromiter(map(learner.step, rows, ((signal - mean) / spread).tolist()), float)
    return spread * foretold + mean / (1 - gamma)


def tuned_swift(readings, sensors):
    choices = list(itertools.product(feature_sets(readings), itertools.product(*GRID.values())))
    foretold = np.empty((len(readings), len(GAMMAS), len(sensors)))
    for column, sensor in enumerate(sensors):
        signal = readings[:, sensor]
        first = signal[: len(signal) // 3]
        tried = np.transpose([[swift(*each, gamma, first) for gamma in GAMMAS] for each in choices])
        ranks = example.errors(tried, first[:, None], SETTLING).argsort(axis=1)
        for at, gamma in enumerate(GAMMAS):
            runs = (swift(*choices[rank], gamma, signal) for rank in ranks[at])
            foretold[:, at, column] = next(run for run in runs if np.isfinite(run).all())
    return foretold


def table(path, skipped):
    names, readings = example.read(path)
    sensors = [at for at, name in enumerate(names) if name not in skipped]
    methods = {
        "sketch_pe": example.predictions(readings)[:, :, sensors],
        "swifttd": tuned_swift(readings, sensors),
        "running mean": example.running_mean(readings)[:, :, sensors],
    }
    scored, start = readings[:, sensors], len(readings) // 3
    errors = np.array([example.errors(each, scored, start) for each in methods.values()])
    print(f"\n{path}, {len(readings):,} rows. RMSE over spread: {' / '.join(methods)}\n")
    print("| Sensor | " + " | ".join(f"γ = {gamma}" for gamma in GAMMAS) + " |")
    print("|---" * (1 + len(GAMMAS)) + "|")
    rows = dict(zip((names[at] for at in sensors), errors.T, strict=True))
    for name, row in (rows | {"mean": errors.T.mean(axis=0)}).items():
        cells = (" / ".join(f"{error:.2f}" for error in cell) for cell in row)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("logs", nargs="+", help="CSV files with a column for each sensor")
    parser.add_argument("--skip", nargs="*", default=[], help="columns that are inputs only")
    arguments = parser.parse_args()
    # The scores say what the warnings would.
    warnings.simplefilter("ignore", RuntimeWarning)
    for log in arguments.logs:
        table(log, arguments.skip)
