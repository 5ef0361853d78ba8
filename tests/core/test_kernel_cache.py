"""The cache of compiled code never serves what other source, or another processor, compiled."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sketch_pe

# A kernel two imports and two folders away from a constant, in a file that holds no kernel.
FILES = {
    "envs/far.py": "FACTOR = 2\n",
    "features/near.py": "from sketch_pe.envs.far import FACTOR\nSCALE = 10 * FACTOR\n",
    "agents/scaled.py": (
        "from sketch_pe.features.near import SCALE\n"
        "from sketch_pe.core.numerics.jit import kernel\n"
        "@kernel\n"
        "def scaled(x):\n"
        "    return SCALE * x\n"
        "@kernel\n"
        "def second(row):\n"
        "    return row[1]\n"
    ),
}
CALL = "from sketch_pe.agents.scaled import scaled as f; print(f(1), len(f.stats.cache_hits))"


@pytest.fixture
def package(tmp_path):
    copy = shutil.copytree(Path(sketch_pe.__file__).parent, tmp_path / "sketch_pe")
    for name, text in FILES.items():
        (copy / name).write_text(text)
    return copy


def run(package, code, **environment):
    environment = os.environ | environment | {"SKETCH_PE_CACHE": str(package.parent / "cache")}
    command = [sys.executable, "-B", "-c", code]
    return subprocess.run(
        command, cwd=package.parent, env=environment, capture_output=True, text=True
    )


def result_and_hits(package, **environment):
    return tuple(map(int, run(package, CALL, **environment).stdout.split()))


def test_an_edit_compiles_again_just_what_imports_it(package):
    assert result_and_hits(package) == (20, 0)
    (package / "cli/output.py").write_text("")
    assert result_and_hits(package) == (20, 1)
    (package / "envs/far.py").write_text("FACTOR = 3\n")
    assert result_and_hits(package) == (30, 0)


def test_processors_share_no_files(package):
    folders = []
    for environment in {}, {"NUMBA_CPU_NAME": "generic"}:
        result_and_hits(package, **environment)
        folders.append({path.parent for path in package.parent.rglob("scaled*.nbc")})
    assert [len(each) for each in folders] == [1, 2]


def test_bounds_checks_never_get_unchecked_code_from_the_cache(package):
    code = "from sketch_pe.agents.scaled import second; import numpy; second(numpy.ones(2)[:1])"
    assert run(package, code, NUMBA_BOUNDSCHECK="0").returncode == 0
    assert "IndexError" in run(package, code, NUMBA_BOUNDSCHECK="1").stderr


def test_compiling_is_announced_once_and_only_for_our_kernels(package):
    code = f"{CALL}; f(1.0); import numba; numba.njit(lambda: 0)()"
    assert run(package, code).stderr.count("is compiling") == 1
    assert run(package, code).stderr == ""
