"""From evaluation to control: least-squares policy iteration, and the policies that it finds."""

from sketch_pe.control.policies import GreedyPolicy, LinearPolicy
from sketch_pe.control.result import LSPIResult
from sketch_pe.control.run import lspi

__all__ = ["GreedyPolicy", "LSPIResult", "LinearPolicy", "lspi"]
