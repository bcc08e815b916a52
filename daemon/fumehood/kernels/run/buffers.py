"""The shared memory of one case, and the referee's access to the `Buffers` that work on it."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from typing import Any, NamedTuple, cast

import numpy as np

from fumehood.devices.cores import cache_size
from fumehood.kernels.run.channel import TrustedChannel, failure_for
from fumehood.kernels.spec.cases import Case
from fumehood_agent.driver.arena import ArenaFds
from fumehood_agent.driver.chip import Chip
from fumehood_agent.driver.protocol import Complaint, Layout
from fumehood_agent.rpc import Descriptor
from fumehood_agent.trusted.buffers import Buffers, host_memory
from fumehood_agent.trusted.device_buffers import DeviceBuffers
from fumehood_agent.trusted.tolerance import Rules

_MOST_EVICTION_BYTES = 256 << 20


def comparison_rules(case: Case) -> Rules:
    rules = Rules(**{key: getattr(case, key) for key in Rules._fields if key != "is_ceiling"})
    # The default tolerance, which applies too under a ceiling, excuses no value.
    return rules._replace(is_ceiling=True, least_matched=1.0) if case.tolerance_is_ceiling and case.vet else rules


class ArenaHandle(NamedTuple):
    """The referee's hold on one function's arena."""

    number: int  # by which `Buffers` knows it
    layout: Layout
    fds: ArenaFds
    closer: ExitStack  # of those descriptors


class Arenas:
    """Makes a case's arenas in host memory, and owns their descriptors. `buffers` runs in this process."""

    layout: Layout  # of the candidate's arena
    secret: ArenaFds  # of the arena in which the problem makes the inputs

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._count = 0
        self.cpu = _EvictingCpu()
        self._local = Buffers(self.cpu)
        self.buffers = cast(Buffers, _Proxy(self._call))

    def allocate(self, layout: Layout, rules: Rules, *, with_torch: bool) -> None:
        """The arenas that no kernel can reach. It comes before all else."""
        self.layout = layout
        secret, results = self._host_memory(self._cleanup), self._host_memory(self._cleanup)
        device = self.buffers.allocate(layout, rules, with_torch=with_torch, secret=secret, results=results)
        self.secret = ArenaFds(secret, _closed_by(self._cleanup, device))

    def add(self, layout: Layout) -> ArenaHandle:
        closer = self._cleanup.enter_context(ExitStack())
        device = self.buffers.add_arena(layout, host := self._host_memory(closer))
        self._count += 1
        return ArenaHandle(self._count - 1, layout, ArenaFds(host, _closed_by(closer, device)), closer)

    def release(self, arena: ArenaHandle) -> None:
        """Free its device memory, once its function's process has ended."""

    def _call(self, name: str, *arguments: object, **keywords: object) -> object:
        try:
            return getattr(self._local, name)(*arguments, **keywords)
        except Complaint as complaint:
            raise failure_for(*complaint.args) from None

    def _host_memory(self, closer: ExitStack) -> Descriptor:
        closer.callback(os.close, fd := host_memory(self.layout.size))
        return fd


class DeviceArenas(Arenas):
    """The same in a device's memory. `buffers` runs in the buffer process."""

    buffers: DeviceBuffers

    def __init__(self, channel: TrustedChannel[DeviceBuffers], cleanup: ExitStack) -> None:
        super().__init__(cleanup)
        self.channel = channel

    def allocate(self, layout: Layout, rules: Rules, *, with_torch: bool) -> None:
        self.channel.session.allow_memory(2 * layout.size)
        super().allocate(layout, rules, with_torch=with_torch)

    def release(self, arena: ArenaHandle) -> None:
        self.buffers.release_arena(arena.number)
        arena.closer.close()

    def _call(self, name: str, *arguments: object, **keywords: object) -> object:
        return self.channel.begin(getattr(DeviceBuffers, name), *arguments, **keywords)()


class _Proxy:
    """Stands for `Buffers`, in whichever process they are. A complaint of theirs is raised as a `Failure`."""

    def __init__(self, call: Callable[..., object]) -> None:
        self._call = call

    def __getattr__(self, name: str) -> Callable[..., object]:
        return partial(self._call, name)


class _EvictingCpu(Chip):
    """The CPU, with a `flush` that evicts its caches by reading a larger array."""

    _eviction_bytes = 0

    def start_evicting(self, core: int) -> None:
        """An eviction takes about as long as a round, so the warm-up goes without."""
        self._eviction_bytes = min(cache_size(core) * 3, _MOST_EVICTION_BYTES)

    def flush(self) -> None:
        if self._eviction_bytes:
            _array_of(self._eviction_bytes).max()


@cache
def _array_of(size: int) -> Any:
    return np.ones(size // 8, np.int64)


def _closed_by(closer: ExitStack, fd: Descriptor | None) -> Descriptor | None:
    if fd is not None:
        closer.callback(os.close, fd)
    return fd
