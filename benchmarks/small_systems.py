"""Small controlled systems whose episodes run side by side, so that logs and truths cost little.

Each has six policies, from poor to good, as a run's checkpoints are. A policy's `skill` is 0 to 1.
A seventh and an eighth are two of those with no noise.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

SKILLS, LOGGERS = np.linspace(0, 1, 6), (1, 3, 5)
POLICIES = [(skill, True) for skill in SKILLS] + [(SKILLS[2], False), (SKILLS[5], False)]
STEPS, TRUE_EPISODES = 20_000, 10_000


@dataclass(frozen=True)
class System:
    """`start(n, rng)`; `step(s, a, rng)` gives s′, r and the ends; `act(s, skill, rng)`.

    With no `rng`, `act` is deterministic.
    """

    gamma: float
    length: int
    start: Callable
    step: Callable
    act: Callable


def noisy(actions, deviation, rng):
    return actions if rng is None else actions + deviation * rng.normal(size=actions.shape)


def slipping(actions, n, chance, rng):
    if rng is None:
        return actions
    return np.where(rng.random(len(actions)) < chance, rng.integers(n, size=len(actions)), actions)


def carts(s, a, rng):
    """Two masses on a spring, each with a motor."""
    x, v = s[:, :2], s[:, 2:]
    v = 0.97 * v + 0.2 * (a + 0.5 * (x[:, ::-1] - x)) + 0.03 * rng.normal(size=v.shape)
    cost = (s**2).sum(axis=1) + 0.1 * (a**2).sum(axis=1)
    return np.hstack([x + 0.2 * v, v]), -cost, np.zeros(len(s), bool)


def hill(s, a, rng):
    """Mountain Car."""
    v = np.clip(s[:, 1] + 0.001 * (a - 1) - 0.0025 * np.cos(3 * s[:, 0]), -0.07, 0.07)
    x = np.maximum(s[:, 0] + v, -1.2)
    return np.column_stack([x, v * (x > -1.2)]), -np.ones(len(s)), x >= 0.5


def shop(s, a, rng):
    """Stock, an order on its way, and a demand that drifts."""
    stock, coming, demand = s.T
    sold = np.minimum(stock + coming, rng.gamma(4, demand / 4))
    left = np.minimum(stock + coming - sold, 30)
    demand = 4 + 0.9 * (demand - 4) + rng.uniform(-0.39, 0.39, len(s))
    profit = 3 * sold - 2.0 * a - 0.15 * left - (a > 0)
    return np.column_stack([left, 2.0 * a, demand]), profit, np.zeros(len(s), bool)


def marsh(s, a, rng):
    """A walk to a corner, round a costly patch."""
    s = np.clip(s + 0.06 * np.clip(a, -1, 1) + 0.01 * rng.normal(size=s.shape), 0, 1)
    return s, -1 - 6 * np.exp(-((s - 0.5) ** 2).sum(axis=1) / 0.03), s.sum(axis=1) > 1.8


def round_the_marsh(s, skill, rng):
    heading = np.where(s[:, :1] < 0.8, [1, 1 - skill], [1 - skill, 1])
    return noisy((0.4 + 0.5 * skill) * heading, 0.6 - 0.3 * skill, rng)


def queues(s, a, rng):
    """One server for two queues, of which the second costs more."""
    served = (a[:, None] == [0, 1]) & (rng.random(s.shape) < 0.8)
    reached = np.clip(s - served, 0, None) + (rng.random(s.shape) < 0.3)
    return np.minimum(reached, 12), -(s @ [1.0, 3.0]), np.zeros(len(s), bool)


def patient(s, a, rng):
    """A drug in the blood lowers a fever, and too much of it ends the treatment."""
    drug = 0.7 * s[:, 0] + np.clip(a[:, 0], 0, 2)
    fever = 0.85 * s[:, 1] + 0.6 - 0.6 * drug / (1 + drug) + 0.15 * rng.normal(size=len(s))
    harm = 0.9 * s[:, 2] + 0.1 * drug**2
    stopped = rng.random(len(s)) < 0.002 * harm**2
    return np.column_stack([drug, fever, harm]), 3 - abs(fever) - 5 * stopped, stopped


def rover(s, a, rng):
    """It turns left or right, and goes slowly or fast, to the origin."""
    heading = np.arctan2(s[:, 3], s[:, 2]) + 0.4 * (a[:, 0] - 1) + 0.05 * rng.normal(size=len(s))
    facing = np.column_stack([np.cos(heading), np.sin(heading)])
    at = np.clip(s[:, :2] + (0.03 + 0.05 * a[:, 1:]) * facing, -2, 2)
    arrived = np.hypot(*at.T) < 0.2
    return np.hstack([at, facing]), 10.0 * arrived - 0.05 * a[:, 1], arrived


def rover_starts(n, rng):
    heading = rng.uniform(0, 2 * np.pi, n)
    return np.column_stack([rng.uniform(0.5, 1.5, (n, 2)), np.cos(heading), np.sin(heading)])


def homing(s, skill, rng):
    left, ahead = s[:, 0] * s[:, 3] - s[:, 1] * s[:, 2], -(s[:, :2] * s[:, 2:]).sum(axis=1)
    turn = 1 + np.clip(np.round(np.arctan2(left, ahead) / 0.4), -1, 1).astype(int)
    slip = 0.8 - 0.7 * skill
    return np.column_stack([slipping(turn, 3, slip, rng), slipping(1 * (ahead > 0), 2, slip, rng)])


# Nothing was chosen on these.
SET_ASIDE = ("queues", "patient", "rover")
SYSTEMS = {
    "carts": System(
        *(0.95, 50, lambda n, rng: rng.normal(size=(n, 4)) * [1, 1, 0.3, 0.3], carts),
        lambda s, k, rng: noisy(-(0.1 + k) * (s[:, :2] + 1.2 * s[:, 2:]), 0.6 - 0.3 * k, rng),
    ),
    "hill": System(
        *(0.99, 200, lambda n, rng: rng.uniform([-0.6, 0], [-0.4, 0], (n, 2)), hill),
        lambda s, k, rng: slipping(2 * (s[:, 1] >= 0), 3, 0.75 - 0.7 * k, rng),
    ),
    "shop": System(
        *(0.95, 100, lambda n, rng: rng.uniform([0, 0, 3], [8, 0, 5], (n, 3)), shop),
        lambda s, k, rng: slipping(
            np.clip((s @ [-1, -1, 0.7 + 2 * k]) // 2 + 1, 0, 4).astype(int), 5, 0.15, rng
        ),
    ),
    "marsh": System(0.97, 100, lambda n, rng: rng.uniform(0, 0.2, (n, 2)), marsh, round_the_marsh),
    "queues": System(
        *(0.95, 100, lambda n, rng: rng.integers(4, size=(n, 2)), queues),
        lambda s, k, rng: slipping(
            1 * (s[:, 1] > (1.5 - 1.5 * k) * s[:, 0]), 2, 0.8 - 0.7 * k, rng
        ),
    ),
    "patient": System(
        *(0.95, 60, lambda n, rng: rng.uniform([0, 2, 0], [0, 4, 0], (n, 3)), patient),
        lambda s, k, rng: np.clip(noisy(0.05 + 0.25 * k * s[:, 1:2], 0.2, rng), 0, 2),
    ),
    "rover": System(0.97, 120, rover_starts, rover, homing),
}


class Skilled:
    def __init__(self, name: str, index: int) -> None:
        skill, explores = POLICIES[index]
        rng = np.random.default_rng(index) if explores else None
        self.actions = lambda seen: SYSTEMS[name].act(np.asarray(seen), skill, rng)

    def __call__(self, observation):
        return self.actions([observation])[0]


def played(system: System, skill: float, explores: bool, episodes: int, length: int, rng):
    """For each time, the columns of the episodes that still run."""
    running, s = np.arange(episodes), system.start(episodes, rng)
    for _ in range(length):
        a = system.act(s, skill, rng if explores else None)
        reached, reward, ended = system.step(s, a, rng)
        yield s, a, reward, ended, reached, running
        running, s = running[~ended], reached[~ended]
        if not len(s):
            return


@functools.cache
def true_values(name: str) -> np.ndarray:
    system, values = SYSTEMS[name], []
    length = int(np.log(1e-3) / np.log(system.gamma))
    for policy in POLICIES:
        times = played(system, *policy, TRUE_EPISODES, length, np.random.default_rng(10**6))
        values.append(sum(system.gamma**t * each[2].sum() for t, each in enumerate(times)))
    return np.array(values) / TRUE_EPISODES


def columns(name: str, kind: str, seed: int = 0, steps: int = STEPS) -> dict[str, np.ndarray]:
    """Whole episodes, "mixed" from three policies, or all of the "worst" or a "deterministic"."""
    system, rng, rows = SYSTEMS[name], np.random.default_rng(seed), []
    loggers = {"mixed": LOGGERS, "worst": (0,), "deterministic": (3,)}[kind]
    begun = held = 0
    while held < steps:
        for index in loggers:
            policy = SKILLS[index], kind != "deterministic"
            for *step, running in played(system, *policy, 4, system.length, rng):
                rows.append((*step, begun + running))
                held += len(running)
            begun += 4
    names = ("observations", "actions", "rewards", "terminations", "next_observations", "episodes")
    return dict(zip(names, map(np.concatenate, zip(*rows, strict=True)), strict=True))
