"""Where users wait on learning: a first run, a vector env's loop, reads, and ten times the size."""

import tempfile
import warnings
from collections.abc import Iterator
from functools import partial

import gymnasium as gym
import numpy as np

import sketch_pe as spe
from benchmarks.harness import IMPORTS, Figure, best_times, children_time, process
from benchmarks.stress import growth

PIPELINE = """
import gymnasium as gym
import sketch_pe as spe

env = spe.FeatureObservation(gym.make("PuddleWorld-v0"), "tiles")
policy = spe.behaviour_policy(env, seed=0)
agent = spe.LeftSketchedATD(env.features.n_features, k=50, seed=0)
(x, _), first = env.reset(seed=0), True
for _ in range(500):
    x_next, reward, terminated, truncated, _ = env.step(policy(x))
    agent.update(spe.Transitions(x, reward, 1.0 - terminated, x_next, first=first))
    first = terminated or truncated
    x = env.reset()[0] if first else x_next
spe.true_values(env, n_states=20, n_rollouts=20, seed=0).rmse(agent)
"""
EVALUATE = """
import gymnasium as gym
import sketch_pe as spe

env = gym.make("PuddleWorld-v0")
result = spe.evaluate(env, agent="atd-l", features="tiles", steps=500, seed=0)
spe.true_values(env, n_states=20, n_rollouts=20, seed=0).rmse(result)
"""


def with_empty_cache(code):
    with tempfile.TemporaryDirectory() as folder:
        process(code, SKETCH_PE_CACHE=folder)()


def processes(how, code):
    jobs = process(IMPORTS), process(code), partial(with_empty_cache, code)
    imports, later, first = best_times(*jobs, repeats=2, clock=children_time)
    work = f"500 steps of ATD-L {how} and a small oracle"
    for when, seconds, target in ("with an empty cache", first, 18), ("later", later, 2.5):
        detail = f"{seconds:.2f} against {imports:.2f} s"
        yield Figure(f"{work}, {when}", seconds / imports, "× the imports", None, target, detail)


def watch_cart_poles(ticks, reads):
    """A new wrapper, so that its warm-up and its fit count too."""
    envs = spe.SketchedEvaluator(gym.make_vec("CartPole-v1", 64), gamma=0.99, seed=0)
    envs.reset(seed=0)
    for actions in np.random.default_rng(0).integers(2, size=(ticks, 64)):
        observations = envs.step(actions)[0]
        if reads:
            envs.predict(observations)
    envs.close()


def vector_reads(ticks):
    jobs = (partial(watch_cart_poles, ticks, reads) for reads in (False, True))
    unread, read = best_times(*jobs, repeats=3)
    work = f"The wrapper on 64 CartPoles, with `predict` after each of {ticks:,} steps"
    return Figure(work, read / unread, "× no read", None, 2, f"{read:.2f} against {unread:.2f} s")


def vector_loop(n_envs, keep=lambda *_: None):
    """A million steps, as the manual writes the loop."""
    envs = spe.FeatureObservation(gym.make_vec("PuddleWorld-v0", n_envs), "tiles")
    policy, streams = spe.behaviour_policy(envs, seed=0), range(n_envs)
    agent = spe.LeftSketchedATD(envs.features.n_features, k=50, seed=0)
    (x, _), ended = envs.reset(seed=0), np.zeros(n_envs, bool)
    for _ in range(10**6 // n_envs):
        x_next, rewards, terminated, truncated, _ = envs.step(policy(x))
        agent.update(spe.Transitions(x, rewards, ~terminated, x_next, rho=~ended, stream=streams))
        keep((x, rewards, ~terminated, x_next, ~ended, streams))
        x, ended = x_next, terminated | truncated


def vector_pipeline(n_envs):
    """The learner's own time is that of one `update` with all the same steps."""
    batches = []
    vector_loop(n_envs, batches.append)
    *columns, rho, stream = map(np.concatenate, zip(*batches, strict=True))
    steps = spe.Transitions(*columns, rho=rho, stream=stream)
    whole, own = best_times(
        partial(vector_loop, n_envs),
        lambda: spe.LeftSketchedATD(1024, k=50, seed=0).update(steps),
        repeats=1,
    )
    work = f"A million steps of {n_envs} Puddle Worlds through tiles into ATD-L"
    return Figure(work, whole / own, "× the learner", None, 3, f"{whole:.2f} against {own:.2f} s")


class Pong(gym.Env):
    """A ball that bounces over a still background, in colour frames of any size."""

    action_space = gym.spaces.Discrete(1)

    def __init__(self, height, width):
        self.observation_space = gym.spaces.Box(0, 255, (height, width, 3), np.uint8)
        self.background = np.full((height, width, 3), 40, np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.speed = self.np_random.random(2), self.np_random.uniform(0.01, 0.04, 2)
        return self.frame(), {}

    def step(self, action):
        self.at = self.at + self.speed
        return self.frame(), float(self.at[0] % 1 < 0.1), False, bool(self.at[0] > 8), {}

    def frame(self):
        frame, size = self.background.copy(), np.array(self.background.shape[:2])
        (top, left), (high, wide) = (abs(self.at % 2 - 1) * 0.9 * size).astype(int), size // 10
        frame[top : top + high, left : left + wide] = 255
        return frame


def watch_frames(height, width, steps):
    env = spe.SketchedEvaluator(Pong(height, width), gamma=0.9, seed=0)
    env.reset(seed=0)
    for _ in range(steps):
        frame, _, _, truncated, _ = env.step(0)
        env.value(frame)
        if truncated:
            env.reset()


def evaluate_frames(height, width, steps):
    spe.evaluate(Pong(height, width), lambda _: 0, gamma=0.9, steps=steps, seed=0)


def watch_many(n_envs):
    envs = spe.SketchedEvaluator(gym.make_vec("CartPole-v1", n_envs), gamma=0.99, seed=0)
    envs.reset(seed=0)
    for actions in np.random.default_rng(0).integers(2, size=(400, n_envs)):
        envs.predict(envs.step(actions)[0])


def ten_times():
    for name, job in ("The wrapper", watch_frames), ("`evaluate`", evaluate_frames):
        usual = partial(job, 84, 84, 3000)
        yield from growth(f"{name}, frames of 10× the pixels", usual, partial(job, 240, 294, 3000))
        yield from growth(f"{name}, 10× the frames", usual, partial(job, 84, 84, 30_000))
    sizes = (partial(watch_many, n_envs) for n_envs in (64, 640))
    yield from growth("The wrapper, read on 640 sub-environments over 64", *sizes)


def figures() -> Iterator[Figure]:
    yield from processes("in a loop", PIPELINE)
    yield from processes("by `evaluate`", EVALUATE)
    # Runs this short are far from learned, and the checks say so.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        yield from map(vector_reads, (500, 3000))
        yield from map(vector_pipeline, (16, 64, 256))
        yield from ten_times()
