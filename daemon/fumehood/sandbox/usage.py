"""Measures a sandbox from outside, through descriptors of its own /proc and file systems.

That needs no cgroup. Where there is one, it adds the memory that is in no process's resident set, and it says whose
limit made the kernel kill.
"""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from fumehood import text
from fumehood.devices.memory import ShortOfMemory, host_memory_now, kills_on_the_host
from fumehood.files.tree import MAX_FILES
from fumehood.sandbox.cgroups.cgroup import Cgroup, Charged
from fumehood.sandbox.contract import Limits

_STATUS = re.compile(rb"^(VmRSS|RssShmem|VmPTE|VmSwap|Threads):\s+(\d+)", re.MULTILINE)
_PROPORTIONAL = re.compile(rb"^(?:Pss|SwapPss):\s+(\d+)", re.MULTILINE)
# What the kernel spends on a file in a tmpfs, which counts as disk too: an inode and a name, and an index of its pages.
_KERNEL_BYTES_PER_FILE, _STORED_BYTES_PER_KERNEL_BYTE = 2048, 256


class ThreadTimes(NamedTuple):
    """Seconds on a core, and seconds waiting for one."""

    ran: float
    waited: float

    def since(self, before: "ThreadTimes | None") -> "ThreadTimes":
        """A thread with lower figures than `before` is a new one that has the same id."""
        if before is None or self.ran < before.ran or self.waited < before.waited:
            return self
        return ThreadTimes(self.ran - before.ran, self.waited - before.waited)


