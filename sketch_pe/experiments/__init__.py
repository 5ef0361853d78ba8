"""Learning curves and sweeps: a study is parsed, cut into tasks, run, stored and reported."""
