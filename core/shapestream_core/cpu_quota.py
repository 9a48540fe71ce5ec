"""The number of CPU cores available to this process."""

import os
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
# Each entry holds a quota followed by a period: cgroup version 2, then version 1.
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


def get_usable_core_count(cgroup: Path = _CGROUP) -> int:
    """Return `os.process_cpu_count()`, capped by the CPU quota under the `cgroup` directory."""
    core_count = os.process_cpu_count() or 1
    for names in _QUOTA_FILES:
        if (cgroup / names[0]).exists():
            quota, period = " ".join((cgroup / name).read_text() for name in names).split()
            if quota.isdecimal():
                return max(1, min(core_count, round(int(quota) / int(period))))
    return core_count
