"""What `evaluate` and the wrappers share: an estimate, how to set one up, and how to feed it."""
