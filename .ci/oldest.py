"""Print a pin of the oldest release that pyproject.toml admits, for all that users install.

PyTorch is left out: its old releases for Linux bring gigabytes of CUDA.
"""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = [project["optional-dependencies"][name] for name in ("sb3", "dask", "minari", "tables")]
contrib = [each for each in project["optional-dependencies"]["test"] if "sb3-contrib" in each]
for requirement in sum(extras, project["dependencies"] + contrib):
    name, least = re.sub(r"\[.*\]", "", requirement).split(">=")
    if name != "torch":
        print(f"{name}=={least}")
