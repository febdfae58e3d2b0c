"""A container's limit on CPU time, which the number of cores does not show."""

from __future__ import annotations

import math
from pathlib import Path, PurePosixPath

_QUOTA_FILES = {  # by the folder at which each version of cgroups is mounted. They hold a quota, then its period.
    "sys/fs/cgroup": ["cpu.max"],
    "sys/fs/cgroup/cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"],
}


def cpu_quota(root: Path = Path("/")) -> float:
    """In cores: the lowest limit on this process's cgroup and those above it, or infinity."""
    quotas = [
        _quota([root / mount / group.relative_to("/") / name for name in names])
        for own in _cpu_groups(root)
        for group in (own, *own.parents)
        for mount, names in _QUOTA_FILES.items()
    ]
    return min(quotas, default=math.inf)


def _cpu_groups(root: Path) -> list[PurePosixPath]:
    try:
        lines = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return []
    entries = (line.split(":", 2) for line in lines)
    return [
        PurePosixPath("/", path)
        for _, controllers, path in entries
        if not controllers or "cpu" in controllers.split(",")  # version 2 names none
    ]


def _quota(files: list[Path]) -> float:
    """No limit is written "max", or -1."""
    try:
        quota, period = (int(word) for file in files for word in file.read_text().split())
    except (OSError, ValueError):
        return math.inf
    return quota / period if quota > 0 else math.inf
