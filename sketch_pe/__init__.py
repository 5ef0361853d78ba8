"""What is this policy worth from this state? Sketched policy evaluation for Gymnasium."""

import importlib

import lazy_loader

from sketch_pe.envs import register_envs

__version__ = "0.1.0"

# The public names are listed in __init__.pyi, and load on first use to keep this import cheap.
_public, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    # This one needs an extra, so it is left out of `import *` and `help`.
    return importlib.import_module(".sb3", __name__) if name == "sb3" else _public(name)


register_envs()
