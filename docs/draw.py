"""Redraw the tutorials' pictures, by running their code: `python docs/draw.py`."""

import re
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

for page in sorted(Path(__file__).resolve().parent.glob("tutorials/*.md")):
    text = page.read_text("utf-8")
    with TemporaryDirectory() as folder, chdir(folder):
        exec("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)), {})
        for shown in re.findall(r"^!\[.*\]\((.*)\)", text, re.MULTILINE):
            shutil.copy(next(Path().rglob(Path(shown).name)), page.parent / shown)
