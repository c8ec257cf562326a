"""How many cores this process may really use. onnxruntime and `os.cpu_count` see the whole host."""

import math
import os
from pathlib import Path

MAX_THREADS = 8  # a batch of a few hundred rows cannot keep more busy


def usable_cores(root: Path = Path("/")) -> int:
    """The least of the CPU affinity and every cgroup quota above us, rounded down to avoid throttling."""
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min(affinity, *map(_quota, _cgroup_folders(root)))))


def _cgroup_folders(root: Path) -> list[Path]:
    mount = root / "sys/fs/cgroup"
    folders = [mount]
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own = Path(group.lstrip("/"))
            folders += [mount / controllers / level for level in (own, *own.parents)]
    return folders


def _quota(folder: Path) -> float:
    version_1 = f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
    match (_read(folder / "cpu.max") or version_1).split():
        case [quota, period] if quota.isdigit():
            return int(quota) / int(period)
    return math.inf


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
