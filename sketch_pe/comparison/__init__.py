"""Several policies, valued at the same start states in two independent ways."""

from sketch_pe.comparison.results import Comparison, PolicyValue
from sketch_pe.comparison.run import compare

__all__ = ["Comparison", "PolicyValue", "compare"]
