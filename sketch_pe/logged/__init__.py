"""Data that another policy made: importance ratios, and Minari datasets."""

from sketch_pe.logged.defaults import off_policy_options
from sketch_pe.logged.reading import Log, is_dataset
from sketch_pe.logged.recording import record
from sketch_pe.logged.weighting import Chances, weighted

__all__ = ["Chances", "Log", "is_dataset", "off_policy_options", "record", "weighted"]
