"""What is this policy worth from this state? Sketched policy evaluation for Gymnasium."""

import lazy_loader

from sketch_pe.envs import register_envs

__version__ = "0.1.0"

# The public names are listed in __init__.pyi, and load on first use to keep this import cheap.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_envs()
