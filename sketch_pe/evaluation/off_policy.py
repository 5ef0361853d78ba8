"""TEMPORARY: until its users have moved to `request.py`."""

from sketch_pe.evaluation.request import off_policy_options

__all__ = ["off_policy_options"]
