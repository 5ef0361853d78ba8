"""How much memory this process can really have: in a container or a job, less than the machine."""

import functools
import math
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

# By the controller that /proc/self/cgroup names, none in version 2: its folder and its file.
CGROUP_LIMITS = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}


def memory_share() -> float:
    """Half of the least of the limits on this process, and no more than `ulimit` leaves free."""
    share = _machine_limit() / 2
    if hasattr(psutil, "RLIMIT_AS"):
        import resource

        for kind, usage in (psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data"):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                used = getattr(psutil.Process().memory_info(), usage)
                share = min(share, limit / 2, limit - used)
    return float(max(share, 0))


@functools.cache
def _machine_limit() -> float:
    """Read once: it takes a dozen files, and every large array is checked against it."""
    return min(psutil.virtual_memory().total, cgroup_limit())


def cgroup_limit(root: Path = Path("/")) -> float:
    """The least limit, in bytes, on this process's control groups and on those above them."""
    least = math.inf
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            for controller in CGROUP_LIMITS.keys() & controllers.split(","):
                folder, name = CGROUP_LIMITS[controller]
                group = PurePosixPath(path.lstrip("/"))
                # A container sees its own group at the top, whatever the path says.
                for each in group, *group.parents:
                    with suppress(OSError, ValueError):
                        file = root.joinpath("sys/fs/cgroup", folder, each, name)
                        least = min(least, int(file.read_text()))
    return least
