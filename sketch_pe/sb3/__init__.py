"""Stable-Baselines3 models: loading them, evaluating them as they train, and auditing critics."""

from importlib.util import find_spec

from sketch_pe.core.checks import missing_extra

if find_spec("stable_baselines3") is None:
    raise missing_extra("sb3")

from sketch_pe.sb3.audit import CriticAudit, audit_critic
from sketch_pe.sb3.buffers import log
from sketch_pe.sb3.callback import SketchedValueCallback
from sketch_pe.sb3.eval_callback import EvalCallback
from sketch_pe.sb3.hidden import HiddenFeatures
from sketch_pe.sb3.loading import load
from sketch_pe.sources.policies.sb3.acting import policy

__all__ = [
    "CriticAudit",
    "EvalCallback",
    "HiddenFeatures",
    "SketchedValueCallback",
    "audit_critic",
    "load",
    "log",
    "policy",
]
