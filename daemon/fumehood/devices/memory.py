"""The memory that this process can really have: the host's, within the limits of its cgroup and of the ancestors."""

import re
from pathlib import Path
from typing import NamedTuple

from fumehood.devices.hierarchies import UNIFIED, cached_bytes, memberships, read_figures, read_number
from fumehood.errors import HarnessError


class ShortOfMemory(HarnessError):
    """The kernel killed a process that was within its own limit, because the host or the container had no more."""


class HostMemory(NamedTuple):
    total: int  # bytes
    available: int  # free, or in caches that the kernel would drop


def host_memory_now() -> HostMemory:
    figures = dict(re.findall(r"^(MemTotal|MemAvailable):\s+(\d+)", Path("/proc/meminfo").read_text(), re.MULTILINE))
    bounds = [HostMemory(int(figures["MemTotal"]) << 10, int(figures["MemAvailable"]) << 10)]
    own = memberships()
    if "memory" in own:
        bounds += filter(None, map(_bound_in_v1, own["memory"].lineage))
    elif UNIFIED in own:
        bounds += filter(None, map(_bound_in_v2, own[UNIFIED].lineage))
    return HostMemory(min(bound.total for bound in bounds), max(0, min(bound.available for bound in bounds)))


def _bound_in_v1(folder: Path) -> HostMemory | None:
    stat = read_figures(folder, "memory.stat")
    if (limit := stat.get("hierarchical_memory_limit")) is None:  # it covers ancestors that a container hides
        return None
    cached = cached_bytes(stat, "total_")
    return HostMemory(limit, limit - (read_number(folder, "memory.usage_in_bytes") or 0) + cached)


def _bound_in_v2(folder: Path) -> HostMemory | None:
    # Above memory.high nothing is killed, but everything crawls.
    limits = [limit for name in ("memory.max", "memory.high") if (limit := read_number(folder, name)) is not None]
    if not limits:
        return None
    stat = read_figures(folder, "memory.stat")
    cached = cached_bytes(stat) + stat.get("slab_reclaimable", 0)
    return HostMemory(min(limits), min(limits) - (read_number(folder, "memory.current") or 0) + cached)


def kills_on_the_host() -> int:
    """A counter of the processes that the kernel has killed for lack of memory, anywhere on the host."""
    return read_figures("/proc", "vmstat").get("oom_kill", 0)
