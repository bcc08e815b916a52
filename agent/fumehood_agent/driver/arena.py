"""An arena: the shared memory that holds the inputs and outputs of a round's calls."""

import ctypes
import mmap
from typing import Any, NamedTuple

from fumehood_agent.driver.chip import Chip
from fumehood_agent.driver.protocol import LEND_ALIGNMENT, Column, Layout, round_up
from fumehood_agent.rpc import Descriptor


class ArenaFds(NamedTuple):
    host: Descriptor
    device: Descriptor | None = None


class Arena:
    """An arena, mapped in this process. With device memory, the host memory holds only scalars and copies of arrays."""

    def __init__(self, chip: Chip, layout: Layout, fds: ArenaFds) -> None:
        self.chip = chip
        self.layout = layout
        self.host = mmap.mmap(fds.host, layout.size)
        self.host_base = ctypes.addressof(ctypes.c_char.from_buffer(self.host))
        self.is_on_device = fds.device is not None
        self.base = self.host_base if fds.device is None else chip.attach(fds.device, layout.size + layout.heap)

    def address(self, column: Column, slot: int) -> int:
        return (self.host_base if column.value.scalar else self.base) + column.start(slot)

    def numbers(self, column: Column, first: int, end: int) -> "memoryview[int]":
        """A writable view of these slots of a column of scalars."""
        code = {"float64": "d", "int64": "q", "uint64": "Q"}[column.value.dtype]
        return memoryview(self.host)[column.start(first) : column.start(end)].cast(code)  # type: ignore[call-overload, no-any-return]

    def upload(self, columns: list[Column], first: int, end: int) -> None:
        for start, size in self._device_spans(columns, first, end):
            self.chip.upload(self.base + start, self.host_base + start, size)

    def download(self, columns: list[Column], first: int, end: int) -> None:
        for start, size in self._device_spans(columns, first, end):
            self.chip.download(self.host_base + start, self.base + start, size)

    def can_lend(self, offsets: Any, size: int) -> bool:
        """Whether the buffer process can read `size` bytes at each of these offsets into the device memory."""
        is_inside = offsets.min() >= 0 and offsets.max() <= self.last_offset_for(size)
        return bool(is_inside and not (offsets % LEND_ALIGNMENT).any())

    def last_offset_for(self, size: int) -> int:
        """The highest offset at which an array of `size` bytes still lies inside the device's part."""
        return self.layout.size + self.layout.heap - round_up(size, LEND_ALIGNMENT)

    def _device_spans(self, columns: list[Column], first: int, end: int) -> list[tuple[int, int]]:
        """The offset and the size of these slots, for each column that lies in device memory.

        It ends with the last array, and not with its guard.
        """
        arrays = [c for c in columns if self.is_on_device and c.value.size and not c.value.scalar]
        return [(column.start(first), column.value.stride * (end - first) - column.value.guard) for column in arrays]
