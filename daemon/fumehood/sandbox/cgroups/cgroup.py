"""What the kernel has counted for one sandbox. A cgroup that has gone reads as empty."""

from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fumehood.devices.hierarchies import UNIFIED, cached_bytes, memberships, read_figures, read_number

_LARGEST_CHARGE_BYTES = 4 << 20  # a charge that fails leaves the peak this far below the limit, at most


class Charged(NamedTuple):
    """The bytes that a cgroup holds."""

    private: int
    shared_or_swapped: int  # files in a tmpfs are among these
    kernel: int  # page tables, pipes, sockets, inodes
    cached: int  # of the host's files. The kernel drops these when it must, so they count against no limit


class Cgroup(ABC):
    """`memory` and `cpu` are its folders in the hierarchies that count those. Under v2 they are the same."""

    version: int

    def __init__(self, memory: Path, cpu: Path | None, *, holds_agent: bool) -> None:
        self.holds_agent = holds_agent
        self._memory = memory
        self._cpu = cpu

    def cpu_seconds(self) -> float | None:
        """Of every process that was ever in it. None if it does not count them."""
        if self._cpu is None:
            return None
        if (nanoseconds := read_number(self._cpu, "cpuacct.usage")) is not None:
            return nanoseconds / 1e9
        microseconds = read_figures(self._cpu, "cpu.stat").get("usage_usec")
        return None if microseconds is None else microseconds / 1e6

    @abstractmethod
    def charged(self) -> Charged: ...

    @abstractmethod
    def charged_without_caches(self) -> Charged:
        """Also without the kernel's caches of names and inodes. This may be slow."""

    @abstractmethod
    def peak(self) -> int:
        """The most bytes that it has held, of all kinds. 0 if the kernel does not say."""

    @abstractmethod
    def kills(self) -> int:
        """How many of its processes the kernel has killed for lack of memory, whoever lacked it."""

    @abstractmethod
    def has_met_its_limit(self) -> bool: ...

    @abstractmethod
    def limit_memory(self, size: int) -> None:
        """Sets the limit at which the kernel kills. It may only grow."""

    def _set(self, name: str, value: int) -> None:
        with open(f"{self._memory}/{name}", "r+b", buffering=0) as file:
            file.write(b"%d" % value)


class CgroupV1(Cgroup):
    version = 1
    _has_limit = False

    def charged(self) -> Charged:
        stat = read_figures(self._memory, "memory.stat")
        kernel = sum(read_number(self._memory, f"memory.{part}.usage_in_bytes") or 0 for part in ("kmem", "kmem.tcp"))
        return Charged(stat.get("rss", 0), stat.get("shmem", 0) + stat.get("swap", 0), kernel, cached_bytes(stat))

    def charged_without_caches(self) -> Charged:
        """v1 does not say how much of the kernel's memory is cache, so the kernel is told to drop that."""
        try:
            self._set("memory.force_empty", 0)
        except OSError:  # a container's cgroup belongs to root
            return self.charged()._replace(kernel=0)
        return self.charged()

    def peak(self) -> int:
        return read_number(self._memory, "memory.max_usage_in_bytes") or 0

    def kills(self) -> int:
        return read_figures(self._memory, "memory.oom_control").get("oom_kill", 0)

    def has_met_its_limit(self) -> bool:
        for counter in ("memory", "memory.memsw"):
            peak, limit = (read_number(self._memory, f"{counter}.{name}_in_bytes") for name in ("max_usage", "limit"))
            if peak and limit and peak > limit - _LARGEST_CHARGE_BYTES:
                return True
        return False

    def limit_memory(self, size: int) -> None:
        # The limit on memory and swap together may never be the lower of the two. Both start unlimited.
        names = ["memory.limit_in_bytes", "memory.memsw.limit_in_bytes"]
        for name in reversed(names) if self._has_limit else names:
            with suppress(FileNotFoundError):  # a kernel that does not count swap
                self._set(name, size)
        self._has_limit = True


class CgroupV2(Cgroup):
    version = 2

    def charged(self) -> Charged:
        stat = read_figures(self._memory, "memory.stat")
        swapped = max(0, (read_number(self._memory, "memory.swap.current") or 0) - stat.get("swapcached", 0))
        # Before Linux 5.18 there is no sum of the kernel's memory, and no part of it names the pages of pipes.
        rest = (read_number(self._memory, "memory.current") or 0) - stat.get("anon", 0) - stat.get("file", 0)
        kernel = stat["kernel"] + stat.get("sock", 0) if "kernel" in stat else rest
        names = stat.get("slab_reclaimable", 0)
        return Charged(stat.get("anon", 0), stat.get("shmem", 0) + swapped, kernel - names, cached_bytes(stat) + names)

    def charged_without_caches(self) -> Charged:
        return self.charged()

    def peak(self) -> int:
        return read_number(self._memory, "memory.peak") or 0

    def kills(self) -> int:
        return read_figures(self._memory, "memory.events").get("oom_kill", 0)

    def has_met_its_limit(self) -> bool:
        return read_figures(self._memory, "memory.events").get("oom", 0) > 0  # an ancestor's limit is not counted here

    def limit_memory(self, size: int) -> None:
        for name in ("memory.max", "memory.swap.max"):
            with suppress(FileNotFoundError):  # a kernel that does not count swap
                self._set(name, size)


def cgroup_of_container(agent: int, id: str) -> Cgroup | None:
    """The cgroup that an engine made for a container, if we can see it. `agent` is a pid in our namespace."""
    own = {name: found.folder for name, found in memberships(agent).items() if id in found.folder.name}
    if "memory" in own:
        return CgroupV1(own["memory"], own.get("cpuacct") or own.get(UNIFIED), holds_agent=True)
    if UNIFIED in own and (own[UNIFIED] / "memory.current").exists():
        return CgroupV2(own[UNIFIED], own[UNIFIED], holds_agent=True)
    return None
