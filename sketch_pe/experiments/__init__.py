"""Sweeps: a study is parsed, cut into tasks, run wherever there are cores, stored and reported."""

from sketch_pe.experiments.runner import sweep

__all__ = ["sweep"]
