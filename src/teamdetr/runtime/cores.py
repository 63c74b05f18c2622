"""How many cores this process may use. Nothing here imports torch."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """The cores that the process may run on, or a container's CPU quota, rounded up, if that is less."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *_quotas()])


def thread_count() -> int:
    """Threads for a pool or a library to compute on: OMP_NUM_THREADS if it is set, else the usable cores."""
    return chosen_threads() or usable_cores()


def chosen_threads() -> int | None:
    """The user's OMP_NUM_THREADS."""
    wanted = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(wanted) or None if wanted.isdecimal() else None


def _quotas() -> Iterator[int]:
    """In cores. The quota of each control group above the process binds it too."""
    try:
        lines = _OWN_GROUPS.read_text(errors="replace").splitlines()
    except OSError:  # not Linux
        return
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if not controllers:  # cgroup v2
            mount, names = _GROUPS, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, names = _GROUPS / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = PurePosixPath(group.lstrip("/"))
        for level in (own, *own.parents):  # a container may have its own group mounted as the top one
            with suppress(OSError, ValueError):  # no such level, or "max"
                quota, period = map(int, " ".join((mount / level / x).read_text() for x in names).split())
                if quota > 0:
                    yield math.ceil(quota / period)
