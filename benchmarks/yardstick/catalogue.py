"""The tasks. A third, spread over the kinds, are set aside."""

from functools import partial

from benchmarks.ppo_settings import BREAKOUT
from benchmarks.yardstick.blackjack import Blackjack
from benchmarks.yardstick.finite import Ring, Sepsis, ToyText
from benchmarks.yardstick.simulated import BuiltIn, Trained
from benchmarks.yardstick.task import Task

_dear = partial(Task, steps=50_000, cheap=False)
_sensed = partial(Ring, n=20, offset=0.5, time_limit=200, start=None)

TABULAR = (
    Task("frozen-lake", ToyText("FrozenLake"), 0.99),
    Task("frozen-lake-8x8", ToyText("FrozenLake8x8", epsilon=0.2), 0.99, set_aside=True),
    Task("cliff", ToyText("CliffWalking"), 0.99),
    Task("cliff-slippery", ToyText("CliffWalkingSlippery", epsilon=0.1), 0.99, set_aside=True),
    Task("taxi", ToyText("Taxi"), 0.99),
    Task("taxi-good", ToyText("Taxi", epsilon=0.2), 0.99, set_aside=True),
    Task("blackjack", Blackjack(), 1.0),
    Task("sepsis", Sepsis(), 1.0),
    Task("sepsis-uniform", Sepsis(clinicians=False), 1.0, set_aside=True),
)
RINGS = (
    Task("ring-offset", Ring(offset=100, time_limit=200, start=None), 0.99),
    Task("ring-rare", Ring(wave=0, prize=(0.01, 1)), 0.99),
    Task("ring-far-sighted", Ring(100, offset=1), 0.999),
    Task("ring-long", Ring(offset=1, end=0.001), 1.0),
    Task("ring-disaster", Ring(offset=1, prize=(0.008, -500), end=0.02), 0.95, set_aside=True),
    Task("ring-long-cut", Ring(30, offset=-2, end=0.003, time_limit=200), 1.0, set_aside=True),
    Task("outliers", _sensed(sensor="outliers"), 0.9),
    Task("drift", _sensed(sensor="drift"), 0.9),
    Task("useless", _sensed(sensor="useless"), 0.9),
    Task("waking", _sensed(sensor="waking"), 0.9),
    Task("units", _sensed(sensor="units", end=0.02), 0.95, set_aside=True),
)
BUILT_IN = (
    Task("lqr", BuiltIn("LQR", n_starts=2), 0.9),
    Task("mountain-car", BuiltIn("MountainCar"), 1.0),
    Task("puddle-world", BuiltIn("PuddleWorld"), 1.0),
    Task("paper-acrobot", BuiltIn("Acrobot", 10_000, 300, 100), 1.0, cheap=False),
    Task("energy", BuiltIn("EnergyAllocation"), 0.99, cheap=False, set_aside=True),
)
TRAINED = (
    _dear("cartpole", Trained("CartPole-v1", 2000, 150, 24), 0.99, set_aside=True),
    _dear("pendulum", Trained("Pendulum-v1", 4000, 300, 6), 0.95),
    _dear("acrobot", Trained("Acrobot-v1", 4000, 300, 24), 0.99, set_aside=True),
    _dear("lunar-lander", Trained("LunarLander-v3", 2000, 150, 12), 0.99),
    _dear("hopper", Trained("Hopper-v5", 2000, 200, 12), 0.99),
    _dear("half-cheetah", Trained("HalfCheetah-v5", 400, 100, 10), 0.99, set_aside=True),
    # Ant's steps are so slow that only short rollouts give tight values.
    _dear("ant", Trained("Ant-v5", 500, 120, 10), 0.95),
    _dear("breakout", Trained(BREAKOUT, 6000, 300, 40), 0.99),
)
TASKS = {task.name: task for task in (*TABULAR, *RINGS, *BUILT_IN, *TRAINED)}
