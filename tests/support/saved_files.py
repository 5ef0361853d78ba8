"""What the files in fixtures/saved-1 and saved-3 were made from.

`python -m tests.support.saved_files` adds new ones.
A file that exists is never written again: it stands for those that users hold.
"""

from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from scipy import sparse

import sketch_pe as spe
from sketch_pe.agents import make_agent
from sketch_pe.features.polynomial import Polynomial
from sketch_pe.features.quadratic import Quadratic
from tests.support.streams import learned, part, replaced
from tests.support.textbook import dense
from tests.support.toy_envs import counter, stay

FOLDER = Path(__file__).parents[1] / "fixtures" / "saved-1"
D, SAVED_STEPS, STEPS = 7, 23, 40


def wave(*shape):
    """Irregular numbers that no change to NumPy's generators can alter."""
    return np.sin(np.arange(np.prod(shape)) ** 2 + 1.0).reshape(shape)


def stream():
    """The files were saved in the middle of an episode, so their traces count."""
    rows, step = wave(STEPS + 1, D), np.arange(STEPS)
    rows = sparse.csr_array(rows * (abs(rows) > 0.6))
    discount = np.where(step % 9 == 8, 0.0, 0.9)
    return spe.Transitions(rows[:-1], wave(STEPS), discount, rows[1:], first=step % 14 == 0)


SKETCH = wave(3, D)
SKETCHED = {"sketch": SKETCH, "lambda_": 0.8, "xi": 0.3}
# File name: the learner, and the options of its textbook form.
LEARNERS = {
    "td": ("td", {"alpha": 0.02, "lambda_": 0.8}),
    "lstd": ("lstd", {"lambda_": 0.8, "xi": 0.3}),
    "brm": ("brm", {"xi": 0.3}),
    "lstd-l": ("lstd-l", SKETCHED),
    "lstd-p": ("lstd-p", SKETCHED),
    "atd-l": ("atd-l", SKETCHED | {"eta": 0.01}),
    "atd-l-sparse": ("atd-l", SKETCHED | {"eta": 0.01, "sketch": SKETCH * (SKETCH > 0)}),
    "atd-p": ("atd-p", SKETCHED | {"eta": 0.01}),
    "tlstd": ("tlstd", {"k": 3, "lambda_": 0.8}),
    "atd-svd": ("atd-svd", {"k": 3, "lambda_": 0.8, "eta": 0.01}),
}

PLANE, POINTS = Box(-1, 1, (2,)), wave(12, 2)
NESTED = Dict(a=Tuple([Discrete(3, start=1), MultiBinary(1)]), b=MultiDiscrete([2], start=[-1]))
STATES = [{"a": (n, [n % 2]), "b": [b]} for n in (1, 2, 3) for b in (-1, 0)]
# File name: the class, its options, and the observations whose rows are kept beside the file.
MAPS = {
    "rbf": (spe.RBF, {"centres": [3, 2], "constant": True}, POINTS),
    "spline": (spe.Spline, {"centres": 3, "width": 0.6}, POINTS),
    "tiled-rbf": (spe.TiledRBF, {"tilings": 2, "tiles": 2}, POINTS),
    "fourier": (spe.Fourier, {"order": 2}, POINTS),
    "tiles": (spe.TileCoder, {"tilings": 2, "tiles": 2, "wrap": [1]}, POINTS),
    "tiles-table": (spe.TileCoder, {"tilings": 2, "tiles": 3, "size": 11}, POINTS),
    "tiles-hashed": (spe.TileCoder, {"tilings": 2, "tiles": 30, "size": 11}, POINTS),
    "polynomial": (Polynomial, {}, POINTS),
    "quadratic": (Quadratic, {}, POINTS),
    "one-hot": (spe.OneHot, {}, STATES),
    "random-fourier": (spe.RandomFourier, {"n_features": 6}, STATES),
}

ESTIMATE_OPTIONS = {"sketch": wave(3, 8), "lambda_": 0.8, "xi": 0.3, "eta": 0.01}


def own_features(batch):
    return np.eye(8)[batch]


def _items():
    for name, (learner, options) in LEARNERS.items():
        if name.endswith("sparse"):
            options = options | {"sketch": sparse.csr_array(options["sketch"])}
        agent = make_agent(learner, D, **options)
        yield f"agent-{name}", learned(agent, part(stream(), 0, SAVED_STEPS))
    for name, (kind, options, probes) in MAPS.items():
        features = kind(NESTED if probes is STATES else PLANE, **options)
        yield f"features-{name}", features
        if not (path := FOLDER / f"features-{name}.csv").exists():
            np.savetxt(path, dense(features(probes)), fmt="%.15g", delimiter=",")
    for name, features in (("estimate", None), ("estimate-own-features", own_features)):
        options = {"agent": "atd-l", "agent_kwargs": ESTIMATE_OPTIONS, "features": features}
        yield name, spe.evaluate(counter(9, end=6), stay, gamma=0.9, steps=16, **options)


FOLDER_3 = FOLDER.with_name("saved-3")
SIGNALS = wave(STEPS, 3)
# File name: the half-life. These learn SIGNALS, with the options in LEARNERS.
HALF_LIVES = {"td": None, "lstd": 9.5, "lstd-l": 9.5, "atd-l": 9.5}
# File name: the options of `counted`.
COUNTED = {
    "gammas": {"gamma": [0.5, 0.9], "half_life": 40, "agent": "lstd", "agent_kwargs": {"xi": 1e9}},
    "tuned-signals": {"gamma": 0.9},
    "tuned-gammas": {"gamma": [0.5, 0.9], "half_life": 40},
}


def counted(**options):
    """Episodes of six steps, whose signals are 1 and the count reached."""
    env, steps = counter(9, end=6), 120
    return spe.evaluate(
        env, stay, signals=lambda s: [1, s.next_observation], steps=steps, **options
    )


def _items_3():
    for name, half_life in HALF_LIVES.items():
        options = LEARNERS[name][1] | ({"half_life": half_life} if half_life else {})
        steps = part(replaced(stream(), reward=SIGNALS), 0, SAVED_STEPS)
        yield f"agent-{name}", learned(make_agent(name, D, **options), steps)
    for name, options in COUNTED.items():
        yield name, counted(**options)


if __name__ == "__main__":
    for folder, items in (FOLDER, _items()), (FOLDER_3, _items_3()):
        for stem, item in items:
            if not (folder / f"{stem}.npz").exists():
                spe.save(folder / f"{stem}.npz", item)
