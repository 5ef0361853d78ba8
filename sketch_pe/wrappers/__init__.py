"""Gymnasium wrappers: features as observations, and learning values as an env is stepped."""
