"""Steps that were taken earlier: reading them, and recording them."""
