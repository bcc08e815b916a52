"""A timeout that counts only the command's own work and sleep.

Time that the host took is added to it. There are two kinds:

- The command was starved: a thread of its was ready to run, and something else had its cores. The first alone would
  not do, since its own threads keep each other waiting. Nor would the second, since it may have been asleep.
- The worker stalled: it was stopped or blocked, so it read no output and gave no order. The worker's own work and its
  waits for a core are no stall, because a command can cause both.
"""

import os
import re
import time
from pathlib import Path
from typing import NamedTuple

from fumehood.devices.hierarchies import throttled_seconds
from fumehood.errors import HarnessError
from fumehood.sandbox.usage import ThreadTimes, Usage

_LEAST_STALL_SECONDS = 0.2  # twice the longest poll of a Session
_LONGEST_SAMPLE_SECONDS, _SAMPLES_IN_A_TIMEOUT = 0.25, 100
_LEAST_EXTENSION = 0.02  # of the timeout. The kernel's figures are too coarse for less
_MOST_EXTENSION, _MOST_EXTENSION_IF_SHORT_SECONDS = 9, 30.0  # times the timeout; or this, if it is more
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_CORE_LINE = re.compile(r"^cpu(\d+) (.*)", re.MULTILINE)
_AGENT = "1"


class _Sample(NamedTuple):
    """Counters, in seconds."""

    when: float
    threads: dict[str, ThreadTimes]
    in_cgroup: float | None
    worker: float
    idle: float  # this and `stolen` are means over the cores
    stolen: float
    throttled: float


class Timeout:
    """One wait for a command, which ends at `deadline` unless the host takes some of the time.

    Call `observe` every few hundredths of a second. A wait that is short beside its timeout reads almost nothing.
    """

    def __init__(self, deadline: float, usage: Usage, inner_seconds: float | None = None) -> None:
        """`inner_seconds` is a shorter timeout that the command keeps itself, for which `lost` must be as exact."""
        self.deadline = self.extended = deadline
        self.stalled = 0.0  # seconds
        self.is_output_held_up = False  # set when the command has filled its pipe, and so waits for the worker
        self._usage = usage
        self._seconds = usage.limits.timeout
        self._observed, self._accounted = time.monotonic(), self._worker_seconds()
        self._interval = min((inner_seconds or self._seconds) / _SAMPLES_IN_A_TIMEOUT, _LONGEST_SAMPLE_SECONDS)
        self._next_sample = self._observed + self._interval
        self._late_start = max(0.0, self._observed - (deadline - self._seconds))
        self._last: _Sample | None = None
        self._waited = self._taken = 0.0
        self._uncounted: list[float] = []  # the length of each interval for which no cgroup counted the CPU time

    @property
    def needs_newest_pid(self) -> bool:
        """Whether `lost` depends on its argument."""
        return bool(self._uncounted) and min(self._waited, self._taken) > _LEAST_EXTENSION * self._seconds

    def lost(self, newest_pid: int | None) -> float:
        """The seconds that the host has taken. `newest_pid` is the last that the sandbox handed out, if that is known.

        Without a cgroup, what a thread used after the last sample in which it was seen looks like another program's.
        So for each thread that has ended, one of the longest intervals counts as the command's own.
        """
        ended = len(self._uncounted)
        if newest_pid is not None and self._last:
            ended = max(0, max([newest_pid, *map(int, self._last.threads)]) - len(self._last.threads))
        unseen = sum(sorted(self._uncounted, reverse=True)[:ended])
        return self._late_start + self.stalled + max(0.0, min(self._waited, self._taken - unseen))

    def extend(self, lost: float) -> bool:
        """Returns whether the command has time left. Raises HarnessError if the host leaves it hardly any."""
        if self.deadline + lost - time.monotonic() < _LEAST_EXTENSION * self._seconds:
            return False
        if lost > max(_MOST_EXTENSION * self._seconds, _MOST_EXTENSION_IF_SHORT_SECONDS):
            cause = (
                f"The host was too busy to give a sandbox its {self._seconds:g} s: it was kept waiting {lost:.0f} s."
            )
            raise HarnessError(cause, "Keep other programs off fumehood's cores, or lower --jobs.")
        self.extended = self.deadline + lost
        return True

    def observe(self) -> None:
        now, accounted = time.monotonic(), self._worker_seconds()
        if accounted is not None and self._accounted is not None:
            absent = now - self._observed - (accounted - self._accounted)
            self.stalled += absent if absent > _LEAST_STALL_SECONDS else 0.0
        self._observed, self._accounted = now, accounted
        if now >= min(self._next_sample, self.extended):
            sample = self._sample()
            if self._last:
                self._add(self._last, sample)
            self._last, self._next_sample, self.is_output_held_up = sample, now + self._interval, False

    def _worker_seconds(self) -> float | None:
        """A counter of the time for which the worker ran, waited for a core, or waited for the command's locks."""
        waited = self._usage.worker_wait_seconds()
        return None if waited is None else time.thread_time() + waited + self._usage.seconds_behind_locks

    def _sample(self) -> _Sample:
        cores, cgroup = os.sched_getaffinity(0), self._usage.cgroup
        threads, now = self._usage.thread_times(), time.monotonic()
        rows = [row.split() for core, row in _CORE_LINE.findall(Path("/proc/stat").read_text()) if int(core) in cores]
        idle, stolen = (
            sum(int(row[column]) for row in rows for column in columns) / _TICKS_PER_SECOND / max(1, len(rows))
            for columns in ((3, 4), (7,))  # idle and iowait; steal
        )
        in_cgroup = cgroup.cpu_seconds() if cgroup else None
        return _Sample(now, threads, in_cgroup, time.thread_time(), idle if rows else now, stolen, throttled_seconds())

    def _add(self, before: _Sample, after: _Sample) -> None:
        length, cgroup = after.when - before.when, self._usage.cgroup
        grown = {id: times.since(before.threads.get(id)) for id, times in after.threads.items()}
        if cgroup and before.in_cgroup is not None and after.in_cgroup is not None:
            own = after.in_cgroup - before.in_cgroup
            own += grown[_AGENT].ran if _AGENT in grown and not cgroup.holds_agent else 0.0
        else:
            own = sum(times.ran for times in grown.values())
            self._uncounted.append(length)
        own = (own + after.worker - before.worker) / len(os.sched_getaffinity(0))
        idle = max(0.0, after.idle - before.idle - (after.throttled - before.throttled))  # a quota leaves cores idle
        self._taken += length - idle - own
        if self._usage.has_lowered_its_priority():
            return
        # The waits of a short process vanish with it. One that is caught waiting stands for all of its interval.
        if self.is_output_held_up or any(map(self._usage.is_runnable, after.threads.keys() - before.threads.keys())):
            self._waited += length
        else:
            self._waited += max((times.waited for times in grown.values()), default=0.0) + after.stolen - before.stolen
