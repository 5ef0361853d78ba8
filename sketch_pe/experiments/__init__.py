"""Sweeps. `runner` reads one of `studies`, does its `work`, and writes its `reports`."""
