"""The built-in environments."""


def register_envs() -> None:
    """Register every env with Gymnasium, without importing it."""
