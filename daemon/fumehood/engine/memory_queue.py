"""Admits a pool's tasks by the memory that the host or the container really has."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fumehood.devices.memory import HostMemory, host_memory_now

USUAL_CLAIM_BYTES = 512 << 20  # most tasks use far less than their limit, and claiming that would leave cores idle
_POLL_SECONDS = 0.1  # also how long a measurement is kept
_RECOVERY_SECONDS = 10.0  # the wait for other programs to free memory, before a task that was killed runs again
_MOST_WAIT_SECONDS = 600.0  # a running task may wait for ever, as for a drained device, and must not hold up all others


class MemoryQueue:
    """Tasks start in their order, each when its claim fits beside those of the running ones. One may always run."""

    def __init__(self, measure: Callable[[], HostMemory] = host_memory_now) -> None:
        self._measure = measure
        self._changed = threading.Condition()
        self._waiting: deque[object] = deque()
        self._running: list[float] = []  # their claims
        self._memory, self._measured = HostMemory(0, 0), -math.inf
        self._room = 0  # for all claims together: the most that was available since no task ran

    @contextmanager
    def admitted(self, claim: int, *, alone: bool, is_abandoned: Callable[[], bool]) -> Iterator[None]:
        """Waits until the task may run, or is abandoned. With `alone`, no other task runs beside it."""
        held = math.inf if alone else claim
        with self._changed:
            self._waiting.append(turn := object())
            began = time.monotonic()
            try:
                while not is_abandoned() and (waited := time.monotonic() - began) < _MOST_WAIT_SECONDS:
                    if self._waiting[0] is turn and self._fits(claim, waited, alone=alone):
                        break
                    self._changed.wait(_POLL_SECONDS)
            finally:
                self._waiting.remove(turn)
                self._changed.notify_all()
            self._running.append(held)
        try:
            yield
        finally:
            with self._changed:
                self._running.remove(held)
                self._changed.notify_all()

    def _fits(self, claim: int, waited: float, *, alone: bool) -> bool:
        if time.monotonic() > self._measured + _POLL_SECONDS:
            self._memory, self._measured = self._measure(), time.monotonic()
        total, available = self._memory
        self._room = max(self._room, available) if self._running else available
        if self._running:
            return not alone and claim <= available and sum(self._running) + claim <= self._room
        return not alone or claim <= available or claim > total or waited > _RECOVERY_SECONDS
