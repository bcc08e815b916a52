"""Where a case's arrays lie, and the referee's way to the steward that handles them."""

import os
from contextlib import ExitStack
from functools import cache
from typing import Any

import numpy as np

from fumehood.devices.cores import cache_size
from fumehood.errors import HarnessError
from fumehood.kernels.link import Link, failure_for
from fumehood.results.kernels import Failure
from fumehood_agent.chips import Chip
from fumehood_agent.driver.protocol import Complaint, Layout
from fumehood_agent.driver.steward import Steward, host_memory


class _Core(Chip):
    swept = 0  # bytes

    def flush(self) -> None:
        if self.swept:
            _sweep(self.swept).max()


@cache
def _sweep(size: int) -> Any:
    return np.ones(size // 8, np.int64)


class Table:
    layout: Layout
    staging: tuple[int, ...]  # the arena in which the problem makes inputs

    def __init__(self, remote: Link | None, cleanup: ExitStack) -> None:
        """Without a `remote` steward, the arrays are in host memory."""
        self._remote = remote
        self._cleanup = cleanup
        self.arenas: list[tuple[int, ...]] = []  # the descriptors of each seat's
        self.chip = _Core()
        self._local = Steward(self.chip, own_memory=False)

    def lay(self, layout: Layout, rules: list[Any], with_torch: bool) -> None:
        self.layout = layout
        if self._remote:
            self._remote.session.allow_memory(2 * layout.size)
        hosts = self._host_memory(), self._host_memory()
        self.ask("prepare", layout.fields(), rules, with_torch, fds=hosts)
        self.staging = (hosts[0], *self._device_memory())

    def evict_caches_of(self, cpu: int) -> None:
        """Before each round from now on. It takes about as long as a round, so those that give no time go without."""
        self.chip.swept = min(cache_size(cpu) * 3, 256 << 20)

    def new_seat(self) -> int:
        self.ask("seat", fds=(host := self._host_memory(),))
        self.arenas.append((host, *self._device_memory()))
        return len(self.arenas) - 1

    def ask(self, method: str, *arguments: Any, fds: tuple[int, ...] = ()) -> Any:
        """One of the steward's methods."""
        try:
            if self._remote:
                return self._remote.ask(method, *arguments, fds=fds)
            return getattr(self._local, method)(*arguments, *fds)
        except Complaint as complaint:
            raise failure_for(*complaint.args) from None
        except Failure as failure:
            if self._remote and self._remote.session.ending:
                raise HarnessError(f"The referee's process on the device failed. {failure.outcome.detail}") from None
            raise

    def _device_memory(self) -> list[int]:
        """What came with the steward's last reply."""
        fds = self._remote.fds if self._remote else []
        for fd in fds:
            self._cleanup.callback(os.close, fd)
        return fds

    def _host_memory(self) -> int:
        self._cleanup.callback(os.close, fd := host_memory(self.layout.size))
        return fd
