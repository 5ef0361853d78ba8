"""Ground truth: exact values where they are known, and otherwise the mean of many rollouts."""
