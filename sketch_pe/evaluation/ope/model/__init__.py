"""Rollouts in a learned one-step model, which stay right further from the logger than LSTD-Q."""
