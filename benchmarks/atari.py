"""The wrapper with no options on Atari's frames, beside SwiftTD (Javed et al., 2024).

A random policy plays, rewards are clipped to their sign, and each frame is valued as it comes. The
error is the RMSE against the returns that followed, in the run's second half, over their spread.
None of these games had a part in choosing the features or the settings.
`python -m benchmarks.atari Pong Qbert` plays others.
"""

import gc
import sys
import time
import warnings
from collections.abc import Iterator
from importlib.metadata import version

import ale_py
import gymnasium as gym
import numpy as np
from swifttd import SwiftTDBinaryFeatures

import sketch_pe as spe
from benchmarks.harness import Figure
from sketch_pe.core.files import atomic_write, cache_folder

GAMES = ["Asterix", "BeamRider", "Boxing", "DemonAttack", "Frostbite", "KungFuMaster"]
STEPS, GAMMA = 40_000, 0.98
# The last returns are cut short, so they are not scored.
TAIL = 300
# The wrapped env and the bare one take turns of this many steps.
TURN = 250
# The settings in its authors' README. It sees 105 × 80 grey pixels, each in one of eight bins.
SWIFT = {
    "lambda_": 0.95,
    "alpha": 1e-2,
    "epsilon": 1e-5,
    "eta": 0.1,
    "decay": 0.999,
    "meta_step_size": 1e-3,
    "eta_min": 1e-10,
}
PIXELS, BINS, GREY = 105 * 80, 8, np.float32([0.299, 0.587, 0.114])


def make(game: str) -> gym.Env:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    return gym.wrappers.TransformReward(gym.make(f"ALE/{game}-v5"), lambda r: float(np.sign(r)))


class Play:
    """A seeded run. `read(frame, reward, ended)` values each frame, and is told what led there."""

    def __init__(self, env: gym.Env, read) -> None:
        self.env, self.read, self.seconds = env, read, 0.0
        self.actions = iter(np.random.default_rng(0).integers(env.action_space.n, size=STEPS))
        self.value, self.steps = read(env.reset(seed=0)[0], 0.0, False), []

    def go_on(self, steps: int) -> None:
        start = time.process_time()
        for _ in range(steps):
            frame, reward, terminated, truncated, _ = self.env.step(next(self.actions))
            self.steps.append((self.value, reward, ended := terminated or truncated))
            self.value = self.read(frame, reward, ended)
            if ended:
                self.value = self.read(self.env.reset()[0], 0.0, False)
        self.seconds += time.process_time() - start

    def error(self) -> float:
        values, rewards, ended = np.array(self.steps).T
        returns = np.zeros(STEPS + 1)
        for t in reversed(range(STEPS)):
            returns[t] = rewards[t] + GAMMA * (1 - ended[t]) * returns[t + 1]
        scored = slice(STEPS // 2, STEPS - TAIL)
        return np.sqrt(np.mean((values[scored] - returns[scored]) ** 2)) / returns[scored].std()


def swift_error(game: str) -> float:
    """It takes twice as long as the game does, so it is kept in the cache folder."""
    folder, settings = (
        cache_folder("benchmarks"),
        "-".join(map(str, [STEPS, GAMMA, *SWIFT.values()])),
    )
    path = folder and folder / f"{game}-{version('ale-py')}-{version('swifttd')}-{settings}.txt"
    if path and path.exists():
        return float(path.read_text())
    learner = SwiftTDBinaryFeatures(num_of_features=PIXELS * BINS, gamma=GAMMA, **SWIFT)
    first_bins = BINS * np.arange(PIXELS)

    def read(frame: np.ndarray, reward: float, ended: bool) -> float:
        bins = (frame[:210:2, ::2] @ GREY).astype(np.uint8).ravel() // (256 // BINS)
        # With no feature on, the last frame of an episode is worth 0.
        return learner.step([] if ended else (first_bins + bins).tolist(), reward)

    play = Play(make(game), read)
    play.go_on(STEPS)
    if path:
        with atomic_write(path) as file:
            file.write(str(play.error()).encode())
    return play.error()


def measure(game: str) -> tuple[float, float, float, float]:
    """Our error and SwiftTD's, and the seconds of a wrapped step and read, and of a bare step."""
    env = spe.SketchedEvaluator(make(game), gamma=GAMMA, seed=0)
    wrapped, bare = Play(env, lambda frame, *_: env.value(frame)), Play(make(game), lambda *_: 0.0)
    for _ in range(STEPS // TURN):
        wrapped.go_on(TURN)
        bare.go_on(TURN)
    return wrapped.error(), swift_error(game), wrapped.seconds / STEPS, bare.seconds / STEPS


def load_kernels() -> None:
    env = spe.SketchedEvaluator(make(GAMES[0]), gamma=GAMMA, seed=0)
    with warnings.catch_warnings(action="ignore"):
        Play(env, lambda frame, *_: env.value(frame)).go_on(1100)
    # Loading them makes a full collection due, which would be charged to one side.
    gc.collect()


def figures(games: list[str] = GAMES) -> Iterator[Figure]:
    load_kernels()
    errors = []
    for game in games:
        ours, theirs, wrapped, bare = measure(game)
        errors.append((ours, theirs))
        yield Figure(
            f"{game}, error", ours / theirs, "× SwiftTD", detail=f"{ours:.3f} against {theirs:.3f}"
        )
        detail = f"{1e6 * wrapped:.0f} µs against {1e6 * bare:.0f}"
        yield Figure(
            f"{game}, a step and a read",
            wrapped / bare,
            "× the bare env",
            at_most=1.3,
            detail=detail,
        )
    ours, theirs = np.mean(errors, axis=0)
    detail = f"{ours:.3f} against {theirs:.3f}"
    yield Figure("Mean error", ours / theirs, "× SwiftTD", at_most=0.95, detail=detail)


if __name__ == "__main__":
    for figure in figures(sys.argv[1:] or GAMES):
        print(figure, flush=True)
