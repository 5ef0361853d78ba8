"""Several policies, valued at the same start states in two independent ways."""
