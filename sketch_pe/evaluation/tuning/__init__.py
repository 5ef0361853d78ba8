"""Choosing features, a learner and its settings by held-out returns."""
