"""Tasks with known values, and the means to score an estimate on them.

For a quick prototype, `recording(TASKS[name], seed)` has a run's arrays and `truth(TASKS[name])`
its true values. Both are made once, and then read from the cache folder.
"""

from benchmarks.yardstick.catalogue import TASKS
from benchmarks.yardstick.replay import Recording, Replay, recording
from benchmarks.yardstick.task import Task, Truth, truth

__all__ = ["TASKS", "Recording", "Replay", "Task", "Truth", "recording", "truth"]
