"""d3rlpy's fitted Q evaluation of a checkpoint, from the mixed log. Its values are cached.

d3rlpy pins an old Gymnasium, so install it beside this project's packages, not over them:

    pip install --no-deps --target /tmp/d3rlpy d3rlpy==2.8.1 gym==0.26.2 gym_notices tqdm \
        structlog colorama dataclasses-json marshmallow typing-inspect mypy_extensions
    PYTHONPATH=/tmp/d3rlpy python -m benchmarks log_checkpoints

It gets standardised observations, rewards scaled so that values are a few units (its discrete
loss is Huber's, which estimates a mean only for small errors), and 400/(1 − γ) updates.
"""

import contextlib
import io
import time
from functools import partial
from types import SimpleNamespace

import numpy as np

from benchmarks import checkpoint_logs

POLICIES, FEW_UPDATES, TIMED_UPDATES = (2, 5), 50, 1500


def fitted_q(env_id: str, index: int) -> float:
    """The start value."""
    fit = partial(_fit, env_id, index, _updates(env_id))
    return float(checkpoint_logs.cached(env_id, f"fqe-{index}", fit)["value"])


def seconds(env_id: str, index: int) -> float:
    """Of CPU, for its updates alone. They all cost the same, so only some are timed."""
    runs = (FEW_UPDATES, FEW_UPDATES, FEW_UPDATES + TIMED_UPDATES)
    _, short, long = (_fit(env_id, index, updates)["seconds"] for updates in runs)
    return (long - short) / TIMED_UPDATES * _updates(env_id)


def _updates(env_id: str) -> int:
    return round(400 / (1 - checkpoint_logs.TASKS[env_id][0]))


def _fit(env_id: str, index: int, updates: int) -> dict:
    import d3rlpy
    import torch

    torch.set_num_threads(1)
    d3rlpy.seed(0)
    gamma, log = checkpoint_logs.TASKS[env_id][0], checkpoint_logs.columns(env_id, "mixed")
    policy, seen = checkpoint_logs.policy(env_id, index), log["observations"]
    discrete = log["actions"].dtype.kind == "i"
    started = time.process_time()
    mean, spread = seen.mean(axis=0), seen.std(axis=0) + 1e-6
    unit = np.sqrt(np.mean(log["rewards"] ** 2)) / (1 - gamma) / 5
    standard = np.float32((seen - mean) / spread)

    def act(batch):
        actions = policy.actions(np.asarray(batch) * spread + mean)
        return np.asarray(actions, np.int64 if discrete else np.float32)

    best = SimpleNamespace(predict_best_action=lambda batch: torch.as_tensor(act(batch.numpy())))
    kind = d3rlpy.ope.DiscreteFQE if discrete else d3rlpy.ope.FQE
    config = d3rlpy.ope.FQEConfig(gamma=gamma, learning_rate=3e-4)
    learner = kind(algo=SimpleNamespace(impl=best, predict=act), config=config, device="cpu:0")
    ended, cut = log["terminations"], log["truncations"] & ~log["terminations"]
    with contextlib.redirect_stdout(io.StringIO()):
        data = d3rlpy.dataset.MDPDataset(
            standard, log["actions"], log["rewards"] / unit, ended, cut
        )
        silent = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
        learner.fit(data, n_steps=updates, n_steps_per_epoch=updates, **silent)
    starts = np.repeat(standard[np.append(True, (ended | cut)[:-1])], 16, axis=0)
    value = unit * learner.predict_value(starts, act(starts)).mean()
    return {"value": value, "seconds": time.process_time() - started}
