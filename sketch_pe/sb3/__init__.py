"""Stable-Baselines3 models: as policies, as feature maps, and with their critics under audit."""

from importlib.util import find_spec

from sketch_pe.core.checks import missing_extra

if find_spec("stable_baselines3") is None:
    raise missing_extra("sb3")

from sketch_pe.sb3.audit import CriticAudit, audit_critic
from sketch_pe.sb3.buffers import log
from sketch_pe.sb3.callback import SketchedValueCallback
from sketch_pe.sb3.hidden import HiddenFeatures
from sketch_pe.sources.policies.sb3.acting import policy

__all__ = [
    "CriticAudit",
    "HiddenFeatures",
    "SketchedValueCallback",
    "audit_critic",
    "log",
    "policy",
]
