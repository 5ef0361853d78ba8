"""Checked data and plumbing, which know nothing of envs' dynamics or of learning."""
