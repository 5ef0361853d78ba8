"""agent="auto": choosing a learner and its settings by held-out returns."""
