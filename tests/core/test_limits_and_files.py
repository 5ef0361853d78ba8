"""The memory limit, files that are saved over, and the seeds that envs are handed."""

import math
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sketch_pe.core.files import atomic_write
from sketch_pe.core.memory import cgroup_limit
from sketch_pe.core.seeds import derive_seed
from sketch_pe.sources.collect import collect

V1 = "9:cpu,cpuacct:/\n4:memory:/jobs/7\n0::/\n"


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/\n", {"memory.max": "2048\n"}, 2048),
        ("0::/jobs/7\n", {"jobs/7/memory.max": "max\n", "jobs/memory.max": "512\n"}, 512),
        ("0::/jobs/7\n", {"jobs/7/memory.max": "max\n", "jobs/8/memory.max": "1\n"}, math.inf),
        (V1, {"memory/jobs/7/memory.limit_in_bytes": "99\n"}, 99),
        (V1, {"memory/memory.limit_in_bytes": "77\n"}, 77),
    ],
    ids=["container", "parent", "none", "version 1", "version 1 container"],
)
def test_the_least_limit_of_the_control_groups_is_found(groups, files, limit, tmp_path):
    assert cgroup_limit(tmp_path) == math.inf
    laid_out = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (laid_out | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cgroup_limit(tmp_path) == limit


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces these limits.")
@pytest.mark.parametrize("kind", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_what_the_limit_allows_under_ulimit_can_be_allocated(kind, monkeypatch):
    monkeypatch.delenv("SKETCH_PE_MAX_GIB", raising=False)
    code = f"""
import resource, numpy
from sketch_pe.core.checks import memory_limit
held = numpy.empty(2**30, "u1")
resource.setrlimit(resource.{kind}, (2**31, 2**31))
assert 0 < memory_limit() < 2**30
numpy.empty(int(0.95 * memory_limit()), "u1")
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.skipif(sys.platform == "win32", reason="It has no such modes.")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_over_a_file_keeps_its_mode_and_the_link_to_it(mode, tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch()
    real.chmod(mode)
    link.symlink_to(real)
    with atomic_write(link) as file:
        file.write(b"new")
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (b"new", mode)
    assert link.is_symlink()


class Legacy(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        self.rng = np.random.RandomState(seed)
        return self.env.reset(seed=seed, options=options)


def test_a_seed_fits_in_32_bits_and_a_built_in_env_still_uses_all_63():
    env = gym.make("PuddleWorld-v0")
    (steps,) = collect(Legacy(env), steps=1, seed=0)
    assert derive_seed(0, "env") >= 2**32
    assert_array_equal(steps.observations[0], env.reset(seed=derive_seed(0, "env"))[0])
