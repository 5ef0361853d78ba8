"""Gymnasium wrappers: features as observations, and learning values as an env is stepped."""

from sketch_pe.wrappers.evaluator import SketchedEvaluator
from sketch_pe.wrappers.feature_observation import FeatureObservation

__all__ = ["FeatureObservation", "SketchedEvaluator"]
