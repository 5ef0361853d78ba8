"""Evaluating a policy in one call."""

from sketch_pe.estimates.estimate import Estimate
from sketch_pe.evaluation.run import evaluate

__all__ = ["Estimate", "evaluate"]
