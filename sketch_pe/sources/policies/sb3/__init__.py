"""Stable-Baselines3 models as policies. Importing any module here loads torch."""
