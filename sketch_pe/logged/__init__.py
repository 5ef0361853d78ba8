"""Data that another policy made: importance ratios, and Minari datasets."""

from sketch_pe.logged.reading import Log, is_dataset
from sketch_pe.logged.recording import record
from sketch_pe.logged.weighting import Chances, weighted

__all__ = ["Chances", "Log", "is_dataset", "record", "weighted"]
