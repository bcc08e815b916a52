"""Whether other processes, or a hypervisor, took a case's cores while a clock was running.

A sandbox's own counters can only raise the suspicion: its threads also wait for each other, and its sleeps also leave
a core unused. So the referee then looks at the cores itself, while the sandboxes are stopped and can stage nothing.
"""

import math
import os
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

_TOLERANCE = 0.05  # share of a reading that may be other work
_LEAST_LOSS_SECONDS = 100e-6  # interrupts and context switches take this much on a quiet core
# A probe takes a share of the reading, but several time slices at least: a yield does not give way to another session.
_PROBE_SHARE, _SHORTEST_PROBE_SECONDS, _LONGEST_PROBE_SECONDS = 0.1, 0.016, 0.05
_BUSY_SHARE = 0.2  # of a probe that others must take for its core to count as busy
_ATTEMPTS = 4  # at a reading that gives no sample, such as an empty round's
_STEAL_COLUMN = 8  # of a core's line in /proc/stat


class ClockReading(NamedTuple):
    """The seconds on a clock, and limits on how many of them were other work."""

    seconds: float
    unused: float = 0.0  # seconds of the cores that the case is not known to have used: they were idle, or taken
    queued: float = math.inf  # seconds for which its threads waited for a core, behind each other too
    cpu_bound: float | None = None  # the least seconds that its CPU time takes on its cores, if that time is known
    left_out: float = 0.0  # seconds of other work that are known exactly, and are no longer in `seconds`

    def most_lost(self, stolen: float = 0.0) -> float:
        """At most this much of `seconds` was other work, if a hypervisor took `stolen` seconds."""
        return max(0.0, min(self.seconds, self.unused, self.queued + stolen))


class Disturbance(NamedTuple):
    is_busy: bool = False  # others used the cores
    spoils: bool = False  # and an unknown part of a reading is their work
    stolen: float = 0.0  # seconds


class Contention:
    """Watches the leased cores of one case. This process must be pinned to them."""

    def __init__(self, cores: Sequence[int]) -> None:
        self._cores = cores
        self._stolen, self._judged_at = _stolen_ticks(cores), time.monotonic()
        self._was_busy = False

    def judge(self, readings: Sequence[ClockReading]) -> Disturbance:
        """For the readings that were taken since the last call."""
        before, self._stolen = self._stolen, _stolen_ticks(self._cores)
        since, self._judged_at = self._judged_at, time.monotonic()
        tick = 1 / os.sysconf("SC_CLK_TCK")
        stolen = (self._stolen - before) * tick
        doubtful = [one for one in readings if _matters(one.most_lost(stolen), one)]
        if not doubtful and not any(_matters(one.left_out, one) for one in readings):
            self._was_busy = False
            return Disturbance()
        # Steal comes in bursts, which a probe would miss. Each core's counter may have been just short of a tick.
        # The counters also cover the time between the readings, so each reading has only its share.
        rate = (stolen - tick * len(self._cores)) / max(self._judged_at - since, sum(one.seconds for one in readings))
        is_busy = any(_matters(rate * one.seconds, one) for one in doubtful) or self._probe(readings)
        return Disturbance(is_busy, is_busy and bool(doubtful), stolen)

    def best_of_a_few(self, take: Callable[[], ClockReading]) -> ClockReading:
        """The first reading that is not spoiled, or else the shortest."""
        spoiled = []
        for _ in range(_ATTEMPTS):
            if not self.judge([reading := take()]).spoils:
                return reading
            spoiled.append(reading)
        return min(spoiled, key=lambda reading: reading.seconds)

    def _probe(self, readings: Sequence[ClockReading]) -> bool:
        """Whether a core is busy now, or was at the last probe: the other work may have ended within the readings."""
        wanted = _PROBE_SHARE * max(one.seconds for one in readings) / len(self._cores)
        seconds = min(max(wanted, _SHORTEST_PROBE_SECONDS), _LONGEST_PROBE_SECONDS)
        was_busy, self._was_busy = self._was_busy, any(_is_busy(core, seconds) for core in self._cores)
        return was_busy or self._was_busy


def _matters(lost: float, reading: ClockReading) -> bool:
    return lost > max(_TOLERANCE * reading.seconds, _LEAST_LOSS_SECONDS)


def _is_busy(core: int, seconds: float) -> bool:
    """Offers the core to others for so long, and sees whether they take it. Steal counts too: it is no CPU time."""
    leased = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [core])
    try:
        began, cpu = time.perf_counter(), time.thread_time()
        while (elapsed := time.perf_counter() - began) < seconds:
            os.sched_yield()
            if elapsed - (time.thread_time() - cpu) > _BUSY_SHARE * seconds:
                return True
        return elapsed - (time.thread_time() - cpu) > _BUSY_SHARE * elapsed
    finally:
        os.sched_setaffinity(0, leased)


def _stolen_ticks(cores: Sequence[int]) -> int:
    names = {f"cpu{core}" for core in cores}
    with open("/proc/stat") as file:
        rows = [line.split() for line in file if line.startswith("cpu")]
    return sum(int(row[_STEAL_COLUMN]) for row in rows if row[0] in names)
