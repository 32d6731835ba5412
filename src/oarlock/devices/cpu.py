"""Host memory, and how many threads the host can really run."""

import ctypes
import mmap
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from oarlock.core.allocator import aligned_bytes
from oarlock.core.device import Device, Direction
from oarlock.core.dtypes import Array
from oarlock.core.place import Place

# Blocks of these sizes get a mapping of their own. They pass between threads, and would fragment each thread's
# `malloc` heap. For larger ones NumPy asks for huge pages, which fill much faster.
_MAPPED_SIZES = range(1 << 15, 1 << 22)


class CpuDevice(Device):
    host_accessible = True
    dlpack_code = 1

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        self._blocks: dict[int, Array] = {}

    def allocate(self, nbytes: int) -> int:
        block = _mapping(nbytes) if nbytes in _MAPPED_SIZES else aligned_bytes(nbytes)
        address: int = block.ctypes.data
        self._blocks[address] = block
        return address

    def free(self, address: int) -> None:
        del self._blocks[address]

    def copy(self, target: int, source: int, nbytes: int, direction: Direction) -> None:
        ctypes.memmove(target, source, nbytes)

    def synchronize(self) -> None:
        """Work on the host is done when its call returns."""


def _mapping(nbytes: int) -> Array:
    try:
        return np.frombuffer(mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY), np.uint8)
    except OSError:
        raise MemoryError from None


def default_threads(root: Path = Path("/")) -> int:
    """The least of the physical cores that this process may run on and its cgroups' CPU quotas.

    A quota is rounded down, since threads that spin past it get the whole process throttled.
    """
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    cores = {
        _read(root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or cpu
        for cpu in allowed
    }
    return max(1, min([len(cores), *_quotas(root)]))


def _quotas(root: Path) -> Iterator[int]:
    for group in _cgroup_folders(root):
        limit = _read(group / "cpu.max").split() or [
            _read(group / "cpu.cfs_quota_us"),
            _read(group / "cpu.cfs_period_us"),
        ]
        if len(limit) == 2 and all(map(str.isdecimal, limit)) and int(limit[1]):  # no limit is "max" or -1
            yield int(limit[0]) // int(limit[1])


def _cgroup_folders(root: Path) -> Iterator[Path]:
    """The folder of this process's CPU cgroup and of each one above it, for cgroups v1 and v2."""
    groups = {}
    for line in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(group)
    for line in _read(root / "proc/self/mountinfo").splitlines():
        mount, _, filesystem = (part.split() for part in line.partition(" - "))
        if len(mount) < 5 or not filesystem or filesystem[0] not in groups:
            continue
        # In a container the mount starts part of the way down the hierarchy.
        path, mounted = groups[filesystem[0]], _unescaped(mount[3])
        below = path.relative_to(mounted) if path.is_relative_to(mounted) else PurePosixPath()
        for folder in (below, *below.parents):
            yield root / _unescaped(mount[4]).lstrip("/") / folder


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