class Usage:
    """It is made just before the command starts."""

    def __init__(self, proc: int, file_systems: list[int], limits: Limits, cgroup: Cgroup | None) -> None:
        """Files that exist already were supplied by the harness, and do not count towards the disk limit."""
        self._proc = proc
        self._file_systems = file_systems
        self._most_stored = self._most_files = self._most_cached = 0
        self._initial_bytes, self._initial_files = self._stored()
        self._agent_bytes = 0
        if cgroup and cgroup.holds_agent:
            self._agent_bytes = self._without_files(cgroup.charged(), self._initial_bytes, self._initial_files)
        self._kills_before = None if cgroup else kills_on_the_host()
        self.limits = limits
        self.cgroup = cgroup
        self.seconds_behind_locks = 0.0  # spent in readings that the command could have made slow
        self._threads = 0
        self.allow_memory(0)

    def allow_memory(self, extra: int) -> None:
        """Raises the memory limit. The kernel's own limit lies above it by all that the files may take."""
        self.limits = limits = self.limits._replace(memory=self.limits.memory + extra)
        if self.cgroup and not self.cgroup.holds_agent:  # a container's limit is the engine's to set
            self.cgroup.limit_memory(limits.memory + _cost_of_files(self._initial_bytes + limits.disk, MAX_FILES))

    def forget_cgroup(self) -> None:
        """For a command that the kernel did not let in."""
        self.cgroup, self._kills_before = None, kills_on_the_host()

    def breach(self) -> str | None:
        """The name of a limit that is exceeded now."""
        with self._behind_locks():
            return self._breach()

    @contextmanager
    def _behind_locks(self) -> Iterator[None]:
        """A reading can wait for a lock in the kernel, which one thread of the command holds while others starve it."""
        began, had_threads = time.monotonic(), self._threads > 1
        yield
        if had_threads or self._threads > 1:
            self.seconds_behind_locks += time.monotonic() - began

    def _breach(self) -> str | None:
        if self.disk_is_exceeded():
            return "disk"
        statuses = {}
        self._threads = 0
        for pid in os.listdir(self._proc):
            if pid.isdigit() and pid != "1":
                folder, statuses[folder] = self._status(pid)
                self._threads += statuses[folder].get(b"Threads", 0)
                if self._threads > self.limits.processes:
                    return "processes"
        if self._memory_is_exceeded(statuses) or self._charge_is_exceeded():
            return "memory"
        return self.breach_that_killed(has_failed=False)

    def breach_that_killed(self, *, has_failed: bool) -> str | None:
        """The limit for which the kernel has killed a process. Raises ShortOfMemory if it was none of the sandbox's.

        Without a cgroup the kernel does not say whom it killed, so any kill on the host excuses a command that failed.
        """
        if self.cgroup and self.cgroup.kills():
            if self.disk_is_exceeded():
                return "disk"
            # It may have passed its own limit too quickly for the watch, and met the host's first.
            files = _cost_of_files(self._most_stored, self._most_files)
            peak = self.cgroup.peak() - files - max(self._most_cached, self.cgroup.charged().cached) - self._agent_bytes
            if self.cgroup.has_met_its_limit() or peak > self.limits.memory:
                return "memory"
        elif not has_failed or self._kills_before is None or kills_on_the_host() == self._kills_before:
            return None
        raise ShortOfMemory(
            f"The kernel killed a sandbox that was within its limit of {text.size(self.limits.memory)}, because the "
            f"host or the container was short of memory. It has {text.size(host_memory_now().total)} in all.",
            "Free some, or set `memory` to what it can give.",
        )

    def peak_is_exceeded(self, resident: int) -> bool:
        """`resident` is the most that one process had."""
        self._stored()
        return resident - (self._most_stored if self.cgroup else 0) > self.limits.memory

    def _charge_is_exceeded(self) -> bool:
        """Whether the cgroup holds too much, apart from the sandbox's files."""
        if self.cgroup is None:
            return False
        charged = self.cgroup.charged()
        self._most_cached = max(self._most_cached, charged.cached)
        if self._without_files(charged, *self._stored()) <= self.limits.memory:
            return False
        # A file may have been deleted between the two readings, so files are now measured on both sides.
        before, charged = self._stored(), self.cgroup.charged_without_caches()
        return self._without_files(charged, *map(max, before, self._stored())) > self.limits.memory

    def _without_files(self, charged: Charged, size: int, files: int) -> int:
        kernel = max(0, charged.kernel - (_cost_of_files(size, files) - size))
        return charged.private + max(0, charged.shared_or_swapped - size) + kernel - self._agent_bytes

    def thread_times(self) -> dict[str, ThreadTimes]:
        """By thread id, the agent's too."""
        times = {}
        with self._behind_locks():
            for pid in filter(str.isdigit, os.listdir(self._proc)):
                for thread in self._list(f"{pid}/task"):
                    if figures := self._read(f"{pid}/task/{thread}/schedstat").split():
                        times[thread] = ThreadTimes(int(figures[0]) / 1e9, int(figures[1]) / 1e9)
            self._threads = len(times) - 1
        return times

    def has_lowered_its_priority(self) -> bool:
        """The filter ignores the calls for that, but a process can still write to /proc/self/autogroup."""
        with self._behind_locks():
            groups = [self._read(f"{pid}/autogroup") for pid in os.listdir(self._proc) if pid.isdigit()]
        return any(group and not group.endswith(b" nice 0\n") for group in groups)

    def is_runnable(self, thread: str) -> bool:
        with self._behind_locks():
            return b"\nState:\tR" in self._read(f"{thread}/status")

    def worker_wait_seconds(self) -> float | None:
        """A counter of this process's waits for a core. None if the kernel keeps none."""
        fd = _own_schedstat()
        return None if fd is None else int(os.pread(fd, 64, 0).split()[1]) / 1e9

    def disk_is_exceeded(self) -> bool:
        size, files = self._stored()
        return size - self._initial_bytes > self.limits.disk or files - self._initial_files > MAX_FILES

    def _stored(self) -> tuple[int, int]:
        figures = [os.statvfs(fd) for fd in self._file_systems]
        size = sum((f.f_blocks - f.f_bfree) * f.f_frsize for f in figures)
        files = sum(f.f_files - f.f_ffree for f in figures)
        self._most_stored, self._most_files = max(self._most_stored, size), max(self._most_files, files)
        return size, files

    def _memory_is_exceeded(self, statuses: dict[str, dict[bytes, int]]) -> bool:
        resident = {folder: s.get(b"VmRSS", 0) + s.get(b"VmSwap", 0) for folder, s in statuses.items()}
        allowed = self.limits.memory // 1024 - sum(status.get(b"VmPTE", 0) for status in statuses.values())
        if self.cgroup:  # mapped files are disk. Only a cgroup can catch other shared memory that passes for them
            allowed += min(self._most_stored // 1024, sum(status.get(b"RssShmem", 0) for status in statuses.values()))
        if sum(resident.values()) <= allowed:
            return False
        # Forked processes share pages. Counting each page once (Pss) is slow, so it is done only if RSS is too high.
        shares = {folder: _PROPORTIONAL.findall(self._read(f"{folder}/smaps_rollup")) for folder in resident}
        ended = {folder for folder in resident if not shares[folder] and b"VmRSS" not in self._read(f"{folder}/status")}
        return sum(sum(map(int, shares[f])) or resident[f] for f in resident if f not in ended) > allowed

    def _status(self, pid: str) -> tuple[str, dict[bytes, int]]:
        status = self._figures(pid)
        if b"VmRSS" not in status and status.get(b"Threads", 0) > 1:
            # The first thread has ended, and shows none of the memory that the others hold.
            for thread in self._list(f"{pid}/task"):
                if b"VmRSS" in (other := self._figures(f"{pid}/task/{thread}")):
                    return f"{pid}/task/{thread}", other
        return pid, status

    def _figures(self, folder: str) -> dict[bytes, int]:
        return {name: int(value) for name, value in _STATUS.findall(self._read(f"{folder}/status"))}

    def _read(self, path: str) -> bytes:
        try:
            with open(os.open(path, os.O_RDONLY, dir_fd=self._proc), "rb", buffering=0) as file:
                return file.read(8192)
        except (FileNotFoundError, ProcessLookupError, PermissionError):
            return b""

    def _list(self, path: str) -> list[str]:
        try:
            return os.listdir(f"/proc/self/fd/{self._proc}/{path}")
        except (FileNotFoundError, ProcessLookupError):
            return []


def _cost_of_files(size: int, files: int) -> int:
    return size + size // _STORED_BYTES_PER_KERNEL_BYTE + files * _KERNEL_BYTES_PER_FILE


@cache
def _own_schedstat() -> int | None:
    """Kept open, because it is read while the referee's clock runs."""
    try:
        return os.open("/proc/self/schedstat", os.O_RDONLY)
    except FileNotFoundError:
        return None
